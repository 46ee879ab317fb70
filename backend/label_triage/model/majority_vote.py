"""Plurality vote counts."""

from dataclasses import dataclass

import numpy as np

from label_triage.model.base import MAX_DIFFICULTY
from label_triage.snapshot import NO_ANSWER, Floats, Ints, Votes


@dataclass(frozen=True)
class VoteCounts:
    """Each task's plurality answer and vote counts. Every array has shape (tasks,)."""

    plurality_answer: Ints  # the most frequent answer, the earliest on a tie; NO_ANSWER with no vote
    plurality_count: Ints  # votes for the most frequent answer
    runner_up_count: Ints  # votes for the second most frequent answer
    vote_count: Ints  # votes for any answer

    @property
    def difficulty(self) -> Floats:
        """d̂: the share of votes against the plurality, at most 0.5; NaN with no vote."""
        minority_share = (self.vote_count - self.plurality_count) / np.maximum(self.vote_count, 1)
        return np.where(self.vote_count > 0, np.minimum(minority_share, MAX_DIFFICULTY), np.nan)


def count_votes(votes: Votes, task_count: int) -> VoteCounts:
    """Count the `votes` on tasks 0 to `task_count` - 1."""
    pair_keys = votes.task * (votes.answer.max(initial=0) + 1) + votes.answer
    _, first_rows, counts = np.unique(pair_keys, return_index=True, return_counts=True)
    order = np.lexsort((first_rows, -counts, votes.task[first_rows]))
    task, answer, counts = votes.task[first_rows[order]], votes.answer[first_rows[order]], counts[order]
    rank = np.arange(len(task)) - np.searchsorted(task, task)
    plurality_answer = np.full(task_count, NO_ANSWER)
    plurality_count, runner_up_count = np.zeros((2, task_count), np.int64)
    plurality_answer[task[rank == 0]], plurality_count[task[rank == 0]] = answer[rank == 0], counts[rank == 0]
    runner_up_count[task[rank == 1]] = counts[rank == 1]
    return VoteCounts(plurality_answer, plurality_count, runner_up_count, np.bincount(votes.task, minlength=task_count))
