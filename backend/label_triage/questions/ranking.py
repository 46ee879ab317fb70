"""Rankings, with or without buckets."""

from typing import Any

import numpy as np

from label_triage.questions.base import Answer, ParseContext, ScalarQuestion
from label_triage.questions.config import Tag

UNASSIGNED_BUCKET = "_"  # the editor's key for the items that are in no bucket
MAX_ITEMS = 2_000  # items per list; bounds the comparison, which is quadratic in them


class Ranking(ScalarQuestion):
    """The answer is the ordered list of item ids, or a mapping from each bucket's name to such a list."""

    title = "ranking"
    value_key = "ranker"
    tolerance = 0.1

    def __init__(self, control: Tag, target: str) -> None:
        super().__init__(control, target)
        self._buckets = [bucket.name for bucket in control.find_descendants("bucket")]

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the ranking without duplicate ids. Unassigned ids are sorted, since their order is irrelevant."""
        if not self._buckets:
            return _parse_item_ids(raw[self.control.name]) or None
        ids_by_bucket = {bucket: _parse_item_ids(raw.get(bucket, [])) for bucket in self._buckets}
        return ids_by_bucket | (
            {UNASSIGNED_BUCKET: unassigned_ids}
            if (unassigned_ids := sorted(_parse_item_ids(raw.get(UNASSIGNED_BUCKET, []))))
            else {}
        )

    def to_stored_value(self, answer: Answer) -> Any:
        """Return `answer` as a mapping; without buckets, its only key is the control's name."""
        return answer if self._buckets else {self.control.name: answer}

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return the minimum of the fraction of items in the same bucket and the fraction of concordant item pairs."""
        if a == b:
            return 1.0
        a, b = self.to_stored_value(a), self.to_stored_value(b)
        buckets = self._buckets or [self.control.name]
        assigned_ids = {item for answer in (a, b) for bucket in buckets for item in answer[bucket]}
        same_bucket_ids: set[str] = set()
        pair_count = discordant_count = 0
        for bucket in buckets:
            rank = {item: index for index, item in enumerate(b[bucket])}
            order = np.array([rank[item] for item in a[bucket] if item in rank])
            same_bucket_ids |= rank.keys() & a[bucket]
            pair_count += len(order) * (len(order) - 1) // 2
            discordant_count += int(np.triu(order[:, None] > order).sum())
        return min(
            len(same_bucket_ids) / len(assigned_ids) if assigned_ids else 1.0,
            1 - discordant_count / pair_count if pair_count else 1.0,
        )


def _parse_item_ids(raw: Any) -> list[str]:
    if not isinstance(raw, list) or len(raw) > MAX_ITEMS or not all(isinstance(item, str | int) for item in raw):
        raise TypeError(f"expected a list of at most {MAX_ITEMS} string or integer ids")
    return list(dict.fromkeys(map(str, raw)))
