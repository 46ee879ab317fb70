"""From a policy's decisions to task records."""

import math
from typing import cast

from label_triage.audit.sampling import update_frame_membership
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.routing.constraints import SKIPPED_REASON, is_reversal
from label_triage.routing.priced.policy import SPOT_CHECK_REASON
from label_triage.snapshot import Decisions, Route, Snapshot
from label_triage.studio.task_record import RouteName, TaskRecord

# A write costs as much as an annotator's own request, so an estimate is rewritten only when it has moved this far.
DIFFICULTY_DEADBAND = 0.05
CONFIDENCE_DEADBAND = 0.02


def build_record(state: ProjectState, task: Task, snapshot: Snapshot, decisions: Decisions, index: int) -> TaskRecord:
    """Return the record for the decision at `index`, unchanged wherever the change would be too small to write."""
    current = task.decision
    # Marks and reversals refer to what was stored, since a decision that was never written had no effect.
    baseline = task.stored_record
    if baseline and current and baseline.exclusions != current.exclusions:
        baseline = current
    route = cast("RouteName", Route(decisions.route[index]).name.lower())
    requested_votes = int(decisions.requested_votes[index])
    label = decisions.label[index] if route in ("accepted", "expert") else None
    confidence = float(decisions.confidence[index]) if label is not None else math.nan
    if current and route == current.route == "expert" and current.requested_votes == requested_votes:
        label, confidence = current.label, math.nan if current.confidence is None else current.confidence
    is_same = current and (current.route, current.requested_votes, current.label) == (route, requested_votes, label)
    same = current if is_same else None
    is_reversed = baseline is not None and is_reversal(Route[baseline.route.upper()], Route[route.upper()])
    is_skipped = (
        route == "crowd"
        and state.connection.seeded
        and snapshot.available_annotators[index] <= 0
        and _has_only_skips(state, task)
    )
    basis = state.compute_votes_hash(task) if route == "accepted" else None
    exclusions, superseded = _update_superseded(state, current, is_changed=same is None or same.votes_hash != basis)
    difficulty = decisions.difficulty[index]
    return TaskRecord(
        task=task.id,
        route=route,
        seed=bool(snapshot.is_seed[index]),
        requested_votes=requested_votes,
        reason=SKIPPED_REASON if is_skipped else decisions.reason[index],
        difficulty=_apply_deadband(
            current.difficulty if current else None, difficulty, DIFFICULTY_DEADBAND, decimals=2
        ),
        label=label,
        confidence=_apply_deadband(same.confidence if same else None, confidence, CONFIDENCE_DEADBAND, decimals=3),
        expert_label=snapshot.answers[snapshot.expert_answer[index]] if snapshot.expert_answer[index] >= 0 else None,
        votes_hash=basis,
        extra_overlap=same.extra_overlap if same else 0,
        reversals=(baseline.reversals if baseline else 0) + bool(is_reversed),
        mark=update_frame_membership(
            baseline.mark if baseline else None,
            label,
            route == "accepted",
            len(state.connection.rounds),
            float(decisions.risk[index]),
        ),
        audit=current.audit if current else None,
        spot_check=decisions.reason[index] == SPOT_CHECK_REASON or bool(current and current.spot_check),
        skipped=bool(is_skipped),
        history=task.history,
        exclusions=exclusions,
        superseded=superseded,
    )


def refresh_record(state: ProjectState, task: Task, record: TaskRecord) -> TaskRecord:
    """Return `record` with the task's current history and expert answer, and the same route."""
    answer = state.get_expert_answer(task)
    return record.model_copy(update={"history": task.history, "expert_label": answer.answer if answer else None})


def restore_superseded_record(state: ProjectState, task: Task) -> TaskRecord | None:
    """Return the final decision that the task had when the same annotators were last excluded, if it still applies."""
    current, exclusions = task.decision, tuple(sorted(state.context.excluded_ids))
    if current is None or current.exclusions == exclusions:
        return None
    saved = next((record for record in current.superseded if record.exclusions == exclusions), None)
    if saved is None or (saved.route == "accepted" and saved.votes_hash != state.compute_votes_hash(task)):
        return None
    if current.audit and saved.route != "accepted":
        return None
    if saved.route != "expert" and not current.audit and state.get_expert_answer(task):
        return None
    mark = update_frame_membership(saved.mark, saved.label, saved.route == "accepted", len(state.connection.rounds))
    others = tuple(record for record in current.superseded if record is not saved)
    return saved.model_copy(update={"mark": mark, "audit": current.audit, "superseded": others})


def _update_superseded(
    state: ProjectState, current: TaskRecord | None, *, is_changed: bool
) -> tuple[tuple[int, ...], tuple[TaskRecord, ...]]:
    """Return the `exclusions` and `superseded` of the record that follows `current`."""
    exclusions = tuple(sorted(state.context.excluded_ids))
    if current is None:
        return exclusions, ()
    if current.exclusions == exclusions or not is_changed:
        return current.exclusions, current.superseded
    superseded = [record for record in current.superseded if record.exclusions not in (exclusions, current.exclusions)]
    if current.is_terminal:
        mark = update_frame_membership(current.mark, None, False, len(state.connection.rounds))
        superseded.append(current.model_copy(update={"mark": mark, "superseded": ()}))
    return exclusions, tuple(superseded)


def _has_only_skips(state: ProjectState, task: Task) -> bool:
    has_skip = state.is_skipped_by_experts(task) or any(
        annotation.is_skip and not annotation.is_stale for annotation in task.annotations
    )
    return has_skip and not state.get_votes(task)


def _apply_deadband(stored: float | None, estimate: float, deadband: float, *, decimals: int) -> float | None:
    """Return `estimate` rounded to `decimals`, or `stored` if `estimate` is NaN or within `deadband` of it."""
    if math.isnan(estimate) or (stored is not None and abs(estimate - stored) < deadband):
        return stored
    return round(float(estimate), decimals)
