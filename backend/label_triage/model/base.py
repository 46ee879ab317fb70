"""The interface between aggregation models and routing policies, and the row selection that both use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from label_triage.questions import Answer
from label_triage.snapshot import Floats, Ints, Snapshot

Arrays = dict[str, NDArray[Any]]
"""A model's state as named numeric or string arrays. Object arrays are excluded, so that storage needs no pickle."""

MAX_DIFFICULTY = 0.5  # the paper's difficulty is the share of the minority


@dataclass(frozen=True)
class NextVoteDistribution:
    """The distribution of each task's next vote. Both arrays have shape (outcomes, tasks)."""

    risk: Floats  # Prediction.risk after the outcome
    probability: Floats  # P(outcome); each column sums to 1


@dataclass(frozen=True)
class Prediction:
    """A model's output for each task of a snapshot, from votes and content but not the task's own expert answer."""

    label: Sequence[Answer | None]  # None with no vote, by an annotator or a model
    confidence: Floats  # P(label is correct); NaN with no vote
    risk: Floats  # the expected loss of accepting the label, in [0, 1]; NaN with no vote
    difficulty: Floats  # P(one more annotator is wrong), at most 0.5; from content alone with no vote
    next_vote: NextVoteDistribution | None = None  # None if the model has no generative distribution of the next vote
    class_probabilities: Floats | None = None  # (classes, tasks), the prior with no vote; None if not modelled


class CrowdModel(Protocol):
    """A fitted aggregation model. Routing estimates the value of a vote from how votes change its confidence."""

    def predict(self, snapshot: Snapshot, loss: Floats | None = None) -> Prediction:
        """Predict for any tasks and votes, without features. Unknown tasks and annotators get the prior.

        `loss[label, true_class]`, of shape (classes, classes), is in [0, 1] with a zero diagonal. It changes the risks,
        but not the label or its confidence. None means zero-one loss, for which risk = 1 - confidence. A model without
        `class_probabilities` ignores `loss`.
        """

    def compute_disagreement(self, snapshot: Snapshot) -> Floats:
        """Return each task's observed difficulty d̂, of shape (tasks,): at most 0.5, and NaN with no vote."""

    @property
    def is_import_sorted(self) -> bool:
        """Whether the import order predicts the label, so that the tasks voted first are a biased sample."""


class ModelQuality(NamedTuple):
    """The estimated quality of one prediction version."""

    accuracy: float
    class_accuracy: dict[str, float]  # P(answer is right | true class)
    weight_share: float  # its share of the evidence that all versions give


class TrainedCrowdModel(CrowdModel, Protocol):
    """An aggregation model that also learns from stored predictions and pre-fills."""

    def get_copy_rates(self) -> dict[int, float]:
        """Return P(a pre-fill is submitted unread), by the id of each annotator who has seen one."""

    def get_model_qualities(self, snapshot: Snapshot) -> list[ModelQuality]:
        """Return an item for each version of the training snapshot's `model_votes`."""

    def remove_model_votes(self) -> CrowdModel | None:
        """Return the model as it would be with no stored prediction, or None if that is not known."""


def find_indices(sorted_ids: Ints, ids: Ints) -> Ints:
    """Return the indices of `ids` in `sorted_ids`. An unknown id gets len(sorted_ids), the index of a default row."""
    indices = np.searchsorted(sorted_ids, ids)
    is_known = indices < len(sorted_ids)
    is_known[is_known] = sorted_ids[indices[is_known]] == ids[is_known]
    return np.where(is_known, indices, len(sorted_ids))


def select_tasks(snapshot: Snapshot, task_indices: Ints, vote_counts: Ints) -> Snapshot:
    """Return the tasks at the non-decreasing `task_indices`, each with only its first `vote_counts` votes."""
    votes, vote_task = snapshot.votes, np.repeat(np.arange(len(task_indices)), vote_counts)
    row_offsets = np.searchsorted(votes.task, task_indices) - (np.cumsum(vote_counts) - vote_counts)
    vote_rows = np.arange(len(vote_task)) + row_offsets[vote_task]
    columns: dict[str, Any] = {
        name: value[task_indices] for name, value in vars(snapshot).items() if isinstance(value, np.ndarray)
    }
    return replace(snapshot, votes=votes.select_rows(vote_rows, vote_task), **columns)


def subsample_evenly(rows: Ints, max_count: int) -> Ints:
    """Return at most max(`max_count`, 1) evenly spaced elements of `rows`."""
    return rows if len(rows) <= max_count else rows[np.linspace(0, len(rows) - 1, max(max_count, 1)).astype(np.int64)]
