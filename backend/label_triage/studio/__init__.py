"""All Label Studio input and output."""
