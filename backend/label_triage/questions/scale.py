"""Ratings and numbers, aggregated by weighted median."""

from collections.abc import Sequence
from typing import Any

from label_triage.errors import TriageError
from label_triage.questions.base import (
    PARSE_ERRORS,
    Answer,
    ParseContext,
    ScalarQuestion,
    Weights,
    find_median_indices,
    parse_index,
    parse_number,
)
from label_triage.questions.config import Tag


class Number(ScalarQuestion):
    """A number. Distance is relative to a slider's range, or otherwise to the larger absolute value."""

    title = "number"
    value_key = "number"
    tolerance = 0.05

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self._range = (
            _parse_numeric_attribute(control, "max", 100) - _parse_numeric_attribute(control, "min", 0)
            if control.get_flag("slider")
            else 0
        )

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return `raw` as a finite number, or None if it is null."""
        return None if raw is None else parse_number(raw, digits=15)

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return 1 - relative distance, clipped at 0."""
        return 1.0 if a == b else max(0.0, 1 - float(abs(a - b) / (abs(self._range) or max(abs(a), abs(b)))))

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Return the lower weighted median."""
        return answers[find_median_indices(answers, weights)[0]]  # a submitted value, so it respects the control's step


class Rating(Number):
    """A rating from 1 to `maxRating`. Distance is relative to that range."""

    title = "rating"
    value_key = "rating"
    tolerance = 0.25  # one step on a five-point scale

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self._range = _parse_numeric_attribute(control, "maxrating", 5) - 1

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the rating, or None for 0, which means unset."""
        rating = parse_index(raw)
        if rating > self._range + 1:
            raise ValueError(f"rating {rating} exceeds maxRating {self._range + 1}")
        return rating or None


def _parse_numeric_attribute(control: Tag, attribute: str, default: float) -> float:
    try:
        return parse_number(control.get(attribute) or default)
    except PARSE_ERRORS:
        raise TriageError(f"The {attribute} of {control.name} is not a number; correct the labelling config.") from None
