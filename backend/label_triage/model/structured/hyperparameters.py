"""The tuned constants of the structured model. Limits on time and memory are in the modules that apply them."""

from dataclasses import dataclass
from typing import NamedTuple


class GaussianPrior(NamedTuple):
    """The prior of one logit weight. `mean` is the weight until experts have answered."""

    mean: float
    precision: float
    lower_bound: float = float("-inf")


class OutcomePriors(NamedTuple):
    """The covariates of a candidate's outcome, in column order. Means of 1 and 0 are those of Bayes' rule."""

    votes: GaussianPrior = GaussianPrior(1, 20)  # log likelihood ratio of the non-empty votes
    tagger: GaussianPrior = GaussianPrior(1, 20)  # the same for the span tagger
    empty_votes: GaussianPrior = GaussianPrior(1, 20)  # the same for the votes without any part
    log_prior: GaussianPrior = GaussianPrior(1, 20)
    tagger_logit: GaussianPrior = GaussianPrior(0.5, 10)  # the tagger's own confidence
    is_absent: GaussianPrior = GaussianPrior(0, 2)
    is_other: GaussianPrior = GaussianPrior(0, 2)
    is_machine_only: GaussianPrior = GaussianPrior(0, 2)  # no annotator gave the option
    models: GaussianPrior = GaussianPrior(1, 20, 0)  # log likelihood ratio of the votes of the user's models


class CalibrationPriors(NamedTuple):
    """The covariates of P(label is correct), in column order."""

    label_logit: GaussianPrior = GaussianPrior(1, 10, 0.1)  # uncalibrated; the bound keeps confidence increasing in it
    intercept: GaussianPrior = GaussianPrior(0, 2)
    difficulty_logit: GaussianPrior = GaussianPrior(0, 4)
    # Candidates are decided independently, so a label unlike every vote may combine or drop competing parts.
    novelty: GaussianPrior = GaussianPrior(-0.8, 4)
    log_vote_count: GaussianPrior = GaussianPrior(0, 4)
    log_disagreement_ratio: GaussianPrior = GaussianPrior(-0.8, 4)  # the task's disagreement over the project's
    log_part_count: GaussianPrior = GaussianPrior(0, 2)
    model_score: GaussianPrior = GaussianPrior(0, 2)  # the models' mean score rank, negated where one is overruled


@dataclass(frozen=True)
class Hyperparameters:
    """Unless its comment gives an origin, a value is a heuristic default. A `_strength` is a prior's pseudo-count."""

    # Error rates, in the order EXACT, VARIANT, FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_NEGATIVE
    prior_rates: tuple[float, ...] = (0.8, 0.1, 0.1, 0.25, 0.75)
    prior_atomic_rates: tuple[float, ...] = (0.8, 0.2, 1e-9, 0.5, 0.5)  # an atomic answer cannot be missed
    pooled_prior_strength: float = 4  # observations; shrinks the pooled rates toward the prior rates
    annotator_prior_strength: float = 12  # observations; shrinks an annotator's rates toward the pooled rates
    prior_collision_probability: float = 0.35  # that a wrong variant equals an earlier wrong variant
    collision_prior_strength: float = 20  # observations
    em_iterations: int = 40

    # Drift: in each period, an annotator's odds of every error are multiplied by one of `error_factors`.
    error_factors: tuple[float, ...] = (1.0, 8.0, 64.0)  # from no change to about guessing
    error_factor_prior: tuple[float, ...] = (0.9, 0.05, 0.05)  # tuned on simulated crowds
    drift_evidence_weight: float = 0.5  # discounts the log likelihood, since errors within one answer are correlated

    # Disagreement, as the mean distance of a task's votes from its label
    prior_disagreement: float = 0.15
    disagreement_prior_strength: float = 2  # tasks
    max_mean_disagreement: float = 0.9
    disagreement_smoothing: float = 0.1  # added to both terms of a task's disagreement ratio

    # Labels and confidence
    min_voter_weight: float = 0.1  # log odds; the lower bound on a voter's weight when answers are merged
    error_correlation: float = 0.15  # between two annotators on one task; the logit is divided by the design effect
    novelty_distance: float = 0.25  # distance from the nearest vote at which a label's novelty saturates

    # The user's models
    min_model_correlation: float = 0.2  # between the errors of any two models
    informative_z_score: float = 3  # of a model's agreement with the crowd over chance, below which it has no vote

    # Pre-fills
    prior_keep_rate: float = 0.8  # P(an attentive annotator's vote equals a correct pre-fill)
    min_keep_rate: float = 0.2  # above `miss_rate`, so that keeping a pre-fill is never evidence against it
    miss_rate: float = 0.1  # P(an attentive annotator's vote equals a wrong pre-fill)
    prior_copy_rate: float = 0.1
    copy_prior_strength: float = 3  # votes

    # Span tagger
    tagger_iterations: int = 2  # self-training rounds, each on the labels that the previous round corrected
    single_iteration_expert_count: int = 200  # with more expert answers, one round suffices
    tagger_weight_exponent: int = 3  # a crowd label's training weight is its confidence to this power


HYPERPARAMS = Hyperparameters()
