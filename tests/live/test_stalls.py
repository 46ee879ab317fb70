"""A project advances, finishes or names the cause, on a real Label Studio."""

import time

import pytest

from tests.support.live_project import CHEAP_FLAGS, build_result, get_gold_label

pytestmark = pytest.mark.studio


@pytest.mark.parametrize("first_vote_count", [0, 1])
def test_project_continues_after_an_annotator_leaves(create_project, crowd, expert, first_vote_count):
    project, absent = create_project(), crowd[2]
    others = ",".join(user.email for user in (*crowd[3:], expert))
    project.run_command(
        "connect", "--seed-fraction", 0.3, "--votes", 3, "--audit", 0, "--error-cost", 0.5, "--experts", others
    )
    for _ in range(first_vote_count):
        task = absent.fetch_next_task(project.id)
        absent.submit(task["id"], build_result(get_gold_label(task)))
    status = project.run_to_completion(crowd[:2], [expert])
    assert status["phase"] == "seed"
    assert any(f"wait for {absent.email}" in problem for problem in status["problems"])
    project.run_command("connect", "--patience", 0.0001)
    assert project.run_to_completion(crowd[:2], [expert])["phase"] == "finished"


def test_an_annotator_who_left_times_out_by_default(create_project, crowd, monkeypatch):
    monkeypatch.setattr("label_triage.controller.availability.STALL_SECONDS", 1)
    project = create_project(4)
    project.run_command("connect", "--seed-fraction", 0.5, "--votes", 3, "--audit", 0, "--error-cost", 0.5)
    task = crowd[2].fetch_next_task(project.id)
    crowd[2].submit(task["id"], build_result(get_gold_label(task)))
    start_time = time.time()
    project.annotate_stream(crowd[:2])
    time.sleep(max(time.time() - start_time, 1) + 0.5)
    assert project.run_to_completion(crowd[:2], [])["phase"] == "finished"


def test_a_removed_member_is_no_annotator_and_keeps_their_expert_answers(create_project, manager, crowd):
    temporary = manager.invite_user(f"temporary{time.time_ns()}@example.com")
    project = create_project()
    try:
        project.run_command("connect", *CHEAP_FLAGS, "--audit", 3, "--experts", temporary.email)
        project.run_to_completion(crowd[:2], [temporary])
        before = project.get_paid_state()
    finally:
        manager.request_json("DELETE", f"/api/organizations/1/memberships/{temporary.id}/")
    project.run_command("sync")
    assert project.get_paid_state() == before and before["audit"]["checked"] == 3
    assert "6 annotators" in create_project(1).run_command("connect", "--dry-run")


def test_tasks_that_everyone_skips_end_as_skipped(create_project, crowd, expert):
    project = create_project()
    project.run_command("connect", *CHEAP_FLAGS, "--audit", 2, "--experts", expert.email)
    skipped = [task for task in project.list_tasks() if task["data"]["triage_route"] == "crowd"][:2]
    texts = [task["data"]["text"] for task in skipped]
    status = project.run_to_completion(
        crowd[:2], [expert], lambda t: None if t["data"]["text"] in texts else get_gold_label(t)
    )
    assert (status["phase"], status["waiting"]["votes"], status["audit"]["checked"]) == ("finished", 0, 2)
    labels, sources = project.export_labels(), {t["id"]: t["data"]["triage_source"] for t in project.list_tasks()}
    assert [(*labels[task["id"]], sources[task["id"]]) for task in skipped] == [(None, "skipped", "skipped")] * 2


def test_postponed_tasks_are_served_to_others(create_project, crowd):
    project = create_project(16)
    project.run_command("connect", "--seed-fraction", 0.1, "--votes", 1, "--audit", 0, "--error-cost", 0.5)
    for _ in range(2):
        task = crowd[1].fetch_next_task(project.id)
        crowd[1].submit(task["id"], build_result(get_gold_label(task)))
    project.run_command("sync")
    for _ in range(14):
        task_id = crowd[0].fetch_next_task(project.id)["id"]
        crowd[0].request_json("POST", f"/api/tasks/{task_id}/drafts", {"result": [], "was_postponed": True})
    assert crowd[1].fetch_next_task(project.id) is None
    project.run_command("sync")
    assert project.annotate_stream(crowd[1:2]) == 14
