import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.audit.bounds import (
    compute_anytime_upper_bound,
    compute_error_lower_bound,
    compute_error_upper_bound,
    compute_required_sample_size,
)


def test_no_error_in_59_shows_at_most_five_percent():
    assert compute_error_upper_bound(10**6, 59, 0, 0.05) <= 50_000 < compute_error_upper_bound(10**6, 58, 0, 0.05)


def test_a_census_gives_the_exact_count():
    assert compute_error_upper_bound(40, 40, 3, 0.05) == compute_error_lower_bound(40, 40, 3, 0.05) == 3


def test_a_small_population_gives_a_tighter_bound():
    assert (
        compute_error_upper_bound(100, 50, 0, 0.05) == 4
    )  # five errors are all missed with probability 0.028, four with 0.059


@given(st.integers(1, 60), st.data())
def test_each_bound_fails_with_probability_at_most_alpha(population_size, data):
    sample_size, errors = data.draw(st.integers(1, population_size)), data.draw(st.integers(0, population_size))
    probabilities = {
        observed: math.comb(errors, observed)
        * math.comb(population_size - errors, sample_size - observed)
        / math.comb(population_size, sample_size)
        for observed in range(sample_size + 1)
    }
    assert (
        sum(
            probability
            for observed, probability in probabilities.items()
            if compute_error_upper_bound(population_size, sample_size, observed, 0.05) < errors
        )
        <= 0.05 + 1e-12
    )
    assert (
        sum(
            probability
            for observed, probability in probabilities.items()
            if compute_error_lower_bound(population_size, sample_size, observed, 0.05) > errors
        )
        <= 0.05 + 1e-12
    )


@pytest.mark.parametrize("errors", [1, 2, 3, 4])
def test_the_stages_together_stay_within_alpha(errors):
    error_placements = list(itertools.combinations(range(16), errors))
    failure_count = sum(
        compute_anytime_upper_bound(16, [index not in error_indices for index in range(8)], 0.3)[0] < errors
        for error_indices in error_placements
    )
    assert failure_count / len(error_placements) <= 0.3


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_withholding_answers_never_lowers_the_bound(sample):
    partial_bound = compute_anytime_upper_bound(
        500, [is_correct and is_answered for is_correct, is_answered in sample], 0.05
    )[0]
    assert partial_bound >= compute_anytime_upper_bound(500, [is_correct for is_correct, _ in sample], 0.05)[0]


def test_a_half_answered_sample_gives_a_bound():
    assert compute_anytime_upper_bound(10_000, [True] * 40 + [False] * 40, 0.036)[0] < 2500


def test_the_required_sample_size_grows_with_the_error_rate():
    sizes = [compute_required_sample_size(10_000, rate, 500, 0.036) for rate in (0, 0.02, 0.04, 0.1)]
    assert sizes[0] == 65
    assert sizes == sorted(set(sizes))
    assert compute_required_sample_size(30, 0.1, 30, 0.036) == 0
