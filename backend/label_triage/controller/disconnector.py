"""Putting a project back as it was. Its final labels, every annotation, the expert project and the backup stay."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from label_triage.controller.diagnostics import find_format_error
from label_triage.controller.diff import compute_annotation_diff, compute_label_fields
from label_triage.controller.overlap import diff_overlap
from label_triage.controller.project_config import restore_project
from label_triage.controller.reconciler import CONTEXT_TTL_SECONDS
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.controller.task_cache import TaskCache
from label_triage.controller.task_writer import TaskWriter
from label_triage.studio import hooks
from label_triage.studio import tasks as api
from label_triage.studio.client import LabelStudioClient, NotFoundError
from label_triage.studio.connection import (
    Connection,
    NotConnectedError,
    find_connection,
    update_connection,
    write_backup_connection,
)
from label_triage.studio.projects import Project, read_project
from label_triage.studio.views import remove_views


def disconnect_project(
    studio: LabelStudioClient,
    project_id: int,
    load_cache: Callable[[Connection], TaskCache],
    progress: Callable[[int, int], None],
) -> Connection:
    """Stop triage on a project. If it is interrupted, running it again finishes the job.

    `load_cache` returns the tasks with any decisions that the service has not written yet, which are kept too.
    """
    read_project(studio, project_id)
    connection = find_connection(studio, project_id)
    if connection is None or not connection.restore:
        raise NotConnectedError(project_id)
    try:
        read_project(studio, connection.expert_project)
    except NotFoundError:
        connection = connection.copy_with(expert_project=0, connected=False)
    cache = load_cache(connection)
    if error := find_format_error(cache.state):
        raise error
    connection = _update_link(studio, connection, connected=False)
    time.sleep(CONTEXT_TTL_SECONDS + 1)  # for a reconciliation that is under way to notice
    cache.set_context(replace(cache.state.context, connection=connection))
    cache.load()
    for task in list(cache.state.tasks.values()):
        cache.commit_desired_record(task)
    cache.save_backup()
    _restore_tasks(cache, restore_project(studio, connection), progress)
    remove_views(studio, project_id)
    if connection.expert_project:
        hooks.remove_webhooks(studio, connection.expert_project, connection.backend_url)
    return _update_link(studio, connection, restore={}, overlaps={}, backend=None, backend_url=None)


def _update_link(studio: LabelStudioClient, connection: Connection, **changes: object) -> Connection:
    if connection.expert_project:
        return update_connection(studio, connection, lambda stored: stored.copy_with(**changes))
    write_backup_connection(studio, connection := connection.copy_with(**changes))
    return connection


def _restore_tasks(cache: TaskCache, project: Project, progress: Callable[[int, int], None]) -> None:
    state, writer = cache.state, TaskWriter(cache)
    overlaps = {task_id: overlap for overlap, task_ids in state.connection.overlaps.items() for task_id in task_ids}
    cache.start_relist()  # restoring the project's overlap has changed the tasks'
    cache.load()
    writer.prepare_writes()
    task_ids = [
        task.id
        for task in state.tasks.values()
        if _compute_restore_patch(state, task, project, overlaps) or any(compute_annotation_diff(state, task))
    ]
    for index, task_id in enumerate(task_ids):
        progress(index, len(task_ids))
        with suppress(NotFoundError):
            if task := state.tasks.get(task_id):
                writer.publish_expert_answer(task)
            cache.fetch_tasks(cache.crowd, [task_id])  # afresh, so that no edit of the user's is lost
            if (task := state.tasks.get(task_id)) and (patch := _compute_restore_patch(state, task, project, overlaps)):
                writer.patch_task(task_id, patch)


def _compute_restore_patch(
    state: ProjectState, task: Task, project: Project, overlaps: dict[int, int]
) -> api.JsonObject:
    """Return the PATCH that restores the task's overlap and leaves, of triage's fields, only the final label."""
    is_cohort_overlap = project.overlap_cohort_percentage < 100 and project.maximum_annotations > 1
    overlap = task.overlap if is_cohort_overlap else overlaps.get(task.id, project.maximum_annotations)
    counted = (a for a in task.annotations + task.published if not a.is_skip or project.skip_queue == "IGNORE_SKIPPED")
    is_labeled = len({annotation.annotator for annotation in counted}) >= overlap
    patch = diff_overlap(task, overlap, is_labeled=is_labeled)
    if (label_fields := compute_label_fields(state, task)) != (task.field_values or {}):
        patch["data"] = task.data | label_fields
    if task.has_meta_key:
        patch["meta"] = task.meta
    return patch
