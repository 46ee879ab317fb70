"""A cache of both projects' tasks that is refreshed by reading only what has changed. It alone mutates a Task."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from label_triage.controller.context import Context
from label_triage.controller.history import merge_history
from label_triage.controller.prediction_index import PredictionIndex, build_cached_index, build_stored_index
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task, parse_predictions, parse_source_id, parse_task
from label_triage.controller.task_backup import TaskBackup, get_shard
from label_triage.controller.throttle import ExternalEdits
from label_triage.studio import tasks as api
from label_triage.studio.client import LabelStudioClient, NotFoundError
from label_triage.studio.hooks import ProjectModels, read_models
from label_triage.studio.predictions import MAX_UNPAGED_COUNT, read_predictions
from label_triage.studio.task_record import TaskRecord

Clock = Callable[[], float]
"""Returns the seconds since the epoch."""

# A task's `updated_at` is set before its change is committed, and SQLite can delay a commit by five seconds.
MAX_COMMIT_DELAY_SECONDS = 10.0
# Above this, a query for recent changes before every write is slow, and two clients rarely write the same task.
MAX_PROBED_TASK_COUNT = 5000


@dataclass
class Cursor:
    """How far one project has been read. Times are by Label Studio's clock."""

    changes_since: float | None = None  # changes from this time on are still to be read
    max_read_id: int = 0  # tasks above this id are still to be read
    has_unread_tasks: bool = True
    is_loaded: bool = False  # it has caught up at least once
    relist_after_id: int | None = None  # tasks above this id are to be compared, for changes that set no `updated_at`
    mismatched_counts: tuple[int, ...] = ()  # Label Studio's counts that started the last relist
    is_prediction_check_due: bool = False  # set by a full resync, and deferred while tasks are being read or relisted
    mismatched_index: PredictionIndex | None = None  # Label Studio's index that started the last read of predictions
    pages_predictions: bool = False  # the first read includes predictions, since there are too many for one request
    relists_predictions: bool = False  # the relist reads every task, for the same reason
    last_update_time: float = 0  # the highest `updated_at` that was read
    min_clock_offset: float | None = None  # a lower bound on Label Studio's clock minus the local one


@dataclass
class ProjectCache:
    """The tasks of one of the two projects."""

    is_expert_project: bool
    tasks: dict[int, Task] = field(default_factory=dict)
    cursor: Cursor = field(default_factory=Cursor)


class Changes(NamedTuple):
    """Ids of original tasks."""

    changed_ids: set[int]  # the task or a copy of it has changed
    annotated_ids: set[int]  # of those, the ones whose annotations have


class TaskCache:
    """The state of a project as last read, with each task's desired record."""

    def __init__(self, studio: LabelStudioClient, context: Context, clock: Clock = time.time) -> None:
        self.studio = studio
        self.crowd, self.expert = ProjectCache(is_expert_project=False), ProjectCache(is_expert_project=True)
        self.state = ProjectState(context, self.crowd.tasks)
        self.external_edits = ExternalEdits()
        self._clock = clock
        self._backup = TaskBackup(studio, context.connection.project)
        self._changes = Changes(set(), set())
        self._unshared_ids: set[int] = set()  # of either project, changed since `clear_unshared_ids`
        self._dirty_shards: set[int] = set()

    @property
    def projects(self) -> tuple[ProjectCache, ProjectCache]:
        """Copies come first. An original is written before its copy is made, so no copy is seen without its cause."""
        return self.expert, self.crowd

    @property
    def is_loaded(self) -> bool:
        return all(project.cursor.is_loaded for project in self.projects)

    @property
    def has_unread_tasks(self) -> bool:
        return any(project.cursor.has_unread_tasks for project in self.projects)

    @property
    def is_relisting(self) -> bool:
        return any(project.cursor.relist_after_id is not None for project in self.projects)

    @property
    def is_backup_outdated(self) -> bool:
        return bool(self._dirty_shards)

    @property
    def unshared_ids(self) -> frozenset[int]:
        return frozenset(self._unshared_ids)

    def clear_unshared_ids(self, task_ids: Iterable[int]) -> None:
        """Note that other processes have these tasks as they are here."""
        self._unshared_ids.difference_update(task_ids)

    def pop_changes(self) -> Changes:
        """Return what has changed since the last call."""
        changes, self._changes = self._changes, Changes(set(), set())
        return changes

    def set_context(self, context: Context) -> None:
        """Take a newer context, and forget whatever was read under a config or an expert project that is gone."""
        previous, self.state.context = self.state.context, context
        has_moved = previous.connection.expert_project != context.connection.expert_project
        for project in self.projects:
            if previous.parse_config_hash != context.parse_config_hash or (has_moved and project.is_expert_project):
                project.cursor = Cursor()
                for task_id in list(project.tasks):
                    self.remove_task(project, task_id)

    def start_relist(self) -> None:
        """Compare every original task with Label Studio's, over the next calls of `refresh`."""
        if not self.crowd.cursor.has_unread_tasks:
            self.crowd.cursor.relist_after_id = 0

    def refresh(self, full_resync: bool) -> None:
        """Read what has changed, and at most one page of a longer read. `full_resync` also compares counts."""
        self._backup.invalidate_index()
        was_loaded = self.crowd.cursor.is_loaded  # a first read ends with its own check of the predictions
        for project in self.projects:
            cursor = project.cursor
            if not self._get_project_id(project):  # the expert project of a disconnected project was deleted
                cursor.has_unread_tasks, cursor.is_loaded = False, True
                continue
            counts = self._read_counts(project) if full_resync and not cursor.has_unread_tasks else None
            has_changes = self._read_changes(project)
            if cursor.has_unread_tasks:
                self.read_new_tasks(project)
            elif cursor.relist_after_id is not None:
                self._relist_page(project, cursor.relist_after_id)
            elif counts and counts != self._compute_counts(project):
                if (not has_changes and counts != cursor.mismatched_counts) or counts[0] < len(project.tasks):
                    cursor.mismatched_counts = counts
                    self._relist_page(project, 0)
            elif counts:
                cursor.mismatched_counts = ()
        cursor = self.crowd.cursor
        cursor.is_prediction_check_due |= full_resync and was_loaded
        if cursor.is_prediction_check_due and not cursor.has_unread_tasks and cursor.relist_after_id is None:
            self._check_predictions()

    def load(self, report_progress: Callable[[int], None] = lambda task_count: None) -> None:
        """Refresh until the cache is complete."""
        self.refresh(full_resync=True)
        while self.has_unread_tasks or self.is_relisting:
            report_progress(len(self.state.tasks))
            self.refresh(full_resync=False)

    def refresh_drafts(self) -> None:
        """Count the postponed drafts of the tasks that are in the label stream."""
        drafted_ids = api.list_drafted_task_ids(self.studio, self.state.connection.project)
        for task in [self.crowd.tasks[task_id] for task_id in drafted_ids & self.crowd.tasks.keys()]:
            if not task.is_labeled:
                with suppress(NotFoundError):
                    if (count := api.count_postponed_drafts(self.studio, task.id)) != task.postponed_count:
                        self.put_task(self.crowd, replace(task, has_draft=True, postponed_count=count))

    def fetch_tasks(self, project: ProjectCache, task_ids: Sequence[int]) -> None:
        """Read these tasks now."""
        raw_tasks = api.read_tasks(self.studio, self._get_project_id(project), task_ids)
        for raw in raw_tasks:
            self.upsert_task(project, raw)
        for deleted_id in set(task_ids) - {raw["id"] for raw in raw_tasks}:
            self.remove_task(project, deleted_id)

    def fetch_before_write(self, task_id: int) -> None:
        """Read an original task and, with the same request, any that another client has just changed."""
        crowd = self.crowd
        if len(crowd.tasks) <= MAX_PROBED_TASK_COUNT:
            since = crowd.cursor.last_update_time
            page = api.read_task_and_recent_changes(self.studio, self.state.connection.project, task_id, since)
            for raw in page.tasks:
                if raw["id"] in crowd.tasks:
                    self.upsert_task(crowd, raw)
            if any(raw["id"] == task_id for raw in page.tasks):
                return
        self.fetch_tasks(crowd, [task_id])

    def read_new_tasks(self, project: ProjectCache) -> None:
        """Read one page of the tasks that have been added."""
        cursor = project.cursor
        cursor.has_unread_tasks = True
        request_time = self._clock()
        if not (project.is_expert_project or cursor.is_loaded or cursor.max_read_id):
            cursor.pages_predictions = _is_oversized(read_models(self.studio, self.state.connection.project))
        # The first read takes the predictions in one request after its last page if it can, which is much faster.
        include_predictions = not project.is_expert_project and (cursor.is_loaded or cursor.pages_predictions)
        page = api.read_page(
            self.studio, self._get_project_id(project), cursor.max_read_id, include_predictions=include_predictions
        )
        for raw in page.tasks:
            self.upsert_task(project, raw)
            cursor.max_read_id = raw["id"]
        if cursor.changes_since is None:
            cursor.changes_since = _estimate_server_time(cursor, page, request_time) - MAX_COMMIT_DELAY_SECONDS
        if page.is_last:
            if not cursor.is_loaded and not project.is_expert_project:
                self._check_predictions()
            was_long_read = not cursor.is_loaded and len(project.tasks) > len(page.tasks)
            cursor.has_unread_tasks, cursor.is_loaded = False, True
            if was_long_read:
                self._read_changes(project)

    def upsert_task(self, project: ProjectCache, raw: api.JsonObject, *, is_own_write: bool = False) -> None:
        """Store a task as Label Studio has just returned it."""
        task, cached = parse_task(raw, self.state.context, project.is_expert_project), project.tasks.get(raw["id"])
        if not project.is_expert_project:
            is_reverted = cached and (
                task.revision < cached.revision or (cached.stored_record and not task.stored_record)
            )
            entry = self._backup.get_entry(task.id) if cached is None or is_reverted else None
            task = merge_history(task, cached, entry, len(self.state.connection.rounds))
        elif task.source_id is None:
            source_id = cached.source_id if cached else parse_source_id(self._backup.get_entry(task.id))
            task.source_id, task.is_meta_outdated = source_id, source_id is not None and isinstance(task.meta, dict)
        self._note_update_time(project.cursor, task.updated_time)
        if cached:
            if "predictions" not in raw:
                task.predictions = cached.predictions
            if is_own_write:  # the response to a PATCH does not report drafts
                task.has_draft, task.postponed_count = cached.has_draft, cached.postponed_count
            elif (task.data, task.meta, task.is_meta_outdated) != (cached.data, cached.meta, cached.is_meta_outdated):
                self.external_edits.record_edit(self._clock())
            if task.annotations != cached.annotations:
                self._changes.annotated_ids.add(task.source_id or task.id)
            if replace(cached, updated_time=task.updated_time) == task:
                cached.updated_time = task.updated_time
                return
        self.put_task(project, task)

    def put_task(self, project: ProjectCache, task: Task) -> None:
        """Store a task that is already parsed."""
        cached = project.tasks.get(task.id)
        if cached and cached.source_id != task.source_id:
            self.remove_task(project, task.id)
        project.tasks[task.id] = task
        if task.source_id is not None:
            self.state.copies.setdefault(task.source_id, {})[task.id] = task
        if cached is None or cached.revision != task.revision:
            self._dirty_shards.add(get_shard(task.id))
        self._mark_changed(project, task)

    def remove_task(self, project: ProjectCache, task_id: int) -> None:
        """Forget a task that was deleted."""
        if (task := project.tasks.pop(task_id, None)) is None:
            return
        if task.source_id is not None:
            del self.state.copies[task.source_id][task_id]
            if not self.state.copies[task.source_id]:
                del self.state.copies[task.source_id]
        self._mark_changed(project, task)

    def set_desired_record(self, task: Task, record: TaskRecord) -> bool:
        """Make `record` the task's decision, and return whether that is a change."""
        if record == task.decision:
            return False
        task.desired_record = None if record == task.stored_record else record
        self._unshared_ids.add(task.id)
        return True

    def commit_desired_record(self, task: Task) -> None:
        """Treat the desired record as stored, for a task whose record goes to the backup and not to its `meta`."""
        if task.desired_record:
            committed = replace(
                task, stored_record=task.desired_record, desired_record=None, revision=task.revision + 1
            )
            self.put_task(self.crowd, committed)

    def set_field_value(self, task_ids: Iterable[int], name: str, value: str | float) -> None:
        """Note a bulk write, which returns no task and sets no `updated_at`."""
        for task in map(self.crowd.tasks.__getitem__, task_ids):
            task.field_values = (task.field_values or {}) | {name: value}
            self._unshared_ids.add(task.id)

    def save_backup(self) -> None:
        """Back up the records that have changed. An incomplete cache would erase the others, so it saves nothing."""
        if self._dirty_shards and self.is_loaded and not self.has_unread_tasks:
            tasks = [project.tasks for project in self.projects]
            connection = self.state.connection
            self._backup.save(self._dirty_shards, tasks, connection.expert_project or connection.project)
            self._dirty_shards.clear()

    def _get_project_id(self, project: ProjectCache) -> int:
        return self.state.connection.expert_project if project.is_expert_project else self.state.connection.project

    def _mark_changed(self, project: ProjectCache, task: Task) -> None:
        self._unshared_ids.add(task.id)
        if (original_id := task.source_id if project.is_expert_project else task.id) is not None:
            self._changes.changed_ids.add(original_id)

    def _note_update_time(self, cursor: Cursor, update_time: float) -> None:
        if update_time > cursor.last_update_time:
            offset = update_time - self._clock()
            cursor.last_update_time = update_time
            cursor.min_clock_offset = (
                offset if cursor.min_clock_offset is None else max(cursor.min_clock_offset, offset)
            )

    def _read_changes(self, project: ProjectCache) -> bool:
        """Read the tasks that were updated since the last call, and return whether any differed from the cache."""
        cursor = project.cursor
        if cursor.changes_since is None or (cursor.has_unread_tasks and not cursor.is_loaded):
            return False
        outdated_ids: list[int] = []
        after_id, start_time, request_time = 0, None, self._clock()
        while True:
            condition = api.build_updated_since_condition(cursor.changes_since)
            page = api.read_versions(self.studio, self._get_project_id(project), after_id, condition)
            start_time = start_time or _estimate_server_time(cursor, page, request_time)
            outdated_ids += _find_outdated_ids(project, page)
            after_id = page.tasks[-1]["id"] if page.tasks else 0
            if page.is_last or after_id > cursor.max_read_id:
                break
        self.fetch_tasks(project, outdated_ids)
        cursor.changes_since = start_time - MAX_COMMIT_DELAY_SECONDS
        return bool(outdated_ids)

    def _relist_page(self, project: ProjectCache, after_id: int) -> None:
        page = api.read_versions(self.studio, self._get_project_id(project), after_id)
        listed_ids = {version["id"] for version in page.tasks}
        end_id = project.cursor.max_read_id if page.is_last else max(listed_ids)
        for deleted_id in [id_ for id_ in project.tasks if after_id < id_ <= end_id and id_ not in listed_ids]:
            self.remove_task(project, deleted_id)
        cursor, outdated_ids = project.cursor, _find_outdated_ids(project, page)
        if cursor.relists_predictions:
            outdated_ids = sorted(id_ for id_ in listed_ids if id_ <= cursor.max_read_id)
        self.fetch_tasks(project, outdated_ids)
        cursor.relist_after_id = None if page.is_last else end_id
        cursor.relists_predictions &= not page.is_last

    def _check_predictions(self) -> None:
        """Read all predictions if Label Studio's totals differ from the cache's."""
        cursor, project_id = self.crowd.cursor, self.state.connection.project
        models = read_models(self.studio, project_id)
        index = build_stored_index(models)
        if index == build_cached_index(self.crowd.tasks.values()):
            cursor.mismatched_index = None
        elif index != cursor.mismatched_index:
            if _is_oversized(models):
                cursor.relist_after_id, cursor.relists_predictions = 0, True
            else:
                self._replace_predictions(read_predictions(self.studio, project_id))
            cursor.mismatched_index = index
        cursor.is_prediction_check_due = False

    def _replace_predictions(self, raw_predictions: Iterable[api.JsonObject]) -> None:
        raw_by_task = defaultdict(list)
        for raw in raw_predictions:
            raw_by_task[raw["task"]].append(raw)
        for task in self.crowd.tasks.values():
            predictions = parse_predictions(raw_by_task.get(task.id, ()), self.state.schema, task.data)
            if predictions != task.predictions:
                task.predictions = predictions
                self._mark_changed(self.crowd, task)

    def _read_counts(self, project: ProjectCache) -> tuple[int, ...]:
        """Deleting a task and changing the project's overlap set no `updated_at`, but they change these counts."""
        project_id = self._get_project_id(project)
        page = api.count_tasks(self.studio, project_id)
        if project.is_expert_project:
            return page.total, page.annotation_count, 0
        return (
            page.total,
            page.annotation_count,
            api.count_tasks(self.studio, project_id, api.build_other_overlap_condition(1)).total,
        )

    def _compute_counts(self, project: ProjectCache) -> tuple[int, ...]:
        tasks = project.tasks.values()
        overlap_count = 0 if project.is_expert_project else sum(task.overlap != 1 for task in tasks)
        return len(tasks), sum(task.total_annotations for task in tasks), overlap_count


def _is_oversized(models: ProjectModels) -> bool:
    return sum(models.counts.values()) > MAX_UNPAGED_COUNT


def _estimate_server_time(cursor: Cursor, page: api.Page, request_time: float) -> float:
    """Return a time by Label Studio's clock that is no later than when it received a request sent at `request_time`."""
    if page.time is not None:
        return page.time
    return MAX_COMMIT_DELAY_SECONDS if cursor.min_clock_offset is None else request_time + cursor.min_clock_offset


def _find_outdated_ids(project: ProjectCache, page: api.Page) -> list[int]:
    cursor, tasks = project.cursor, project.tasks
    if page.tasks and page.tasks[-1]["id"] > cursor.max_read_id:
        cursor.has_unread_tasks = True
    known = (version for version in page.tasks if version["id"] <= cursor.max_read_id)
    return [
        version["id"]
        for version in known
        if version["id"] not in tasks or not tasks[version["id"]].matches_version(version)
    ]
