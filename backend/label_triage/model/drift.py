"""Competence that changes over time: a hidden Markov chain over the periods of each annotator's votes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from label_triage.snapshot import UNKNOWN_ANNOTATOR, Floats, Ints

MIN_PERIOD_VOTES = 10  # fewer votes cannot distinguish two competence levels
MAX_PERIOD_COUNT = 48  # per annotator; bounds the steps of the forward-backward pass
SWITCH_PROBABILITY = 0.005  # per period, that the state is redrawn; tuned on the recorded and simulated crowds

PeriodKeys = NDArray[np.complex128]
"""Annotator id + 1j * time. NumPy orders complex numbers lexicographically, so one search resolves both parts."""


def build_keys(annotator: Ints, time: Floats | None) -> PeriodKeys:
    """Return one key per vote. Votes without `time` count as later than every timed vote."""
    keys = annotator.astype(np.complex128)
    keys.imag = np.inf if time is None else time
    return keys


def find_periods(starts: PeriodKeys, keys: PeriodKeys) -> Ints:
    """Return each vote's index in the sorted `starts`, or len(starts) for an unknown annotator.

    A vote after the annotator's last start belongs to their last period.
    """
    index = np.searchsorted(starts, keys, side="right") - 1
    return np.where(np.append(starts.real, np.nan)[index] == keys.real, index, len(starts))


@dataclass(frozen=True)
class Periods:
    """A partition of each annotator's votes into consecutive periods of about equal vote count."""

    starts: PeriodKeys  # sorted; an annotator's first period starts at time -inf
    vote_period: Ints  # (votes,): index in `starts`
    successors: list[Ints]  # the indices of all second periods, of all third periods, and so on

    @classmethod
    def from_votes(cls, annotator: Ints, time: Floats | None) -> Self:
        """Votes with equal `time` share a period. So do all votes of NOBODY, who is no single annotator."""
        keys = build_keys(annotator, time)
        ordered = keys[np.lexsort((keys.imag, keys.real))]
        ids, first_rows, vote_counts = np.unique(ordered.real, return_index=True, return_counts=True)
        period_counts = np.clip(vote_counts // MIN_PERIOD_VOTES, 1, MAX_PERIOD_COUNT)
        period_counts[(ids == UNKNOWN_ANNOTATOR) | (time is None)] = 1
        period_annotator = np.repeat(np.arange(len(ids)), period_counts)
        rank = np.arange(len(period_annotator)) - np.searchsorted(period_annotator, period_annotator)
        starts = ordered[
            first_rows[period_annotator] + rank * vote_counts[period_annotator] // period_counts[period_annotator]
        ]
        starts = np.unique(starts)
        rank = np.arange(len(starts)) - np.searchsorted(starts.real, starts.real)
        starts.imag[rank == 0] = -np.inf
        successors = [np.flatnonzero(rank == step) for step in range(1, rank.max(initial=0) + 1)]
        return cls(starts, find_periods(starts, keys), successors)

    def compute_log_posterior(self, log_likelihood: Floats, state_prior: Floats) -> Floats:
        """Run forward-backward. Return the unnormalised log posterior, of shape (states, periods).

        `log_likelihood` has shape (states, votes). A switch redraws the state from `state_prior`.
        """
        emission = np.array([np.bincount(self.vote_period, row, len(self.starts)) for row in log_likelihood], float)
        likelihood, prior = softmax(emission, axis=0), state_prior[:, None]
        forward, backward = np.tile(prior, len(self.starts)), np.ones(emission.shape)
        for index in self.successors:
            filtered = forward[:, index - 1] * likelihood[:, index - 1]
            forward[:, index] = (1 - SWITCH_PROBABILITY) * filtered / filtered.sum(axis=0) + SWITCH_PROBABILITY * prior
        for index in reversed(self.successors):
            backward_message = backward[:, index] * likelihood[:, index]
            backward[:, index - 1] = (1 - SWITCH_PROBABILITY) * backward_message / (
                state_prior @ backward_message
            ) + SWITCH_PROBABILITY
        return np.asarray(emission + np.log(forward * backward))
