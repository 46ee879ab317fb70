"""The blind random audit: sampling, exact bounds and the verdict."""
