"""Multiple choice, and the labels of a region."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from label_triage.questions.base import (
    Answer,
    Candidate,
    ParseContext,
    ScalarQuestion,
    Weights,
    find_medoid,
    has_majority,
)
from label_triage.questions.config import Tag
from label_triage.questions.options import OptionTree


class Selection(ScalarQuestion):
    """Any number of options. The answer is a sorted list of option names."""

    title = "multiple choice"

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self.value_key = control.type
        self.options = OptionTree(control)

    @property
    def option_names(self) -> tuple[str, ...]:
        """The options, unless each task has its own."""
        return () if self.options.is_per_task else self.options.names

    def list_members(self, answer: Answer) -> list[str]:
        """Return the selected options."""
        return list(answer)

    def get_default_answer(self) -> Answer | None:
        """Return the empty selection, or None if the control is required."""
        return None if self.control.get_flag("required") else []

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the sorted stored names, or None if every selected option is unknown."""
        paths = self.options.parse_paths(raw, context)
        return None if paths is None else sorted({path[-1] for path in paths}) or self.get_default_answer()

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the Jaccard index."""
        return 1.0 if a == b else len({*a} & {*b}) / len({*a, *b})

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Take a weighted majority vote on each option. The medoid breaks ties."""
        support: defaultdict[str, float] = defaultdict(float)
        for answer, weight in zip(answers, weights, strict=True):
            for name in answer:
                support[name] += weight
        medoid, total_weight = answers[find_medoid(answers, weights, self.compute_agreement)], sum(weights)
        aggregated = sorted(
            name for name, weight in support.items() if has_majority(weight, total_weight, on_tie=name in medoid)
        )
        return aggregated if aggregated or [] in answers else medoid  # the result is empty only if some answer is

    def format_answer(self, answer: Answer) -> str:
        """Return the option names joined by `|`."""
        return "|".join(answer)

    def find_candidates(self, answers: Sequence[Answer]) -> list[Candidate] | None:
        """Return one candidate for each option that any of `answers` selects."""
        selections = [set(answer) for answer in answers]
        names = sorted(set().union(*selections))
        return [
            Candidate.from_parts([name if name in selection else None for selection in selections], str.__eq__)
            for name in names
        ]
