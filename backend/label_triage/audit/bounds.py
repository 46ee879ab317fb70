"""Exact hypergeometric confidence bounds on a population's error count, from a sample without replacement.

docs/audit.md has the argument. `alpha` is always the probability that a bound is violated.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

# The prefixes of a random sample are random samples too. They give a bound while answers are pending, and spend so
# little alpha that the bound from the whole sample barely changes.
STAGE_COUNT = 8  # prefixes end at each eighth of the sample
STAGE_ALPHA_SHARE = 0.002  # of a round's alpha, for each prefix

POWER_Z_SCORE = 0.84  # the normal quantile for 80% power
CANDIDATE_SIZE_COUNT = 150  # sample sizes that compute_required_sample_size evaluates


@lru_cache(maxsize=4096)
def compute_error_upper_bound(population_size: int, sample_size: int, error_count: int, alpha: float) -> int:
    """Return the upper bound on the population's errors, given `error_count` errors in the sample."""
    from scipy.stats import hypergeom

    def is_rejected(population_errors: int) -> bool:
        return bool(hypergeom.cdf(error_count, population_size, population_errors, sample_size) <= alpha)

    candidates = range(error_count + 1, population_size - (sample_size - error_count) + 1)
    return error_count + bisect_left(candidates, True, key=is_rejected)


def compute_error_lower_bound(population_size: int, sample_size: int, error_count: int, alpha: float) -> int:
    """Return the lower bound on the population's errors, given `error_count` errors in the sample."""
    return population_size - compute_error_upper_bound(population_size, sample_size, sample_size - error_count, alpha)


def compute_anytime_upper_bound(
    population_size: int, is_confirmed: Sequence[bool], alpha: float
) -> tuple[int, int, int, float]:
    """Return the upper bound on the population's errors from a partly answered sample, in sampling order.

    A label that is not confirmed as correct counts as an error. Further answers can only lower the result toward that
    of the fully answered sample, so the bound holds at all times simultaneously, whichever answers are withheld.
    The bound is followed by the size, error count and alpha of the prefix that gives it.
    """
    sample_size = len(is_confirmed)
    error_counts = list(accumulate((not is_correct for is_correct in is_confirmed), initial=0))
    prefix_sizes = {sample_size * stage // STAGE_COUNT for stage in range(1, STAGE_COUNT)} - {0}
    alphas = dict.fromkeys(prefix_sizes, alpha * STAGE_ALPHA_SHARE) | {sample_size: _compute_final_stage_alpha(alpha)}
    stages = [(size, error_counts[size], stage_alpha) for size, stage_alpha in alphas.items()]
    return min((compute_error_upper_bound(population_size, *stage), *stage) for stage in stages)


def compute_required_sample_size(population_size: int, error_rate: float, max_errors: int, alpha: float) -> int:
    """Return a sample size that shows, with 80% power, that at most `max_errors` remain outside the sample."""
    from scipy.stats import hypergeom

    if population_size <= max_errors:
        return 0
    unrounded_sizes = np.geomspace(5, max(5, population_size), CANDIDATE_SIZE_COUNT)
    sizes = np.unique(np.minimum(np.ceil(unrounded_sizes / 5) * 5, population_size))
    error_std = np.sqrt(sizes * error_rate * (1 - error_rate) * (1 - sizes / population_size))
    error_counts = np.round(sizes * error_rate + POWER_Z_SCORE * error_std)
    p_values = hypergeom.cdf(error_counts, population_size, max_errors + error_counts + 1, sizes)
    is_sufficient = (population_size - sizes <= max_errors) | (p_values <= _compute_final_stage_alpha(alpha))
    return int(sizes[is_sufficient.argmax()])


def _compute_final_stage_alpha(alpha: float) -> float:
    return alpha * (1 - (STAGE_COUNT - 1) * STAGE_ALPHA_SHARE)
