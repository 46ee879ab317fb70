"""Bounds on the undrawn errors in a sequence of labels, each drawn independently with probability `rate`.

Each error is drawn or missed as by a coin toss, however the labels were chosen and ordered. So the number M(k) of
errors missed before the (k + 1)-th drawn error is negative binomial, and any prefix with at most k drawn errors has at
most M(k) missed ones. docs/audit.md has the argument.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import betainc, betaincinv, rel_entr

from label_triage.audit.error_types import ErrorKey
from label_triage.audit.records import SequentialTest
from label_triage.snapshot import Floats

PLANNED_ALPHA_SHARE = 0.92  # of a test's alpha, for the planned k; the rest covers every other k
RATE_DECIMALS = 6  # so that a reader can retype the rate
ROOT_TOLERANCE = 1e-6
MAX_RATE = 0.999


def design_test(key: ErrorKey, max_errors: int, planned_errors: int, alpha: float, scale: int | None) -> SequentialTest:
    """Return the test with the lowest rate at which `planned_errors` drawn errors prove at most `max_errors` missed."""
    if scale is None:
        rate, tilt = _round_rate(betaincinv(planned_errors + 1, max_errors + 1, 1 - alpha * PLANNED_ALPHA_SHARE)), None
    else:
        from scipy.optimize import brentq

        # The martingale bound at its best tilt is the Chernoff bound.
        total = (max_errors + planned_errors + 1) / scale
        share = (planned_errors + 0.5) / scale / total

        def compute_excess_evidence(rate: float) -> float:
            return float(total * (rel_entr(share, rate) + rel_entr(1 - share, 1 - rate)) + math.log(alpha))

        is_feasible = share < MAX_RATE and compute_excess_evidence(MAX_RATE) > 0
        rate = _round_rate(brentq(compute_excess_evidence, share, MAX_RATE)) if is_feasible else MAX_RATE
        tilt = math.log((1 - min(share, rate / 2 if not is_feasible else 1)) / (1 - rate))
    return SequentialTest(
        metric=key[0],
        class_name=key[1],
        rate=rate,
        alpha=alpha,
        planned_errors=planned_errors,
        planned_bound=max_errors,
        scale=scale,
        tilt=tilt,
    )


@lru_cache(maxsize=64)
def design_levels(
    key: ErrorKey, max_errors: int, levels: Sequence[tuple[int, float]], scale: int | None
) -> tuple[SequentialTest, ...]:
    """Return tests of ascending rate on one sequence, from `(planned_errors, alpha)` by ascending `planned_errors`.

    A level fails if at most k of the first max_errors + 1 + k errors are drawn. A higher rate draws a superset, so the
    failures overlap, and each level is charged only for the outcomes in which every lower one holds.
    """
    from scipy.optimize import brentq
    from scipy.stats import binom

    tests = [design_test(key, max_errors, count, alpha, scale) for count, alpha in levels]
    counts = np.arange(levels[-1][0] + 1)
    probability, error_count, rate = np.eye(1, len(counts))[0], 0, 0.0  # of each drawn count, with no failure so far

    def raise_rate(new_rate: float, new_error_count: int) -> Floats:
        trials = np.maximum(error_count - counts, 0)[:, None]
        earlier = probability @ binom.pmf(counts - counts[:, None], trials, (new_rate - rate) / (1 - rate))
        return np.convolve(earlier, binom.pmf(counts, new_error_count - error_count, new_rate))[: len(counts)]

    def compute_excess_alpha(new_rate: float, test: SequentialTest) -> float:
        failure = raise_rate(new_rate, max_errors + 1 + test.planned_errors)[: test.planned_errors + 1].sum()
        return float(failure - test.alpha * PLANNED_ALPHA_SHARE)

    for index, test in enumerate(tests if scale is None else ()):
        if index and test.rate > rate and compute_excess_alpha(rate, test) > 0 > compute_excess_alpha(test.rate, test):
            root = brentq(compute_excess_alpha, rate, test.rate, (test,), xtol=ROOT_TOLERANCE)
            tests[index] = test = test.model_copy(update={"rate": _round_rate(root + ROOT_TOLERANCE)})
        if test.rate <= rate or test.rate == MAX_RATE:
            break
        probability = raise_rate(test.rate, max_errors + 1 + test.planned_errors) * (counts > test.planned_errors)
        error_count, rate = max_errors + 1 + test.planned_errors, test.rate
    is_useful = [test.rate < MAX_RATE and test.rate > lower.rate for lower, test in pairwise(tests)]
    return tuple(tests[: 1 + [*is_useful, False].index(False)])


def _round_rate(rate: float) -> float:
    return min(math.ceil(rate * 10**RATE_DECIMALS) / 10**RATE_DECIMALS, MAX_RATE)


@lru_cache(maxsize=4096)
def compute_missed_bound(test: SequentialTest, drawn_errors: int) -> int:
    """Return the upper bound on M(`drawn_errors`). All of a test's bounds hold together with probability 1 - alpha."""
    if test.scale is not None and test.tilt is not None:
        return _compute_martingale_bound(test, drawn_errors, test.scale, test.tilt)
    from scipy.stats import nbinom

    planned_count, count, rate = test.planned_errors + 1, drawn_errors + 1, test.rate
    # At MAX_RATE the planned bound may be out of reach.
    planned_bound = test.planned_bound
    if rate == MAX_RATE:
        planned_bound = int(nbinom.isf(test.alpha * PLANNED_ALPHA_SHARE, planned_count, rate))
    if not (distance := abs(count - planned_count)):
        return planned_bound
    # Any other k is charged only for the outcomes in which the planned bound holds. 1 / (d (d + 1)) sums to 1.
    alpha = test.alpha * (1 - PLANNED_ALPHA_SHARE) / (2 * distance * (distance + 1))
    missed = np.arange(planned_bound + 1)
    if count < planned_count:
        joint = nbinom.pmf(missed, count, rate) * nbinom.cdf(planned_bound - missed, distance, rate)
        return max(int((np.cumsum(joint[::-1]) > alpha).sum()) - 1, 0)
    probability = nbinom.pmf(missed, planned_count, rate)
    candidates = range(planned_bound, max(int(nbinom.isf(alpha, count, rate)), planned_bound) + 1)
    return planned_bound + bisect_left(
        candidates, True, key=lambda bound: bool(probability @ nbinom.sf(bound - missed, distance, rate) <= alpha)
    )


def _compute_martingale_bound(test: SequentialTest, drawn_errors: int, scale: int, tilt: float) -> int:
    """Apply Ville's inequality to exp(tilt · missed / scale) · factor^(drawn / scale), a supermartingale."""
    factor = (1 - (1 - test.rate) * math.exp(tilt)) / test.rate
    return math.floor(-(scale * math.log(test.alpha) + drawn_errors * math.log(factor)) / tilt)


def compute_tail_probability(test: SequentialTest, drawn_errors: int) -> float:
    """Return the alpha at which the method's formula alone gives `compute_missed_bound`."""
    if test.scale is not None:
        return test.alpha
    bound = compute_missed_bound(test, drawn_errors)
    return float(betainc(bound + 1, drawn_errors + 1, 1 - test.rate)) * (1 + 1e-9)


def find_allowed_errors(test: SequentialTest, max_errors: int) -> int:
    """Return the largest count of drawn errors whose bound is at most `max_errors`, or -1 if there is none."""
    low, high = test.planned_errors, test.planned_errors + 1
    if compute_missed_bound(test, low) > max_errors:
        low, high = 0, low
    while compute_missed_bound(test, high) <= max_errors:
        low, high = high, 2 * high - test.planned_errors
    return low - 1 + bisect_right(range(low, high), max_errors, key=lambda count: compute_missed_bound(test, count))
