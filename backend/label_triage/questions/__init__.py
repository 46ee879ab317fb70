"""Label schemas and question types: parsing, comparison and aggregation of answers."""

from label_triage.questions.base import Answer
from label_triage.questions.schema import LabelSchema

__all__ = ["Answer", "LabelSchema"]
