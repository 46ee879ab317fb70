"""Routing policies: from a snapshot of the votes to a decision for each task."""
