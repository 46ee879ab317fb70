"""The router's jobs: short reconciliations of connected projects, in a process that holds their task caches."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from label_triage.controller import connector, context_loader, project_config
from label_triage.controller.reconciler import Reconciler, ReconcileResult
from label_triage.controller.status_store import TrainerStatus, TrainingStatus, load_status, save_status
from label_triage.controller.task_cache import TaskCache
from label_triage.controller.throttle import VoteActivity
from label_triage.errors import TriageError
from label_triage.logs import log
from label_triage.questions import LabelSchema
from label_triage.studio.backup import delete_orphaned_backups
from label_triage.studio.client import ClientError, LabelStudioClient, NotFoundError
from label_triage.studio.connection import Connection, NotConnectedError, read_backup_connection, read_connections
from label_triage.studio.formats import NewerFormatError
from label_triage.studio.hooks import read_models, register_backend
from label_triage.studio.projects import read_descriptions, read_project
from label_triage_worker import registry
from label_triage_worker.cache_store import SharedTaskCache
from label_triage_worker.llm_jobs import request_labeling
from label_triage_worker.redis_context import RECONCILE_LOCK, Key, RedisContext
from label_triage_worker.scheduler import Job, count_queued_jobs, get_queue, request_job
from label_triage_worker.training_jobs import REQUESTED_AFTER_KEY, get_training_delay, request_report

SLICE_SECONDS = 1.0  # write time after which a reconciliation yields to other projects
MIN_SLICE_SECONDS = 0.25  # write time before a vote in another project can preempt a reconciliation
CHECK_INTERVAL_TICKS = 3  # timer ticks between full reconciliations
IDLE_AFTER_TICKS = 6  # timer ticks without a change, after which a project with webhooks is idle
IDLE_CHECK_INTERVAL_TICKS = 12  # timer ticks between full reconciliations of an idle project
SECRET_REFRESH_SECONDS = 600
MAX_REPORT_AGE_SECONDS = 600  # age at which the dashboard is rebuilt even if nothing has changed
RETRY_SECONDS = 5.0
BACKUP_SCAN_INTERVAL_SECONDS = 24 * 3600
PREPARE_INTERVAL_SECONDS = 3600  # between feature extractions ahead of training, unless the task count changes


class ReconcileJobs:
    """The jobs of one router process. `clock` returns seconds since the epoch."""

    def __init__(
        self, redis_context: RedisContext, studio: LabelStudioClient, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._redis_context = redis_context
        self._studio = studio
        self._open_projects: dict[int, tuple[SharedTaskCache, Reconciler]] = {}
        self._vote_activity = VoteActivity()
        # These have this backend on their Model page, but no usable labelling config yet.
        self._pending_projects = redis_context.get_id_set(Key.PENDING_PROJECTS)

    def discover_projects(self) -> None:
        """Find the connected projects, and schedule a reconciliation of each."""
        redis_context, connections = self._redis_context, read_connections(self._studio)
        # An expert project may have been deleted while Redis was empty.
        if redis_context.try_acquire_interval(BACKUP_SCAN_INTERVAL_SECONDS, "backup scan"):
            for project in read_descriptions(self._studio).keys() - connections.keys():
                with suppress(NotFoundError, ClientError, NewerFormatError):
                    if connection := read_backup_connection(self._studio, project):
                        connections[project] = connection
            delete_orphaned_backups(self._studio)
        for project, connection in connections.items():
            if connection.connected and registry.register_project(redis_context, project, connection.to_json()):
                request_job(redis_context, Job.CHECK, project)
        for project in self._pending_projects.list_ids():
            request_job(redis_context, Job.ADOPT, project)
        registered_ids = registry.list_projects(redis_context)
        for project in registered_ids:
            has_webhooks = project in connections and connections[project].webhooks
            is_idle = has_webhooks and not redis_context.get_value(project, Key.ACTIVE)
            interval_ticks = IDLE_CHECK_INTERVAL_TICKS if is_idle else CHECK_INTERVAL_TICKS
            if redis_context.try_acquire_interval(
                redis_context.environment.interval * (interval_ticks - 0.5), Job.CHECK, project
            ):
                request_job(redis_context, Job.CHECK, project)
            elif not is_idle:
                request_job(redis_context, Job.RESUME, project)
        self._open_projects = {
            project: open_project for project, open_project in self._open_projects.items() if project in registered_ids
        }

    def adopt_project(self, project: int) -> None:
        """Connect `project` if Label Studio confirms that this backend is on its Model page."""
        if self._defer_adoption(project):
            return
        backend = connector.find_own_backend(self._studio, project)
        if backend is None or backend.basic_auth_pass_is_set:
            self._pending_projects.remove_id(project)
            return
        connection, notes = connector.connect_project(
            self._studio,
            connector.plan_connection(self._studio, project, {}),
            backend.url.rstrip("/"),
            require_backend=True,
        )
        log.info("connected", project=project, expert_project=connection.expert_project, notes=notes)
        self._pending_projects.remove_id(project)
        request_job(self._redis_context, Job.DISCOVER)

    def _defer_adoption(self, project: int) -> bool:
        """Return whether `project` cannot be connected now. One that only lacks a config is retried by the timer."""
        try:
            config = read_project(self._studio, project).label_config
        except NotFoundError:
            self._pending_projects.remove_id(project)
            return True
        try:
            LabelSchema.parse(config)
        except TriageError as error:
            if not read_models(self._studio, project).has_pending_backend:
                self._pending_projects.remove_id(project)
            elif self._pending_projects.add_ids([project]):
                log.warning("waiting for a usable labelling config", project=project, cause=str(error))
            return True
        return False

    def run(self, job: Job, project: int) -> None:
        """Run `job` under the lock of `project`, and reschedule it if the lock is held or the job fails."""
        redis_context = self._redis_context
        if (connection_json := registry.get_connection_json(redis_context, project)) is None:
            return
        with redis_context.hold_lock(RECONCILE_LOCK, project) as acquired:
            if not acquired:
                request_job(redis_context, job, project, delay=0.2)
                return
            try:
                connection = Connection.model_validate_json(connection_json)
                if job == Job.CHECK_BACKEND:
                    project_config.reconcile_backend(self._studio, connection)
                else:
                    self._reconcile_project(job, connection)
            except NotConnectedError:
                self._close_project(project)
            except Exception as error:
                if isinstance(error, NotFoundError) and project not in read_descriptions(self._studio):
                    self._close_project(project)
                    delete_orphaned_backups(self._studio)
                    return
                request_job(redis_context, Job.CHECK if job == Job.CHECK else Job.RESUME, project, delay=RETRY_SECONDS)
                raise

    def _close_project(self, project: int) -> None:
        registry.unregister_project(self._redis_context, project)
        self._open_projects.pop(project, None)
        log.info("disconnected", project=project)

    def _reconcile_project(self, job: Job, connection: Connection) -> None:
        redis_context, project = self._redis_context, connection.project
        cache, reconciler, is_new = self._open_project(connection)
        previous_context = reconciler.state.context
        try:
            outcome = reconciler.reconcile(is_new or job == Job.CHECK, self._build_stop_condition(project))
        finally:
            changed = cache.push_changes()
        connection = reconciler.state.connection
        registry.register_project(redis_context, project, connection.to_json())
        self._schedule_next_jobs(reconciler, outcome, changed or is_new or reconciler.state.context != previous_context)
        if (is_new or job == Job.CHECK) and (
            redis_context.try_acquire_interval(SECRET_REFRESH_SECONDS, "secret refresh", project) or is_new
        ):
            self._refresh_secrets(connection)

    def _build_stop_condition(self, project: int) -> Callable[[], bool]:
        """Return the stop predicate. Its clock starts at the first write, so slow reads use no time slice."""
        redis_context, votes, start_time = self._redis_context, get_queue(self._redis_context, "votes"), math.inf

        def should_stop() -> bool:
            nonlocal start_time
            start_time = min(start_time, now := time.monotonic())
            if now - start_time < MIN_SLICE_SECONDS:  # a queued job of this project resumes its writes
                return count_queued_jobs(redis_context, Job.ROUTE, project) > 0
            return now - start_time > SLICE_SECONDS or votes.count > 0

        return should_stop

    def _open_project(self, connection: Connection) -> tuple[SharedTaskCache, Reconciler, bool]:
        """Return `(cache, reconciler, is_new)`, with the changes that other routers have saved applied to the cache.

        `is_new` is True if this call created the cache and the reconciler.
        """
        project = connection.project
        if project in self._open_projects:
            cache, reconciler = self._open_projects.pop(project)  # removed first, so that a failed update discards it
            has_same_expert_project = cache.cache.state.connection.expert_project == connection.expert_project
            if has_same_expert_project and cache.pull_changes():
                self._open_projects[project] = cache, reconciler
                return cache, reconciler, False
        shared_cache = SharedTaskCache.load(self._redis_context, self._studio, project)
        if shared_cache is None or shared_cache.cache.state.connection.expert_project != connection.expert_project:
            context = context_loader.read_context(self._studio, connection, repair=True)
            shared_cache = SharedTaskCache(self._redis_context, TaskCache(self._studio, context))
        self._open_projects[project] = (
            shared_cache,
            Reconciler(shared_cache.cache, self._redis_context.get_store(project), self._vote_activity),
        )
        return *self._open_projects[project], True

    def _schedule_next_jobs(self, reconciler: Reconciler, outcome: ReconcileResult, changed: bool) -> None:
        redis_context, store, project = self._redis_context, reconciler.store, reconciler.state.connection.project
        if changed or outcome.needs_training:
            ttl_seconds = redis_context.environment.interval * IDLE_AFTER_TICKS
            redis_context.set_value(project, Key.ACTIVE, ttl_seconds=ttl_seconds)
        if outcome.retry_seconds is not None:
            request_job(redis_context, Job.RESUME, project, outcome.retry_seconds)
        if reconciler.cache.has_unread_tasks:
            return
        if model := reconciler.state.settings.llm:
            request_labeling(redis_context, project, model, changed)
        if outcome.needs_training:
            trained = reconciler.planner.trained
            last_training = trained.training if trained else load_status(store, TrainingStatus)
            store.put(REQUESTED_AFTER_KEY, str(last_training and last_training.time).encode())
            counters = reconciler.planner.counters
            is_urgent = not trained or (
                not counters.awaited_ids and (trained.model.has_deferred_tasks or not counters.unstarted_copy_ids)
            )
            request_job(
                redis_context, Job.TRAIN, project, get_training_delay(redis_context, project, is_urgent, self._clock())
            )
            if (trainer_status := load_status(store, TrainerStatus)) is None or trainer_status.state == "idle":
                save_status(store, TrainerStatus(time=self._clock(), state="queued"))
        elif not reconciler.state.connection.seeded and redis_context.try_acquire_interval(
            PREPARE_INTERVAL_SECONDS, Job.PREPARE, project, len(reconciler.state.tasks)
        ):
            request_job(redis_context, Job.PREPARE, project)
        if changed or redis_context.try_acquire_interval(MAX_REPORT_AGE_SECONDS, Job.REPORT, project):
            request_report(redis_context, project)

    def _refresh_secrets(self, connection: Connection) -> None:
        """Update the webhook and backend secrets in Label Studio, since they change with the API key."""
        with suppress(NotFoundError, ClientError):  # `doctor` diagnoses these; timer polling works without webhooks
            project_config.reconcile_webhooks(self._studio, connection)
            backend = connection.backend and connector.find_own_backend(
                self._studio, connection.project, backend_id=connection.backend
            )
            if backend and backend.error_message:
                register_backend(self._studio, connection.project, backend.url, backend.id)
