"""Whose answer stands, and what the audit claims, on a real Label Studio."""

import time

import pytest

from tests.support.live_project import CHEAP_FLAGS, build_result, build_task_data, get_gold_label, get_wrong_label

pytestmark = pytest.mark.studio


def list_crowd_tasks(project):
    return [task for task in project.list_tasks() if "audit" not in task["meta"]["triage"]]


def test_editing_shown_text_drops_votes_answers_and_draws(finished_project, crowd, expert):
    project, before = finished_project, finished_project.get_paid_state()
    for task in project.list_tasks():
        project.patch_task(task, data=task["data"] | {"reviewed": True})
    project.run_command("sync")
    assert project.get_paid_state() == before

    audited = next(task for task in project.list_tasks() if "audit" in task["meta"]["triage"])
    edited = {task["id"]: get_wrong_label(task) for task in (audited, *list_crowd_tasks(project)[:2])}
    for index, (task_id, label) in enumerate(edited.items()):
        # The last edit also replaces `meta`, as a script that writes from its own database does.
        project.patch_task({"id": task_id}, data={"text": f"{label} now"}, **({"meta": {}} if index == 2 else {}))
    labels, audit = project.export_labels(), project.get_status()["audit"]
    assert [labels[task_id] for task_id in edited] == [(None, "pending")] * 3
    assert (audit["checked"], audit["delivered"]) == (2, 7)

    project.run_command("sync")
    status = project.run_to_completion(crowd[:4], [expert])
    assert {task["id"]: task["data"]["triage_label"] for task in project.list_tasks()}.items() >= edited.items()
    assert (status["phase"], status["audit"]["rounds"]) == ("finished", 2)
    assert status["votes"] == sum(not a["import_id"] for task in project.list_tasks() for a in task["annotations"])


def test_a_star_and_an_experts_update_are_expert_answers(finished_project, manager, crowd, expert):
    project, checked_count = finished_project, finished_project.get_status()["audit"]["checked"]
    starred, corrected, unstarred, *_ = list_crowd_tasks(project)
    annotation = crowd[2].submit(starred["id"], build_result(get_wrong_label(starred)))
    manager.request_json("PATCH", f"/api/annotations/{annotation['id']}/", {"ground_truth": True})
    update = {"result": build_result(get_wrong_label(corrected))}
    expert.request_json("PATCH", f"/api/annotations/{corrected['annotations'][0]['id']}/", update)
    for is_starred in True, False:
        expert.request_json(
            "PATCH", f"/api/annotations/{unstarred['annotations'][0]['id']}/", {"ground_truth": is_starred}
        )
        project.run_command("sync")
    labels = project.export_labels()
    assert [labels[task["id"]] for task in (starred, corrected)] == [
        (get_wrong_label(task), "expert") for task in (starred, corrected)
    ]
    assert labels[unstarred["id"]][1] != "expert"
    assert project.get_status()["audit"]["checked"] == checked_count


def test_only_a_star_beside_unstarred_imports_counts(create_project, crowd):
    def build_task(*stars):
        annotations = [
            {"result": build_result("Delivery" if star else "Billing"), "completed_by": user.id, "ground_truth": star}
            for user, star in zip(crowd, stars, strict=False)
        ]
        return {"data": build_task_data(0), "annotations": annotations}

    project = create_project([build_task(False, False, False, True), build_task(True, True), build_task(True)])
    project.run_command("connect", "--audit", 0)
    first, second, third = project.list_tasks()
    crowd[1].submit(third["id"], build_result("Billing"))
    time.sleep(0.1)
    crowd[0].request_json(
        "PATCH", f"/api/annotations/{third['annotations'][0]['id']}/", {"result": build_result("Delivery")}
    )
    labels = project.export_labels()
    assert labels[first["id"]] == ("Delivery", "expert")
    assert "expert" not in (labels[second["id"]][1], labels[third["id"]][1])


def test_labels_that_an_expert_imported_are_votes_to_be_checked(create_project, manager, crowd):
    data = list(map(build_task_data, range(10)))
    project = create_project(
        [
            {"data": task_data, "annotations": [{"result": build_result(get_gold_label({"data": task_data}))}]}
            for task_data in data
        ]
    )
    output = project.run_command(
        "connect", *CHEAP_FLAGS, "--audit", 3, "--experts", manager.email, "--target-accuracy", 0.5
    )
    assert "Imported labels are votes" in output
    status = project.get_status()
    assert (status["votes"], status["audit"]["lower"], status["audit"]["verdict"]) == (10, None, "not yet proved")
    project.run_command("connect", "--target-accuracy", "default")
    status = project.run_to_completion(crowd[:1], [manager])
    assert (status["phase"], status["audit"]["checked"]) == ("finished", 3)


def test_metrics_reflect_an_exclusion_while_paused_and_reverting_it_restores_them(finished_project, crowd):
    project, before = finished_project, finished_project.get_paid_state()
    project.run_command("connect", "--paused", "--excluded", crowd[0].email)
    status, sources = project.get_status(), [source for _, source in project.export_labels().values()]
    assert status["audit"]["delivered"] == status["counts"]["accepted"] == len(sources) - sources.count("pending") < 10

    project.run_command("connect", "--no-paused")
    project.run_command("sync")
    assert project.get_status()["waiting"]["votes"] > 0
    project.run_command("connect", "--excluded", "default")
    project.run_command("sync")
    assert project.get_paid_state() == before
    assert crowd[2].fetch_next_task(project.id) is None


def test_an_excluded_annotators_votes_still_count_against_the_budget(create_project, crowd):
    project = create_project()
    project.run_command("connect", *CHEAP_FLAGS, "--audit", 0, "--budget", 14)
    assert project.run_to_completion(crowd[:2], [])["cost"] == 12
    project.run_command("connect", "--excluded", crowd[0].email)
    project.run_command("sync")
    status = project.run_to_completion(crowd[1:4], [])
    assert status["cost"] == 14
    assert any("the budget cannot pay" in problem for problem in status["problems"])


def test_audit_default_restores_the_size_in_force(create_project):
    project = create_project(12)
    project.run_command("connect", "--audit", 2)
    assert "--audit 2 → 3" in project.run_command("connect", "--audit", "default")
    assert project.get_status()["settings"]["audit"] == 3
