"""The paper's error bound, and its three rules for η, the difficulty above which a task is hard.

Throughout, d is `difficulty`, the probability that one vote is wrong, and N is `vote_count`.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq, least_squares
from scipy.special import bdtrc, betainc

from label_triage.routing.paper.hyperparameters import HYPERPARAMETERS
from label_triage.snapshot import Floats

ETA_GRID = np.linspace(0, 0.5, 501)  # searched by compute_eta_for_information


def compute_hoeffding_bound(difficulty: ArrayLike, vote_count: int) -> Floats:
    """Return exp(−2N(½ − d)²), an upper bound on the probability that the majority is wrong."""
    return np.asarray(np.exp(-2 * vote_count * (0.5 - np.asarray(difficulty, float)) ** 2))


def compute_majority_error(difficulty: ArrayLike, vote_count: int) -> Floats:
    """Return the binomial probability that the majority is wrong. A tie is wrong with probability ½."""
    without_ties = bdtrc(vote_count // 2, vote_count, difficulty)
    with_ties = bdtrc((vote_count - 1) // 2, vote_count, difficulty)
    return np.asarray((without_ties + with_ties) / 2)


def compute_eta_for_accuracy(
    accuracy: float, vote_count: int, bound: Literal["exact", "hoeffding"] = "exact"
) -> float | None:
    """Return the largest d at which the majority is correct with probability `accuracy`, or None if there is none."""
    if bound == "hoeffding":
        eta = 0.5 - math.sqrt(-math.log1p(-accuracy) / (2 * vote_count))
        return eta if eta >= 0 else None
    if accuracy <= 0.5:
        return 0.5
    return float(brentq(lambda difficulty: 1 - compute_majority_error(difficulty, vote_count) - accuracy, 0, 0.5))


def compute_eta_for_share(difficulties: Floats, share: float) -> float:
    """Return the smallest η with at least `share` of `difficulties` at or below it, or -1 if that is no task."""
    easy_count = math.ceil(share * len(difficulties) - 1e-9)
    return float(np.partition(difficulties, easy_count - 1)[easy_count - 1]) if easy_count > 0 else -1.0


@dataclass(frozen=True)
class TruncatedBeta:
    """Beta(s, t) truncated to [0, ½], as the distribution of difficulty. The symbols and defaults are the paper's."""

    s: float = 0.231
    t: float = 0.774

    def cdf(self, difficulty: ArrayLike) -> Floats:
        """Return the cumulative distribution function at `difficulty`."""
        return np.asarray(betainc(self.s, self.t, np.clip(difficulty, 0, 0.5)) / betainc(self.s, self.t, 0.5))

    @classmethod
    def fit(cls, difficulties: Floats, vote_count: int) -> Self:
        """Fit by least squares on the CDF, because the likelihood is undefined at d̂ = 0.

        d̂ is a multiple of 1 / `vote_count`, so the empirical CDF is evaluated midway between those values.
        """
        if not len(difficulties):
            return cls()
        edges = np.minimum((np.arange(vote_count // 2 + 1) + 0.5) / vote_count, 0.499)
        empirical_cdf = np.searchsorted(np.sort(difficulties), edges, side="right") / (len(difficulties) + 0.5)
        log_prior = np.log([cls.s, cls.t])

        def compute_residuals(log_shape: Floats) -> Floats:
            penalty = HYPERPARAMETERS.beta_fit_penalty * (log_shape - log_prior)
            return np.append(cls(*np.exp(log_shape)).cdf(edges) - empirical_cdf, penalty)

        return cls(*np.exp(least_squares(compute_residuals, log_prior, bounds=(-5, 5)).x).tolist())


def compute_label_information(eta: ArrayLike, distribution: TruncatedBeta, vote_count: int) -> Floats:
    """Return (1 − exp(−2N(½ − η)²)) · F(η): the bound on the easy tasks' accuracy, times their share."""
    return (1 - compute_hoeffding_bound(eta, vote_count)) * distribution.cdf(eta)


def compute_eta_for_information(distribution: TruncatedBeta, vote_count: int) -> float:
    """Return the η that maximises the label information."""
    return float(ETA_GRID[compute_label_information(ETA_GRID, distribution, vote_count).argmax()])
