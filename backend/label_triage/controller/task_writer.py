"""Applying diffs to Label Studio, and passing the responses to the cache. Nothing here plans."""

from collections.abc import Sequence

from label_triage.controller.diff import compute_annotation_diff, compute_task_patch
from label_triage.controller.expert_tasks import build_copy, compute_copy_diff
from label_triage.controller.task import Task
from label_triage.controller.task_cache import TaskCache
from label_triage.studio import tasks as api
from label_triage.studio.client import NotFoundError


class TaskWriter:
    """Each method expects its tasks to have just been read, which keeps the window for a lost edit to one request."""

    def __init__(self, cache: TaskCache) -> None:
        self._cache, self._studio, self._state = cache, cache.studio, cache.state
        self._data_patcher = api.DataPatcher(cache.studio, cache.state.connection.project)

    def prepare_writes(self) -> None:
        """Make the requests that `patch_task` needs, so that none comes between a task's read and its write."""
        self._data_patcher.load(self._cache.crowd.cursor.max_read_id)

    def patch_task(self, task_id: int, patch: api.JsonObject) -> api.JsonObject:
        """Send `patch` to an original task, and return the task as it then is."""
        patch = self._data_patcher.restore_field_name(task_id, patch, self._state.context.shown_fields.first_variable)
        return api.patch_task(self._studio, task_id, patch)

    def write_task(self, task: Task) -> None:
        """Bring an original task's fields, record and overlap in line with its decision."""
        cache = self._cache
        if patch := compute_task_patch(self._state, task):
            try:
                cache.upsert_task(cache.crowd, self.patch_task(task.id, patch), is_own_write=True)
            except NotFoundError:
                cache.remove_task(cache.crowd, task.id)
        if (current := self._state.tasks.get(task.id)) and not isinstance(current.meta, dict):
            cache.commit_desired_record(current)

    def publish_expert_answer(self, task: Task) -> None:
        """Put the standing expert answer on the original task, where Label Studio's own export finds it."""
        diff = compute_annotation_diff(self._state, task)
        if diff.created:
            api.create_annotation(self._studio, task.id, diff.created)
        for annotation_id in diff.deleted_ids:
            api.delete_annotation(self._studio, annotation_id)
        if any(diff):
            self._cache.fetch_tasks(self._cache.crowd, [task.id])

    def write_field(self, name: str, value: str | float, task_ids: Sequence[int]) -> None:
        """Set one `data` field on many tasks in one request."""
        api.set_field(self._studio, self._state.connection.project, task_ids, name, value)
        self._cache.set_field_value(task_ids, name, value)

    def repair_copies(self, source_id: int) -> None:
        """Delete or patch the existing copies of the task `source_id`."""
        cache, diff = self._cache, compute_copy_diff(self._state, source_id, self._studio.get_path_prefix)
        for copy_id in diff.deleted_ids:
            api.delete_task(self._studio, copy_id)
            cache.remove_task(cache.expert, copy_id)
        for copy_id, patch in diff.patches.items():
            cache.upsert_task(cache.expert, api.patch_task(self._studio, copy_id, patch), is_own_write=True)

    def create_copies(self, tasks: Sequence[Task]) -> None:
        """Import has no idempotency key, so it is never repeated before the expert project has been read again."""
        copies = [build_copy(self._state, task, self._studio.get_path_prefix) for task in tasks]
        try:
            api.import_tasks(self._studio, self._state.connection.expert_project, copies)
        finally:
            self._cache.read_new_tasks(self._cache.expert)
