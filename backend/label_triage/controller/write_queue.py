"""The queue of tasks that differ from their decisions. Per-task writes are the scarce resource."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Set

from label_triage.controller.diff import WritePriority, compute_task_diff
from label_triage.controller.expert_tasks import compute_copy_diff, is_copy_missing
from label_triage.controller.state import ProjectState
from label_triage.studio.task_record import LABEL_FIELD

SMALL_BACKLOG = 20  # tasks whose own writes are over too soon for a bulk write to be worth making first
MIN_BULK_LABEL_COUNT = 5  # tasks with one label; labels such as spans are all distinct, and gain nothing in bulk
RETRY_BACKOFF_SECONDS = 30.0  # before a task whose write failed is tried again


class WriteQueue:
    """Ids of original tasks, by what is to be written for them."""

    def __init__(self, state: ProjectState, get_path_prefix: Callable[[], str]) -> None:
        self._state, self._get_path_prefix = state, get_path_prefix
        self._task_ids: dict[WritePriority, set[int]] = {priority: set() for priority in WritePriority}
        self._missing_copy_ids: set[int] = set()
        self._outdated_copy_ids: set[int] = set()
        self._bulk_ids: dict[tuple[str, str | float], set[int]] = defaultdict(set)
        self._retry_times: dict[int, float] = {}

    @property
    def task_count(self) -> int:
        return sum(map(len, self._task_ids.values()))

    @property
    def copy_count(self) -> int:
        return len(self._missing_copy_ids) + len(self._outdated_copy_ids)

    @property
    def missing_copy_ids(self) -> Set[int]:
        return self._missing_copy_ids

    @property
    def outdated_copy_ids(self) -> Set[int]:
        return self._outdated_copy_ids

    @property
    def has_bulk_writes(self) -> bool:
        return bool(self._bulk_ids) and self.task_count > SMALL_BACKLOG

    @property
    def has_only_details(self) -> bool:
        return self.task_count == self.count_tasks(WritePriority.DETAIL)

    @property
    def has_routing_writes(self) -> bool:
        return bool(self._task_ids[WritePriority.ANNOTATED] or self._task_ids[WritePriority.ROUTING])

    @property
    def has_retries(self) -> bool:
        return bool(self._retry_times)

    def count_tasks(self, priority: WritePriority) -> int:
        """Return the number of tasks queued with `priority`."""
        return len(self._task_ids[priority])

    def peek_task_ids(self, priority: WritePriority, max_count: int) -> list[int]:
        """Return the lowest ids, since the label stream serves those first."""
        return heapq.nsmallest(max_count, self._task_ids[priority])

    def update(self, task_ids: Iterable[int], annotated_ids: Set[int]) -> None:
        """Diff these tasks again. Of them, `annotated_ids` have just been annotated."""
        state = self._state
        for task_id in task_ids:
            is_annotated = task_id in annotated_ids or task_id in self._task_ids[WritePriority.ANNOTATED]
            self._remove_task(task_id)
            if task_id in self._retry_times:
                continue
            if task_id in state.copies and any(compute_copy_diff(state, task_id, self._get_path_prefix)):
                self._outdated_copy_ids.add(task_id)
            if (task := state.tasks.get(task_id)) is None:
                continue
            if is_copy_missing(state, task):
                self._missing_copy_ids.add(task_id)
            if diff := compute_task_diff(state, task):
                is_urgent = is_annotated and diff.priority < WritePriority.DETAIL
                self._task_ids[WritePriority.ANNOTATED if is_urgent else diff.priority].add(task_id)
                for pair in diff.bulk_values.items():
                    self._bulk_ids[pair].add(task_id)
        if not self.has_bulk_writes:
            self._bulk_ids.clear()

    def pop_bulk_write(self, max_count: int) -> tuple[str, str | float, list[int]] | None:
        """Return a field's name, a value, and up to `max_count` tasks that were queued for that value."""
        while self.has_bulk_writes:
            (name, value), queued_ids = next(iter(self._bulk_ids.items()))
            batch = [queued_ids.pop() for _ in range(min(len(queued_ids), max_count))]
            if not queued_ids:
                del self._bulk_ids[name, value]
            if len(batch) >= (MIN_BULK_LABEL_COUNT if name == LABEL_FIELD else 1):
                return name, value, batch
        return None

    def postpone_task(self, task_id: int, now: float) -> None:
        """Take a task whose write failed out of the queue for RETRY_BACKOFF_SECONDS."""
        self._retry_times[task_id] = now + RETRY_BACKOFF_SECONDS
        self._remove_task(task_id)

    def pop_due_retries(self, now: float) -> list[int]:
        """Return the postponed tasks whose backoff is over. The caller passes them to `update`."""
        due_ids = [task_id for task_id, retry_time in self._retry_times.items() if retry_time <= now]
        for task_id in due_ids:
            del self._retry_times[task_id]
        return due_ids

    def filter_bulk_ids(self, name: str, value: str | float, task_ids: Iterable[int]) -> list[int]:
        """Return those of `task_ids` whose field `name` still has to be set to `value`."""
        tasks = filter(None, map(self._state.tasks.get, task_ids))
        diffs = ((task.id, compute_task_diff(self._state, task)) for task in tasks)
        return [task_id for task_id, diff in diffs if diff and diff.bulk_values.get(name) == value]

    def _remove_task(self, task_id: int) -> None:
        for task_ids in *self._task_ids.values(), self._missing_copy_ids, self._outdated_copy_ids:
            task_ids.discard(task_id)
