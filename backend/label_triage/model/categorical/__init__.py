"""The aggregation model for one single-choice question."""
