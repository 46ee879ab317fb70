"""The prices of a trained priced policy, and the rule that defers close calls."""

import numpy as np

from label_triage.routing.priced.value_function import ACCEPT, ESCALATE, VOTE, Prices
from label_triage.routing.summary import FrozenModel
from label_triage.snapshot import Bools, Ints


class PricedParameters(FrozenModel):
    """The scalar state of a trained PricedPolicy."""

    error_price: float  # λ, in votes
    expert_price: float  # c, in votes; above `Settings.expert_cost` if the experts' share is binding
    # A vote, an escalation or an acceptance is deferred unless it is also chosen at its own error price.
    vote_price: float
    escalation_price: float
    acceptance_price: float
    skip_price: float  # likewise for an escalation with no vote, which otherwise becomes a vote
    accepts_close_calls: bool = False  # what would be deferred is accepted, for the proof to decide
    sampling_rate: float = 0  # of the proof
    is_restarting: bool = False  # a new proof is to replace the current one
    target_prices: dict[str, float]  # by target name, for the next training's loss
    warmup_stage: int  # index into `warmup_schedule`; past its end, the warm-up is over
    min_skip_difficulty: float  # from which a task may be escalated with no vote; 1 for never
    is_tightened: bool  # the audit has refuted the target at some time

    @property
    def prices(self) -> Prices:
        """The price pairs that `resolve_actions` needs actions for."""
        error_prices = np.array(
            [self.error_price, self.vote_price, self.escalation_price, self.acceptance_price, self.skip_price]
        )
        return Prices(error_prices, np.full(len(error_prices), self.expert_price))

    def resolve_actions(self, actions: Ints, has_label: Bools) -> tuple[Ints, Bools]:
        """Return each task's action and whether it is deferred, from the `actions` at `prices`: shape (tasks, 5)."""
        action, at_vote_price, at_escalation_price, at_acceptance_price, at_skip_price = actions.T
        action = np.where((action == ESCALATE) & (at_skip_price == VOTE) & ~has_label, VOTE, action)
        is_deferred = np.select(
            [action == VOTE, action == ESCALATE],
            [at_vote_price == ACCEPT, at_escalation_price == ACCEPT],
            at_acceptance_price != ACCEPT,
        )
        if self.accepts_close_calls:
            return np.where(is_deferred, ACCEPT, action), np.zeros_like(is_deferred)
        return action, is_deferred
