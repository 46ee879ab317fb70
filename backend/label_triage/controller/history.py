"""Merging a freshly read task with what was observed of it before: its record, edits to its content, and its stars."""

from dataclasses import replace
from typing import Any

from label_triage.controller.task import Annotation, Task
from label_triage.ground_truth import StarState, find_expert_star
from label_triage.questions.shown import is_same_content
from label_triage.studio.task_record import ContentVersion, History, parse_record

# Saving an annotation sets the task's `updated_at` within the same request.
MAX_SAVE_SECONDS = 0.5


def merge_history(task: Task, cached: Task | None, backup_entry: Any, round_count: int) -> Task:
    """Return `task` with its latest record and its history, and with stale and starred annotations marked.

    `cached` is the same task as last read, and `backup_entry` its `meta.triage` in the backup. Of the three records,
    the highest revision is current. `round_count` is the number of audit rounds so far.
    """
    record, revision, is_meta_outdated = task.stored_record, task.revision, False
    candidates = [(cached.stored_record, cached.revision)] if cached else []
    for other, other_revision in (*candidates, parse_record(backup_entry, task.id)):
        if other and (record is None or other_revision > revision):
            record, revision, is_meta_outdated = other, other_revision, isinstance(task.meta, dict)
    previous = cached.history if cached and cached.revision >= revision else record.history if record else History()
    history = _update_history(task, previous, cached, round_count)
    if task.is_newer_format or (record and not is_same_content(record.history.content, history.content)):
        record, is_meta_outdated = None, False
    # A record that another process wrote may rest on a later model, so it replaces the desired one.
    is_unchanged = cached and record == cached.stored_record and history.replaced == cached.history.replaced
    return replace(
        task,
        annotations=_mark_expert_star(_mark_stale(task.annotations, history), history),
        published=_mark_stale(task.published, history),
        postponed_count=cached.postponed_count if cached and task.has_draft else 0,
        history=history,
        stored_record=record,
        desired_record=cached.desired_record if cached and is_unchanged and not task.is_newer_format else None,
        revision=max(revision, cached.revision if cached else 0),
        is_meta_outdated=is_meta_outdated,
    )


def is_stale(time: float, history: History) -> bool:
    """Return whether an annotation saved at `time` was made on other content than the task shows now."""
    version = next((version for version in history.replaced if time <= version.until), None)
    return version is not None and not is_same_content(version.content, history.content)


def _update_history(task: Task, previous: History, cached: Task | None, round_count: int) -> History:
    content, replaced = task.history.content, previous.replaced
    if not is_same_content(previous.content, content):
        until = _estimate_edit_time(task, cached)
        replaced += (ContentVersion(content=previous.content, until=until, round_count=round_count),)
    starred = [annotation for annotation in task.annotations if annotation.is_starred]
    if not (replaced or starred or previous.starred or previous.imported_stars or previous.unstarred):
        return task.history
    unstarred = {
        annotation.id: annotation.time
        for annotation in task.annotations
        if annotation.editor and not annotation.is_starred
        if annotation.id in previous.starred or previous.unstarred.get(annotation.id) == annotation.time
    }
    # An imported annotation that has lost its star and is starred again was starred deliberately.
    imported_stars = tuple(
        annotation.id
        for annotation in task.annotations
        if (annotation.is_imported and annotation.is_starred)
        or (
            annotation.id in previous.imported_stars
            and (annotation.id in previous.starred or not annotation.is_starred)
        )
    )
    return History(
        content=content,
        replaced=replaced,
        starred=tuple(annotation.id for annotation in starred),
        imported_stars=imported_stars,
        unstarred=unstarred,
    )


def _estimate_edit_time(task: Task, cached: Task | None) -> float:
    """Label Studio keeps only the time of a task's last change. If that was a new annotation, the edit preceded it."""
    latest = max(task.annotations, key=lambda annotation: annotation.time, default=None)
    if latest is None or task.updated_time - latest.time > MAX_SAVE_SECONDS:
        return task.updated_time
    was_observed = cached is not None and latest.time <= cached.updated_time
    return task.updated_time if was_observed else latest.time - 1e-3


def _mark_stale(annotations: tuple[Annotation, ...], history: History) -> tuple[Annotation, ...]:
    if not history.replaced:
        return annotations
    # Removing a star saves the annotation too, but does not confirm it for the new content.
    return tuple(
        replace(
            annotation,
            is_stale=is_stale(
                annotation.created_time if annotation.id in history.unstarred else annotation.time, history
            ),
        )
        for annotation in annotations
    )


def _mark_expert_star(annotations: tuple[Annotation, ...], history: History) -> tuple[Annotation, ...]:
    if not (history.starred or history.unstarred):
        return annotations
    submitted = [annotation for annotation in annotations if not annotation.is_skip]
    states = [
        StarState(annotation.is_starred, annotation.is_imported or annotation.id in history.imported_stars)
        for annotation in submitted
    ]
    index = find_expert_star(states)
    return tuple(
        replace(
            annotation,
            is_expert_star=index is not None and annotation is submitted[index],
            editor=None if annotation.id in history.unstarred else annotation.editor,
        )
        for annotation in annotations
    )
