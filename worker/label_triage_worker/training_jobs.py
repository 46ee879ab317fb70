"""The trainer's jobs, each in a forked process: feature extraction, training, and building the dashboard."""

import time
from collections.abc import Callable

from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import (
    TrainerStatus,
    TrainingStatus,
    load_status,
    read_service_status,
    save_status,
)
from label_triage.controller.training import get_cache_namespace, get_contents, train_model
from label_triage.errors import TriageError
from label_triage.features import DiskCache, find_uncached_tasks, warm_cache
from label_triage.logs import log
from label_triage.reporting.overview import build_current_overview
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher
from label_triage_worker import cache_store
from label_triage_worker.llm_jobs import request_labeling
from label_triage_worker.redis_context import Key, RedisContext, RelayedCache
from label_triage_worker.scheduler import Job, count_queued_jobs, enqueue_job, get_queue, list_worker_hosts, request_job

# In a project's store: the time of the last training that the router had loaded when it requested another.
REQUESTED_AFTER_KEY = "requested after"
OVERVIEW_KEY = "Overview"
COOLDOWN_FACTOR = 5  # the interval between a project's trainings, or its reports, as a multiple of their duration
RETRY_SECONDS = 30
MIN_REPORT_INTERVAL_SECONDS = 10  # the dashboard reloads every 30 seconds
EXTRACT_BATCH_SIZE = 128  # tasks per feature extraction batch
EXTRACT_SECONDS = 10  # time after which an extraction job yields to other projects
MIN_EXTRACT_SECONDS = 3  # time before a queued training or report can preempt extraction
NEGATIVE_CACHE_TTL_SECONDS = 600  # time before media that failed to load is requested again


def get_training_delay(redis_context: RedisContext, project: int, urgent: bool, now: float) -> float:
    """Return the seconds from `now` until the next training may start. `urgent` means annotators may be waiting."""
    store = redis_context.get_store(project)
    last_training, trainer_status = load_status(store, TrainingStatus), load_status(store, TrainerStatus)
    if trainer_status and trainer_status.state == "failed":
        return max(trainer_status.time + RETRY_SECONDS - now, 0)
    if last_training is None:
        return 0
    interval_seconds = (
        last_training.seconds
        if urgent
        else max(redis_context.environment.debounce, COOLDOWN_FACTOR * last_training.seconds)
    )
    return max(last_training.time + interval_seconds - now, 0)


def request_report(redis_context: RedisContext, project: int) -> None:
    """Schedule a report for the end of the cooldown of `project`."""
    request_job(redis_context, Job.REPORT, project, redis_context.get_ttl_seconds(project, Key.REPORT_COOLDOWN))


class _NegativeCachingFetcher(MediaFetcher):
    """Caches fetch failures, so that broken URLs do not slow every training."""

    def __init__(self, redis_context: RedisContext, studio: LabelStudioClient, project: int) -> None:
        super().__init__(studio, project)
        self._redis_context = redis_context

    def __call__(self, address: str) -> bytes:
        name = self._project, Key.MEDIA_ERROR, address[:2000]
        if cached_error := self._redis_context.get_value(*name):
            raise TriageError(cached_error.decode())
        try:
            return super().__call__(address)
        except TriageError as error:
            if not self.outage:
                self._redis_context.set_value(*name, ttl_seconds=NEGATIVE_CACHE_TTL_SECONDS, value=str(error))
            raise


class TrainingJobs:
    """The trainer jobs of one project. `clock` returns seconds since the epoch."""

    def __init__(
        self,
        redis_context: RedisContext,
        studio: LabelStudioClient,
        project: int,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._clock = clock
        self._redis_context, self._studio, self._project = redis_context, studio, project
        self._store = redis_context.get_store(project)
        self._checked_ids = redis_context.get_id_set(project, Key.CHECKED_TASKS)
        self._uncached_ids = redis_context.get_id_set(project, Key.UNCACHED_TASKS)
        self._worker_count = len(list_worker_hosts(redis_context, "content"))
        self._cache = RelayedCache(redis_context, DiskCache(), relay=self._worker_count > 1)

    def _load_state(self) -> ProjectState | None:
        shared_cache = cache_store.SharedTaskCache.load(self._redis_context, self._studio, self._project)
        return shared_cache.cache.state if shared_cache and shared_cache.cache.is_loaded else None

    def run_training(self, job: Job) -> None:
        """Train the model, unless `job` is stale or feature extraction is pending."""
        redis_context, project = self._redis_context, self._project
        with redis_context.hold_lock(Job.TRAIN, project) as acquired:
            delay = (
                get_training_delay(redis_context, project, urgent=True, now=self._clock()) if job == Job.RETRAIN else 0
            )
            if not acquired or delay:
                request_job(redis_context, job, project, max(delay, 1))
                return
            last_training = load_status(self._store, TrainingStatus)
            if (
                job == Job.TRAIN
                and last_training
                and self._store.get(REQUESTED_AFTER_KEY) != str(last_training.time).encode()
            ):
                save_status(self._store, TrainerStatus(time=self._clock(), state="idle"))
                return  # requested before the router loaded the last training; it requests another if needed
            if self._uncached_ids:
                self._start_extracting()
                return
            if (
                (state := self._load_state()) is None
                or not state.connection.seeded
                or self._distribute_extraction(state)
            ):
                return
            try:
                training = train_model(
                    state, _NegativeCachingFetcher(redis_context, self._studio, project), self._cache, self._store
                )
            except Exception:
                save_status(self._store, TrainerStatus(time=self._clock(), state="failed"))
                raise
            self._store.put(REQUESTED_AFTER_KEY, b"")
            log.info("trained", project=project, tasks=len(state.tasks), seconds=round(training.seconds, 2))
            request_job(redis_context, Job.ROUTE, project)
            if state.settings.llm:  # the new estimate may decide its trial
                request_labeling(redis_context, project, state.settings.llm, changed=True)
            request_report(redis_context, project)

    def prepare_features(self) -> None:
        """Start feature extraction ahead of the first training."""
        if (state := self._load_state()) is not None:
            self._distribute_extraction(state, task_threshold=0)

    def _distribute_extraction(self, state: ProjectState, task_threshold: int = 2 * EXTRACT_BATCH_SIZE) -> bool:
        """Enqueue extraction jobs and return True if more than `task_threshold` tasks have no cached features."""
        checked_ids = set(self._checked_ids.list_ids())
        tasks = [task for task in state.tasks.values() if task.id not in checked_ids]
        if len(tasks) <= task_threshold:
            return False
        uncached_indices = find_uncached_tasks(
            get_contents(state.context, tasks), self._cache, get_cache_namespace(state.context)
        )
        self._checked_ids.add_ids(task.id for task in tasks)
        if len(uncached_indices) <= task_threshold:
            return False
        self._uncached_ids.add_ids(tasks[index].id for index in uncached_indices)
        self._start_extracting()
        return True

    def _start_extracting(self) -> None:
        """Enqueue one extraction job per worker. Each enqueues its successor, so projects are served round-robin."""
        for _ in range(max(self._worker_count, 1) - count_queued_jobs(self._redis_context, Job.EXTRACT, self._project)):
            enqueue_job(self._redis_context, Job.EXTRACT, self._project)

    def extract_features(self) -> None:
        """Extract the features of pending tasks for one time slice. Training extracts any that a killed job skipped."""
        redis_context, project = self._redis_context, self._project
        head, start_time = cache_store.read_head(redis_context, project), time.monotonic()
        fetcher = _NegativeCachingFetcher(redis_context, self._studio, project)
        while head and (ids := self._uncached_ids.pop_ids(EXTRACT_BATCH_SIZE)):
            contents = get_contents(head.context, cache_store.read_tasks(redis_context, project, ids))
            warm_cache(contents, fetcher, self._cache, get_cache_namespace(head.context))
            if fetcher.outage:
                self._uncached_ids.add_ids(ids)
                raise fetcher.outage
            total, pending_count = len(self._checked_ids), len(self._uncached_ids)
            save_status(
                self._store,
                TrainerStatus(time=self._clock(), state="reading content", done=total - pending_count, total=total),
            )
            slice_seconds = MIN_EXTRACT_SECONDS if get_queue(redis_context, "train").count else EXTRACT_SECONDS
            if pending_count and time.monotonic() - start_time > slice_seconds:
                enqueue_job(redis_context, Job.EXTRACT, project)
                return
        if not load_status(self._store, TrainingStatus):
            save_status(self._store, TrainerStatus(time=self._clock(), state="idle"))
        request_job(redis_context, Job.RESUME, project)

    def build_report(self) -> None:
        """Build and store the dashboard overview, and start the report cooldown."""
        redis_context, project, start_time = self._redis_context, self._project, time.monotonic()
        if (state := self._load_state()) is not None:
            overview = build_current_overview(
                state, read_service_status(self._store), redis_context.environment.browser_url
            )
            self._store.put(OVERVIEW_KEY, overview.model_dump_json().encode())
            cooldown_seconds = max(MIN_REPORT_INTERVAL_SECONDS, COOLDOWN_FACTOR * (time.monotonic() - start_time))
            redis_context.set_value(project, Key.REPORT_COOLDOWN, ttl_seconds=cooldown_seconds)
