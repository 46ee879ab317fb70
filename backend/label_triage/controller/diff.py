"""Pure functions from an original task and its decision to the writes that Label Studio needs."""

import uuid
from enum import IntEnum
from typing import NamedTuple

from label_triage.controller.overlap import compute_overlap_patch
from label_triage.controller.state import ProjectState
from label_triage.controller.suspected_errors import find_suspected_error
from label_triage.controller.task import FieldValues, Task
from label_triage.studio.task_record import (
    DIFFICULTY_FIELD,
    LABEL_FIELD,
    META_KEY,
    ROUTE_FIELD,
    SOURCE_FIELD,
    SUSPICION_FIELD,
    TaskRecord,
    serialize_record,
)
from label_triage.studio.tasks import JsonObject


class WritePriority(IntEnum):
    """Lowest first."""

    ANNOTATED = 0  # someone has just annotated the task, and its route or its overlap changes
    ROUTING = 1  # the label stream or the experts' queue is wrong until it is written
    RESULT = 2  # a route or a label, with nobody waiting for it
    DETAIL = 3  # an estimate, a reason, or the first record of a task that waits for its first vote


class AnnotationDiff(NamedTuple):
    """What brings the expert answer that is published on an original task up to date."""

    deleted_ids: list[int]
    created: JsonObject | None


class TaskDiff(NamedTuple):
    """The difference between one task and its decision."""

    priority: WritePriority
    bulk_values: FieldValues  # fields that may be written ahead of the task's own PATCH


def compute_label_fields(state: ProjectState, task: Task) -> FieldValues:
    """Return the values of LABEL_FIELD and SOURCE_FIELD; neither has one while the task is pending."""
    final = state.get_final_label(task)
    if final.source == "pending":
        return {}
    return {
        LABEL_FIELD: "" if final.label is None else state.schema.format_answer(final.label),
        SOURCE_FIELD: final.source,
    }


def _compute_field_values(state: ProjectState, task: Task, decision: TaskRecord) -> FieldValues:
    difficulty = {} if decision.difficulty is None else {DIFFICULTY_FIELD: decision.difficulty}
    suspicion = {SUSPICION_FIELD: error.suspicion} if (error := find_suspected_error(state, task)) else {}
    return {ROUTE_FIELD: decision.route, **difficulty, **compute_label_fields(state, task), **suspicion}


def compute_task_patch(state: ProjectState, task: Task) -> JsonObject:
    """Return the PATCH that brings `task` in line with its decision. In `data` and `meta` only our keys differ."""
    if (decision := task.decision) is None:
        return {}
    field_values = _compute_field_values(state, task, decision)
    return compute_overlap_patch(state, task, decision) | _compute_content_patch(task, decision, field_values)


def _compute_content_patch(task: Task, decision: TaskRecord, field_values: FieldValues) -> JsonObject:
    patch: JsonObject = {}
    if field_values != task.field_values:
        patch["data"] = task.data | field_values
    if (task.desired_record or task.is_meta_outdated) and isinstance(task.meta, dict):
        patch["meta"] = task.meta | {META_KEY: serialize_record(decision, task.revision + 1)}
    annotation_count = sum(not annotation.is_skip for annotation in task.annotations + task.published)
    if task.total_annotations != annotation_count:
        patch["total_annotations"] = annotation_count  # a PATCH saves the whole row, so it can undo a vote's count
    return patch


def compute_annotation_diff(state: ProjectState, task: Task) -> AnnotationDiff:
    """Return the writes after which the standing answer from the expert project, and no other, is on `task`."""
    if task.is_newer_format or not (task.published or task.id in state.copies):
        return AnnotationDiff([], None)
    if not state.get_copies(task):  # a published answer is then the only record of it
        return AnnotationDiff([annotation.id for annotation in task.published if annotation.is_stale], None)
    answer = state.get_expert_answer(task)
    if answer is None or any(annotation.id == answer.id for annotation in task.annotations):
        return AnnotationDiff([annotation.id for annotation in task.published], None)
    matching_ids = [
        annotation.id
        for annotation in task.published
        if annotation.source_id == answer.id and annotation.created_time >= answer.time
    ]
    deleted_ids = [annotation.id for annotation in task.published if annotation.id not in matching_ids[:1]]
    if matching_ids:
        return AnnotationDiff(deleted_ids, None)
    created = {
        "result": state.schema.repair_result(answer.result or [], task.data),
        "completed_by": answer.annotator or state.connection.manager,
        "ground_truth": True,
        "import_id": -answer.id,  # the sign tells it from any annotation that a user imported
        "unique_id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"label-triage {task.id} {answer.id} {answer.time}")),
    }
    return AnnotationDiff(deleted_ids, created)


def compute_task_diff(state: ProjectState, task: Task) -> TaskDiff | None:
    """Return how `task` differs from its decision, or None if nothing is to be written."""
    if (decision := task.decision) is None:
        return None
    stored, stored_values = task.stored_record, task.field_values or {}
    field_values = _compute_field_values(state, task, decision)
    is_overlap_changed = bool(compute_overlap_patch(state, task, decision))
    is_answer_changed = any(compute_annotation_diff(state, task))
    is_new_result = _get_result(decision) != _get_result(stored)
    is_expert_route = "expert" in (decision.route, stored and stored.route)
    is_label_changed = any(field_values.get(name) != stored_values.get(name) for name in (LABEL_FIELD, SOURCE_FIELD))
    if is_overlap_changed or (is_new_result and is_expert_route) or decision.audit != (stored and stored.audit):
        priority = WritePriority.ROUTING
    elif is_new_result or is_answer_changed or is_label_changed:
        priority = WritePriority.RESULT
    elif task.desired_record or _compute_content_patch(task, decision, field_values):
        priority = WritePriority.DETAIL
    else:
        return None
    # A route and its label show only once the overlap agrees with them.
    changed = {name: value for name, value in field_values.items() if value != stored_values.get(name)}
    changed.pop(SUSPICION_FIELD, None)  # its values are mostly distinct, so it is left to the task's own PATCH
    return TaskDiff(
        priority, {name: changed[name] for name in changed if name == DIFFICULTY_FIELD or not is_overlap_changed}
    )


def _get_result(record: TaskRecord | None) -> tuple[object, ...]:
    """Return the part of a record that must be stored before an audit round or the end of the project."""
    if record is None:
        return "crowd", None, None, None, None, False, ()
    history = record.history.replaced
    return record.route, record.label, record.expert_label, record.mark, record.votes_hash, record.skipped, history
