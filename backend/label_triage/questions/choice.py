"""Single choice, with fixed or per-task options, and pairwise comparison."""

from collections.abc import Sequence
from typing import Any

from label_triage.questions.base import Answer, ParseContext, ScalarQuestion, Weights, sum_weights_by_answer
from label_triage.questions.config import Tag
from label_triage.questions.options import OptionTree


class Choice(ScalarQuestion):
    """A single choice. The answer is the option's name."""

    value_key = "choices"

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self.options = OptionTree(control)
        self.classes = None if self.options.is_per_task else self.options.names
        self.title = "single choice among each task's own options" if self.options.is_per_task else "single choice"

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the selected option's stored name. Raises ValueError if several are selected."""
        paths = self.options.parse_paths(raw, context)
        if not paths:
            return None
        ((name,),) = paths
        return name

    def to_stored_value(self, answer: Answer) -> Any:
        """Return `answer` as a one-element list."""
        return [answer]

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Return the weighted plurality."""
        return answers[sum_weights_by_answer(answers, weights)[0][0]]


class Pairwise(ScalarQuestion):
    """A pairwise comparison. The answer is the selected side."""

    title = "pairwise comparison"
    value_key = "selected"
    classes: tuple[str, ...] = ("left", "right")

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, control.name)  # the editor attaches the result to the control itself

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return `raw`, or raise ValueError unless it is "left" or "right"."""
        return self.classes[self.classes.index(raw)]
