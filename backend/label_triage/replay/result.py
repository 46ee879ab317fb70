"""The result of a replay: its labels, their cost and their accuracy."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from label_triage.audit.results import Audit
from label_triage.errors import TriageError
from label_triage.questions import Answer
from label_triage.questions.class_metrics import ClassMetrics, measure_class_metrics
from label_triage.replay.dataset import Dataset
from label_triage.routing.summary import Summary
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Floats, Ints, Route

if TYPE_CHECKING:
    import pandas as pd

CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class ReferenceAnswers:
    """The simulated expert's answers: an item's gold label or, if it has none, the aggregate of all its votes."""

    answers: Sequence[Answer]
    answer_indices: Ints  # per item, an index into `answers`; NO_ANSWER for an item with neither a gold label nor votes


def build_reference(dataset: Dataset) -> ReferenceAnswers:
    """Return the answers that the simulated expert gives on `dataset`."""
    answers, answer_indices = list(dataset.answers), dataset.gold.copy()
    vote_counts = dataset.count_votes()
    end_offsets = np.cumsum(vote_counts)
    for item in np.flatnonzero((answer_indices == NO_ANSWER) & (vote_counts > 0)):
        vote_answers = dataset.votes.answer[end_offsets[item] - vote_counts[item] : end_offsets[item]]
        aggregate = dataset.schema.aggregate([answers[index] for index in vote_answers])
        if dataset.schema.classes is None:
            answer_indices[item] = len(answers)
            answers.append(aggregate)
        else:
            answer_indices[item] = answers.index(aggregate)
    return ReferenceAnswers(answers, answer_indices)


@dataclass(frozen=True)
class ReplayResult:
    """A finished replay. Sequences and arrays have one entry per item, in the dataset's order."""

    dataset: Dataset
    settings: Settings
    reference: ReferenceAnswers
    labels: Sequence[Answer | None]  # the final label: the expert's answer if there is one, or else the crowd's
    vote_counts: Ints  # the votes that the policy requested and paid for
    has_expert_answer: Bools  # includes answers for the audit
    routes: Ints
    confidence: Floats  # the probability that the crowd's label is correct
    difficulty: Floats
    reversal_counts: Ints
    summary: Summary | None  # of the last trained model
    audit: Audit | None  # has no bound and no verdict if `substituted_count` is not 0

    def __post_init__(self) -> None:
        """Clear the audit's bounds and verdict, and the notes that quote them, if `substituted_count` is not 0."""
        if self.audit is None or not self.substituted_count:
            return
        cleared_fields = dict.fromkeys(("lower", "upper", "crowd_lower", "verdict", "proof", "proof_audit"))
        object.__setattr__(
            self, "audit", self.audit.model_copy(update=cleared_fields | {"was_refuted": False, "claims": ()})
        )
        if self.summary is not None:
            notes = tuple(note for note in self.summary.notes if not note.startswith("The audit found"))
            object.__setattr__(self, "summary", self.summary.model_copy(update={"notes": notes}))

    @property
    def substituted_count(self) -> int:
        """The number of expert answers that are aggregated votes, because the item has no gold label.

        The audit assumes that every expert answer is correct, both in its sample and on escalated items.
        """
        return int((self.has_expert_answer & (self.dataset.gold == NO_ANSWER)).sum())

    @property
    def audit_note(self) -> str | None:
        """Why `audit` has no bound and no verdict, or None if they were not withheld."""
        if self.audit is None or not self.substituted_count:
            return None
        return (
            f"no bound and no verdict: {self.substituted_count:,} of the {self.has_expert_answer.sum():,} "
            "expert answers are "
            "aggregated votes, for lack of a gold label, and are not independent of the audited labels"
        )

    @property
    def cost(self) -> float:
        """The mean cost per item in votes, including expert answers."""
        return float(self.settings.compute_cost(self.vote_counts.mean(), self.has_expert_answer.mean()))

    @property
    def has_gold(self) -> bool:
        """Whether any item has a gold label. If not, `accuracy` is only agreement with the aggregate of all votes."""
        return bool((self.dataset.gold != NO_ANSWER).any())

    @cached_property
    def is_scored(self) -> Bools:
        """Whether each item counts toward `accuracy`."""
        return self.dataset.get_scored_mask()

    @cached_property
    def is_correct(self) -> Bools:
        """Whether each final label matches the reference answer."""
        schema, answers = self.dataset.schema, self.reference.answers
        return np.array(
            [
                label is not None and index != NO_ANSWER and schema.is_correct(label, answers[index])
                for label, index in zip(self.labels, self.reference.answer_indices.tolist(), strict=True)
            ]
        )

    @property
    def accuracy(self) -> float:
        """The fraction of scored items whose final label is correct."""
        return float(self.is_correct[self.is_scored].mean())

    @cached_property
    def recorded_accuracy(self) -> float | None:
        """The accuracy of the unweighted aggregate of every recorded vote, on the items with a gold label, if any."""
        dataset = self.dataset
        if not self.has_gold:
            return None
        bounds = np.searchsorted(dataset.votes.task, np.arange(len(dataset) + 1))
        is_correct = []
        for item in np.flatnonzero(self.is_scored):
            votes = [dataset.answers[index] for index in dataset.votes.answer[bounds[item] : bounds[item + 1]]]
            gold = dataset.answers[dataset.gold[item]]
            is_correct.append(bool(votes) and dataset.schema.is_correct(dataset.schema.aggregate(votes), gold))
        return float(np.mean(is_correct))

    @property
    def model_label_count(self) -> int:
        """The number of final labels that rest on models alone, with no human vote and no expert answer."""
        has_label = np.array([label is not None for label in self.labels])
        return int((has_label & (self.vote_counts == 0) & ~self.has_expert_answer).sum())

    @cached_property
    def class_metrics(self) -> list[ClassMetrics]:
        """The recall and precision of each class on the scored items."""
        answers, answer_indices = self.reference.answers, self.reference.answer_indices
        pairs = ((self.labels[item], answers[answer_indices[item]]) for item in np.flatnonzero(self.is_scored).tolist())
        return measure_class_metrics(self.dataset.schema, pairs)

    @property
    def calibration_error(self) -> float:
        """The expected calibration error of the crowd's accepted labels, with bins of equal width."""
        is_accepted = self.is_scored & ~self.has_expert_answer & ~np.isnan(self.confidence)
        confidence = self.confidence[is_accepted]
        bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(np.int64)
        return float(np.abs(np.bincount(bins, confidence - self.is_correct[is_accepted])).sum() / max(len(bins), 1))

    def _build_columns(self) -> dict[str, Sequence[Any]]:
        """Return the columns of `--out`. `confidence` refers to the crowd's label, so it is None for an expert's."""
        confidence = np.where(self.has_expert_answer, np.nan, self.confidence)
        return {
            "item": self.dataset.item_ids,
            "label": ["" if label is None else self.dataset.schema.format_answer(label) for label in self.labels],
            "votes": self.vote_counts.tolist(),
            "expert": self.has_expert_answer.astype(int).tolist(),
            "route": [Route(route).name.lower() for route in self.routes.tolist()],
            "confidence": [None if np.isnan(value) else value for value in confidence.round(4).tolist()],
            "difficulty": [None if np.isnan(value) else value for value in self.difficulty.round(4).tolist()],
        }

    def frame(self) -> "pd.DataFrame":  # noqa: UP037  (inspect.signature would evaluate `pd`, which is imported lazily)
        """Return a data frame with one row per item and the columns of `--out`."""
        import pandas as pd

        return pd.DataFrame(self._build_columns())

    def write_csv(self, path: Path) -> None:
        """Write one row per item to `path`."""
        columns = self._build_columns()
        try:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
        except OSError as error:
            raise TriageError(f"Cannot write {path}: {error.strerror}. Change --out.") from None
