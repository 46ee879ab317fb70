"""Votes that were given with a model's answer on screen.

With the annotator's copy rate q, such a vote is the pre-fill submitted unread, and otherwise an ordinary vote:

    P(answer) = q · [answer = pre-fill] + (1 - q) · P(answer | read)

A copy says nothing of the class beyond what the model's own vote says. q takes one of `copy_levels`.
"""

import numpy as np
from scipy.special import softmax

from label_triage.model.base import find_indices
from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.model.categorical.vote_index import sum_by_index
from label_triage.snapshot import NO_ANSWER, Floats, Ints, Votes

COPY_LEVELS = np.array(HYPERPARAMS.copy_levels)
COPY_LEVEL_PRIOR = np.array(HYPERPARAMS.copy_level_prior)
PRIOR_COPY_RATE = float(COPY_LEVELS @ COPY_LEVEL_PRIOR)


def compute_copy_odds(votes: Votes, copy_rates: Floats, annotator_ids: Ints) -> Floats | float:
    """Return q / (1 - q) for each vote that equals its pre-fill, and 0 for any other."""
    if votes.prefill is None:
        return 0.0
    rate = copy_rates[find_indices(annotator_ids, votes.annotator)]
    return np.where(votes.answer == votes.prefill, rate / (1 - rate), 0)


def estimate_copy_rates(votes: Votes, read_probability: Floats, annotator_ids: Ints) -> Floats:
    """Return the posterior mean of q, of shape (annotators + 1,); the last is for unknown annotators.

    `read_probability` is P(answer | read, all else known of the task), of shape (votes,).
    """
    if votes.prefill is None:
        return np.full(len(annotator_ids) + 1, PRIOR_COPY_RATE)
    is_prefilled, is_copy = votes.prefill != NO_ANSWER, votes.answer == votes.prefill
    evidence = is_copy / read_probability
    # A vote that changes its pre-fill was read, so those votes show how long reading takes.
    if votes.lead_seconds is not None and (is_timed := is_prefilled & ~is_copy & (votes.lead_seconds > 0)).any():
        is_fast = votes.lead_seconds < HYPERPARAMS.fast_lead_share * np.median(votes.lead_seconds[is_timed])
        evidence = evidence * np.where(is_fast, HYPERPARAMS.fast_copy_likelihood_ratio, 1)
    log_likelihood = is_prefilled * np.log(COPY_LEVELS[:, None] * evidence + 1 - COPY_LEVELS[:, None])
    sums = sum_by_index(np.searchsorted(annotator_ids, votes.annotator), log_likelihood, len(annotator_ids) + 1)
    return np.asarray(COPY_LEVELS @ softmax(sums + np.log(COPY_LEVEL_PRIOR)[:, None], axis=0))
