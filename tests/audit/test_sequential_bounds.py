import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import binom, nbinom

from label_triage.audit.sequential_bounds import (
    PLANNED_ALPHA_SHARE,
    compute_missed_bound,
    compute_tail_probability,
    design_levels,
    design_test,
    find_allowed_errors,
)

ACCURACY = "accuracy", None


def test_no_drawn_error_needs_the_rate_at_which_missing_one_too_many_is_unlikely():
    test = design_test(ACCURACY, 58, 0, 0.05 / PLANNED_ALPHA_SHARE, None)
    assert test.rate == pytest.approx(1 - 0.05 ** (1 / 59), abs=1e-6)


@given(st.integers(1, 2000), st.integers(0, 60))
def test_a_design_proves_its_bound_at_the_lowest_rate(max_errors, planned_errors):
    test = design_test(ACCURACY, max_errors, planned_errors, 0.047, None)
    trial_count, alpha = max_errors + planned_errors + 1, 0.047 * PLANNED_ALPHA_SHARE
    assert compute_missed_bound(test, planned_errors) == max_errors
    assert (
        binom.cdf(planned_errors, trial_count, test.rate)
        <= alpha
        < binom.cdf(planned_errors, trial_count, test.rate - 2e-6)
    )


@settings(max_examples=15, deadline=None)
@given(st.integers(3, 80), st.integers(0, 8))
def test_the_bounds_for_all_counts_hold_together(max_errors, planned_errors):
    test = design_test(ACCURACY, max_errors, planned_errors, 0.047, None)
    bounds = [compute_missed_bound(test, count) for count in range(planned_errors + 25)]
    probability = np.eye(1, max(bounds) + 1)[0]  # of each count of missed errors, with no bound violated so far
    for bound in bounds:
        probability = lfilter([test.rate], [1, test.rate - 1], probability)  # adds a geometric count
        probability[bound + 1 :] = 0
    assert 0.035 < 1 - probability.sum() <= 0.047


@pytest.mark.parametrize("count", [0, 3, 6, 7, 20])
def test_the_reported_alpha_reproduces_the_bound(count):
    test = design_test(ACCURACY, 50, 6, 0.047, None)
    assert nbinom.isf(compute_tail_probability(test, count), count + 1, test.rate) == compute_missed_bound(test, count)


@settings(deadline=None)
@given(st.integers(0, 200))
def test_the_allowed_errors_are_the_most_that_prove_the_bound(max_errors):
    test = design_test(ACCURACY, 50, 6, 0.047, None)
    allowed = find_allowed_errors(test, max_errors)
    assert allowed == -1 or compute_missed_bound(test, allowed) <= max_errors
    assert compute_missed_bound(test, allowed + 1) > max_errors


def test_a_slightly_smaller_project_loses_only_one_allowed_error():
    assert find_allowed_errors(design_test(ACCURACY, 50, 6, 0.047, None), 49) == 5


@pytest.mark.parametrize("errors_per_task", [1, 4, 10])
def test_the_bound_on_regions_holds_however_they_cluster(errors_per_task):
    test = design_test(("recall", "person"), 120, 20, 0.047, 10)
    is_drawn = np.random.default_rng(0).random((4000, 400)) < test.rate
    drawn, missed = (errors_per_task * mask.cumsum(axis=1) for mask in (is_drawn, ~is_drawn))
    bounds = np.array([compute_missed_bound(test, count) for count in range(drawn.max() + 1)])
    assert compute_missed_bound(test, 20) <= 120
    assert (missed > bounds[drawn]).any(axis=1).mean() <= 0.047


@pytest.mark.parametrize(("max_errors", "counts"), [(12, (0, 1, 2, 4)), (60, (3, 5, 8, 13))])
def test_the_levels_fail_together_with_their_total_alpha(max_errors, counts):
    alphas = 0.02, 0.012, 0.009, 0.006
    tests = design_levels(ACCURACY, max_errors, tuple(zip(counts, alphas, strict=True)), None)
    uniform = np.random.default_rng(0).random((100_000, max_errors + 1 + counts[-1]))  # one for each wrong label
    failures = [
        (uniform[:, : max_errors + 1 + test.planned_errors] < test.rate).sum(axis=1) <= test.planned_errors
        for test in tests
    ]
    assert np.any(failures, axis=0).mean() == pytest.approx(sum(alphas) * PLANNED_ALPHA_SHARE, abs=0.002)
    assert tests[-1].rate < design_test(ACCURACY, max_errors, counts[-1], alphas[-1], None).rate
