import doctest
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.utils.estimator_checks import check_estimator

from label_triage.model.difficulty import regressor
from label_triage.model.difficulty.cross_validation import forecast_difficulty
from label_triage.model.difficulty.regressor import DifficultyRegressor, compute_loss
from label_triage.model.majority_vote import count_votes
from label_triage.snapshot import Votes


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_regressor_passes_the_scikit_learn_estimator_checks(kernel):
    check_estimator(DifficultyRegressor(kernel=kernel, landmarks=20), on_skip=None)


def test_docstring_example():
    assert doctest.testmod(regressor) == (0, 2)


def test_loss_matches_a_known_value():
    # f = ½ on both tasks: the easy one is 0.3 on the error_counts side of η, and the hard one 0.3 on the correct side.
    value, _ = compute_loss(np.array([0.0, 2]), np.zeros((2, 1)), np.array([0, 0.4]), 0.2, 0.5, np.full(2, 3.0))
    margin_terms = math.log2(1 + math.exp(0.3)) + math.log2(1 + math.exp(-0.3))
    assert value == pytest.approx(0.25 + 0.01 + 0.5 * 4 + 3 * margin_terms)


@given(st.integers(0, 10**6), st.floats(0, 0.5), st.floats(0, 2))
def test_gradient_matches_finite_differences(seed, eta, alpha):
    rng = np.random.default_rng(seed)
    arguments = rng.normal(size=(12, 4)), rng.uniform(0, 0.5, 12), eta, alpha, rng.uniform(0, 3, 12)
    weights = rng.normal(size=5)
    assert compute_loss(weights, *arguments)[1] == pytest.approx(
        approx_fprime(weights, lambda x: compute_loss(x, *arguments)[0]), abs=1e-4
    )


def test_rbf_learns_a_ring_without_a_square_matrix():
    rows = np.random.default_rng(0).normal(size=(8000, 2))
    hard = np.hypot(*rows.T) > 1.3
    tracemalloc.start()
    model = DifficultyRegressor(alpha=0.01, kernel="rbf", landmarks=40).fit(rows, 0.4 * hard)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 8 / 20
    assert ((model.predict(rows) > 0.2) == hard).mean() > 0.9
    assert ((DifficultyRegressor().fit(rows, 0.4 * hard).predict(rows) > 0.2) == hard).mean() < 0.75


def simulate_rare_hard_tasks(seed=0, size=600):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(size, 3)).astype(np.float32) / 3**0.5
    truth = np.where(rng.random(size) < 0.45 * (rows[:, 0] > 0.5), 0.45, 0.02)
    error_counts = rng.binomial(9, truth)
    return rows, np.minimum(error_counts, 9 - error_counts) / 9


def test_paper_loss_saturates_where_the_default_forecast_is_calibrated():
    rows, observed = simulate_rare_hard_tasks()
    seed = np.arange(400)
    paper_forecast = forecast_difficulty(rows, seed, observed[seed], None, 0.15, alpha=1e-4, beta=3)
    assert (paper_forecast.difficulty > 0.15).mean() < 0.01
    calibrated = forecast_difficulty(rows, seed, observed[seed], None, 0.15)
    flagged = calibrated.difficulty[400:] > 0.15
    assert calibrated.is_significant
    assert flagged.sum() >= 5
    assert observed[400:][flagged].mean() > 2 * observed.mean()
    assert calibrated.difficulty.mean() == pytest.approx(observed.mean(), abs=0.015)


def test_noise_is_not_significant():
    significant_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(80, 100)).astype(np.float32) / 10  # wide enough to fit any seed perfectly
        significant_count += forecast_difficulty(
            rows, np.arange(80), rng.integers(0, 5, 80) / 9, rng.integers(0, 2, 80), 0.2
        ).is_significant
    assert significant_count <= 1


def test_classifier_margin_finds_tasks_near_a_class_boundary():
    rows = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
    observed, labels = 0.4 * (abs(rows[:200, 0]) < 0.4), (rows[:200, 0] > 0).astype(int)
    assert not forecast_difficulty(rows, np.arange(200), observed, None, 0.2).is_significant
    assert forecast_difficulty(rows, np.arange(200), observed, labels, 0.2).auc > 0.9


def test_vote_counts_for_empty_unanimous_tied_and_scattered_votes():
    task, answer = np.array([1, 1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4]), np.array([2, 2, 1, 0, 0, 1, 1, 2, 3, 0, 1, 1])
    count = count_votes(Votes(task, task, answer), 5)
    assert count.plurality_answer.tolist() == [-1, 2, 1, 1, 1]
    assert count.runner_up_count.tolist() == [0, 0, 1, 1, 1]
    np.testing.assert_allclose(count.difficulty, [np.nan, 0, 0.5, 0.5, 1 / 3])
