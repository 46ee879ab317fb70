"""Sums over groups of votes. Values have shape (classes, votes), since sums over a leading axis are fast."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from label_triage.snapshot import Floats, Ints, Votes


@dataclass(frozen=True)
class VoteGroups:
    """A partition of the votes. Every array has shape (votes,); `rank`, `start` and `end` are indices in `order`."""

    order: Ints  # a stable permutation of the votes that makes each group contiguous
    rank: Ints  # of the vote itself
    start: Ints  # of the first vote of its group
    end: Ints  # one past the last vote of its group

    @classmethod
    def from_keys(cls, keys: Ints) -> Self:
        """Group the votes that have equal non-negative `keys`."""
        order = np.argsort(keys, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        is_group_start = np.diff(keys[order], prepend=-1) != 0
        bounds, group = np.append(np.flatnonzero(is_group_start), len(keys)), (np.cumsum(is_group_start) - 1)[rank]
        return cls(order, rank, bounds[group], bounds[group + 1])

    def compute_prefix_sums(self, values: Floats) -> Floats:
        """Return the input of `sum_earlier` and `sum_group`, of shape (classes, votes + 1)."""
        prefix_sums = np.zeros((len(values), len(self.order) + 1))
        np.cumsum(values.take(self.order, 1), axis=1, out=prefix_sums[:, 1:])
        return prefix_sums

    def sum_earlier(self, prefix_sums: Floats) -> Floats:
        """Return, for each vote, the sum over the earlier votes of its group."""
        return prefix_sums.take(self.rank, 1) - prefix_sums.take(self.start, 1)

    def sum_group(self, prefix_sums: Floats) -> Floats:
        """Return, for each vote, the sum over its group, itself included."""
        return prefix_sums.take(self.end, 1) - prefix_sums.take(self.start, 1)


@dataclass(frozen=True)
class VoteIndex:
    """The votes on `task_count` tasks, grouped by task and by (task, answer)."""

    votes: Votes
    task_count: int

    @cached_property
    def by_task(self) -> VoteGroups:
        """The groups of votes on the same task."""
        return VoteGroups.from_keys(self.votes.task)

    @cached_property
    def by_answer(self) -> VoteGroups:
        """The groups of votes on the same task with the same answer."""
        return VoteGroups.from_keys(self.votes.task * (self.votes.answer.max(initial=0) + 1) + self.votes.answer)

    def sum_by_task(self, values: Floats) -> Floats:
        """Reduce `values` of shape (classes, votes) to shape (classes, tasks)."""
        return sum_by_index(self.votes.task, values, self.task_count)


def sum_by_index(index: Ints, values: Floats, size: int) -> Floats:
    """Sum the columns of `values` that have equal `index`. The result has shape (len(values), size)."""
    return np.array([np.bincount(index, row, size) for row in values], np.float64)
