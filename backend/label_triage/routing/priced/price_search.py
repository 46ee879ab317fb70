"""Lagrangian relaxation of the project's target and limits into the per-task prices λ (error) and c (expert).

Projected errors fall and projected cost rises with λ, so a grid search on log λ meets a target or a budget. For each
λ, bisection on log c raises c to the shadow price at which the escalations fit `--crowd-share`. Prices are in votes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from label_triage.model.base import Prediction, select_tasks
from label_triage.routing.budget import compute_audit_reserve, compute_max_expert_tasks
from label_triage.routing.constraints import is_expert_locked
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.transitions import RiskTransitionModel
from label_triage.routing.priced.value_function import ERRORS, EXPERTS, VOTES, ActionSpace, Prices, ValueFunction
from label_triage.routing.proof.goals import Goal
from label_triage.routing.proof.outcomes import CostCurve
from label_triage.routing.summary import Projection
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Floats, Ints, Route, Snapshot

SEARCH_GRID_SIZE = 12  # error prices per refinement
SEARCH_REFINEMENT_COUNT = 3
COST_CURVE_SIZE = 32  # error prices on the curve that a proof is designed on
BISECTION_COUNT = 10  # for the expert price
MIN_RISK = 1e-12  # prevents division by zero
FIRST_GOAL = 3  # index of the first goal's errors in the totals, after ERRORS, VOTES and EXPERTS
BRACKET_FACTOR = 1.05  # at this multiple of the error price no task prefers an expert, even with the price jitter
CURVE_ERROR_PRICES = np.geomspace(1, 64, 13)  # in expert answers


@dataclass(frozen=True)
class CostProjector:
    """Projects a project's final totals at any prices, from a weighted sample of the tasks that can still move."""

    settings: Settings
    transition_model: RiskTransitionModel
    task_count: int
    action_space: ActionSpace  # of the sample
    sample_indices: Ints  # (sample,)
    sample_weight: Floats  # (sample,): inverse inclusion probabilities
    error_factors: Floats  # (1 + goals, sample): wrong labels, and then each goal's errors, per unit of risk
    fixed_totals: Floats  # (3 + goals,): the totals that no price changes
    budget: float  # in votes, without the audit's reserve
    sampling_rate: float = 0  # the probability that an accepted task costs an expert answer as well

    @classmethod
    def from_snapshot(
        cls,
        snapshot: Snapshot,
        predict: Callable[[Snapshot], Prediction],
        transition_model: RiskTransitionModel,
        prediction: Prediction,
        goals: Sequence[Goal],
        is_spot_check: Bools,
        settings: Settings,
    ) -> Self:
        """Sample the whole project, whose `prediction` is given. `is_spot_check` tasks are escalated at any price."""
        counts, risk = snapshot.count_votes(), prediction.risk
        is_escalated = is_expert_locked(snapshot) | (is_spot_check & ~snapshot.is_audited)
        is_movable = ~is_escalated & ~snapshot.is_audited
        indices, weight = _sample_by_risk(np.flatnonzero(is_movable), risk)
        sample = select_tasks(snapshot, indices, counts[indices])
        action_space = ActionSpace.from_snapshot(sample, predict(sample), transition_model, sample.expert_skipped)
        errors = np.stack([1 - prediction.confidence, *(goal.predicted for goal in goals)]) + MIN_RISK
        mean_factors = (np.nansum(errors[:, is_movable], axis=1) + MIN_RISK) / (
            np.nansum(risk[is_movable] + MIN_RISK) + MIN_RISK
        )
        factors = np.where(risk[indices] >= 0, errors[:, indices] / (risk[indices] + MIN_RISK), mean_factors[:, None])
        seed_votes = np.where(
            snapshot.route == Route.SEED, np.maximum(snapshot.requested_votes - np.maximum(counts, 1), 0), 0
        )
        fixed_totals = np.array([0, counts.sum() + seed_votes.sum(), is_escalated.sum(), *[0] * len(goals)], np.float64)
        reserve = compute_audit_reserve(settings, len(snapshot), int(snapshot.is_audited.sum()))
        budget = (settings.budget or np.inf) - reserve
        return cls(
            settings, transition_model, len(snapshot), action_space, indices, weight, factors, fixed_totals, budget
        )

    def restrict(self, is_open: Bools, prediction: Prediction) -> Self:
        """Return the projector in which the sampled tasks outside `is_open` stay accepted, and count for no goal."""
        is_kept, fixed_totals = is_open[self.sample_indices], self.fixed_totals.copy()
        fixed_totals[ERRORS] += np.nansum(
            (self.sample_weight * (1 - prediction.confidence[self.sample_indices]))[~is_kept]
        )
        return replace(
            self,
            action_space=self.action_space.select_tasks(is_kept),
            sample_indices=self.sample_indices[is_kept],
            sample_weight=self.sample_weight[is_kept],
            error_factors=self.error_factors[:, is_kept],
            fixed_totals=fixed_totals,
        )

    def solve_expert_prices(self, error_prices: Floats) -> tuple[Prices, Floats]:
        """Return the prices that respect the experts' share, and their totals, of shape (3 + goals, pairs)."""
        prices = Prices(error_prices, np.full(len(error_prices), self.settings.expert_cost * (1 - self.sampling_rate)))
        totals, max_expert_tasks = (
            self._compute_totals(prices),
            compute_max_expert_tasks(self.settings, self.task_count),
        )
        if (exceeds_share := totals[EXPERTS] > max_expert_tasks + 0.5).any():
            low = prices.expert[exceeds_share]
            high = np.maximum(error_prices[exceeds_share], low) * BRACKET_FACTOR
            for _ in range(BISECTION_COUNT):
                middle = np.sqrt(low * high)
                is_feasible = (
                    self._compute_totals(Prices(error_prices[exceeds_share], middle))[EXPERTS] <= max_expert_tasks
                )
                low, high = np.where(is_feasible, low, middle), np.where(is_feasible, middle, high)
            prices.expert[exceeds_share] = high
            totals = self._compute_totals(prices)
        return prices, totals

    def build_projections(self, error_prices: Floats) -> list[Projection]:
        """Return the projection at each of `error_prices`."""
        totals = self.solve_expert_prices(error_prices)[1]
        rows = zip(
            error_prices.tolist(), self._compute_cost(totals).tolist(), *totals[:FIRST_GOAL].tolist(), strict=True
        )
        return [
            Projection(
                accuracy=1 - errors / max(self.task_count, 1), cost=cost, votes=votes, experts=experts, error_cost=price
            )
            for price, cost, errors, votes, experts in rows
        ]

    def build_pareto_frontier(self) -> tuple[Projection, ...]:
        """Return the non-dominated projections over CURVE_ERROR_PRICES, by ascending cost."""
        projections = self.build_projections(CURVE_ERROR_PRICES * max(self.settings.expert_cost, 2))
        frontier: list[Projection] = []
        for point in sorted(projections, key=lambda projection: projection.cost):
            if not frontier or (point.cost > frontier[-1].cost and point.accuracy > frontier[-1].accuracy):
                frontier.append(point)
        return tuple(frontier)

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """A grid of error prices over the whole range, and the totals at each."""
        max_price = HYPERPARAMETERS.max_error_price * max(self.settings.expert_cost, 1)
        prices = np.geomspace(HYPERPARAMETERS.min_error_price, max_price, COST_CURVE_SIZE)
        return prices, self.solve_expert_prices(prices)[1]

    def build_cost_curve(self, min_price: float) -> CostCurve:
        """Return the totals at the error prices from `min_price` up."""
        prices, totals = self._curve
        totals = totals[:, min(np.searchsorted(prices, min_price), len(prices) - 1) :]
        accepted = self.sample_weight.sum() - (totals[EXPERTS] - self.fixed_totals[EXPERTS])
        return CostCurve(totals[VOTES], totals[EXPERTS], accepted, totals[FIRST_GOAL:])

    def find_prices_for_errors(self, max_errors: Floats) -> Floats:
        """Return the lowest error prices that project at most `max_errors` or, if none does, nearly the minimum.

        Both have shape (goals, any). Each price is bracketed on the coarse grid, and interpolated on a finer one.
        """
        prices, totals = self._curve
        min_errors = totals[FIRST_GOAL:, -1:]
        max_errors = np.where(min_errors > max_errors, HYPERPARAMETERS.unreachable_error_slack * min_errors, max_errors)
        brackets = np.unique((totals[FIRST_GOAL:, None] <= max_errors[..., None]).argmax(axis=2))
        fine_prices = [
            np.geomspace(prices[index - 1], prices[index], SEARCH_GRID_SIZE)[1:-1] for index in brackets if index
        ]
        if fine_prices:
            totals = np.hstack([totals, self.solve_expert_prices(np.concatenate(fine_prices))[1]])
            prices = np.concatenate([prices, *fine_prices])
        order = np.argsort(prices)
        errors = np.minimum.accumulate(totals[FIRST_GOAL:, order], axis=1)
        errors = errors * (
            1 - MIN_RISK * np.arange(len(order))
        )  # strictly decreasing, so the lowest price of a tie wins
        return np.array([np.interp(-row, -curve, prices[order]) for row, curve in zip(max_errors, errors, strict=True)])

    def find_affordable_price(self, max_price: float) -> float:
        """Return the highest error price, up to `max_price`, whose projected cost is within the budget."""

        def exceeds_budget(totals: Floats) -> Bools:
            return self._compute_cost(totals) > self.budget

        if np.isinf(self.budget) or not exceeds_budget(self.solve_expert_prices(np.array([max_price]))[1])[0]:
            return max_price
        return self._bracket_price(max_price, exceeds_budget)[0]

    def _bracket_price(self, high: float, predicate: Callable[[Floats], Bools]) -> tuple[float, float]:
        """Return a narrow interval of error prices, at most `high`, in which `predicate(totals)` becomes true."""
        low = min(HYPERPARAMETERS.min_error_price, high)
        for _ in range(SEARCH_REFINEMENT_COUNT):
            grid = np.geomspace(low, high, SEARCH_GRID_SIZE)
            index = int(np.append(predicate(self.solve_expert_prices(grid[:-1])[1]), True).argmax())
            low, high = float(grid[max(index - 1, 0)]), float(grid[index])
        return low, high

    def _compute_totals(self, prices: Prices) -> Floats:
        task_totals = self.action_space.select_actions(ValueFunction.solve(self.transition_model, prices))[1]
        errors = (self.error_factors * self.sample_weight) @ task_totals[:, ERRORS]
        purchases = np.tensordot(self.sample_weight, task_totals[:, [VOTES, EXPERTS]], 1)
        return np.asarray(np.vstack([errors[:1], purchases, errors[1:]]) + self.fixed_totals[:, None])

    def _compute_cost(self, totals: Floats) -> Floats:
        return np.asarray(self.settings.compute_cost(totals[VOTES], totals[EXPERTS]))


def _sample_by_risk(indices: Ints, risk: Floats) -> tuple[Ints, Floats]:
    """Return a systematic probability-proportional-to-size sample of `indices`, and its weights. Size is √risk."""
    sample_size = HYPERPARAMETERS.max_projected_tasks
    if len(indices) <= sample_size:
        return indices, np.ones(len(indices))
    size = np.sqrt(np.nan_to_num(risk[indices], nan=HYPERPARAMETERS.unvoted_sampling_risk))
    size += HYPERPARAMETERS.sampling_weight_floor
    order, interval = np.argsort(size, kind="stable"), size.sum() / sample_size
    selected = np.sort(order[np.searchsorted(np.cumsum(size[order]), (np.arange(sample_size) + 0.5) * interval)])
    return indices[selected], interval / size[selected]
