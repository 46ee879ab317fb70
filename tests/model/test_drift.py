"""Periods of an annotator's votes, and the hidden Markov chain over them."""

from itertools import pairwise, product

import numpy as np
from scipy.special import softmax

from label_triage.model.drift import SWITCH_PROBABILITY, Periods, build_keys, find_periods
from label_triage.snapshot import UNKNOWN_ANNOTATOR


def test_forward_backward_equals_the_sum_over_all_state_paths():
    log_likelihood, prior = np.random.default_rng(0).normal(size=(2, 40)), np.array([0.7, 0.3])
    emission = np.exp(log_likelihood.reshape(2, 4, 10).sum(axis=2))
    transition = (1 - SWITCH_PROBABILITY) * np.eye(2) + SWITCH_PROBABILITY * prior
    expected = np.zeros((2, 4))
    for path in product(range(2), repeat=4):
        weight = prior[path[0]] * np.prod([transition[step] for step in pairwise(path)])
        expected[path, range(4)] += weight * emission[path, range(4)].prod()
    periods = Periods.from_votes(np.zeros(40, np.int64), np.arange(40.0))
    np.testing.assert_allclose(
        softmax(periods.compute_log_posterior(log_likelihood, prior), axis=0), expected / expected.sum(0)
    )


def test_anonymous_simultaneous_and_untimed_votes_are_not_split():
    annotator, time = (
        np.repeat([UNKNOWN_ANNOTATOR, 3, 7], 30),
        np.concatenate([np.arange(30.0), np.zeros(30), np.arange(30.0)]),
    )
    assert (
        Periods.from_votes(annotator, time).vote_period.tolist() == [0] * 30 + [1] * 30 + [2] * 10 + [3] * 10 + [4] * 10
    )
    assert Periods.from_votes(annotator, None).vote_period.tolist() == [0] * 30 + [1] * 30 + [2] * 30


def test_votes_outside_the_training_data_get_the_nearest_period_or_the_default():
    starts = Periods.from_votes(np.full(30, 7), np.arange(30.0)).starts
    keys = build_keys(np.array([7, 7, 6, 8]), np.array([-5.0, 99, 15, 15]))
    assert find_periods(starts, keys).tolist() == [0, 2, 3, 3]
