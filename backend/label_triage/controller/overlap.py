"""How a decision becomes a task's `overlap` and `is_labeled`, which are all that "Label All Tasks" obeys."""

from collections.abc import Iterator
from itertools import islice

from label_triage.controller import availability
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.studio.task_record import TaskRecord
from label_triage.studio.tasks import JsonObject

SEED_TAIL_LENGTH = 3  # seed tasks with extra overlap ahead of each annotator: enough until the next reconciliation


def compute_overlap_patch(state: ProjectState, task: Task, decision: TaskRecord) -> JsonObject:
    """Return the fields to change so that the label stream serves `task` exactly as `decision` requests."""
    if decision.route == "expert":
        return diff_overlap(task, 0, is_labeled=True)
    missing_votes = decision.requested_votes - len(state.get_votes(task)) if decision.route != "accepted" else 0
    annotator_count, slot_count = _count_used_overlap(task, state.context.project.skip_queue)
    if missing_votes <= 0:
        return diff_overlap(task, min(task.overlap, annotator_count) or annotator_count, is_labeled=True)
    overlap = max(annotator_count, slot_count) + missing_votes + decision.extra_overlap
    if decision.route == "seed" and not state.connection.seeded:
        overlap = max(overlap, 2)  # only a task with an overlap above 1 is served first
    return diff_overlap(task, overlap, is_labeled=False)


def diff_overlap(task: Task, overlap: int, *, is_labeled: bool) -> JsonObject:
    """Return the patch that sets both fields, or an empty one if they have these values."""
    is_same = (task.overlap, task.is_labeled) == (overlap, is_labeled)
    return {} if is_same else {"overlap": overlap, "is_labeled": is_labeled}


def _count_used_overlap(task: Task, skip_queue: str) -> tuple[int, int]:
    """Return Label Studio's two counts: annotators, which finish a task, and slots, which stop it being served."""
    annotations = task.annotations + task.published
    annotator_ids = {
        annotation.annotator for annotation in annotations if not annotation.is_skip or skip_queue == "IGNORE_SKIPPED"
    }
    slots = (
        not annotation.is_starred and (not annotation.is_skip or skip_queue != "REQUEUE_FOR_OTHERS")
        for annotation in annotations
    )
    return len(annotator_ids), sum(slots)


def _iter_lockable_tasks(state: ProjectState, counters: ProjectCounters) -> Iterator[Task]:
    """Return the awaited tasks, except those that are open only for optional annotators."""
    tasks, active_ids = map(state.tasks.__getitem__, counters.awaited_ids), counters.active_annotator_ids
    if not counters.optional_annotator_ids:
        return tasks
    return (task for task in tasks if not active_ids <= task.annotator_ids)


def compute_extra_overlaps(state: ProjectState, counters: ProjectCounters, now: float) -> dict[int, int]:
    """Return, by task id, the raised `extra_overlap` that keep locks from leaving an annotator with no task."""
    # A member who is not in --annotators is not awaited, but locks tasks like any other.
    annotator_ids = counters.annotator_ids | (counters.last_annotation_times.keys() - counters.departed_ids)
    extra_overlaps = {}
    # An annotator holds one open task and any number of postponed ones, so more tasks than this cannot all be locked.
    max_locked_count = len(annotator_ids) + len(counters.postponed_ids)
    lockable_tasks = list(islice(_iter_lockable_tasks(state, counters), max_locked_count + 1))
    if len(lockable_tasks) <= max_locked_count:
        for task in lockable_tasks:
            is_stalled = now - task.updated_time > availability.STALL_SECONDS and not task.desired_record
            if (decision := task.decision) and is_stalled:
                missing_votes = decision.requested_votes - len(state.get_votes(task))
                free_annotator_count = len(annotator_ids - task.annotator_ids) - missing_votes
                if decision.extra_overlap <= min(missing_votes + task.postponed_count, free_annotator_count - 1):
                    extra_overlaps[task.id] = decision.extra_overlap + 1
    if not state.connection.seeded:
        # While the seed is served first, an annotator whose last seed tasks are all locked is served nothing.
        started = [state.tasks[task_id] for task_id in sorted(counters.started_ids, reverse=True)]
        for annotator_id in [None, *counters.last_annotation_times]:  # None: an annotator who has not begun
            for task in islice(
                (seed_task for seed_task in started if annotator_id not in seed_task.annotator_ids), SEED_TAIL_LENGTH
            ):
                if (decision := task.decision) and decision.extra_overlap < len(
                    annotator_ids
                ) - decision.requested_votes:
                    extra_overlaps[task.id] = len(annotator_ids) - decision.requested_votes
    for task in map(state.tasks.__getitem__, counters.postponed_ids):
        if task.decision and max(task.decision.extra_overlap, extra_overlaps.get(task.id, 0)) < task.postponed_count:
            extra_overlaps[task.id] = task.postponed_count
    return extra_overlaps
