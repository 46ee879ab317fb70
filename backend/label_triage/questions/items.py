"""Questions with `perItem`, which are asked once for each image in a list."""

from collections import defaultdict
from collections.abc import Sequence

from label_triage.questions.base import (
    PARSE_ERRORS,
    Answer,
    Entry,
    ParseContext,
    QuestionType,
    Weights,
    aggregate_optional,
    parse_index,
)
from label_triage.questions.config import TaskData


class PerItem(QuestionType):
    """The answer maps each item's index, as a string, to the answer for that item."""

    has_repeated_members = True

    def __init__(self, item_type: QuestionType) -> None:
        self._item_type = item_type
        self.title = f"{item_type.title} for each item"
        self.tolerance = item_type.tolerance

    @property
    def option_names(self) -> tuple[str, ...]:
        """The options of one item's question."""
        return self._item_type.option_names

    def list_members(self, answer: Answer) -> list[str]:
        """Return the members of every item."""
        return [option for item_answer in answer.values() for option in self._item_type.list_members(item_answer)]

    def count_matches(self, answer: Answer, reference: Answer, option: str) -> int:
        """Return the total of the matches within each item."""
        return sum(
            self._item_type.count_matches(answer[item_index], reference[item_index], option)
            for item_index in answer.keys() & reference.keys()
        )

    def parse_entries(self, entries: Sequence[Entry], context: ParseContext) -> Answer | None:
        """Group `entries` by `item_index` and parse each group. Items with an empty answer are omitted."""
        if not entries:
            return None if self._item_type.parse_entries([], context) is None else {}
        entries_by_item = defaultdict(list)
        for entry in entries:
            try:
                entries_by_item[parse_index(entry.get("item_index") or 0)].append(entry)
            except PARSE_ERRORS:
                context.warnings.add("an item_index that cannot be read")
        answers = {
            str(item_index): self._item_type.parse_entries(entries_by_item[item_index], context)
            for item_index in sorted(entries_by_item)
        }
        return {item_index: answer for item_index, answer in answers.items() if answer not in (None, [])} or None

    def build_entries(self, answer: Answer, data: TaskData) -> list[Entry]:
        """Return each item's entries, with their `item_index`."""
        return [
            entry | {"item_index": int(item_index)}
            for item_index, item_answer in answer.items()
            for entry in self._item_type.build_entries(item_answer, data)
        ]

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the minimum agreement over items, or 0 if `a` and `b` answer different items."""
        if a.keys() != b.keys():
            return 0.0
        return min((self._item_type.compute_agreement(a[item_index], b[item_index]) for item_index in a), default=1.0)

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Aggregate each item separately. Falls back to the medoid if no item is answered by half of the weight."""
        item_indices = sorted({item_index for answer in answers for item_index in answer}, key=int)
        aggregated = {
            item_index: aggregate_optional(self._item_type, [answer.get(item_index) for answer in answers], weights)
            for item_index in item_indices
        }
        answered = {item_index: answer for item_index, answer in aggregated.items() if answer is not None}
        return answered or super().aggregate(answers, weights)
