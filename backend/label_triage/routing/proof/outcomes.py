"""The outcomes of proving one goal at one level, over the luck of the draws and the model's miscalibration.

A test that samples at rate p and allows a more drawn errors can take about Gamma(a + 1) / p more errors. Divided by the
Gamma-distributed ratio of true to predicted errors, that is its capacity in the units of the policy's cost curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from label_triage.audit.records import SequentialTest
from label_triage.routing.proof.goals import Goal
from label_triage.settings import Settings
from label_triage.snapshot import Floats

QUANTILES = (np.arange(40) + 0.5) / 40  # of the capacity, over which costs are averaged


@dataclass(frozen=True)
class CostCurve:
    """A policy's projected totals at increasing strictness. Arrays have shape (points,) unless stated."""

    votes: Floats  # of the finished project
    experts: Floats  # escalated tasks of the finished project
    accepted: Floats  # tasks that are still to enter the proof
    errors: Floats  # (goals, points): predicted errors of those tasks


class Outcomes(NamedTuple):
    """The totals at each of QUANTILES."""

    votes: Floats
    experts: Floats
    draws: Floats  # from now on
    capacity: Floats  # predicted errors of the open tasks that can be accepted


@dataclass(frozen=True)
class OutcomeModel:
    """Projects one goal's outcomes."""

    settings: Settings
    goal: Goal
    curve: CostCurve
    errors: Floats  # the goal's row of the curve
    exposed_share: float  # of the open tasks: those whose label can contain the goal's errors
    spent_votes: int
    rate: float = 0  # at which the committed labels have been sampled
    committed_errors: Floats | None = None  # predicted for those that are not drawn, in sequence order

    def project_escalation(self, kept_count: float = 0, excess_count: float = 0) -> Outcomes:
        """Return the outcomes if experts answer `excess_count` committed labels, and the open ones but `kept_count`."""
        curve = self.curve
        votes = self.spent_votes if self.goal.error_type.metric == "accuracy" else curve.votes[0]
        experts = curve.experts[0] + max(curve.accepted[0] * self.exposed_share - kept_count, 0) + excess_count
        return Outcomes(*(np.full(len(QUANTILES), float(value)) for value in (votes, experts, 0, 0)))

    def count_raised_draws(self, test: SequentialTest) -> float:
        """Return the expected draws that raising the rate to that of `test` adds among the committed labels."""
        return 0 if self.committed_errors is None else len(self.committed_errors) * self._get_raised_share(test)

    def _get_raised_share(self, test: SequentialTest) -> float:
        return (test.rate - self.rate) / (1 - self.rate)

    def project_level(self, test: SequentialTest, remaining_errors: float) -> Outcomes:
        """Return the outcomes under `test`, which allows `remaining_errors` > -1 more drawn errors."""
        scale, (shape, rate), curve = test.scale or 1, self.goal.ratio_posterior, self.curve
        # Gamma(a + 1) / Gamma(shape) has a beta prime distribution.
        fraction = betaincinv((remaining_errors + 1) / scale, shape, QUANTILES)
        allowance = fraction / (1 - fraction) * rate * scale
        committed = np.cumsum(() if self.committed_errors is None else self.committed_errors)
        committed = committed * self._get_raised_share(test)
        capacity = np.maximum(allowance - committed.max(initial=0), 0) / test.rate
        errors = np.minimum.accumulate(self.errors)
        votes, experts, accepted = (
            np.interp(-capacity, -errors, column) for column in (curve.votes, curve.experts, curve.accepted)
        )
        excess_count = len(committed) - np.searchsorted(committed, allowance)
        draws = test.rate * accepted * self.exposed_share + self.count_raised_draws(test)
        return Outcomes(votes, experts + excess_count * (1 - self._get_raised_share(test)), draws, capacity)

    def compute_costs(self, outcomes: Outcomes) -> Floats:
        """Return the cost at each quantile, without the draws so far."""
        return np.asarray(self.settings.compute_cost(outcomes.votes, outcomes.experts + outcomes.draws))

    def select_cheapest(self, options: Sequence[Outcomes]) -> Outcomes:
        """Return the cheapest option at each quantile, since a level is chosen once the luck is known."""
        best = np.argmin([self.compute_costs(option) for option in options], axis=0)
        return Outcomes(*np.array(options)[best, :, np.arange(len(QUANTILES))].T)
