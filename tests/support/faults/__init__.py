"""Whole projects with faults at seeded random moments."""
