"""The per-task constraints that apply under every policy. `budget` has the project-wide limits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Decisions, Ints, Route, Snapshot, is_terminal

MAX_REVERSALS = 2  # after this many, an escalated task stays so, and an accepted task can only be escalated

# Reasons are stored on tasks, so changing one rewrites every task that has it.
IN_SEED = "In the random seed, which shows how hard the tasks are."
FIRST_VOTE = "Waiting for its first vote."
BELOW_MIN_VOTES = "It has fewer votes than --min-votes."
AWAITING_SEED = "Waiting for the seed to be finished."
VOTE_PENDING = "Another vote has been asked for."
EXPERT_ANSWERED = "An expert has answered."
EXPERT_STARTED = "An expert may already be at work on it."
ACCEPTED_ON_VOTES = "Accepted on its votes."
ANNOTATORS_EXHAUSTED = "Accepted on its votes: nobody else can vote on it."
NO_ANNOTATORS = "Nobody in the crowd can vote on it."
EXPERT_SKIPPED = "Accepted on its votes: the experts skipped it."
SKIPPED_REASON = "Everyone who could label it has skipped it."


@dataclass
class DraftDecisions:
    """The mutable part of Decisions. Every array has shape (tasks,)."""

    route: Ints
    requested_votes: Ints
    reason: NDArray[np.object_]
    has_label: Bools  # from a vote or, under --min-votes 0, from a model

    def set_route(self, mask: Bools, route: Route, requested_votes: Ints, reason: str) -> None:
        """Overwrite the decisions of the tasks in `mask`. `requested_votes` has an item for every task."""
        self.route[mask] = route
        self.requested_votes[mask] = requested_votes[mask]
        self.reason[mask] = reason


@dataclass(frozen=True)
class _Inputs:
    """What the constraints read. Every array has shape (tasks,)."""

    snapshot: Snapshot
    proposal: Decisions
    expert_ineligible: Bools
    vote_counts: Ints
    seed_vote_count: int
    min_votes: int
    is_trained: bool
    can_recall: bool


def is_reversal(previous_route: Ints | Route, route: Ints | Route) -> Bools:
    """Return, elementwise, whether the transition leaves a terminal route."""
    return np.asarray(is_terminal(previous_route) & (route != previous_route))


def is_expert_locked(snapshot: Snapshot) -> Bools:
    """Return which tasks are permanently escalated, because an expert has answered or may have started."""
    is_answered: Bools = snapshot.expert_answer != NO_ANSWER
    return (is_answered | (snapshot.expert_started & ~snapshot.expert_skipped)) & ~snapshot.is_audited


def is_closed_to_votes(snapshot: Snapshot, vote_counts: Ints) -> Bools:
    """Return which accepted tasks have reached MAX_REVERSALS and have lost no vote since their acceptance."""
    is_at_limit = (snapshot.route == Route.ACCEPTED) & (snapshot.reversal_counts >= MAX_REVERSALS)
    return np.asarray(is_at_limit & (vote_counts >= snapshot.requested_votes))


def apply_task_constraints(
    snapshot: Snapshot,
    settings: Settings,
    proposal: Decisions,
    expert_ineligible: Bools,
    *,
    is_trained: bool,
    can_recall: bool,
) -> DraftDecisions:
    """Return `proposal` after TASK_CONSTRAINTS. `can_recall` is the policy's `can_recall_expert_tasks`."""
    vote_counts = snapshot.count_votes()
    inputs = _Inputs(
        snapshot,
        proposal,
        expert_ineligible,
        vote_counts,
        settings.votes or 1,
        settings.min_votes,
        is_trained,
        can_recall,
    )
    draft = DraftDecisions(
        proposal.route.astype(np.int64),
        proposal.requested_votes.astype(np.int64),
        np.array(proposal.reason, object),
        has_label=(vote_counts > 0) | (~np.isnan(proposal.confidence) & (settings.min_votes == 0)),
    )
    for constraint in TASK_CONSTRAINTS:
        constraint(draft, inputs)
    return draft


def _accept_expert_ineligible_tasks(draft: DraftDecisions, inputs: _Inputs) -> None:
    mask = (draft.route == Route.EXPERT) & inputs.expert_ineligible
    draft.set_route(mask, Route.ACCEPTED, inputs.vote_counts, ACCEPTED_ON_VOTES)


def _require_votes_before_acceptance(draft: DraftDecisions, inputs: _Inputs) -> None:
    counts, is_accepted = inputs.vote_counts, draft.route == Route.ACCEPTED
    is_short = is_accepted & draft.has_label & (counts < inputs.min_votes)
    can_vote = inputs.snapshot.available_annotators > 0
    draft.set_route(is_short & can_vote, Route.CROWD, counts + 1, BELOW_MIN_VOTES)
    draft.set_route(is_short & ~can_vote & ~inputs.expert_ineligible, Route.EXPERT, counts, NO_ANNOTATORS)
    draft.set_route(is_accepted & ~draft.has_label, Route.CROWD, counts + 1, FIRST_VOTE)


def _clip_requested_votes(draft: DraftDecisions, inputs: _Inputs) -> None:
    """An open task with no label requests at least one vote, and otherwise no more than its annotators can cast."""
    counts, is_open = inputs.vote_counts, draft.route == Route.CROWD
    clipped = np.clip(draft.requested_votes, counts, counts + np.maximum(inputs.snapshot.available_annotators, 0))
    draft.requested_votes[:] = np.where(is_open, np.maximum(clipped, ~draft.has_label), counts)


def _resolve_tasks_without_annotators(draft: DraftDecisions, inputs: _Inputs) -> None:
    if not inputs.is_trained:
        return
    counts, has_label = inputs.vote_counts, draft.has_label
    needs_vote = (draft.route == Route.CROWD) & ((inputs.proposal.requested_votes > counts) | ~has_label)
    is_blocked = needs_vote & (inputs.snapshot.available_annotators <= 0)
    draft.set_route(is_blocked & has_label, Route.ACCEPTED, counts, ANNOTATORS_EXHAUSTED)
    draft.set_route(is_blocked & ~has_label & ~inputs.expert_ineligible, Route.EXPERT, counts, NO_ANNOTATORS)


def _limit_reopening(draft: DraftDecisions, inputs: _Inputs) -> None:
    if inputs.is_trained:
        counts = inputs.vote_counts
        mask = is_closed_to_votes(inputs.snapshot, counts) & draft.has_label & (draft.route == Route.CROWD)
        draft.set_route(mask, Route.ACCEPTED, counts, ACCEPTED_ON_VOTES)


def _report_expert_skips(draft: DraftDecisions, inputs: _Inputs) -> None:
    if inputs.is_trained:
        draft.reason[inputs.snapshot.expert_skipped & (draft.route == Route.ACCEPTED)] = EXPERT_SKIPPED


def _await_requested_votes(draft: DraftDecisions, inputs: _Inputs) -> None:
    snapshot, counts = inputs.snapshot, inputs.vote_counts
    is_pending = (
        (snapshot.route == Route.CROWD)
        & (counts > 0)
        & (snapshot.requested_votes > counts)
        & (snapshot.available_annotators > 0)
    )
    draft.set_route(is_pending & (draft.requested_votes <= counts), Route.CROWD, counts + 1, VOTE_PENDING)


def _complete_seed_tasks(draft: DraftDecisions, inputs: _Inputs) -> None:
    snapshot, counts = inputs.snapshot, inputs.vote_counts
    is_incomplete = (counts < inputs.seed_vote_count) & (snapshot.available_annotators > 0)
    mask = snapshot.is_seed & (snapshot.route == Route.SEED) & (is_incomplete | (not inputs.is_trained))
    draft.set_route(mask, Route.SEED, np.maximum(counts, inputs.seed_vote_count), IN_SEED)


def _limit_recalls(draft: DraftDecisions, inputs: _Inputs) -> None:
    snapshot = inputs.snapshot
    is_recall = (snapshot.route == Route.EXPERT) & (draft.route != Route.EXPERT) & ~inputs.expert_ineligible
    is_forbidden = (snapshot.reversal_counts >= MAX_REVERSALS) | (not (inputs.can_recall and inputs.is_trained))
    draft.set_route(is_recall & is_forbidden, Route.EXPERT, inputs.vote_counts, EXPERT_STARTED)


def _keep_expert_locked_tasks(draft: DraftDecisions, inputs: _Inputs) -> None:
    is_locked = is_expert_locked(inputs.snapshot)
    draft.set_route(is_locked & (draft.route != Route.EXPERT), Route.EXPERT, inputs.vote_counts, EXPERT_STARTED)
    draft.reason[is_locked & (inputs.snapshot.expert_answer != NO_ANSWER)] = EXPERT_ANSWERED


def _keep_accepted_tasks(draft: DraftDecisions, inputs: _Inputs) -> None:
    """Audited tasks stay accepted, and so do all accepted tasks while there is no model."""
    snapshot, mask = inputs.snapshot, inputs.snapshot.is_audited
    if not inputs.is_trained:
        mask = mask | ((snapshot.route == Route.ACCEPTED) & (inputs.vote_counts > 0) & ~is_expert_locked(snapshot))
    draft.set_route(mask & (draft.route != Route.ACCEPTED), Route.ACCEPTED, inputs.vote_counts, ACCEPTED_ON_VOTES)


# Applied in order, so a later constraint overrides an earlier one.
TASK_CONSTRAINTS = (
    _accept_expert_ineligible_tasks,
    _require_votes_before_acceptance,
    _clip_requested_votes,
    _resolve_tasks_without_annotators,
    _limit_reopening,
    _report_expert_skips,
    _await_requested_votes,
    _complete_seed_tasks,
    _limit_recalls,
    _keep_expert_locked_tasks,
    _keep_accepted_tasks,
)
