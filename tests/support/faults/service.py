"""The service's own jobs on a real Redis, run one at a time by the caller so that a schedule can be repeated."""

from contextlib import suppress

from label_triage.controller import foreground
from label_triage.environment import read_environment
from label_triage.errors import TriageError
from label_triage.server.handlers import handle_event
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import require_connection
from label_triage_worker.jobs import Jobs
from label_triage_worker.redis_context import Key, RedisContext, find_redis_context
from label_triage_worker.scheduler import TRAINER_QUEUES, Job, get_queue, request_job


class WorkerKilledError(BaseException):
    """Raised by any I/O of a killed worker. A BaseException, so that job code cannot handle it."""


def create_redis_context() -> RedisContext:
    redis_context = find_redis_context(read_environment())
    assert redis_context
    return redis_context


class Worker:
    """Once killed, it reaches neither Label Studio nor Redis, whatever clean-up its code attempts."""

    def __init__(self) -> None:
        self.dead = False
        redis_context = create_redis_context()
        studio = LabelStudioClient(redis_context.environment)
        studio.http.event_hooks = {"request": [self._raise_if_killed], "response": [self._raise_if_killed]}
        pool, get_connection = redis_context.redis.connection_pool, redis_context.redis.connection_pool.get_connection
        pool.get_connection = lambda *args, **kwargs: self._raise_if_killed() or get_connection(*args, **kwargs)
        self.jobs = Jobs(redis_context, studio)

    def _raise_if_killed(self, *_: object) -> None:
        if self.dead:
            raise WorkerKilledError


class Service:
    def __init__(self, project: int) -> None:
        self.project, self.redis_context = project, create_redis_context()
        self.workers = [Worker(), Worker()]
        self.running: list[Worker] = []

    def deliver_webhook(self, event: str) -> None:
        handle_event(self.redis_context, event, self.project)

    def fire_timer(self) -> None:
        """Simulate a timer tick that triggers a full check."""
        self.redis_context.redis.delete(self.redis_context.build_key(Key.INTERVAL, Job.CHECK, self.project))
        request_job(self.redis_context, Job.DISCOVER)

    def run_job(self, worker_index: int, job: Job, project: int) -> None:
        worker = self.workers[worker_index]
        self.running.append(worker)
        with suppress(WorkerKilledError):
            worker.jobs.run(job, project)
        self.running.pop()
        if worker.dead:
            self.workers[worker_index] = Worker()
            self.expire_locks()

    def drain_queues(self, worker_index: int, round_count: int = 3) -> None:
        """Run the pending jobs regardless of their delay, then the jobs that those enqueue."""
        redis, due = self.redis_context.redis, self.redis_context.build_key(Key.DUE_JOBS)
        for _ in range(round_count):
            pending_jobs = [member.decode().split() for member, _ in redis.zpopmin(due, 100)]
            for name in TRAINER_QUEUES:
                pending_jobs += [job.args for job in get_queue(self.redis_context, name).jobs]
                get_queue(self.redis_context, name).empty()
            for name, project in pending_jobs:
                self.run_job(worker_index, Job(name), int(project))

    def kill_worker(self) -> None:
        for worker in self.running[-1:]:
            worker.dead = True

    def expire_locks(self) -> None:
        for key in self.redis_context.redis.keys(self.redis_context.build_key(Key.LOCK, "*")):
            self.redis_context.redis.delete(key)

    def run_other_worker(self) -> None:
        """Expire the locks and run a full reconciliation on an idle worker, during that of the active one."""
        self.expire_locks()
        for worker_index, worker in enumerate(self.workers):
            if worker not in self.running:
                return self.run_job(worker_index, Job.CHECK, self.project)
        return None

    def run_sync(self) -> None:
        with suppress(TriageError):  # the command would print it and end
            studio = LabelStudioClient(self.redis_context.environment)
            foreground.sync_project(studio, require_connection(studio, self.project), lambda *_: None)
