"""The project-wide limits `--crowd-share` and `--budget`, which apply under every policy. Costs are in votes."""

import numpy as np

from label_triage.routing.constraints import DraftDecisions, is_expert_locked
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Floats, Ints, Route, Snapshot, Totals

ROUNDING_TOLERANCE = 1e-9  # so that floating-point error does not lose the last vote or task under a limit

EXPERT_SHARE_REACHED = "Accepted on its votes: the experts have their full share."
BUDGET_EXHAUSTED = "Accepted on its votes: the budget is spent."
REPLACEMENT_UNFUNDED = "Its votes no longer count, and the budget cannot pay for another."


def compute_max_expert_tasks(settings: Settings, task_count: int) -> int:
    """Return the number of tasks that `settings.crowd_share` allows to be escalated."""
    if settings.crowd_share is None:
        return task_count
    return int((1 - settings.crowd_share) * task_count + ROUNDING_TOLERANCE)


def compute_audit_reserve(settings: Settings, task_count: int, audited_count: int) -> float:
    """Return the audit's cost so far or, if greater, its planned cost up to half the budget beyond the first votes."""
    if settings.requires_proof:  # the caller counts the proof's planned draws
        return audited_count * settings.expert_cost
    max_reserve = 0.0 if settings.budget is None else max(settings.budget - task_count * settings.min_votes, 0) / 2
    planned_cost = min(settings.audit, task_count) * settings.expert_cost
    return max(audited_count * settings.expert_cost, min(planned_cost, max_reserve))


def find_excess_escalations(
    snapshot: Snapshot, draft: DraftDecisions, priority: Floats, settings: Settings, totals: Totals, can_recall: bool
) -> tuple[Bools, str]:
    """Return the mask of the escalations in `draft` that exceed a limit, and the reason to show on those tasks.

    Tasks that are already escalated rank first, and then tasks by descending `priority`.
    """
    vote_counts = snapshot.count_votes()
    is_escalated, was_escalated = draft.route == Route.EXPERT, snapshot.route == Route.EXPERT
    is_fixed = is_expert_locked(snapshot) | (is_escalated & was_escalated & (not can_recall))
    committed_count = totals.escalated_count - int(was_escalated.sum()) + int(is_fixed.sum())
    capacity = compute_max_expert_tasks(settings, totals.task_count) - committed_count
    candidates = np.flatnonzero(is_escalated & ~is_fixed)
    candidates = candidates[np.lexsort((-priority[candidates], ~was_escalated[candidates]))]
    committed_votes = np.maximum(
        np.minimum(draft.requested_votes, np.maximum(snapshot.requested_votes, vote_counts)),
        ~is_fixed & ~draft.has_label,
    )
    available = _compute_available_budget(snapshot, vote_counts, settings, totals)
    available -= settings.compute_cost(committed_votes.sum(), is_fixed.sum())
    marginal_costs = settings.expert_cost - ~draft.has_label[candidates]  # a task with no label saves its first vote
    affordable_count = int((np.cumsum(marginal_costs) <= available + ROUNDING_TOLERANCE).sum())
    is_excess = np.zeros(len(snapshot), bool)
    is_excess[candidates[max(min(capacity, affordable_count), 0) :]] = True
    return is_excess, EXPERT_SHARE_REACHED if capacity <= affordable_count else BUDGET_EXHAUSTED


def limit_requested_votes(
    snapshot: Snapshot, draft: DraftDecisions, priority: Floats, settings: Settings, totals: Totals, *, can_accept: bool
) -> None:
    """Remove from `draft` the votes that exceed the budget, and accept the affected tasks if `can_accept`.

    A first vote that gives a label is never removed, but its replacement can be. Requested votes are allocated
    before new ones; within each group, seed tasks rank first and then tasks by descending `priority`.
    """
    vote_counts, is_escalated = snapshot.count_votes(), draft.route == Route.EXPERT
    has_paid_vote = False if snapshot.uncounted_votes is None else snapshot.uncounted_votes > 0
    min_votes = np.maximum(vote_counts, ~(is_escalated | has_paid_vote | draft.has_label))
    available = _compute_available_budget(snapshot, vote_counts, settings, totals)
    available -= settings.compute_cost(min_votes.sum(), is_escalated.sum())
    optional_votes = np.maximum(draft.requested_votes - min_votes, 0)
    if optional_votes.sum() <= available:
        return
    pending_votes = np.clip(snapshot.requested_votes - min_votes, 0, optional_votes)
    order = np.lexsort((-priority, draft.route != Route.SEED))
    requests = np.concatenate([pending_votes[order], (optional_votes - pending_votes)[order]])
    allocated = np.clip(int(max(available, 0) + ROUNDING_TOLERANCE) - (np.cumsum(requests) - requests), 0, requests)
    draft.requested_votes[order] = min_votes[order] + allocated.reshape(2, -1).sum(axis=0)
    draft.requested_votes[is_escalated] = vote_counts[is_escalated]
    if can_accept:
        is_unfunded = (optional_votes > 0) & (draft.requested_votes == vote_counts)
        draft.set_route(is_unfunded & draft.has_label, Route.ACCEPTED, vote_counts, BUDGET_EXHAUSTED)
        draft.set_route(is_unfunded & ~draft.has_label, Route.CROWD, vote_counts, REPLACEMENT_UNFUNDED)


def _compute_available_budget(snapshot: Snapshot, vote_counts: Ints, settings: Settings, totals: Totals) -> float:
    """Return the budget minus all past and requested work, except the votes and escalations of `snapshot`."""
    if settings.budget is None:
        return np.inf
    other_vote_count = totals.vote_count - int(np.maximum(snapshot.requested_votes, vote_counts).sum())
    other_escalated_count = totals.escalated_count - int((snapshot.route == Route.EXPERT).sum())
    other_cost: float = settings.compute_cost(other_vote_count, other_escalated_count)
    reserve = compute_audit_reserve(settings, totals.task_count, totals.audited_count)
    return settings.budget - other_cost - reserve - totals.sunk_cost
