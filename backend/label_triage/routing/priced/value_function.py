"""Finite-horizon value iteration for the optimal stopping problem of one task. All costs are in votes.

A state is (k, d, r): votes still available, votes cast, and risk. With error price λ and expert price c:

    V(0, d, r) = min(λ·r, c)
    V(k, d, r) = min(λ·r, c, 1 + Σ P(r′ | d, r) · V(k − 1, d + 1, r′))

V is stored as its three expected totals, V = λ·errors + votes + c·experts, so that a project can be projected too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from label_triage.model.base import Prediction
from label_triage.routing.constraints import is_closed_to_votes
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.transitions import RISK_GRID, RiskTransitionModel, interpolate_on_risk_grid
from label_triage.routing.random_streams import PRICE_JITTER_KEY, hash_to_uniform
from label_triage.snapshot import Bools, Floats, Ints, Snapshot

# Actions
VOTE = 0
ACCEPT = 1
ESCALATE = 2

# Indices along the totals axis
ERRORS = 0
VOTES = 1
EXPERTS = 2


@dataclass(frozen=True)
class Prices:
    """Pairs of prices (λ, c), in votes. Both arrays have shape (pairs,)."""

    error: Floats
    expert: Floats

    def compute_loss(self, totals: Floats) -> Floats:
        """Return λ·errors + votes + c·experts, of shape (..., pairs), for `totals` of shape (..., 3, pairs)."""
        return totals[..., ERRORS, :] * self.error + totals[..., VOTES, :] + totals[..., EXPERTS, :] * self.expert


@dataclass(frozen=True)
class ValueFunction:
    """The expected totals from each state under the optimal actions, for each pair of prices."""

    prices: Prices
    expected_totals: Floats  # (states, 3, pairs); states are (horizon + 1, depth_count, grid) in C order

    @classmethod
    def solve(cls, transition_model: RiskTransitionModel, prices: Prices) -> Self:
        """Solve by backward induction from k = 0."""
        depth_count = HYPERPARAMETERS.depth_count
        escalates = RISK_GRID[:, None] * prices.error > prices.expert
        stop_totals = np.stack([RISK_GRID[:, None] * ~escalates, np.zeros(escalates.shape), escalates], axis=1)
        stages = [np.broadcast_to(stop_totals, (depth_count, *stop_totals.shape))]
        for _ in range(HYPERPARAMETERS.horizon):
            next_totals = stages[-1].reshape(depth_count, len(RISK_GRID), -1)
            vote_totals = transition_model.compute_expectation(next_totals).reshape(stages[-1].shape)
            vote_totals[:, :, VOTES] += 1
            continues = prices.compute_loss(vote_totals) < prices.compute_loss(stop_totals)
            stages.append(np.where(continues[:, :, None], vote_totals, stop_totals))
        return cls(prices, np.reshape(stages, (-1, *stop_totals.shape[1:])))


@dataclass(frozen=True)
class ActionSpace:
    """The actions available to some tasks, and their outcomes. Arrays have shape (tasks,) unless stated."""

    risk: Floats  # infinite with no label, which rules out acceptance
    next_state_probability: sparse.csr_array  # (tasks, states), after one more vote
    can_vote: Bools
    can_escalate: Bools
    jitter: Floats  # uniform in [0, 1)

    @classmethod
    def from_snapshot(
        cls, snapshot: Snapshot, prediction: Prediction, transition_model: RiskTransitionModel, expert_ineligible: Bools
    ) -> Self:
        """Map each task's next-vote distribution onto the states of the value function."""
        counts, horizon, depth_count = snapshot.count_votes(), HYPERPARAMETERS.horizon, HYPERPARAMETERS.depth_count
        next_vote = transition_model.predict_next_vote(prediction, counts)
        lower_index, upper_weight = interpolate_on_risk_grid(next_vote.risk.T)
        block = np.clip(snapshot.available_annotators - 1, 0, horizon) * depth_count + np.minimum(
            counts, depth_count - 1
        )
        lower_state = lower_index + (block * len(RISK_GRID))[:, None]
        states = np.hstack([lower_state, lower_state + 1])
        probability = np.hstack([next_vote.probability.T * (1 - upper_weight), next_vote.probability.T * upper_weight])
        next_state_probability = sparse.csr_array(
            (probability.ravel(), states.ravel(), np.arange(len(counts) + 1) * probability.shape[1]),
            shape=(len(counts), (horizon + 1) * depth_count * len(RISK_GRID)),
        )
        risk = np.nan_to_num(prediction.risk, nan=np.inf)
        can_vote = (snapshot.available_annotators > 0) & ~is_closed_to_votes(snapshot, counts)
        return cls(
            risk, next_state_probability, can_vote, ~expert_ineligible, hash_to_uniform(PRICE_JITTER_KEY, snapshot.ids)
        )

    def select_tasks(self, mask: Bools) -> Self:
        """Return the action space of the tasks in `mask`."""
        return type(self)(*(value[mask] for value in vars(self).values()))

    def select_actions(self, value_function: ValueFunction) -> tuple[Ints, Floats]:
        """Return the minimum-cost actions, of shape (tasks, pairs), and their expected totals, (tasks, 3, pairs)."""
        prices, state_totals = value_function.prices, value_function.expected_totals
        vote_totals = self.next_state_probability @ state_totals.reshape(len(state_totals), -1)
        vote_totals = vote_totals.reshape(len(self.risk), *state_totals.shape[1:])
        vote_totals[:, VOTES] += 1
        price_factor = 1 + HYPERPARAMETERS.price_jitter * (self.jitter[:, None] - 0.5)
        bonus = HYPERPARAMETERS.first_vote_bonus * np.isinf(self.risk)[:, None]
        vote_cost = np.where(self.can_vote[:, None], prices.compute_loss(vote_totals) - bonus, np.inf)
        accept_cost = self.risk[:, None] * prices.error * price_factor
        escalate_cost = np.where(self.can_escalate[:, None], prices.expert / price_factor, np.inf)
        stop_action = np.where(accept_cost <= escalate_cost, ACCEPT, ESCALATE)
        action = np.where(vote_cost <= np.minimum(accept_cost, escalate_cost), VOTE, stop_action)
        totals = vote_totals * (action == VOTE)[:, None]
        totals[:, ERRORS] += np.minimum(self.risk, 1)[:, None] * (action == ACCEPT)
        totals[:, EXPERTS] += action == ESCALATE
        return action, totals
