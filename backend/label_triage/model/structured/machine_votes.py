"""The votes of the span tagger and of the user's models, and their storage by task."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from label_triage.model.base import find_indices
from label_triage.questions import Answer
from label_triage.snapshot import Ints, Snapshot

# Machine voters have annotator ids below UNKNOWN_ANNOTATOR.
TAGGER = -2
FIRST_MODEL = -3  # model n has the id FIRST_MODEL - n


class MachineVote(NamedTuple):
    """One machine voter's answer to one task."""

    annotator: int
    answers: dict[str, Answer]  # by question name; the voter abstains from the other questions
    part_probabilities: Sequence[float] = ()  # the tagger's, one for each span
    score_rank: float = 0  # the quantile of a model's score among that model's scores, in [-1, 1]; 0 with no score
    weight: float = 1  # the share of its evidence that is independent of the task's other models

    @property
    def is_model(self) -> bool:
        """Whether the voter is one of the user's models."""
        return self.annotator <= FIRST_MODEL


MachineVotes = Sequence[Sequence[MachineVote]]
"""The machine votes of each task of a snapshot."""


@dataclass(frozen=True)
class MachineVoteStore:
    """Machine votes as arrays, so that a fitted model can be serialized."""

    documents: NDArray[np.uint8]  # each task's votes as JSON, concatenated
    offsets: Ints  # (tasks + 2,), in `documents`; the last range, that of an unknown task, is empty

    @classmethod
    def from_votes(cls, machine_votes: MachineVotes) -> Self:
        """Store `machine_votes`, one row for each task."""
        documents = [json.dumps(votes).encode() if votes else b"" for votes in machine_votes]
        return cls(np.frombuffer(b"".join(documents), np.uint8), np.cumsum([0, *map(len, documents), 0]))

    def load_votes(self, rows: Ints) -> MachineVotes:
        """Return the votes of the tasks at `rows`."""
        ranges = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [
            [MachineVote(*vote) for vote in json.loads(self.documents[start:end].tobytes())] if end > start else []
            for start, end in ranges
        ]


def collect_model_votes(snapshot: Snapshot) -> MachineVotes:
    """Group `snapshot.model_votes` by task. Rows of tasks that the snapshot lacks are dropped."""
    votes_by_task: list[list[MachineVote]] = [[] for _ in range(len(snapshot) + 1)]
    if (votes := snapshot.model_votes) is not None:
        tasks = find_indices(snapshot.ids, votes.task_ids)
        for model in range(len(votes.names)):
            rows = np.flatnonzero(votes.model == model)
            ranks = rankdata(votes.score[rows], nan_policy="omit")
            score_ranks = np.nan_to_num((2 * ranks - 1) / max(np.isfinite(ranks).sum(), 1) - 1).round(3)
            for task, answer, score_rank in zip(tasks[rows], votes.answer[rows], score_ranks.tolist(), strict=True):
                answers = snapshot.schema.split_answer(snapshot.answers[answer])
                votes_by_task[task].append(MachineVote(FIRST_MODEL - model, answers, (), score_rank))
    return votes_by_task[:-1]
