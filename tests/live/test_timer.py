"""Which projects the timer looks at, and for how long, on a real Label Studio and Redis."""

import pytest

from label_triage.controller import connector
from label_triage.studio.connection import update_connection
from label_triage_worker.reconcile_jobs import ReconcileJobs
from label_triage_worker.redis_context import Key, RedisContext
from label_triage_worker.scheduler import Job, enqueue_job
from tests.support.job import Job as Project
from tests.support.servers import create_redis_server, find_free_port
from tests.support.tickets import build_ticket_dataset

pytestmark = pytest.mark.studio


def test_idle_project_is_skipped_only_if_it_has_webhooks(studio, manager, tmp_path):
    unreachable = f"http://127.0.0.1:{find_free_port()}"
    plain, hooked = (
        connector.connect_project(
            studio,
            connector.plan_connection(studio, Project(manager, build_ticket_dataset(3)).project, {}),
            unreachable,
            False,
        )[0]
        for _ in range(2)
    )
    update_connection(studio, hooked, lambda stored: stored.copy_with(backend_url=unreachable, webhooks=True))
    with create_redis_server(tmp_path) as store:
        redis_context = RedisContext(studio.environment, f"redis://127.0.0.1:{store.port}")
        router = ReconcileJobs(redis_context, studio)

        def fire_timer():
            router.discover_projects()
            return {job.decode() for job, _ in redis_context.redis.zpopmin(redis_context.build_key(Key.DUE_JOBS), 100)}

        assert fire_timer() == {f"check {plain.project}", f"check {hooked.project}"}
        assert fire_timer() == {f"resume {plain.project}"}
        router.run(Job.ROUTE, hooked.project)
        redis_context.redis.delete(redis_context.build_key(Key.DUE_JOBS))
        assert fire_timer() == {f"resume {plain.project}", f"resume {hooked.project}"}


def test_a_vote_in_another_project_does_not_end_a_pass_after_one_step(studio, manager, crowd, tmp_path):
    project = Project(manager, build_ticket_dataset(12)).project
    proposal = connector.plan_connection(studio, project, {"seed_fraction": 0.9, "votes": 2})
    connector.connect_project(studio, proposal, f"http://127.0.0.1:{find_free_port()}", False)
    with create_redis_server(tmp_path) as store:
        redis_context = RedisContext(studio.environment, f"redis://127.0.0.1:{store.port}")
        router = ReconcileJobs(redis_context, studio)
        router.discover_projects()
        enqueue_job(redis_context, Job.ROUTE, project + 100)
        router.run(Job.CHECK, project)
    assert sum(task["overlap"] == 2 for task in manager.list_tasks(project)) >= 6  # a step writes three tasks
