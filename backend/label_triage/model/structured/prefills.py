"""Each annotator's copy rate, the probability that they submit a pre-fill unread, estimated by EM.

Whether a task's pre-fill is correct is latent, unless an expert has answered. With copy rate c, which is 0 for a vote
that had no pre-fill:

    P(vote = pre-fill | correct) = c + (1 - c) · keep_rate        P(vote = pre-fill | wrong) = c + (1 - c) · miss_rate
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from label_triage.model.base import find_indices
from label_triage.model.structured.hyperparameters import HYPERPARAMS
from label_triage.snapshot import NO_ANSWER, Floats, Ints, Snapshot, Votes


@dataclass(frozen=True)
class CopyRates:
    """The fitted copy rates."""

    annotator_ids: Ints  # sorted; those who have had a pre-fill
    rates: Floats  # (annotators + 1,); the last, the prior, applies to unknown annotators
    keep_rate: float  # P(an attentive annotator's vote equals a correct pre-fill)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Fit on the tasks where some vote had a pre-fill."""
        votes, prior = snapshot.votes, HYPERPARAMS.prior_copy_rate
        if votes.prefill is None:
            return cls(np.zeros(0, np.int64), np.array([prior]), HYPERPARAMS.prior_keep_rate)
        is_prefilled = votes.prefill != NO_ANSWER
        annotator_ids = np.unique(votes.annotator[is_prefilled])
        task_prefill = np.full(len(snapshot), NO_ANSWER)
        task_prefill[votes.task[is_prefilled]] = votes.prefill[is_prefilled]
        rows = np.flatnonzero(task_prefill[votes.task] != NO_ANSWER)
        tasks, vote_task = np.unique(votes.task[rows], return_inverse=True)
        is_prefilled, annotator = is_prefilled[rows], find_indices(annotator_ids, votes.annotator[rows])
        is_kept = votes.answer[rows] == np.where(is_prefilled, votes.prefill[rows], task_prefill[votes.task[rows]])
        has_expert, answers = snapshot.expert_answer[tasks] != NO_ANSWER, snapshot.answers
        is_confirmed = [
            expert != NO_ANSWER and snapshot.schema.is_correct(answers[prefill], answers[expert])
            for prefill, expert in zip(task_prefill[tasks], snapshot.expert_answer[tasks], strict=True)
        ]

        rates, accuracy, strength = np.full(len(annotator_ids) + 1, prior), 0.5, HYPERPARAMS.copy_prior_strength
        keep_rate = HYPERPARAMS.prior_keep_rate
        prefill_counts = np.bincount(annotator, is_prefilled, len(rates))
        for _ in range(HYPERPARAMS.em_iterations):
            copy_rate = rates[annotator] * is_prefilled
            if_correct, if_wrong = _compute_keep_probabilities(copy_rate, keep_rate)
            log_ratio = np.log(np.where(is_kept, if_correct / if_wrong, (1 - if_correct) / (1 - if_wrong)))
            correct = expit(logit(accuracy) + np.bincount(vote_task, log_ratio, len(tasks)))
            correct = np.where(has_expert, is_confirmed, correct)
            copied = is_kept * copy_rate * (correct[vote_task] / if_correct + (1 - correct[vote_task]) / if_wrong)
            rates = (np.bincount(annotator, copied, len(rates)) + strength * prior) / (prefill_counts + strength)
            accuracy = (correct.sum() + 1) / (len(tasks) + 2)
            attentive = correct[vote_task] * np.where(is_kept, 1 - copy_rate / if_correct, 1)
            kept_count = attentive[is_kept].sum() + strength * HYPERPARAMS.prior_keep_rate
            keep_rate = max(kept_count / (attentive.sum() + strength), HYPERPARAMS.min_keep_rate)
        return cls(annotator_ids, rates, keep_rate)

    def compute_vote_weights(self, votes: Votes) -> Floats:
        """Return the share of its log likelihood ratio that each vote retains: 1 unless it equals its pre-fill."""
        if votes.prefill is None:
            return np.ones(len(votes.task))
        copy_rate = self.rates[find_indices(self.annotator_ids, votes.annotator)]
        if_correct, if_wrong = _compute_keep_probabilities(copy_rate, self.keep_rate)
        weight = np.log(if_correct / if_wrong) / np.log(self.keep_rate / HYPERPARAMS.miss_rate)
        return np.where(votes.answer == votes.prefill, weight, 1)


def _compute_keep_probabilities(copy_rate: Floats, keep_rate: float) -> tuple[Floats, Floats]:
    """Return P(vote = pre-fill) for a correct and for a wrong pre-fill."""
    return copy_rate + (1 - copy_rate) * keep_rate, copy_rate + (1 - copy_rate) * HYPERPARAMS.miss_rate
