"""The input and output of a routing policy, shared by the controller and the replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.questions import Answer, LabelSchema

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

UNKNOWN_ANNOTATOR = -1  # annotator id of a vote whose author is unknown
NO_ANSWER = -1  # answer index of a missing answer


class Route(IntEnum):
    """A task's routing state. Users see the name in lower case."""

    SEED = 0
    CROWD = 1
    ACCEPTED = 2
    EXPERT = 3


def is_terminal(route: Ints | Route) -> Bools:
    """Return, elementwise, whether `route` is ACCEPTED or EXPERT, the routes that request no further votes."""
    return np.asarray(route >= Route.ACCEPTED)


@dataclass(frozen=True)
class Votes:
    """One row per vote, sorted by task and then by time. Every array has shape (votes,)."""

    task: Ints  # index into the snapshot
    annotator: Ints  # an id that is stable across the project's snapshots, or UNKNOWN_ANNOTATOR
    answer: Ints  # index into Snapshot.answers
    time: Floats | None = None  # when the vote was cast, on any monotonic clock of the project; None if unknown
    prefill: Ints | None = None  # the model's answer that was on screen, or NO_ANSWER; None if no vote had one
    lead_seconds: Floats | None = None  # time spent on the vote; NaN or None if unknown

    def select_rows(self, rows: Ints | Bools, task: Ints | None = None) -> Votes:
        """Return the votes at `rows`. `task` replaces their task indices."""
        columns: dict[str, Any] = {name: value[rows] for name, value in vars(self).items() if value is not None}
        columns["task"] = columns["task"] if task is None else task
        return Votes(**columns)


@dataclass(frozen=True)
class ModelVotes:
    """Stored predictions, which cost nothing: at most one row per task and model. Every array has shape (rows,)."""

    names: tuple[str, ...]  # the model versions
    task_ids: Ints  # ids rather than indices, so that a selection of tasks leaves the rows valid
    model: Ints  # index into `names`
    answer: Ints  # index into Snapshot.answers
    score: Floats  # as the model reported it, on any scale; NaN if it gave none


@dataclass(frozen=True)
class Snapshot:
    """Some or all of a project's tasks, by ascending id. Every array has shape (tasks,)."""

    schema: LabelSchema
    answers: Sequence[Answer]  # equals the schema's classes if it has any
    votes: Votes
    ids: Ints
    is_seed: Bools  # member of the seed sample
    expert_answer: Ints  # the expert's answer, as an index into `answers`, or NO_ANSWER
    is_audited: Bools  # sampled for the audit: stays ACCEPTED regardless of the expert's answer
    route: Ints  # the current Route; SEED or CROWD for a new task
    requested_votes: Ints  # votes requested so far, including those already cast
    available_annotators: Ints  # count of annotators who can still vote on the task
    expert_started: Bools  # an expert may have opened the task, so it cannot be recalled
    expert_skipped: Bools  # the experts skipped the task, so it cannot be escalated again
    reversal_counts: Ints  # count of transitions out of ACCEPTED or EXPERT
    spot_checked: Bools | None = None  # the task's stored record marks it as a spot check
    # count of paid votes that are not evidence: repeats, excluded annotators', and those on replaced content
    uncounted_votes: Ints | None = None
    # the accepted label of a task that an audit round covers, if its votes are unchanged, and otherwise None
    committed_labels: NDArray[np.object_] | None = None
    model_votes: ModelVotes | None = None  # read only by training, which stores what they say about each task

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_committed(self) -> Bools:
        """Which tasks have a committed label. Changing that label would take it out of the audit's bound."""
        if self.committed_labels is None:
            return np.zeros(len(self), bool)
        return np.array([label is not None for label in self.committed_labels.tolist()], bool)

    def iter_committed_labels(self) -> Iterator[tuple[int, Answer]]:
        """Yield `(task index, committed label)`."""
        labels = () if self.committed_labels is None else self.committed_labels.tolist()
        return ((index, label) for index, label in enumerate(labels) if label is not None)

    def count_votes(self) -> Ints:
        """Return the number of votes on each task."""
        return np.bincount(self.votes.task, minlength=len(self))


@dataclass(frozen=True)
class Totals:
    """Project-wide counts, for limits that a partial snapshot cannot evaluate."""

    task_count: int
    vote_count: int  # cast or requested
    escalated_count: int  # tasks on the EXPERT route
    audited_count: int
    sunk_cost: float = 0  # in votes: paid work that no other field counts


@dataclass(frozen=True)
class Decisions:
    """The routing decision for each task of a snapshot, in the same order."""

    route: Ints
    requested_votes: Ints  # total votes requested, including those already cast
    label: Sequence[Answer | None]  # the aggregated vote, even if an expert has answered; None with no vote
    confidence: Floats  # P(`label` is correct); NaN with no label or no model
    difficulty: Floats  # P(one more annotator answers wrongly), at most 0.5; NaN with no model
    risk: Floats  # the expected loss of accepting `label`, in [0, 1]; NaN where `confidence` is
    reason: Sequence[str]  # shown to users; contains no numbers, so that it changes only with the decision
