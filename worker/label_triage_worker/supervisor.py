"""Supervision of the router, trainer and labeler processes, and dispatch of due jobs."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.process import BaseProcess

from redis import Redis
from redis.exceptions import RedisError
from rq import SimpleWorker, Worker
from rq.serializers import JSONSerializer
from rq.worker import DequeueStrategy

from label_triage.environment import read_environment
from label_triage.logs import log, start_logging
from label_triage_worker.heartbeat import remove_heartbeat, send_heartbeats
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.scheduler import QUEUES_BY_ROLE, Job, dispatch_jobs, get_queue, request_job

POLL_INTERVAL_SECONDS = 0.05  # seconds between polls for due jobs
SHUTDOWN_GRACE_SECONDS = 5.0  # time for a job to finish at shutdown; any job can be killed safely
WORKER_TTL_SECONDS = 30  # an idle worker renews its blocking read of the queues 15 seconds before this expires
TRAINER_NICENESS = 10  # gives Label Studio's annotators CPU priority on a shared host


def create_stop_event() -> threading.Event:
    """Install SIGTERM and SIGINT handlers, and return the event that they set."""
    stopping = threading.Event()
    for signal_number in signal.SIGTERM, signal.SIGINT:
        # Set it from a thread, since the handler may have interrupted a wait that holds the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping


def supervise_workers(
    redis_context: RedisContext, trainers: int, stopping: threading.Event, on_poll: Callable[[], None] = lambda: None
) -> None:
    """Run until `stopping` is set. `on_poll` is called every POLL_INTERVAL_SECONDS."""
    roles = ["router", *["trainer"] * trainers, *(["labeler"] if redis_context.environment.llm_url else [])]
    children = [_start_worker(role, redis_context.url) for role in roles]
    last_start_time, is_connected = time.monotonic(), False
    while not stopping.wait(POLL_INTERVAL_SECONDS):
        on_poll()
        try:
            if not is_connected:  # at start-up, and after a Redis outage: webhooks may have been missed
                request_job(redis_context, Job.DISCOVER)
            dispatch_jobs(redis_context)
            is_connected = True
        except RedisError as error:
            if is_connected:
                log.warning("Redis is unreachable", error=type(error).__name__)
            is_connected = False
        for index, child in enumerate(children):
            if is_connected and not child.is_alive() and time.monotonic() - last_start_time > 1:
                log.warning("restarting a worker", role=roles[index], exit_code=child.exitcode)
                _signal_process_group(child, signal.SIGKILL)  # kills any job process that the worker forked
                remove_heartbeat(redis_context, roles[index], child.pid)
                children[index], last_start_time, is_connected = (
                    _start_worker(roles[index], redis_context.url),
                    time.monotonic(),
                    False,
                )
    for child in children:
        child.terminate()
    deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    for role, child in zip(roles, children, strict=True):
        child.join(max(deadline - time.monotonic(), 0))
        _signal_process_group(child, signal.SIGKILL)
        child.kill()
        child.join()
        remove_heartbeat(redis_context, role, child.pid)


def _start_worker(role: str, url: str) -> BaseProcess:
    child = multiprocessing.get_context("spawn").Process(target=_run_worker, args=(role, url), name=role)
    child.start()
    return child


def _signal_process_group(child: BaseProcess, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid or os.getpid(), signal_number)


class _ForkingWorker(Worker):
    def main_work_horse(self, *arguments: object, **options: object) -> None:
        """Run a job in the forked process, which exits when the worker does."""
        _exit_with_parent(os.getppid())  # RQ moves each job to a separate process group
        super().main_work_horse(*arguments, **options)  # type: ignore[arg-type]


def _exit_with_parent(parent: int) -> None:
    def poll_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _run_worker(role: str, url: str) -> None:
    os.setpgid(0, 0)  # only the supervisor receives Ctrl-C, and then stops its workers in order
    _exit_with_parent(os.getppid())
    start_logging()
    os.environ["REDIS_URL"] = url
    import_module("label_triage_worker.jobs")  # preloaded, so that forked jobs do not import it again
    if role == "trainer":
        os.nice(TRAINER_NICENESS)
        import_module("sklearn.linear_model")
    elif role == "labeler":
        import_module("label_triage.llm.requester")
    redis_context = RedisContext(read_environment(), url)
    worker_class = SimpleWorker if role == "router" else _ForkingWorker
    queues = [get_queue(redis_context, name).name for name in QUEUES_BY_ROLE[role]]
    with suppress(RedisError), send_heartbeats(redis_context, role):  # the supervisor restarts it when Redis recovers
        worker = worker_class(
            queues, connection=Redis.from_url(url), serializer=JSONSerializer, worker_ttl=WORKER_TTL_SECONDS
        )
        worker.max_connection_wait_time = 2
        worker.work(logging_level="WARNING", dequeue_strategy=DequeueStrategy.ROUND_ROBIN)
