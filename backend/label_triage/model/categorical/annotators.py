"""The likelihood of votes given a task's true class, and the M step for its parameters.

The model combines a confusion matrix C (Dawid and Skene, 1979, who fit one per annotator; here all share one),
competence θ and a spam distribution ξ for each annotator (Hovy et al., 2013, where a non-spam vote is always correct),
and a Dirichlet-multinomial that correlates the errors on one task. For a task of class k with discrimination δ:

    π ~ Dirichlet(α · C[k])                         the task's answer distribution
    answer ~ c · π + (1 - c) · ξ[annotator]         c = θ[annotator, period] · δ

π is integrated out sequentially, as a Pólya urn to which each vote u adds its probability r[u] of not being spam:

    r[u] = c·C[k, a] / (c·C[k, a] + (1 - c)·ξ[a])   with the competence c and the answer a of vote u
    P(a | k, earlier votes) = c · (α·C[k, a] + Σ_{earlier, answer a} r) / (α + Σ_{earlier} r) + (1 - c)·ξ[a]

θ takes one of `competence_levels` and can change between periods (see `drift`). `prefills` adds a term for copies.

Dawid and Skene (1979). Maximum likelihood estimation of observer error-rates using the EM algorithm. JRSS C 28, 20-28.
Hovy, Berg-Kirkpatrick, Vaswani and Hovy (2013). Learning whom to trust with MACE. NAACL-HLT, 1120-1130.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit, softmax

from label_triage.model.base import find_indices
from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.model.categorical.prefills import PRIOR_COPY_RATE, compute_copy_odds, estimate_copy_rates
from label_triage.model.categorical.vote_index import VoteIndex, sum_by_index
from label_triage.model.drift import PeriodKeys, Periods, build_keys, find_periods
from label_triage.snapshot import Floats, Ints, Votes

COMPETENCE_LEVELS = np.array(HYPERPARAMS.competence_levels)
LEVEL_PRIOR = np.array(HYPERPARAMS.level_prior)
MAX_CONCENTRATION_STEP = 2  # factor by which one Fisher scoring step may change the concentration
MAX_ACCURACY = 0.995  # of a non-spam vote; a Fisher scoring step can overshoot 1


@dataclass(frozen=True)
class AnnotatorModel:
    """The parameters of the vote likelihood. The extra last row of an array applies to unknown annotators."""

    confusion: Floats  # C, (classes, answers), of non-spam votes
    concentration: float  # α; the higher, the less correlated the votes on one task
    annotator_ids: Ints  # sorted
    period_starts: PeriodKeys
    competence: Floats  # posterior mean of θ, (periods + 1,)
    spam_distribution: Floats  # ξ, (annotators + 1, answers)
    level_shares: Floats  # the share of annotators at each of COMPETENCE_LEVELS
    copy_rate: Floats  # q, (annotators + 1,)

    @classmethod
    def from_prior(cls, class_count: int) -> Self:
        """Return the parameters before any vote."""
        return cls(
            confusion=_build_symmetric_confusion(class_count, HYPERPARAMS.prior_accuracy),
            concentration=HYPERPARAMS.prior_concentration,
            annotator_ids=np.zeros(0, np.int64),
            period_starts=np.zeros(0, np.complex128),
            competence=np.array([LEVEL_PRIOR @ COMPETENCE_LEVELS]),
            spam_distribution=np.full((1, class_count), 1 / class_count),
            level_shares=LEVEL_PRIOR,
            copy_rate=np.array([PRIOR_COPY_RATE]),
        )

    def get_competence(self, annotator: Ints, time: Floats | None = None) -> Floats:
        """Return θ for each `annotator` id at `time`; by default, in their latest period."""
        return self.competence[find_periods(self.period_starts, build_keys(annotator, time))]

    def compute_likelihood(self, votes: Votes, discrimination: Floats) -> VoteLikelihood:
        """Return the likelihood of `votes` on tasks with `discrimination`, of shape (tasks,)."""
        competence = self.get_competence(votes.annotator, votes.time) * discrimination[votes.task]
        spam_probability = self.spam_distribution[find_indices(self.annotator_ids, votes.annotator), votes.answer]
        return VoteLikelihood(self, VoteIndex(votes, len(discrimination)), competence, spam_probability)


class VoteLikelihood:
    """The terms of the vote likelihood under each class. Arrays have shape (classes, votes) unless noted."""

    def __init__(self, model: AnnotatorModel, index: VoteIndex, competence: Floats, spam_probability: Floats) -> None:
        self.model = model
        self.index = index
        self.competence = competence  # c, (votes,)
        self.spam_probability = spam_probability  # ξ[a], (votes,)
        self.concentration = model.concentration  # α, a scalar
        confusion = model.confusion.take(index.votes.answer, 1)
        self.pseudo_count = self.concentration * confusion  # α·C[k, a]
        self.copy_odds = compute_copy_odds(index.votes, model.copy_rate, model.annotator_ids)  # (votes,)
        self.spam_term = (1 - competence) * spam_probability + self.copy_odds  # (votes,); the same under every class
        self.responsibility = competence * confusion / (competence * confusion + self.spam_term)  # r
        self._task_sums = index.by_task.compute_prefix_sums(self.responsibility)
        self._answer_sums = index.by_answer.compute_prefix_sums(self.responsibility)
        self.urn_scale = competence / (self.concentration + index.by_task.sum_earlier(self._task_sums))
        urn_count = self.pseudo_count + index.by_answer.sum_earlier(self._answer_sums)
        self.probability = self.urn_scale * urn_count + self.spam_term  # P(a | k, earlier votes)
        self.log_likelihood = index.sum_by_task(np.log(self.probability))  # (classes, tasks)

    def predict_held_out(self, posterior: Floats) -> Floats:
        """Return P(a non-spam vote gives this vote's answer | all else known of its task), of shape (votes,).

        `posterior` has shape (classes, tasks). Each vote's own contribution is divided out of it.
        """
        answer_count = self.pseudo_count + self.index.by_answer.sum_group(self._answer_sums) - self.responsibility
        total_count = self.concentration + self.index.by_task.sum_group(self._task_sums) - self.responsibility
        predictive = answer_count / total_count
        cavity = posterior.take(self.index.votes.task, 1) / (self.competence * predictive + self.spam_term)
        return np.asarray((cavity * predictive).sum(axis=0) / cavity.sum(axis=0))


def run_m_step(
    likelihood: VoteLikelihood, posterior: Floats, annotator_ids: Ints, periods: Periods, discrimination: Floats
) -> VoteLikelihood:
    """Update all parameters from the class `posterior`, of shape (classes, tasks), and return the new likelihood.

    `annotator_ids` is sorted and `discrimination` has shape (votes,). In the result, each vote's θ and ξ are estimated
    from its annotator's other votes, so that no vote supports itself and an expert answer does not leak into the
    likelihood that it calibrates.
    """
    votes = likelihood.index.votes
    held_out = likelihood.predict_held_out(posterior)

    level_competence = COMPETENCE_LEVELS[:, None] * discrimination
    log_likelihood = np.log(
        level_competence * held_out + (1 - level_competence) * likelihood.spam_probability + likelihood.copy_odds
    )
    log_posterior = periods.compute_log_posterior(log_likelihood, likelihood.model.level_shares)
    level_posterior = softmax(log_posterior, axis=0)  # (levels, periods)
    period_annotator = find_indices(annotator_ids, periods.starts.real.astype(np.int64))
    level_counts = level_posterior @ (1 / np.bincount(period_annotator)[period_annotator])
    strength = HYPERPARAMS.level_prior_strength
    level_shares = (level_counts + strength * LEVEL_PRIOR) / (len(annotator_ids) + strength)
    held_out_levels = softmax(log_posterior.take(periods.vote_period, 1) - log_likelihood, axis=0)
    competence = discrimination * (COMPETENCE_LEVELS @ held_out_levels)

    spam_term = (1 - competence) * likelihood.spam_probability
    read_probability = spam_term + competence * held_out
    spam_distribution, spam_probability = estimate_spam_distribution(
        votes, spam_term / (read_probability + likelihood.copy_odds), annotator_ids, len(posterior)
    )
    vote_weight = posterior.take(votes.task, 1) / likelihood.probability
    model = AnnotatorModel(
        confusion=estimate_confusion(likelihood, vote_weight),
        concentration=estimate_concentration(likelihood, vote_weight),
        annotator_ids=annotator_ids,
        period_starts=periods.starts,
        competence=np.append(COMPETENCE_LEVELS @ level_posterior, COMPETENCE_LEVELS @ level_shares),
        spam_distribution=spam_distribution,
        level_shares=level_shares,
        copy_rate=estimate_copy_rates(votes, read_probability, annotator_ids),
    )
    return VoteLikelihood(model, likelihood.index, competence, spam_probability)


def estimate_confusion(likelihood: VoteLikelihood, vote_weight: Floats) -> Floats:
    """Return C from the expected counts of votes that are neither spam nor urn repeats of an earlier vote.

    `vote_weight`, of shape (classes, votes), is the class posterior divided by `likelihood.probability`. Each row is
    shrunk toward the pooled accuracy, and the diagonal's odds are then moved from EM's pooled accuracy to that of
    `estimate_accuracy`.
    """
    class_count, strength = len(vote_weight), HYPERPARAMS.accuracy_prior_strength
    draw_probability = vote_weight * likelihood.urn_scale * likelihood.pseudo_count
    counts = sum_by_index(likelihood.index.votes.answer, draw_probability, class_count)
    em_accuracy = float((np.trace(counts) + strength * HYPERPARAMS.prior_accuracy) / (counts.sum() + strength))
    observed_count = float(compute_class_certainty(vote_weight) @ draw_probability.sum(axis=0))
    accuracy = estimate_accuracy(likelihood.model.confusion, counts, observed_count)
    counts += HYPERPARAMS.confusion_prior_strength * _build_symmetric_confusion(class_count, em_accuracy)
    counts[np.diag_indices(class_count)] *= np.exp(logit(accuracy) - logit(em_accuracy))
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def compute_class_certainty(vote_weight: Floats) -> Floats:
    """Return how far each vote's class is known without that vote, from 0 (uniform) to 1 (certain).

    It is 1 minus the normalised Gini impurity of `vote_weight`, which is as for `estimate_confusion`.
    """
    class_count, cavity = len(vote_weight), vote_weight / vote_weight.sum(axis=0)
    return np.asarray((class_count * np.square(cavity).sum(axis=0) - 1) / max(class_count - 1, 1))


def estimate_accuracy(confusion: Floats, counts: Floats, observed_count: float) -> float:
    """Return the pooled accuracy of non-spam votes after one Fisher scoring step from that of `confusion`.

    `counts`, of shape (classes, answers), holds the expected counts under `confusion`. EM divides the score by their
    total, but a task's only vote, with no other evidence of its class, just repeats the current estimate: 20 expert
    answers on 300 such tasks would close 7% of the gap in an iteration. This step divides by `observed_count`, the
    total weighted by `compute_class_certainty`. It equals the EM step if every class is known.
    """
    strength, class_totals = HYPERPARAMS.accuracy_prior_strength, counts.sum(axis=1)
    current = np.average(np.diag(confusion), weights=class_totals if class_totals.any() else None)
    score = np.trace(counts) - current * counts.sum() + strength * (HYPERPARAMS.prior_accuracy - current)
    estimate = current + score / (observed_count + strength)
    return float(min(max(estimate, HYPERPARAMS.min_accuracy_ratio / len(counts)), MAX_ACCURACY))


def estimate_spam_distribution(
    votes: Votes, spam_posterior: Floats, annotator_ids: Ints, class_count: int
) -> tuple[Floats, Floats]:
    """Return ξ, of shape (annotators + 1, answers), and each vote's ξ[a] estimated without that vote.

    `spam_posterior`, of shape (votes,), is the probability that each vote is spam.
    """
    annotator = np.searchsorted(annotator_ids, votes.annotator)
    cells = annotator * class_count + votes.answer
    counts = np.bincount(cells, spam_posterior, (len(annotator_ids) + 1) * class_count).reshape(-1, class_count)
    smoothed = counts + HYPERPARAMS.spam_prior_strength / class_count
    totals = smoothed.sum(axis=1)
    held_out = (smoothed[annotator, votes.answer] - spam_posterior) / (totals[annotator] - spam_posterior)
    return smoothed / totals[:, None], held_out


def estimate_concentration(likelihood: VoteLikelihood, vote_weight: Floats) -> float:
    """Return α after one Fisher scoring step in log α. `vote_weight` is as for `estimate_confusion`."""
    current, precision = likelihood.concentration, HYPERPARAMS.concentration_precision
    non_spam_term = likelihood.probability - likelihood.spam_term
    derivative = likelihood.urn_scale * (  # of likelihood.probability with respect to log α
        likelihood.pseudo_count - non_spam_term * current / likelihood.competence
    )
    gradient = (vote_weight * derivative).sum() + precision * np.log(HYPERPARAMS.prior_concentration / current)
    information = (vote_weight * derivative**2 / likelihood.probability).sum() + precision
    max_step = np.log(MAX_CONCENTRATION_STEP)
    estimate = current * np.exp(np.clip(gradient / information, -max_step, max_step))
    return float(np.clip(estimate, HYPERPARAMS.min_concentration, HYPERPARAMS.max_concentration))


def _build_symmetric_confusion(class_count: int, accuracy: float) -> Floats:
    """Return a confusion matrix with `accuracy` on the diagonal and uniformly distributed errors."""
    return np.where(np.eye(class_count, dtype=bool), accuracy, (1 - accuracy) / max(class_count - 1, 1))
