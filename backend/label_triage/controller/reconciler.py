"""A reconciliation: read, plan, diff and write. It is safe to repeat, or to kill."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from label_triage.controller import context_loader, project_config, throttle, write_queue
from label_triage.controller.diff import WritePriority
from label_triage.controller.expert_tasks import needs_expert, sort_for_experts
from label_triage.controller.planner import Planner
from label_triage.controller.status_store import ReconcileStatus, Store, save_failure, save_status
from label_triage.controller.task import Task
from label_triage.controller.task_cache import Clock, TaskCache
from label_triage.controller.task_writer import TaskWriter
from label_triage.controller.throttle import VoteActivity, WriteThrottle
from label_triage.controller.training import load_trained_model
from label_triage.controller.write_queue import WriteQueue
from label_triage.studio.client import ClientError, ServerError
from label_triage.studio.connection import Connection, update_connection
from label_triage.studio.task_record import SUSPICION_FIELD
from label_triage.studio.tasks import MAX_IDS_PER_WRITE
from label_triage.studio.views import reconcile_views

CONTEXT_TTL_SECONDS = 2.0  # for which the projects' settings are taken to be as last read
DRAFTS_TTL_SECONDS = 5.0  # between two listings of drafts while annotators vote
BACKUP_INTERVAL_SECONDS = 10.0  # between two backups while votes are awaited
COPY_BATCH_DELAY_SECONDS = 15.0  # for which copies are collected while more tasks are being escalated
COPY_BATCH_SIZE = 200
ROUTING_BATCH_SIZE = 3  # routing writes in every step, or a busy crowd would reach hard tasks first
MAX_CONSECUTIVE_FAILURES = 3  # after which the fault is taken to be Label Studio's and not one task's


@dataclass(frozen=True)
class ReconcileResult:
    """What is left after a reconciliation."""

    backlog: int  # tasks still to be written
    is_urgent: bool  # some of them affect what annotators or experts are served, or more is to be read
    retry_seconds: float | None  # until another reconciliation would have something to do
    needs_training: bool


def _has_suspicion_field(task: Task) -> bool:
    return SUSPICION_FIELD in (task.field_values or ())


class Reconciler:
    """One project's control loop. The service keeps it between jobs, so that each reads only what is new."""

    def __init__(
        self, cache: TaskCache, store: Store, activity: VoteActivity | None = None, clock: Clock = time.time
    ) -> None:
        """With no `activity`, no write is rate-limited."""
        self.cache, self.state, self.store = cache, cache.state, store
        self.planner = Planner(cache)
        self.queue = WriteQueue(self.state, cache.studio.get_path_prefix)
        self.error: str | None = None  # the last fault that stopped only a part of a reconciliation
        self._studio, self._clock = cache.studio, clock
        self._writer, self._throttle = TaskWriter(cache), WriteThrottle(activity)
        self._context_time = self._drafts_time = self._backup_time = -math.inf
        self._copy_batch_time = clock()  # since when copies have been left unmade
        self._suspect_ids: set[int] = set()  # in an import that failed, so each is now sent alone
        self._failure_count = 0
        self._has_suspects_view = False

    @property
    def is_urgent(self) -> bool:
        queue = self.queue
        has_urgent_writes = queue.has_routing_writes or queue.copy_count > 0 or queue.has_bulk_writes
        return self.cache.has_unread_tasks or self.cache.is_relisting or (self._is_active and has_urgent_writes)

    @property
    def needs_training(self) -> bool:
        return self._is_active and self.planner.needs_training(self._clock())

    @property
    def backlog(self) -> int:
        return self.queue.task_count + self.queue.copy_count if self._is_active else 0

    @property
    def _is_active(self) -> bool:
        return self.cache.is_loaded and not self.state.settings.paused

    def reconcile(self, full_resync: bool, should_stop: Callable[[], bool] = lambda: False) -> ReconcileResult:
        """Read, plan, and write until everything is written or `should_stop` returns True."""
        self.observe(full_resync)
        return self.write(should_stop)

    def observe(self, full_resync: bool) -> None:
        """Read and plan. `full_resync` also repairs the projects' settings, and finds changes with no `updated_at`."""
        self._read_context(full_resync)
        self.cache.refresh(full_resync)
        if not self._is_active:
            return
        now, counters = self._clock(), self.planner.counters
        is_voting = counters.last_activity_time > self._drafts_time - DRAFTS_TTL_SECONDS
        if full_resync or (is_voting and counters.awaited_ids and now - self._drafts_time > DRAFTS_TTL_SECONDS):
            self._drafts_time = now
            self.cache.refresh_drafts()
        self._load_model()
        self._update_plan([*self.queue.pop_due_retries(now), *(counters.started_ids if full_resync else ())])
        self._store_milestones()

    def write(self, should_stop: Callable[[], bool]) -> ReconcileResult:
        """Take at least one step, so that even a flood of webhooks cannot keep a reconciliation from writing."""
        while self._is_active and self._write_next() and not should_stop():
            if self._clock() - self._context_time > CONTEXT_TTL_SECONDS:
                self.observe(full_resync=False)
        if self._is_active:
            self._store_milestones()
            if self._get_backup_delay() == 0:
                self.save_backup()
        result = ReconcileResult(self.backlog, self.is_urgent, self._get_retry_seconds(), self.needs_training)
        is_settled = self.queue.has_only_details and not (result.is_urgent or result.needs_training)
        status = ReconcileStatus(
            time=self._clock(),
            backlog=result.backlog,
            settled_data_hash=self.planner.counters.counts.training_data_hash if is_settled else None,
            is_held=bool(result.backlog and self._get_edit_delay_seconds()),
        )
        save_status(self.store, status)
        return result

    def _read_context(self, full_resync: bool) -> None:
        if not full_resync and self._clock() - self._context_time < CONTEXT_TTL_SECONDS:
            return
        previous = self.state.context
        context = context_loader.read_context(
            self._studio, previous.connection, repair=True, previous=None if full_resync else previous
        )
        self._context_time = self._clock()
        if context.project.maximum_annotations != 1:
            self.cache.start_relist()  # setting it back rewrites every task's overlap
        context = project_config.reconcile_project(self._studio, context)
        if full_resync or context.connection != previous.connection or context.project != previous.project:
            with self._tolerate_failure():
                context = project_config.reconcile_expert_project(self._studio, context)
            with self._tolerate_failure():
                has_suspects = any(map(_has_suspicion_field, self.state.tasks.values()))
                project_config.reconcile_resources(self._studio, context.connection, has_suspects=has_suspects)
                self._has_suspects_view = has_suspects
        if context != previous:
            _ = context.schema  # a config with no question raises here, and leaves the cache as it was
            self.cache.set_context(context)

    def _load_model(self) -> None:
        self.planner.trained = load_trained_model(
            self.store, self.state.context.model_config_hash, self.planner.trained
        )

    def _update_plan(self, extra_ids: Iterable[int] = ()) -> None:
        """Pass the cache's changes through the planner to the queue."""
        now, (changed_ids, annotated_ids) = self._clock(), self.cache.pop_changes()
        if annotated_ids:
            self._throttle.record_vote(now)
        self.queue.update(self.planner.update_decisions(changed_ids.union(extra_ids), now), annotated_ids)

    def _store_milestones(self) -> None:
        while self._is_active:
            connection = self.planner.plan_milestone(self._clock(), are_results_written=self.queue.has_only_details)
            if connection is None:
                return
            self._store_connection(connection)
            self._load_model()
            self._update_plan()

    def _store_connection(self, connection: Connection) -> None:
        base = self.state.connection
        if connection.rounds != base.rounds:
            self.cache.save_backup()  # the round's population is defined by the stored records
        # If the connection has changed meanwhile, the milestone is planned again from the newer one.
        stored = update_connection(self._studio, base, lambda current: connection if current == base else current)
        self.cache.set_context(replace(self.state.context, connection=stored))
        if stored.seeded != base.seeded:  # the project's settings depend on it
            self._read_context(full_resync=True)

    def save_backup(self) -> None:
        """Back up the records that have changed."""
        if self.cache.is_backup_outdated:
            self._backup_time = self._clock()
            with self._tolerate_failure():
                self.cache.save_backup()

    def _get_backup_delay(self) -> float:
        is_idle = not self.backlog and not self.planner.counters.awaited_ids
        return 0 if is_idle else max(self._backup_time + BACKUP_INTERVAL_SECONDS - self._clock(), 0)

    def _get_edit_delay_seconds(self) -> float:
        return self.cache.external_edits.get_delay_seconds(self._clock())

    def _get_rate_limit_seconds(self) -> float:
        is_detail = self.queue.has_only_details and self.planner.counters.awaited_ids
        return self._throttle.get_rate_limit_seconds(
            self._clock(), throttle.DETAIL_RATE_LIMIT if is_detail else throttle.RESULT_RATE_LIMIT
        )

    def _get_retry_seconds(self) -> float | None:
        if self.backlog and (delay_seconds := self._get_edit_delay_seconds()):
            return min(delay_seconds, throttle.EDIT_QUIET_SECONDS / 2)
        if self.is_urgent:
            return 0.0
        if self.backlog:
            return self._get_rate_limit_seconds()
        if self._is_active and self.cache.is_backup_outdated:
            return self._get_backup_delay() or BACKUP_INTERVAL_SECONDS
        return write_queue.RETRY_BACKOFF_SECONDS if self.queue.has_retries else None

    def _write_next(self) -> bool:
        """Make the most urgent writes, and return whether there were any."""
        queue = self.queue
        if self._get_edit_delay_seconds():
            return False
        urgent_ids = queue.peek_task_ids(WritePriority.ANNOTATED, write_queue.SMALL_BACKLOG)
        urgent_ids += queue.peek_task_ids(WritePriority.ROUTING, ROUTING_BATCH_SIZE)
        for task_id in urgent_ids:
            self._write_task(task_id)
        if not self.cache.has_unread_tasks:
            if self._are_copies_due():
                self._create_copies()
                return True
            if queue.outdated_copy_ids:
                self._repair_copies(min(queue.outdated_copy_ids))
                return True
        if self._write_bulk_field() or urgent_ids:
            return True
        is_small_result_backlog = 0 < queue.count_tasks(WritePriority.RESULT) <= write_queue.SMALL_BACKLOG
        if not is_small_result_backlog and self._get_rate_limit_seconds():
            return False
        task_ids = queue.peek_task_ids(WritePriority.RESULT, 1) or queue.peek_task_ids(WritePriority.DETAIL, 1)
        for task_id in task_ids:
            self._throttle.record_low_priority_write(self._clock())
            self._write_task(task_id)
        return bool(task_ids)

    def _write_task(self, task_id: int) -> None:
        tasks = self.state.tasks
        if (task := tasks.get(task_id)) and needs_expert(task.stored_record) and not needs_expert(task.decision):
            self._repair_copies(task_id)  # first, since an expert who has started keeps the task
        with self._tolerate_failure(task_id):
            self._writer.prepare_writes()
            if self._refresh_before_write(task_id) and (task := tasks.get(task_id)):
                self._writer.write_task(task)
                if (task := tasks.get(task_id)) and not self.cache.has_unread_tasks:
                    self._writer.publish_expert_answer(task)
        self._update_plan([task_id])
        if not self._has_suspects_view and (task := tasks.get(task_id)) and _has_suspicion_field(task):
            self._has_suspects_view = True  # after a failure, the next full resync creates it
            with self._tolerate_failure():
                reconcile_views(self._studio, self.state.connection.project, has_suspects=True)

    def _refresh_before_write(self, task_id: int) -> bool:
        """Read and plan the task again, and return whether it may be written."""
        if self._get_edit_delay_seconds():
            return False
        self.cache.fetch_before_write(task_id)
        self._update_plan()
        return not self._get_edit_delay_seconds()

    def _write_bulk_field(self) -> bool:
        if (bulk_write := self.queue.pop_bulk_write(MAX_IDS_PER_WRITE)) is None:
            return False
        name, value, task_ids = bulk_write
        with suppress(ServerError, ClientError):  # each task's own PATCH carries the fields too
            if not self._refresh_before_write(task_ids[0]):
                self._update_plan(task_ids)  # queues them again
            elif task_ids := self.queue.filter_bulk_ids(name, value, task_ids):
                self._writer.write_field(name, value, task_ids)
        return True

    def _are_copies_due(self) -> bool:
        """While more tasks are being escalated, copies are collected, so that experts get the hardest first."""
        if not self.queue.missing_copy_ids:
            self._copy_batch_time = self._clock()
            return False
        return not self.queue.has_routing_writes or self._clock() - self._copy_batch_time > COPY_BATCH_DELAY_SECONDS

    def _create_copies(self) -> None:
        self._copy_batch_time = self._clock()
        self.cache.read_new_tasks(self.cache.expert)  # another process may have made them
        self._update_plan()
        tasks = sort_for_experts(self.state, map(self.state.tasks.__getitem__, self.queue.missing_copy_ids))
        if self.cache.has_unread_tasks or not tasks:
            return
        batch = [task for task in tasks if task.id in self._suspect_ids][:1] or tasks[:COPY_BATCH_SIZE]
        with self._tolerate_failure(batch[0].id if len(batch) == 1 else None):
            self._suspect_ids |= {task.id for task in batch}
            self._writer.create_copies(batch)
            self._suspect_ids -= {task.id for task in batch}
        self._update_plan()
        self.save_backup()  # at once, since an expert's paid answer will depend on the draw and on the copy's source

    def _repair_copies(self, source_id: int) -> None:
        with self._tolerate_failure(source_id):
            self.cache.fetch_tasks(self.cache.crowd, [source_id])
            self.cache.fetch_tasks(self.cache.expert, list(self.state.copies.get(source_id, ())))
            self._update_plan()
            if not self._get_edit_delay_seconds():
                self._writer.repair_copies(source_id)
        self._update_plan([source_id])

    @contextmanager
    def _tolerate_failure(self, task_id: int | None = None) -> Iterator[None]:
        """Record a fault and continue, so that one bad task or view never stops the rest."""
        try:
            yield
        except (ClientError, ServerError) as error:
            self._failure_count += isinstance(error, ServerError)
            if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
                self._failure_count = 0
                raise
            self.error = str(error)
            save_failure(self.store, self.error)
            if task_id is not None:
                self.queue.postpone_task(task_id, self._clock())
        else:
            self._failure_count = 0
