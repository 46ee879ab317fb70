"""Predicting a task's difficulty from its content."""
