"""What the real label stream does to a seed, with passes made by `sync`."""

import numpy as np
import pytest

from label_triage.controller import availability, connector, foreground
from label_triage.routing.random_streams import hash_to_uniform
from tests.support.job import Job
from tests.support.tickets import build_ticket_dataset

pytestmark = pytest.mark.studio


def ignore_progress(*_):
    pass


def build_any_result(job):
    return job.build_result(job.form.classes[0], {"data": {}})


def connect_test_project(studio, project, **settings):
    proposal = connector.plan_connection(studio, project, settings | {"audit": 0})
    connection, _ = connector.connect_project(studio, proposal, f"{studio.url}/no-backend", require_backend=False)
    foreground.start_project(studio, connection, ignore_progress)
    return lambda: foreground.sync_project(studio, connection, ignore_progress).state


def test_a_skip_a_draft_a_double_submit_and_an_abandoned_tab_do_not_stall_the_seed(studio, manager, crowd):
    job = Job(manager, build_ticket_dataset(4))
    sync, result = connect_test_project(studio, job.project, seed_fraction=0.25, votes=2), build_any_result(job)
    twice, skipping, departed, last, _ = crowd
    seed = departed.fetch_next_task(job.project)["id"]
    departed.request_json("POST", f"/api/tasks/{seed}/drafts", {"result": result})
    skipping.submit(skipping.fetch_next_task(job.project)["id"], [], skip=True)
    assert twice.fetch_next_task(job.project)["id"] == seed
    for _ in range(2):
        twice.submit(seed, result)
    assert not sync().connection.seeded
    assert last.fetch_next_task(job.project)["id"] == seed
    last.submit(seed, result)
    assert sync().connection.seeded


def test_a_task_behind_an_abandoned_tab_is_served_again_after_a_stall(studio, manager, crowd, monkeypatch):
    job = Job(manager, build_ticket_dataset(2, garbled=1))
    sync, result = (
        connect_test_project(studio, job.project, seed_fraction=0.5, votes=1, policy="paper"),
        build_any_result(job),
    )
    crowd[0].submit(crowd[0].fetch_next_task(job.project)["id"], result)
    sync()
    held = crowd[1].fetch_next_task(job.project)["id"]
    sync()
    assert crowd[2].fetch_next_task(job.project) is None
    monkeypatch.setattr(availability, "STALL_SECONDS", 0)
    sync()
    assert crowd[2].fetch_next_task(job.project)["id"] == held


def test_earlier_votes_count_but_do_not_choose_the_seed(studio, manager, crowd):
    job = Job(manager, build_ticket_dataset(6))
    for task in job.tasks[:3]:
        for annotator in crowd[:2]:
            annotator.submit(task, build_any_result(job))
    state = connect_test_project(studio, job.project, seed_fraction=0.5, votes=2)()
    seed = {task.id for task in state.tasks.values() if task.stored_record.seed}
    assert seed == set(sorted(job.tasks, key=lambda task: hash_to_uniform(0, np.array([task]))[0])[:3])
    assert {task.id for task in state.tasks.values() if not task.is_labeled} >= seed - set(job.tasks[:3])
    assert all(state.tasks[task].is_labeled for task in seed & set(job.tasks[:3]))
