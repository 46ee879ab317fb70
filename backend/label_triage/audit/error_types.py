"""The type of error that each metric counts, and the number of errors that a target allows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from label_triage.questions import Answer, LabelSchema
from label_triage.questions.class_counts import count_matches, count_members, has_region_members
from label_triage.settings import Metric, Target

ROUNDING_TOLERANCE = 1e-9  # so that floating-point error does not lose the last allowed error

ErrorKey = tuple[Metric, str | None]  # a metric and its class


@dataclass(frozen=True)
class ErrorType:
    """Wrong labels (accuracy), or the false negatives (recall) or false positives (precision) of a class."""

    schema: LabelSchema
    metric: Metric
    class_name: str | None = None
    scale: int | None = None  # for regions: the maximum errors counted in one task

    @classmethod
    def from_answers(cls, schema: LabelSchema, key: ErrorKey, answers: Iterable[Answer | None]) -> ErrorType:
        """Return the type for `key`. For regions, the scale is the largest member count in `answers`."""
        metric, class_name = key
        if class_name is None or not has_region_members(schema):
            return cls(schema, metric, class_name)
        counts = (count_members(schema, answer, class_name) for answer in answers if answer is not None)
        return cls(schema, metric, class_name, max(max(counts, default=0), 1))

    def count_total(self, label: Answer) -> int:
        """Return what a delivered `label` adds to the metric's total: 1, or its members of the class."""
        return 1 if self.class_name is None else count_members(self.schema, label, self.class_name)

    def count_possible_errors(self, label: Answer) -> int:
        """Return the maximum errors that `label` can contain."""
        if self.metric == "recall":
            return self.scale or 1 - self.count_total(label)
        return self.count_total(label)

    def count_errors(self, label: Answer, reference: Answer) -> int:
        """Return the errors in `label`, given the expert's answer `reference`."""
        if self.class_name is None:
            return int(not self.schema.is_correct(label, reference))
        match_count = count_matches(self.schema, label, reference, self.class_name)
        return self.count_total(reference if self.metric == "recall" else label) - match_count


def get_error_keys(target: Target) -> list[ErrorKey]:
    """Return the errors that a bound on the target's metric needs. Recall also needs the false positives."""
    key = target.metric, target.class_name
    return [key, ("precision", target.class_name)] if target.metric == "recall" else [key]


def compute_max_errors(target: Target, total: float) -> int:
    """Return the errors that `target` allows. `total` is the labels, the class's labels, or its true positives."""
    denominator = target.value if target.metric == "recall" else 1
    return math.floor(total * (1 - target.value) / denominator + ROUNDING_TOLERANCE)


def compute_metric(metric: Metric, total: float, error_count: float) -> float | None:
    """Invert `compute_max_errors`. Return None if the metric is undefined, for lack of any member."""
    denominator = total + error_count if metric == "recall" else total
    return max(1 - error_count / denominator, 0) if denominator else None
