"""The question type interface, and the weighted voting functions that its implementations share."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from label_triage.questions.config import Tag, TaskData

Answer = Any  # a JSON value other than None
Entry = dict[str, Any]  # one element of an annotation's `result`
Weights = Sequence[float]  # one positive weight per answer

PARSE_ERRORS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)  # raised by malformed JSON
EPSILON = 1e-9  # margin for floating-point error in comparisons of agreements and weights
MAX_COMPARED_ANSWERS = 12  # distinct answers; bounds the medoid search, which is quadratic in them


@dataclass(frozen=True)
class ParseContext:
    """The data of the task whose annotation is being parsed, and the warnings that parsing has produced."""

    data: TaskData
    warnings: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Candidate:
    """A location at which an answer may have a part, such as a text span or a checkbox."""

    parts: Sequence[Any]  # each answer's part at this location, or None
    variant_indices: list[
        int
    ]  # per answer, its part's variant (class of equivalent parts), numbered from 0; -1 for None

    @classmethod
    def from_parts(cls, parts: Sequence[Any], is_equivalent: Callable[[Any, Any], bool]) -> Candidate:
        """Group `parts` into variants: each joins the first variant whose first part is equal or equivalent."""
        representatives: list[Any] = []
        variant_indices = []
        for part in parts:
            if part is None:
                variant_index = -1
            elif part in (compared := representatives[:MAX_COMPARED_ANSWERS]):
                variant_index = compared.index(part)
            else:
                matches = (i for i, other in enumerate(compared) if is_equivalent(other, part))
                if (variant_index := next(matches, len(representatives))) == len(representatives):
                    representatives.append(part)
            variant_indices.append(variant_index)
        return cls(parts, variant_indices)


class QuestionType(ABC):
    """Parses, compares, aggregates and serializes the answers to one question."""

    title: str
    tolerance: float = 0.0  # a correct answer has agreement >= 1 - tolerance with the reference
    classes: tuple[str, ...] | None = None  # the class names, if every answer is one of a fixed set
    has_repeated_members = False  # whether one answer may contain several members of a class

    @property
    def option_names(self) -> tuple[str, ...]:
        """The fixed options that have a recall and a precision."""
        return self.classes or ()

    def list_members(self, answer: Answer) -> list[str]:
        """Return the option name of each class member in `answer`. Requires `option_names`."""
        return [answer]

    def count_matches(self, answer: Answer, reference: Answer, option: str) -> int:
        """Return the number of members of `option` in `answer` that match one in `reference`, one to one."""
        return int(option in self.list_members(answer) and option in self.list_members(reference))

    @abstractmethod
    def parse_entries(self, entries: Sequence[Entry], context: ParseContext) -> Answer | None:
        """Return the answer in the `entries` of this question's controls, or None if they contain none."""

    @abstractmethod
    def build_entries(self, answer: Answer, data: TaskData) -> list[Entry]:
        """Return the entries that Label Studio's editor would submit for `answer`."""

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return a symmetric similarity in [0, 1], which is 1 for equal answers."""
        return float(a == b)

    def is_correct(self, answer: Answer, reference: Answer) -> bool:
        """Return whether the agreement of `answer` with `reference` is at least 1 - `tolerance`."""
        return self.compute_agreement(answer, reference) >= 1 - self.tolerance - EPSILON

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Return the consensus of `answers`. The default is their weighted medoid."""
        return answers[find_medoid(answers, weights, self.compute_agreement)]

    def format_answer(self, answer: Answer) -> str:
        """Return `answer` as the text of a spreadsheet cell."""
        return answer if isinstance(answer, str) else dump_answer(answer)

    def find_candidates(self, answers: Sequence[Answer]) -> list[Candidate] | None:
        """Return every location at which one of `answers` has a part, or None if they cannot be aggregated by part."""
        return None

    def assemble_answer(self, selected_variants: Sequence[tuple[Candidate, int]], weights: Weights) -> Answer:
        """Return the answer that consists of exactly the (candidate, variant index) pairs in `selected_variants`."""
        return sorted(
            candidate.parts[candidate.variant_indices.index(variant_index)]
            for candidate, variant_index in selected_variants
        )


class ScalarQuestion(QuestionType):
    """A question type whose answer is one value in one entry."""

    value_key: str  # the key of the answer in the entry's `value`

    def __init__(self, control: Tag, target: str) -> None:
        self.control = control
        self.target = target

    @abstractmethod
    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the answer in the stored value `raw`, or None if it is unset. May raise any of PARSE_ERRORS."""

    def to_stored_value(self, answer: Answer) -> Any:
        """Return `answer` in the format that an entry stores."""
        return answer

    def get_default_answer(self) -> Answer | None:
        """Return the answer implied by an annotation that has no entry for the control; None means unanswered."""
        return None

    def parse_entries(self, entries: Sequence[Entry], context: ParseContext) -> Answer | None:
        """Parse the last of `entries`. A malformed value adds a warning to `context` and gives None."""
        if not entries:
            return self.get_default_answer()
        try:
            return self.parse_value(entries[-1]["value"][self.value_key], context)
        except PARSE_ERRORS:
            context.warnings.add(f"an answer to {self.control.name} that cannot be read")
            return None

    def build_entries(self, answer: Answer, data: TaskData) -> list[Entry]:
        """Return one entry, or none for an empty selection."""
        if answer == []:
            return []
        value = {self.value_key: self.to_stored_value(answer)}
        return [{"from_name": self.control.name, "to_name": self.target, "type": self.control.type, "value": value}]


def dump_answer(answer: Answer) -> str:
    """Return `answer` as JSON, with non-ASCII characters unescaped."""
    return json.dumps(answer, ensure_ascii=False)


def parse_number(raw: Any, digits: int = 6) -> float:
    """Return `raw` rounded to `digits` in canonical form (2.0 becomes 2). Raises ValueError unless it is finite."""
    if isinstance(raw, bool) or not math.isfinite(value := round(float(raw), digits)):
        raise ValueError(f"expected a finite number, got {raw!r}")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def parse_index(raw: Any) -> int:
    """Return `raw` as a non-negative integer. Results from older Label Studio versions store indices as strings."""
    value = parse_number(raw)
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"expected a non-negative integer index, got {raw!r}")
    return value


def sum_weights_by_answer(answers: Sequence[Answer], weights: Weights) -> list[tuple[int, float]]:
    """Return (first index, total weight) for each distinct answer, by descending weight.

    Ties are broken by `repr`, so the ranking does not depend on the order of `answers`.
    """
    first_indices: dict[str, int] = {}
    total_weights: dict[str, float] = {}
    for index, (answer, weight) in enumerate(zip(answers, weights, strict=True)):
        key = repr(answer)
        first_indices.setdefault(key, index)
        total_weights[key] = total_weights.get(key, 0) + weight
    return [
        (first_indices[key], total_weights[key])
        for key in sorted(total_weights, key=lambda key: (-round(total_weights[key], 9), key))
    ]


def find_medoid(
    answers: Sequence[Answer], weights: Weights, compute_agreement: Callable[[Answer, Answer], float]
) -> int:
    """Return the index of the answer with the highest weighted agreement with all of `answers`."""
    distinct = sum_weights_by_answer(answers, weights)[:MAX_COMPARED_ANSWERS]
    if len(distinct) <= 2:
        return distinct[0][0]
    support = [weight for _, weight in distinct]
    for i, (a, weight_a) in enumerate(distinct):
        for j, (b, weight_b) in enumerate(distinct[:i]):
            agreement = compute_agreement(answers[a], answers[b])
            support[i] += agreement * weight_b
            support[j] += agreement * weight_a
    return distinct[max(range(len(distinct)), key=lambda i: round(support[i], 9))][0]


def has_majority(weight: float, total_weight: float, on_tie: bool) -> bool:
    """Return whether `weight` is more than half of `total_weight`, or `on_tie` if it is half."""
    return on_tie if abs(2 * weight - total_weight) <= EPSILON * total_weight else 2 * weight > total_weight


def find_median_indices(values: Sequence[float], weights: Weights) -> tuple[int, int]:
    """Return the indices of the lower and upper weighted medians, which differ only if the weight splits evenly."""
    order = sorted(range(len(values)), key=values.__getitem__)
    total_weight, cumulative_weight, median_indices = sum(weights), 0.0, []
    for index in order:
        cumulative_weight += weights[index]
        if has_majority(cumulative_weight, total_weight, on_tie=True):
            median_indices.append(index)
        if has_majority(cumulative_weight, total_weight, on_tie=False):
            break
    return median_indices[0], median_indices[-1]


def compute_weighted_median(values: Sequence[float], weights: Weights) -> float:
    """Return the mean of the lower and upper weighted medians of `values`."""
    low, high = find_median_indices(values, weights)
    return values[low] / 2 + values[high] / 2


def aggregate_optional(
    question_type: QuestionType, answers: Sequence[Answer | None], weights: Weights
) -> Answer | None:
    """Aggregate the `answers` that are not None. Return None if they have less than half of the total weight."""
    answered = [(answer, weight) for answer, weight in zip(answers, weights, strict=True) if answer is not None]
    if not answered or not has_majority(sum(weight for _, weight in answered), sum(weights), on_tie=True):
        return None
    return question_type.aggregate([answer for answer, _ in answered], [weight for _, weight in answered])
