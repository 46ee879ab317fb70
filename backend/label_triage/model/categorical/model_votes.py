"""Stored predictions as covariates of the class prior.

A model is no further annotator: its errors follow the content, other models share them, and asking again tells
nothing. So its answers are not multiplied in as independent votes. They enter the conditional logit that predicts a
task's class before any vote, which weighs them jointly with each other and with the content.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from label_triage.features.encoder import Matrix
from label_triage.model.base import find_indices
from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.model.ridge import predict_leave_one_out
from label_triage.snapshot import NO_ANSWER, Bools, Floats, Ints, Snapshot

MAX_MODEL_COUNT = 16  # versions, by descending task count; limits time and memory
MAX_CONFUSION_COLUMNS = 512  # (version, answer) pairs in the regression that learns the confusion matrices


@dataclass(frozen=True)
class ModelAnswers:
    """Every version's answer on every task. The extra last column applies to unknown tasks."""

    answers: Ints  # (versions, tasks + 1); NO_ANSWER where there is none
    score_ranks: Floats  # (versions, tasks + 1): the score's quantile within its version, less 0.5; 0 with no score
    class_count: int

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self | None:
        """Return None if no task has a prediction."""
        if (votes := snapshot.model_votes) is None:
            return None
        from scipy.stats import rankdata

        columns = find_indices(snapshot.ids, votes.task_ids)
        answers = np.full((len(votes.names), len(snapshot) + 1), NO_ANSWER)
        scores = np.full(answers.shape, np.nan)
        answers[votes.model, columns], scores[votes.model, columns] = votes.answer, votes.score
        answers[:, -1], scores[:, -1] = NO_ANSWER, np.nan
        ranks = (rankdata(scores, axis=1, nan_policy="omit") - 0.5) / np.maximum((scores == scores).sum(1), 1)[:, None]
        return cls(answers, np.nan_to_num(ranks - 0.5), len(snapshot.answers)) if (answers >= 0).any() else None

    @property
    def used_versions(self) -> Ints:
        """The indices of the versions that vote."""
        task_counts: list[int] = (self.answers >= 0).sum(axis=1).tolist()
        versions = sorted(range(len(task_counts)), key=lambda version: -task_counts[version])[:MAX_MODEL_COUNT]
        return np.array(sorted(version for version in versions if task_counts[version]), np.int64)

    @property
    def has_answer(self) -> Bools:
        """Whether a used version has answered each task, of shape (tasks + 1,)."""
        return np.asarray((self.answers[self.used_versions] >= 0).any(axis=0))

    def build_indicators(self) -> Matrix:
        """Return 1 where a used version's answer is the class, of shape (versions, classes, tasks + 1)."""
        return (self.answers[self.used_versions, None] == np.arange(self.class_count)[:, None]).astype(np.float32)

    def build_fixed_covariates(self, embeddings: list[Matrix]) -> tuple[Matrix, Floats, Floats]:
        """Return the covariates that depend on no vote, and the mean and precision of their weights' prior.

        They are each version's answer, the same scaled by its score's rank, and the answers on similar content.
        """
        indicators, ranks = self.build_indicators(), self.score_ranks[self.used_versions, None]
        count, has_score = len(indicators), ranks.any(axis=(1, 2))
        covariates = [*indicators, *(indicators * ranks)[has_score]]
        prior_mean = [HYPERPARAMS.prior_model_weight / count] * count + [0] * has_score.sum()
        precision = [HYPERPARAMS.model_weight_precision * count] * len(covariates)
        answer_counts = indicators.sum(axis=(0, 1))[:-1]
        for embedding in embeddings[:1]:
            shares = indicators.sum(axis=0)[:, :-1] / np.maximum(answer_counts, 1)
            smoothed = predict_leave_one_out(embedding, shares, np.minimum(answer_counts, 1))
            covariates.append(np.pad(smoothed, ((0, 0), (0, 1))))
            prior_mean.append(0)
            precision.append(HYPERPARAMS.embedding_weight_precision)
        return np.array(covariates, np.float32), np.array(prior_mean), np.array(precision)

    def build_embedding(self) -> Matrix:
        """Return the centred one-hot answers, of shape (tasks, columns). A ridge on them learns the confusions."""
        indicators = self.build_indicators()[..., :-1]
        columns = indicators.reshape(-1, indicators.shape[-1])
        columns = columns[np.argsort(columns.sum(axis=1), kind="stable")[-MAX_CONFUSION_COLUMNS:]]
        embedding = columns.T - columns.mean(axis=1)
        return np.ascontiguousarray(
            embedding / np.sqrt(max(np.square(embedding).sum(axis=1).mean(), 1e-12)), np.float32
        )

    def estimate_accuracies(self, posterior: Floats) -> Floats:
        """Return P(answer is right), overall and then given each true class, of shape (versions, 1 + classes).

        `posterior`, of shape (classes, tasks), is each task's class distribution.
        """
        counts = np.zeros((2, len(self.answers), 1 + self.class_count))  # right answers, and all answers
        for version, answers in enumerate(self.answers[:, :-1]):
            for class_index, probability in enumerate(posterior):
                counts[:, version, 1 + class_index] = (
                    probability @ (answers == class_index),
                    probability @ (answers >= 0),
                )
        counts[:, :, 0] = counts.sum(axis=2)
        accuracies: Floats = counts[0] / counts[1].clip(min=1e-9)
        return accuracies
