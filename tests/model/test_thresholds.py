import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.routing.paper import thresholds
from label_triage.routing.paper.thresholds import (
    TruncatedBeta,
    compute_eta_for_accuracy,
    compute_eta_for_information,
    compute_eta_for_share,
)


def test_hoeffding_gives_an_eta_only_with_enough_votes():
    assert compute_eta_for_accuracy(0.95, 9, "hoeffding") == pytest.approx(0.092, abs=5e-4)
    assert compute_eta_for_accuracy(0.95, 3, "hoeffding") is None
    assert compute_eta_for_accuracy(0.95, 5, "hoeffding") is None


@pytest.mark.parametrize(("vote_count", "eta"), [(1, 0.05), (2, 0.05), (3, 0.135), (5, 0.189), (9, 0.251)])
def test_eta_from_the_binomial_tail(vote_count, eta):
    assert compute_eta_for_accuracy(0.95, vote_count) == pytest.approx(eta, abs=5e-4)


def test_label_information_on_the_papers_beta():
    eta = compute_eta_for_information(TruncatedBeta(0.231, 0.774), 9)
    assert eta == pytest.approx(0.151, abs=1e-3)
    assert thresholds.compute_label_information(eta, TruncatedBeta(0.231, 0.774), 9) == pytest.approx(0.661, abs=1e-3)


@given(st.floats(0, 0.5), st.integers(1, 40))
def test_the_hoeffding_bound_holds(difficulty, vote_count):
    bound = thresholds.compute_hoeffding_bound(difficulty, vote_count)
    assert thresholds.compute_majority_error(difficulty, vote_count) <= bound + 1e-12


@given(st.lists(st.sampled_from([0, 1 / 9, 2 / 9, 3 / 9, 4 / 9]), min_size=1), st.floats(0, 1))
def test_eta_for_a_share_is_the_smallest_that_reaches_it(values, share):
    values = np.array(values)
    eta = compute_eta_for_share(values, share)
    assert (values <= eta).mean() >= share - 1e-9
    assert (values < eta).mean() < share or eta < 0


def test_the_beta_is_recovered_from_rounded_difficulties():
    samples = np.random.default_rng(0).beta(0.6, 4, 40_000)
    distribution = TruncatedBeta.fit(np.round(samples[samples < 0.5] * 9) / 9, 9)
    assert (distribution.s, distribution.t) == pytest.approx((0.6, 4), rel=0.1)


@pytest.mark.parametrize("observed", [[], [0] * 50, [1 / 3] * 50, [0] * 40 + [1 / 3] * 10])
def test_three_votes_still_separate_a_split_from_agreement(observed):
    assert 0 < compute_eta_for_information(TruncatedBeta.fit(np.array(observed), 3), 3) < 0.5
    if 0 in observed:
        assert compute_eta_for_information(TruncatedBeta.fit(np.array(observed), 3), 3) < 1 / 3
