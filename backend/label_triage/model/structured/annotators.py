"""Each annotator's error rates on each question, estimated by EM as in Dawid and Skene (1979).

At a true part, an annotator gives it exactly, gives a variant of it, or misses it. At a distractor, a location that
only resembles a part, they give a false positive or a true negative. Two wrong variants are equal with the collision
probability. Parts and distractors are Poisson processes, which accounts for those that no voter gave and that
therefore have no candidate. Relative to the outcome OTHER, under which every part given is a variant:

    log P(option) = Σ_{voters who gave it} log(exact / variant) - collision term
    log P(ABSENT) = Σ_{voters with a part} log(false positive / variant)
                    + Σ_{voters without} log(true negative / false negative) + log(distractor / part intensity)

The terms are covariates of a conditional logit. Its weights start at those of Bayes' rule, and expert answers correct
them for what the model omits, such as correlated errors.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from label_triage.model.base import find_indices
from label_triage.model.conditional_logit import fit_logit_weights
from label_triage.model.drift import PeriodKeys, Periods, build_keys, find_periods
from label_triage.model.structured.hyperparameters import HYPERPARAMS, OutcomePriors
from label_triage.model.structured.machine_votes import FIRST_MODEL, TAGGER
from label_triage.model.structured.observations import ABSENT, FIRST_OPTION, OTHER, UNKNOWN, Observations
from label_triage.snapshot import UNKNOWN_ANNOTATOR, Floats, Ints

# The last axis of an array of rates or event counts.
EXACT, VARIANT, FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_NEGATIVE = range(5)
IS_ERROR = np.array([False, True, True, True, False])
SAME_DISTRIBUTION = block_diag(np.ones((3, 3)), np.ones((2, 2)))  # the rates that sum to 1 together

# The columns of the outcome covariates, in the order of OutcomePriors.
VOTES, TAGGER_VOTE, EMPTY_VOTES, LOG_PRIOR, TAGGER_LOGIT, IS_ABSENT, IS_OTHER, IS_MACHINE_ONLY, MODEL_VOTES = range(9)
PRIOR_WEIGHTS = np.array([prior.mean for prior in OutcomePriors()])

DRIFT_INTERVAL = 8  # EM iterations between two updates of the error factors; bounds their share of the training time


@dataclass(frozen=True)
class AnnotatorErrorRates:
    """The parameters of the observation model. `groups` are those of `Observations.instance_group`."""

    annotator_ids: Ints  # sorted
    rates: Floats  # (annotators + 1, groups, 5); the last row is pooled, and applies to unknown annotators
    intensities: Floats  # (groups, 2): expected true parts and distractors in one question instance
    collision_probability: Floats  # (groups,): that a wrong variant equals an earlier one
    weights: Floats  # of the outcome covariates
    period_starts: PeriodKeys
    error_factors: Floats  # (periods + 1,); the last, 1, applies to unknown annotators

    def get_voter_rates(self, table: Observations) -> Floats:
        """Return the rates at the time of each vote, of shape (voters, 5)."""
        period = find_periods(self.period_starts, build_keys(table.voter_annotator, table.voter_time))
        return _scale_errors(self.get_base_rates(table), self.error_factors[period, None])

    def get_base_rates(self, table: Observations) -> Floats:
        """Return each voter's rates at an error factor of 1, of shape (voters, 5)."""
        rows = find_indices(self.annotator_ids, table.voter_annotator)
        return self.rates[rows, table.instance_group[table.voter_instance]]

    def estimate_unobserved_counts(self, table: Observations, voter_rates: Floats) -> Floats:
        """Return the expected true parts and distractors that no voter gave, of shape (instances, 2)."""
        log_rates = np.log(voter_rates[:, [FALSE_NEGATIVE, TRUE_NEGATIVE]]).T * table.voter_weight
        probability = np.exp([np.bincount(table.voter_instance, row, len(table.instances)) for row in log_rates]).T
        has_parts = table.instance_group % 2 == 0
        return np.asarray(self.intensities[table.instance_group] * probability * has_parts[:, None])

    def compute_covariates(self, table: Observations, voter_rates: Floats, difficulty_logit: Floats) -> Floats:
        """Return shape (outcomes, covariates). `difficulty_logit`, of shape (tasks,), discounts atomic answers."""
        outcome_count, width, code = len(table.outcome_code), len(PRIOR_WEIGHTS), table.outcome_code
        voter, outcome, candidate = table.observation_voter, table.observation_outcome, table.observation_candidate
        has_part, annotator, weight = code[outcome] != ABSENT, table.voter_annotator[voter], table.voter_weight[voter]
        human_support = np.bincount(outcome, annotator > TAGGER, outcome_count) * (code >= FIRST_OPTION)
        log_rates = np.log(_get_observation_rates(table, voter_rates, human_support))
        column = np.select(
            [annotator <= FIRST_MODEL, annotator == TAGGER, table.voter_is_empty[voter]],
            [MODEL_VOTES, TAGGER_VOTE, EMPTY_VOTES],
            VOTES,
        )
        discount = (difficulty_logit[table.instance_task] * (table.instance_group % 2))[table.candidate_instance]
        option_log_ratio = (log_rates[:, EXACT] - log_rates[:, VARIANT] - discount[candidate]) * has_part * weight
        absent_log_ratio = weight * np.where(
            has_part,
            log_rates[:, FALSE_POSITIVE] - log_rates[:, VARIANT],
            log_rates[:, TRUE_NEGATIVE] - log_rates[:, FALSE_NEGATIVE],
        )
        cells = np.bincount(outcome * width + column, option_log_ratio, outcome_count * width).astype(float)
        cells += np.bincount(table.candidate_start[candidate] * width + column, absent_log_ratio, outcome_count * width)
        covariates = cells.reshape(outcome_count, width)

        group = table.candidate_group[table.outcome_candidate]
        support, collision = table.outcome_support, self.collision_probability[group]
        has_alternative = np.bincount(table.outcome_candidate)[table.outcome_candidate] > FIRST_OPTION + 1
        collision_term = (support - 1) * np.log(collision) + has_alternative * np.log1p(-collision)
        distractor_logit = np.log(self.intensities[group, 1] / self.intensities[group, 0])
        covariates[:, LOG_PRIOR] = np.where(code >= FIRST_OPTION, -collision_term, distractor_logit * (code == ABSENT))
        covariates[:, TAGGER_LOGIT] = table.outcome_tagger_logit
        covariates[:, IS_ABSENT], covariates[:, IS_OTHER] = code == ABSENT, code == OTHER
        covariates[:, IS_MACHINE_ONLY] = (code >= FIRST_OPTION) & (human_support == 0)
        return covariates

    def compute_posterior(self, table: Observations, voter_rates: Floats, difficulty_logit: Floats) -> Floats:
        """Return the probability of each outcome, of shape (outcomes,). Those of one candidate sum to 1."""
        return _normalise_logits(table, self.compute_covariates(table, voter_rates, difficulty_logit) @ self.weights)


def fit_error_rates(table: Observations, group_count: int, difficulty_logit: Floats) -> AnnotatorErrorRates:
    """Run EM with the experts' outcomes observed, and then fit the covariate weights to those outcomes."""
    annotator_ids = np.setdiff1d(table.voter_annotator, [UNKNOWN_ANNOTATOR])
    prior_rates = np.tile([HYPERPARAMS.prior_rates, HYPERPARAMS.prior_atomic_rates], (group_count // 2, 1))
    periods = Periods.from_votes(table.voter_annotator, table.voter_time)
    model = AnnotatorErrorRates(
        annotator_ids=annotator_ids,
        rates=np.tile(prior_rates, (len(annotator_ids) + 1, 1, 1)),
        intensities=np.ones((group_count, 2)),
        collision_probability=np.full(group_count, HYPERPARAMS.prior_collision_probability),
        weights=PRIOR_WEIGHTS,
        period_starts=periods.starts,
        error_factors=np.ones(len(periods.starts) + 1),
    )
    voter_weight = np.ones(len(table.voter_instance))
    truth = table.candidate_truth[table.outcome_candidate]
    is_known, is_true = truth != UNKNOWN, table.outcome_code == truth
    for iteration in range(1, HYPERPARAMS.em_iterations + 1):
        base_rates = model.get_base_rates(table)
        voter_rates = _scale_errors(base_rates, model.error_factors[periods.vote_period, None])
        posterior = np.where(is_known, is_true, model.compute_posterior(table, voter_rates, difficulty_logit))
        unobserved = model.estimate_unobserved_counts(table, voter_rates)
        np.copyto(unobserved[:, 0], table.instance_missed_count, where=~np.isnan(table.instance_missed_count))
        event_counts = _count_events(table, posterior, unobserved) * table.voter_weight[:, None]
        if periods.successors and iteration % DRIFT_INTERVAL == 0:
            factors, voter_weight = _fit_error_factors(periods, base_rates, event_counts)
            model = replace(model, error_factors=np.append(factors, 1))
        model = replace(
            model,
            rates=_estimate_rates(table, annotator_ids, event_counts * voter_weight[:, None], prior_rates),
            intensities=_estimate_intensities(table, posterior, unobserved, group_count),
            collision_probability=_estimate_collision_probability(table, posterior, group_count),
        )
    if not is_known.any():
        return model
    covariates = model.compute_covariates(table, model.get_voter_rates(table), difficulty_logit) * is_known[:, None]
    inverse_link = partial(_normalise_logits, table)
    return replace(model, weights=fit_logit_weights(covariates, is_true, inverse_link, OutcomePriors()))


def _get_observation_rates(table: Observations, voter_rates: Floats, human_support: Floats) -> Floats:
    """Return the voter's rates at each observation. `human_support` counts the annotators of each option.

    A noisy model's false positives are mostly its own, and are no evidence against an annotator's part. At such a part,
    its false positive rate is therefore capped at its recall, and split into exact and variant as at a true part.
    """
    rates = voter_rates[table.observation_voter]
    is_marked = np.bincount(table.outcome_candidate, human_support, len(table.candidate_start)) > 0
    is_model = table.voter_annotator[table.observation_voter] <= FIRST_MODEL
    rows = np.flatnonzero(is_model & is_marked[table.observation_candidate])
    recall = rates[rows, EXACT] + rates[rows, VARIANT]
    false_positive = np.minimum(rates[rows, FALSE_POSITIVE], recall)
    event = np.where(human_support[table.observation_outcome[rows]] > 0, EXACT, VARIANT)
    rates[rows, FALSE_POSITIVE] = false_positive * rates[rows, event] / recall
    rates[rows, TRUE_NEGATIVE] = np.maximum(rates[rows, TRUE_NEGATIVE], rates[rows, FALSE_NEGATIVE])
    return rates


def _fit_error_factors(periods: Periods, base_rates: Floats, event_counts: Floats) -> tuple[Floats, Floats]:
    """Return each period's error factor, and for each voter the probability that their base rates apply."""
    factors, prior = np.array(HYPERPARAMS.error_factors), np.array(HYPERPARAMS.error_factor_prior)
    log_likelihood = np.array(
        [(event_counts * np.log(_scale_errors(base_rates, factor))).sum(axis=1) for factor in factors[:, None]]
    )
    posterior = softmax(periods.compute_log_posterior(HYPERPARAMS.drift_evidence_weight * log_likelihood, prior), 0)
    # With a single period, the base rates already describe it.
    period_annotator = np.unique(periods.starts.real, return_inverse=True)[1]
    posterior[:, np.bincount(period_annotator)[period_annotator] == 1] = (factors == 1)[:, None]
    return np.exp(np.log(factors) @ posterior), posterior[0, periods.vote_period]


def _scale_errors(rates: Floats, factor: Floats) -> Floats:
    scaled = rates * np.where(IS_ERROR, factor, 1)
    return np.asarray(scaled / (scaled @ SAME_DISTRIBUTION))


def _normalise_logits(table: Observations, logits: Floats) -> Floats:
    """Apply a softmax within each candidate. ABSENT is impossible for an atomic one. Overwrites `logits`."""
    if not len(logits):
        return logits
    logits[table.candidate_start[table.candidate_group % 2 == 1] + ABSENT] = -np.inf
    odds = np.exp(logits - np.maximum.reduceat(logits, table.candidate_start)[table.outcome_candidate])
    return np.asarray(odds / np.add.reduceat(odds, table.candidate_start)[table.outcome_candidate])


def _count_events(table: Observations, posterior: Floats, unobserved: Floats) -> Floats:
    """Return each voter's expected counts of EXACT to TRUE_NEGATIVE, of shape (voters, 5)."""
    has_part = table.outcome_code[table.observation_outcome] != ABSENT
    absent = posterior[table.candidate_start + ABSENT][table.observation_candidate]
    exact = posterior[table.observation_outcome] * has_part
    events = (exact, (1 - absent) * has_part - exact, (1 - absent) * ~has_part, absent * has_part, absent * ~has_part)
    columns = [np.bincount(table.observation_voter, event, len(table.voter_instance)) for event in events]
    counts = np.stack(columns, axis=1).astype(float)
    counts[:, [FALSE_NEGATIVE, TRUE_NEGATIVE]] += unobserved[table.voter_instance]
    return counts


def _estimate_rates(table: Observations, annotator_ids: Ints, event_counts: Floats, prior_rates: Floats) -> Floats:
    """Return `AnnotatorErrorRates.rates`, each voter's shrunk toward the pooled rates of the annotators."""
    row_count, group_count = len(annotator_ids) + 1, len(prior_rates)
    cell = find_indices(annotator_ids, table.voter_annotator) * group_count + table.instance_group[table.voter_instance]
    counts = np.stack([np.bincount(cell, column, row_count * group_count) for column in event_counts.T], axis=1)
    counts = counts.reshape(row_count, *prior_rates.shape).clip(min=0)
    is_human = np.append(annotator_ids > TAGGER, True)
    pooled = _normalise_counts(counts[is_human].sum(axis=0) + HYPERPARAMS.pooled_prior_strength * prior_rates)
    rates = _normalise_counts(counts + HYPERPARAMS.annotator_prior_strength * pooled)
    rates[-1] = pooled
    return rates


def _estimate_intensities(table: Observations, posterior: Floats, unobserved: Floats, group_count: int) -> Floats:
    """Return the mean counts of true parts and of distractors in an instance, with add-one smoothing."""
    absent = posterior[table.candidate_start + ABSENT]
    totals = [
        np.bincount(table.candidate_group, observed, group_count) + np.bincount(table.instance_group, rest, group_count)
        for observed, rest in zip((1 - absent, absent), unobserved.T, strict=True)
    ]
    instance_counts = np.bincount(table.instance_group, minlength=group_count)
    return np.asarray((np.transpose(totals) + 1) / (instance_counts + 1)[:, None])


def _estimate_collision_probability(table: Observations, posterior: Floats, group_count: int) -> Floats:
    """Return the share of wrong variants, after the first at each candidate, that equal an earlier one."""
    absent, is_option = posterior[table.candidate_start + ABSENT], table.outcome_code >= FIRST_OPTION
    wrong = (1 - absent[table.outcome_candidate] - posterior) * is_option
    group = table.candidate_group[table.outcome_candidate]
    collisions = np.bincount(group, wrong * np.maximum(table.outcome_support - 1, 0), group_count)
    has_one_option = np.bincount(table.outcome_candidate, is_option) == 1
    any_wrong = np.where(has_one_option, posterior[table.candidate_start + OTHER], 1 - absent)
    distinct = np.bincount(group, wrong, group_count) - np.bincount(table.candidate_group, any_wrong, group_count)
    strength, prior = HYPERPARAMS.collision_prior_strength, HYPERPARAMS.prior_collision_probability
    return np.asarray((collisions + strength * prior) / (collisions + distinct + strength))


def _normalise_counts(counts: Floats) -> Floats:
    distributions = np.split(counts, [FALSE_POSITIVE], axis=-1)
    return np.concatenate([values / values.sum(axis=-1, keepdims=True) for values in distributions], axis=-1)
