"""Pure functions for the expert project's tasks: one copy of each hard or audited task, and no other."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from label_triage.audit.records import compute_sampling_key
from label_triage.controller.overlap import diff_overlap
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.studio.predictions import REVIEW_VERSION
from label_triage.studio.task_record import META_KEY, TaskRecord
from label_triage.studio.tasks import JsonObject
from label_triage.studio.uploads import translate_for_expert_project


class CopyDiff(NamedTuple):
    """The writes to the existing copies of one original task."""

    deleted_ids: list[int]
    patches: dict[int, JsonObject]  # by the copy's id


def needs_expert(record: TaskRecord | None) -> bool:
    """Return whether `record` escalates its task or draws it for the audit."""
    return record is not None and (record.route == "expert" or record.audit is not None)


def is_copy_missing(state: ProjectState, task: Task) -> bool:
    """Return whether a copy is to be created. That waits until the record that calls for it is stored."""
    is_requested = needs_expert(task.stored_record) and needs_expert(task.decision)
    return is_requested and not state.get_copies(task) and not state.get_expert_answer(task)


def compute_copy_diff(state: ProjectState, source_id: int, get_path_prefix: Callable[[], str]) -> CopyDiff:
    """Return the writes to the copies of the task `source_id`, which may have been deleted."""
    task, all_copies = state.tasks.get(source_id), list(state.copies.get(source_id, {}).values())
    if task and task.is_newer_format:
        return CopyDiff([], {})
    copies = state.get_copies(task) if task else all_copies
    unstarted = [copy for copy in copies if not copy.annotations and not copy.has_draft]
    answer = state.get_expert_answer(task) if task else None
    is_open = task is not None and answer is None and (task.decision is None or needs_expert(task.decision))
    deleted_ids = [copy.id for copy in unstarted[is_open and len(unstarted) == len(copies) :]]
    patches: dict[int, JsonObject] = {copy.id: {} for copy in all_copies}
    for copy in all_copies:
        if copy.is_meta_outdated:
            patches[copy.id]["meta"] = copy.meta | {META_KEY: {"source_task": source_id}}
        if all(copy is not current for current in copies):
            # It shows replaced content. An expert may have it open, so it is withdrawn rather than updated.
            if not copy.annotations:
                deleted_ids.append(copy.id)
            elif not copy.is_labeled:
                patches[copy.id] |= diff_overlap(copy, 0, is_labeled=True)
    if task and copies and answer is None:
        copy = copies[0]
        if copy.is_labeled or any(not annotation.is_skip for annotation in copy.annotations):  # but by no expert
            patches[copy.id] |= diff_overlap(copy, max(copy.overlap, len(copy.annotations) + 1), is_labeled=False)
        data = translate_for_expert_project(task.data, state.connection.project, get_path_prefix)
        if copy.data != data and not copy.annotations:
            patches[copy.id]["data"] = data
    return CopyDiff(deleted_ids, {id_: patch for id_, patch in patches.items() if patch and id_ not in deleted_ids})


def build_copy(state: ProjectState, task: Task, get_path_prefix: Callable[[], str]) -> JsonObject:
    """Return the task to import into the expert project."""
    data, record = (
        translate_for_expert_project(task.data, state.connection.project, get_path_prefix),
        task.stored_record,
    )
    copy: JsonObject = {"data": data, "meta": {META_KEY: {"source_task": task.id}}}
    if state.settings.expert_review and record and record.audit is None and record.label is not None:
        copy["predictions"] = [
            {"model_version": REVIEW_VERSION, "result": state.schema.build_result(record.label, task.data)}
        ]
    return copy


def sort_for_experts(state: ProjectState, tasks: Iterable[Task]) -> list[Task]:
    """Return the least certain hard tasks first, with the audit's spread among them in their sampling order."""
    tasks, rounds = list(tasks), state.connection.rounds
    hard, audited = [], []
    for task in tasks:
        if (record := task.stored_record) and (draw := record.audit):
            seed = rounds[draw.round - 1].seed if draw.round <= len(rounds) else 0
            audited.append(((draw.round, float(compute_sampling_key(seed, draw.round, task.id))), task.id))
        elif record:
            hard.append(((0, -(record.difficulty or 0) if record.confidence is None else record.confidence), task.id))
    quantiles = {
        task_id: (rank + 0.5) / len(group)
        for group in (hard, audited)
        for rank, (_, task_id) in enumerate(sorted(group))
    }
    return sorted(tasks, key=lambda task: quantiles.get(task.id, math.inf))
