"""A Markov chain on a task's risk, the expected loss of its label, with one step per vote.

Each observed or predicted step is recorded as the ratio of the new risk to the old. A state's distribution of ratios
is a kernel-weighted histogram over all states, with weight exp(−a·|Δ risk index| − b·|Δ votes|), where a and b are
`risk_kernel_decay` and `depth_kernel_decay`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from label_triage.model.base import NextVoteDistribution, Prediction, select_tasks, subsample_evenly
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.snapshot import Floats, Ints, Snapshot

RISK_GRID = np.concatenate(
    [np.geomspace(1e-4, 0.1, 22)[:-1], np.linspace(0.1, 0.5, 17)[:-1], np.linspace(0.5, 1, 6)],
)
RATIO_GRID = np.geomspace(1e-3, 1e3, 97)  # new risk / old risk; the middle point is 1
FIRST_VOTE_PSEUDOCOUNT = 1e-9  # makes the risk after a first vote uniform if there is no data
NO_CHANGE_PSEUDOCOUNT = 1e-40  # makes a vote leave the risk unchanged if there is no data


def interpolate_on_risk_grid(risk: Floats) -> tuple[Ints, Floats]:
    """Return `(lower_index, upper_weight)`, both with the shape of `risk`.

    With i = lower_index and w = upper_weight: risk = (1 - w) * RISK_GRID[i] + w * RISK_GRID[i + 1].
    Values outside [RISK_GRID[0], 1] are clipped.
    """
    fractional_index = np.interp(risk, RISK_GRID, np.arange(len(RISK_GRID)))
    lower_index = np.minimum(fractional_index.astype(np.int64), len(RISK_GRID) - 2)
    return lower_index, fractional_index - lower_index


@dataclass(frozen=True)
class RiskTransitionModel:
    """The transition probabilities between the points of RISK_GRID."""

    transitions: Floats  # (depth_count, grid, grid): [d, i, j] = P(a vote moves risk i to j | d + 1 votes cast)
    initial_distribution: Floats  # (grid,): the risk after a task's first vote

    @classmethod
    def fit(cls, predict: Callable[[Snapshot], Prediction], snapshot: Snapshot) -> Self:
        """Evaluate `predict` on each vote prefix of a subsample of the tasks.

        The steps are the model's next-vote distribution if it has one, and otherwise those between the prefixes.
        """
        counts, group_size = snapshot.count_votes(), HYPERPARAMETERS.max_traced_tasks // 2
        indices = np.union1d(*(subsample_evenly(np.flatnonzero(mask), group_size) for mask in (counts > 1, counts > 0)))
        lengths = np.minimum(counts[indices], HYPERPARAMETERS.depth_count + 1)
        depth = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths) + 1
        prediction = predict(select_tasks(snapshot, np.repeat(indices, lengths), depth))
        risk = prediction.risk
        if (next_vote := prediction.next_vote) is not None:
            depth, risk = np.tile(depth, len(next_vote.risk)), np.tile(risk, len(next_vote.risk))
            return cls._from_steps(depth, risk, next_vote.risk.ravel(), next_vote.probability.ravel())
        rows = np.flatnonzero(depth > 1)
        return cls._from_steps(depth[rows - 1], risk[rows - 1], risk[rows], np.ones(len(rows)))

    @classmethod
    def _from_steps(cls, vote_counts: Ints, old_risk: Floats, new_risk: Floats, weight: Floats) -> Self:
        """Estimate from weighted steps, each one vote on a task with `vote_counts` votes. Shapes are (steps,)."""
        depth_count, grid_size, ratio_count = HYPERPARAMETERS.depth_count, len(RISK_GRID), len(RATIO_GRID)
        state_count = depth_count * grid_size
        old_risk = np.maximum(old_risk, RISK_GRID[0])
        lower_index, upper_weight = interpolate_on_risk_grid(old_risk)
        first_weight = weight * (vote_counts == 1)
        initial = _bin_linearly(np.zeros_like(lower_index), lower_index, upper_weight, first_weight, (1, grid_size))[0]
        initial += FIRST_VOTE_PSEUDOCOUNT

        state = (np.minimum(vote_counts, depth_count) - 1) * grid_size + lower_index + (upper_weight > 0.5)
        ratio = np.maximum(new_risk, RISK_GRID[0]) / old_risk
        ratio_index = np.interp(ratio, RATIO_GRID, np.arange(ratio_count) * (1 - 1e-12))  # below the last index
        shape = state_count, ratio_count
        histogram = _bin_linearly(state, ratio_index.astype(np.int64), ratio_index % 1, weight, shape)
        depth, risk_index = np.divmod(np.arange(state_count), grid_size)
        kernel = np.exp(
            -HYPERPARAMETERS.risk_kernel_decay * np.abs(risk_index[:, None] - risk_index)
            - HYPERPARAMETERS.depth_kernel_decay * np.abs(depth[:, None] - depth)
        )
        probability = kernel @ histogram
        probability[:, ratio_count // 2] += NO_CHANGE_PSEUDOCOUNT
        probability /= probability.sum(axis=1, keepdims=True)

        lower_index, upper_weight = interpolate_on_risk_grid((RISK_GRID[risk_index, None] * RATIO_GRID).ravel())
        rows = np.repeat(np.arange(state_count), ratio_count)
        transitions = _bin_linearly(rows, lower_index, upper_weight, probability.ravel(), (state_count, grid_size))
        return cls(transitions.reshape(depth_count, grid_size, grid_size), initial / initial.sum())

    def compute_expectation(self, value: Floats) -> Floats:
        """Return each state's expectation of `value` after one more vote. Both have shape (depth_count, grid, any)."""
        depth_count = HYPERPARAMETERS.depth_count
        return np.asarray(self.transitions @ value[np.minimum(np.arange(depth_count) + 1, depth_count - 1)])

    def predict_next_vote(self, prediction: Prediction, vote_counts: Ints) -> NextVoteDistribution:
        """Return the distribution of each task's next risk: that of `prediction` if it has one, or else the chain's."""
        if prediction.next_vote is not None:
            return prediction.next_vote
        lower_index, upper_weight = interpolate_on_risk_grid(np.nan_to_num(prediction.risk))
        depth = np.clip(vote_counts, 1, HYPERPARAMETERS.depth_count) - 1
        lower, upper = self.transitions[depth, lower_index].T, self.transitions[depth, lower_index + 1].T
        probability = lower * (1 - upper_weight) + upper * upper_weight
        probability[:, vote_counts == 0] = self.initial_distribution[:, None]
        return NextVoteDistribution(np.broadcast_to(RISK_GRID[:, None], probability.shape), probability)


def _bin_linearly(row: Ints, lower_index: Ints, upper_weight: Floats, weight: Floats, shape: tuple[int, int]) -> Floats:
    """Return a histogram of `shape`, with each weight split between columns `lower_index` and `lower_index + 1`."""
    cell, size = row * shape[1] + lower_index, shape[0] * shape[1]
    lower, upper = weight * (1 - upper_weight), weight * upper_weight
    return (np.bincount(cell, lower, size) + np.bincount(cell + 1, upper, size)).reshape(shape).astype(np.float64)
