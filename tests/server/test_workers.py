"""Scheduling and liveness of real RQ workers, on a real Redis."""

import signal
import socket
import time

import pytest
from rq import Worker

from label_triage.environment import Environment
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.scheduler import Job, enqueue_job, get_queue, list_worker_hosts
from tests.support.servers import TriageCli, create_redis_server, wait_until

API_KEY = "secret" * 6


@pytest.fixture
def listener():
    """Yield a mock Label Studio socket that never responds, so that a job which calls it keeps running."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def triage(listener, tmp_path):
    triage = TriageCli(f"http://127.0.0.1:{listener.getsockname()[1]}", API_KEY, tmp_path, LABEL_TRIAGE_INTERVAL="1")
    with create_redis_server(tmp_path) as server:
        triage.use_redis(server)
        yield triage


@pytest.fixture
def redis_context(triage):
    environment = Environment(LABEL_STUDIO_URL=triage.variables["LABEL_STUDIO_URL"], LABEL_STUDIO_API_KEY=API_KEY)
    return RedisContext(environment, triage.variables["REDIS_URL"])


def test_a_backlog_in_the_first_queue_does_not_starve_the_second(triage, redis_context):
    backlog_size = 500
    for project in range(1, backlog_size + 1):
        enqueue_job(redis_context, Job.ROUTE, project)
        enqueue_job(redis_context, Job.REPORT, project)
    enqueue_job(redis_context, Job.RESUME, 1)
    enqueue_job(redis_context, Job.PREPARE, 1)
    worker = triage.worker().start()
    try:
        for job, busy_queue in (Job.RESUME, "votes"), (Job.PREPARE, "train"):
            wait_until(
                lambda job=job: redis_context.redis.hget(redis_context.build_key("jobs"), f"{job} done"),
                f"the {job} job",
                every=0.02,
            )
            assert get_queue(redis_context, busy_queue).count > 0
    finally:
        worker.stop(signal.SIGKILL)


def test_killed_workers_are_unlisted_within_a_minute_and_one_in_a_long_job_is_not(triage, redis_context):
    def count_workers():
        return len(list_worker_hosts(redis_context, "votes")), len(list_worker_hosts(redis_context, "train"))

    def count_busy_routers():
        return sum(worker.get_state() == "busy" for worker in Worker.all(queue=get_queue(redis_context, "votes")))

    killed_worker, live_worker = triage.worker().start(), triage.worker().start()
    try:
        wait_until(lambda: count_workers() == (2, 2) and count_busy_routers() == 2, "both routers to be in a job")
        killed_worker.stop(signal.SIGKILL)
        wait_until(lambda: max(count_workers()) < 2, "the killed workers to be unlisted", 60)
        time.sleep(3)  # the live worker's job has now run for longer than the killed workers were listed
        assert count_workers() == (1, 1)
        assert redis_context.redis.hget(redis_context.build_key("jobs"), "discover failed") is None
        assert triage.run("worker", "--check", check=False).returncode == 0
    finally:
        killed_worker.stop(signal.SIGKILL)
        live_worker.stop(signal.SIGKILL)
