"""The backup of every task's `meta.triage`, from which a record that a script has overwritten is restored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from label_triage.controller.context import hash_json
from label_triage.controller.task import Task
from label_triage.studio.backup import Backup, Document
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.formats import NewerFormatError, is_newer_format
from label_triage.studio.task_record import serialize_record

SHARD_SIZE = 2000  # consecutive task ids in one document, which then holds about 50 kB


def get_shard(task_id: int) -> int:
    """Return the number of the document that holds the task's entry."""
    return task_id // SHARD_SIZE


class TaskBackup:
    """Reads and writes whole shards. Label Studio's task ids are unique across projects, so one shard serves both."""

    def __init__(self, studio: LabelStudioClient, project_id: int) -> None:
        self._backup, self._project_id = Backup(studio, project_id), project_id
        self._index: dict[str, Document] | None = None
        self._last_read: tuple[Document | None, dict[str, Any]] = (None, {})  # tasks are listed in order of id

    def invalidate_index(self) -> None:
        """Make the next read see what other processes have written."""
        self._index = None

    def get_entry(self, task_id: int) -> Any:
        """Return the task's `meta.triage` as last backed up, or None."""
        entry = self._read_shard(get_shard(task_id)).get(str(task_id))
        if is_newer_format(entry):
            raise NewerFormatError(f"The backup of project {self._project_id}")
        return entry

    def save(self, shards: Iterable[int], projects: Sequence[Mapping[int, Task]], expert_project_id: int) -> None:
        """Write those of `shards` that differ from `projects`, which holds all tasks of each project by id."""
        self.invalidate_index()
        for shard in sorted(shards):
            ids = range(shard * SHARD_SIZE, (shard + 1) * SHARD_SIZE)
            members = [project[task_id] for project in projects for task_id in ids if task_id in project]
            members = [task for task in members if task.stored_record or task.revision or task.source_id]
            version, existing = (
                str(hash_json([(task.id, task.revision) for task in members])),
                self._find_document(shard),
            )
            if existing.version != version if existing else members:
                entries = {task.id: self._build_entry(task) for task in members}
                self._backup.write(f"tasks {shard}", entries, version, existing, expert_project_id)
        self.invalidate_index()

    def _build_entry(self, task: Task) -> Any:
        if task.source_id is not None:
            return {"source_task": task.source_id}
        # A record of replaced content stays until there is a new one, since it is the evidence of the edit.
        return serialize_record(task.stored_record, task.revision) if task.stored_record else self.get_entry(task.id)

    def _find_document(self, shard: int) -> Document | None:
        if self._index is None:
            self._index = self._backup.list_documents()
        return self._index.get(f"tasks {shard}")

    def _read_shard(self, shard: int) -> dict[str, Any]:
        if (document := self._find_document(shard)) is None:
            return {}
        if self._last_read[0] != document:
            entries = self._backup.read(document)
            self._last_read = document, entries if isinstance(entries, dict) else {}
        return self._last_read[1]
