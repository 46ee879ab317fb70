"""The aggregation model for forms without classes: spans, drawings, scales, text, and several questions at once."""

from label_triage.model.structured.model import StructuredModel, fit_structured_model

__all__ = ["StructuredModel", "fit_structured_model"]
