"""The labeler's job: one time slice of a project's LLM requests, in a forked process."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from redis.exceptions import RedisError

from label_triage.controller.llm_labeler import Coordinator, label_tasks, skip_coordination
from label_triage.controller.status_store import load_status, save_status
from label_triage.environment import Environment
from label_triage.llm.ledger import Ledger
from label_triage.llm.status import MISSING_URL_MESSAGE, LlmStatus
from label_triage.studio.client import LabelStudioClient
from label_triage_worker.cache_store import SharedTaskCache
from label_triage_worker.redis_context import Key, RedisContext, find_redis_context
from label_triage_worker.scheduler import Job, list_worker_hosts, request_job

SLICE_SECONDS = 20  # request time after which a job yields to other projects, and reads the settings again
BUSY_RETRY_SECONDS = 5  # while another process is labelling
FAILURE_COOLDOWN_SECONDS = 60
IDLE_INTERVAL_SECONDS = 60  # between jobs of a project in which nothing changes, for retries and a raised cap
COOLDOWN_FACTOR = 10  # the interval between a project's jobs, as a multiple of the time that its state takes to load


def request_labeling(redis_context: RedisContext, project: int, model: str, changed: bool) -> None:
    """Schedule a job for the end of the project's cooldown, or record that no worker has an endpoint."""
    if not (changed or redis_context.try_acquire_interval(IDLE_INTERVAL_SECONDS, Job.LABEL, project)):
        return
    if redis_context.environment.llm_url or list_worker_hosts(redis_context, "llm"):
        request_job(redis_context, Job.LABEL, project, redis_context.get_ttl_seconds(project, Key.LLM_COOLDOWN))
    else:
        status = LlmStatus(time=time.time(), model=model, state="disabled", reason=MISSING_URL_MESSAGE)
        save_status(redis_context.get_store(project), status)


def run_labeling(redis_context: RedisContext, studio: LabelStudioClient, project: int) -> None:
    """Label tasks for SLICE_SECONDS, and schedule the next slice if any remain."""
    start_time, store = time.monotonic(), redis_context.get_store(project)
    shared_cache = SharedTaskCache.load(redis_context, studio, project)
    if not (shared_cache and shared_cache.cache.is_loaded and shared_cache.cache.state.settings.llm):
        return
    cooldown_seconds = COOLDOWN_FACTOR * (time.monotonic() - start_time)
    previous, coordinate = load_status(store, LlmStatus), partial(_coordinate_hosts, redis_context)
    status = label_tasks(studio, shared_cache.cache.state, store, coordinate, max_seconds=SLICE_SECONDS)
    if status is None:
        request_job(redis_context, Job.LABEL, project, BUSY_RETRY_SECONDS)
        return
    if status.state == "failing":
        cooldown_seconds = max(cooldown_seconds, FAILURE_COOLDOWN_SECONDS)
    elif status.state == "labelling":
        request_job(redis_context, Job.LABEL, project, 1)
    redis_context.set_value(project, Key.LLM_COOLDOWN, ttl_seconds=cooldown_seconds)
    if previous is None or previous.model_copy(update={"time": status.time}) != status:
        request_job(redis_context, Job.CHECK, project)  # an import of predictions fires no webhook
        request_job(redis_context, Job.REPORT, project, redis_context.get_ttl_seconds(project, Key.REPORT_COOLDOWN))


def find_coordinator(environment: Environment) -> Coordinator:
    """Return the Coordinator for a command, which works without Redis too."""
    redis_context = find_redis_context(environment, timeout=3) if environment.llm_url else None
    if redis_context and redis_context.is_reachable():
        return partial(_coordinate_hosts, redis_context)
    return skip_coordination


@contextmanager
def _coordinate_hosts(redis_context: RedisContext, ledger: Ledger) -> Iterator[bool]:
    """Hold one lock for all projects, since they share the cap. Redis only relays the ledgers' token counts."""
    redis, key = redis_context.redis, redis_context.build_key(Key.LLM_USAGE)

    def publish_usage() -> None:
        with suppress(RedisError):
            redis.hset(key, mapping={ledger_id: str(count) for ledger_id, count in ledger.read_usage().items()})

    with ExitStack() as stack:
        if is_acquired := stack.enter_context(redis_context.hold_lock(Job.LABEL)):
            ledger.merge_usage({name.decode(): int(count) for name, count in redis.hgetall(key).items()})
            stack.callback(publish_usage)
        yield is_acquired
