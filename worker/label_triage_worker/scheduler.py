"""Job scheduling. Requests for the same job and project are coalesced, which debounces webhooks."""

import socket
import time
import uuid
from collections.abc import Mapping
from enum import StrEnum

from rq import Queue
from rq.serializers import JSONSerializer

from label_triage_worker.heartbeat import get_live_hostnames
from label_triage_worker.redis_context import Key, RedisContext


class Job(StrEnum):
    """A job type. Its value appears in Redis keys and in metrics."""

    ROUTE = "route"  # a reconciliation triggered by a vote
    RESUME = "resume"  # a background reconciliation
    CHECK = "check"  # a full reconciliation
    CHECK_BACKEND = "check_backend"  # compare the connection with the project's Model page
    DISCOVER = "discover"  # find the connected projects
    ADOPT = "adopt"  # connect a project on whose Model page this backend was added
    TRAIN = "train"  # train, if the router's request is still current
    RETRAIN = "retrain"  # train at the manager's request
    PREPARE = "prepare"  # start feature extraction before the first training
    EXTRACT = "extract"  # one batch of feature extraction
    REPORT = "report"  # build the dashboard
    LABEL = "label"  # one time slice of LLM requests


# Workers dequeue round-robin, so no queue starves. The router never forks, so that it keeps its task caches.
ROUTER_QUEUES = {
    "votes": (Job.ROUTE,),
    "background": (Job.RESUME, Job.CHECK, Job.CHECK_BACKEND, Job.DISCOVER, Job.ADOPT),
}
TRAINER_QUEUES = {"train": (Job.TRAIN, Job.RETRAIN, Job.REPORT), "content": (Job.PREPARE, Job.EXTRACT)}
LABELER_QUEUES = {"llm": (Job.LABEL,)}  # its own worker, so that waiting for the endpoint delays no training
QUEUES_BY_ROLE: dict[str, Mapping[str, tuple[Job, ...]]] = {
    "router": ROUTER_QUEUES,
    "trainer": TRAINER_QUEUES,
    "labeler": LABELER_QUEUES,
}
ROLE_OF = {name: role for role, queues in QUEUES_BY_ROLE.items() for name in queues}
QUEUE_OF = {job: name for queues in QUEUES_BY_ROLE.values() for name, jobs in queues.items() for job in jobs}
# RQ's default of 180 seconds would abort a large project's job.
ROUTER_TIMEOUT_SECONDS = 1800
TRAINER_TIMEOUT_SECONDS = 6 * 3600
ALL_PROJECTS = 0


def request_job(redis_context: RedisContext, job: Job, project: int = ALL_PROJECTS, delay: float = 0) -> None:
    """Schedule `job` for `project` in `delay` seconds. An earlier due time of the same job is kept."""
    redis_context.redis.zadd(redis_context.build_key(Key.DUE_JOBS), {f"{job} {project}": time.time() + delay}, lt=True)


def get_queue(redis_context: RedisContext, name: str) -> Queue:
    """Return the RQ queue `name` of this Label Studio."""
    return Queue(
        f"triage-{redis_context.environment.site}-{name}", connection=redis_context.redis, serializer=JSONSerializer
    )


def list_worker_hosts(redis_context: RedisContext, name: str) -> list[str]:
    """Return the host name of each live worker of the queue `name`."""
    return get_live_hostnames(redis_context, ROLE_OF[name])


def has_local_workers(redis_context: RedisContext) -> bool:
    """Return whether a router and a trainer are running on this host."""
    return all(socket.gethostname() in list_worker_hosts(redis_context, name) for name in ("votes", "train"))


def count_queued_jobs(redis_context: RedisContext, job: Job, project: int) -> int:
    """Return the number of queued instances of `job` for `project`."""
    return sum(name.startswith(f"{job}-{project}-") for name in get_queue(redis_context, QUEUE_OF[job]).get_job_ids())


def enqueue_job(redis_context: RedisContext, job: Job, project: int) -> None:
    """Enqueue `job` immediately, without debouncing."""
    get_queue(redis_context, QUEUE_OF[job]).enqueue(
        "label_triage_worker.jobs.run",
        job.value,
        project,
        job_id=f"{job}-{project}-{uuid.uuid4().hex}",  # a reused id would inherit its last run's start time
        job_timeout=ROUTER_TIMEOUT_SECONDS if QUEUE_OF[job] in ROUTER_QUEUES else TRAINER_TIMEOUT_SECONDS,
        result_ttl=0,
        failure_ttl=3600,
    )


def dispatch_jobs(redis_context: RedisContext) -> None:
    """Enqueue the jobs that are due, and request Job.DISCOVER once per timer interval."""
    if redis_context.try_acquire_interval(redis_context.environment.interval, "timer"):
        request_job(redis_context, Job.DISCOVER)
    redis, key = redis_context.redis, redis_context.build_key(Key.DUE_JOBS)
    for member in redis.zrangebyscore(key, 0, time.time()):
        name, project = member.decode().split()
        if redis.zrem(key, member) and not count_queued_jobs(redis_context, Job(name), int(project)):
            enqueue_job(redis_context, Job(name), int(project))
