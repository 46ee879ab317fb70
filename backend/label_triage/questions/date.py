"""Dates and times."""

from typing import Any

from label_triage.questions.base import Answer, ParseContext, ScalarQuestion


class Date(ScalarQuestion):
    """The answer is the date picker's string. All annotators share one format, so agreement is string equality."""

    title = "date or time"
    value_key = "datetime"

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return `raw` without surrounding whitespace, or None if it is blank."""
        return raw.strip() or None
