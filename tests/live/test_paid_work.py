"""Paid work survives what users do to their tasks, projects and settings, on a real Label Studio."""

import json
import re
import shutil
from pathlib import Path

import httpx
import pytest

from label_triage.environment import read_environment
from label_triage.errors import TriageError
from label_triage.studio.client import LabelStudioClient
from tests.support.live_project import CHEAP_FLAGS, CONFIG, LiveProject, get_gold_label, get_wrong_label
from tests.support.proxy import Trap
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli, wait_until

pytestmark = pytest.mark.studio
FORMAT_1_PROJECTS = json.loads((Path(__file__).parent / "fixtures/format_1.json").read_text())


def test_meta_descriptions_views_and_experts_can_be_replaced(finished_project, studio, manager, crowd):
    project, before = finished_project, finished_project.get_paid_state()

    def assert_nothing_is_lost():
        shutil.rmtree(studio.environment.directory / f"project-{project.id}")  # the model too
        project.run_command("sync")
        assert project.get_paid_state() == before

    for task in project.list_tasks() + project.list_copies():
        project.patch_task(task, meta={"batch": 7})
    assert project.get_paid_state() == before
    assert_nothing_is_lost()
    assert all(task["meta"].keys() == {"batch", "triage"} for task in project.list_tasks() + project.list_copies())

    manager.request_json("PATCH", f"/api/projects/{project.expert_project_id}/", {"description": ""})
    for view in manager.request_json("GET", "/api/dm/views/", project=project.id):
        manager.request_json("DELETE", f"/api/dm/views/{view['id']}/")
    assert "connected already" in project.run_command("connect")
    assert_nothing_is_lost()

    project.run_command("connect", "--experts", crowd[4].email)
    assert_nothing_is_lost()
    assert not manager.request_json("GET", "/api/label_links/")["results"]  # or the editor would download the backup


def test_labels_survive_disconnect_and_connect_resumes(finished_project, crowd):
    project, before = finished_project, finished_project.get_paid_state()
    project.run_command("disconnect")
    tasks = project.list_tasks()
    assert all(not task["meta"] and task["data"].keys() == {"text", "triage_label", "triage_source"} for task in tasks)
    shown = {task["id"]: (task["data"]["triage_label"], task["data"]["triage_source"]) for task in tasks}
    assert shown == project.export_labels() == before["labels"]
    assert "It resumes" in project.run_command("connect")
    project.run_command("sync")
    assert project.get_paid_state() == before
    assert crowd[2].fetch_next_task(project.id) is None


def test_label_studios_own_export_has_every_final_label(create_project, manager, crowd, expert):
    project = create_project(6)
    project.run_command(
        "connect", "--seed-fraction", 0.3, "--votes", 1, "--audit", 0, "--error-cost", 1000, "--expert-cost", 0.1
    )
    unvoted_id = project.list_tasks()[-1]["id"]
    project.annotate_stream(crowd[:1], choose_label=lambda t: None if t["id"] == unvoted_id else get_wrong_label(t))
    assert project.run_to_completion([], [expert])["phase"] == "finished"
    skip = next(annotation for annotation in project.list_tasks()[-1]["annotations"] if annotation["was_cancelled"])
    manager.request_json("DELETE", f"/api/annotations/{skip['id']}/")

    exported = manager.request_json("GET", f"/api/projects/{project.id}/export", exportType="JSON")
    assert len(exported) == 6
    for task in exported:
        (answer,) = (annotation for annotation in task["annotations"] if annotation["ground_truth"])
        labels = task["data"]["triage_label"], task["meta"]["triage"]["label"], *answer["result"][0]["value"]["choices"]
        assert labels == (get_gold_label(task),) * 3
        assert (task["data"]["triage_source"], answer["completed_by"]) == ("expert", expert.id)

    labels = project.export_labels()
    retracted = next(copy for copy in project.list_copies() if copy["annotations"])
    manager.request_json("DELETE", f"/api/annotations/{retracted['annotations'][0]['id']}/")
    project.run_command("sync")
    assert sum(a["ground_truth"] for task in project.list_tasks() for a in task["annotations"]) == 5
    project.run_to_completion([], [expert])
    manager.request_json("DELETE", f"/api/projects/{project.expert_project_id}/")
    project.run_command("sync")
    assert (project.export_labels(), project.list_copies()) == (labels, [])


def test_no_edit_is_lost_during_concurrent_service_writes(create_project, triage):
    def list_record_flags():
        return ["triage" in task["meta"] for task in project.manager.list_tasks(project.id, include="id,meta")]

    project = create_project(40)
    triage.variables |= {"LABEL_TRIAGE_INTERVAL": "1"}
    task_ids = [task["id"] for task in project.list_tasks()]
    with triage.serve() as server:
        project.manager.request_json("POST", "/api/ml/", {"project": project.id, "url": server.url})
        wait_until(lambda: any(list_record_flags()), "the first write", every=0.05)
        for round_index in range(2):
            # Triage writes in order of id too. The first edit is far from it, since nothing announces that one.
            for task_id in task_ids[-1], *task_ids[:-1]:
                fields = {"data": {"text": f"Billing ticket {task_id}", "round": round_index}}
                project.patch_task({"id": task_id}, **fields, meta={"round": round_index})
            rounds = [(task["data"].get("round"), task["meta"].get("round")) for task in project.list_tasks()]
            assert rounds == [(round_index, round_index)] * len(task_ids)
        assert not all("triage_route" in task["data"] for task in project.list_tasks())
        wait_until(lambda: all(list_record_flags()), "the held writes", every=1)


def test_a_newer_format_is_refused_and_left_as_it_is(create_project, manager):
    project = create_project(3)
    project.run_command("connect")
    first, second, _ = project.list_tasks()
    meta = {"triage": first["meta"]["triage"] | {"format": 99, "route": "model", "weight": 2}}
    project.patch_task(first, meta=meta)
    project.patch_task(second, meta={})
    for command in (
        project.export_labels,
        lambda: project.run_command("sync"),
        lambda: project.run_command("disconnect"),
    ):
        with pytest.raises(TriageError, match=f"task {first['id']} was stored by a newer label-triage"):
            command()
    assert [task["meta"] == meta for task in project.list_tasks() if task["meta"]] == [True, False, False]

    path = f"/api/projects/{project.expert_project_id}/"
    description = re.sub(r'"format": \d+', '"format": 99', manager.request_json("GET", path)["description"])
    description = description.replace('"settings": {', '"settings": {"min_votes": 0')
    manager.request_json("PATCH", path, {"description": description})
    for command in "connect", "sync", "status":
        with pytest.raises(TriageError, match="newer label-triage"):
            project.run_command(command)
    assert manager.request_json("GET", path)["description"] == description


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_repeated_creation_leaves_one_expert_project(create_project, proxy, is_answered):
    def create_twice(forward):
        forward()
        response = forward()
        return response if is_answered else httpx.Response(500, json={"detail": "database is locked"})

    project = create_project(2)
    proxy.traps.append(Trap("POST /api/projects/", create_twice))
    project.run_command("connect", "--dry-run")
    project.run_command("connect")
    assert project.get_status()["expert_project"] == project.expert_project_id


def test_a_reply_with_no_date_header_is_read(create_project, proxy, crowd):
    def remove_date(forward):
        response = forward()
        del response.headers["date"]
        return response

    project = create_project(5)
    proxy.traps.append(Trap("", remove_date, times=float("inf")))
    project.run_command("connect", *CHEAP_FLAGS, "--audit", 0)
    assert project.run_to_completion(crowd[:2], [])["phase"] == "finished"


def test_a_file_uploaded_before_the_config_keeps_its_field_name(studio, manager):
    project_id = manager.request_json("POST", "/api/projects/", {"title": "Lines"})["id"]
    manager.upload_files(project_id, {"lines.txt": b"Billing one\nDelivery two"})
    manager.request_json("PATCH", f"/api/projects/{project_id}/", {"label_config": CONFIG})
    project = LiveProject(studio, manager, [], project_id)
    project.run_command("connect")
    assert all(task["data"]["triage_route"] for task in project.list_tasks())
    project.run_command("disconnect")
    manager.request_json("PATCH", f"/api/projects/{project_id}/", {"label_config": CONFIG.replace("$text", "$line")})
    assert [task["data"] for task in project.list_tasks()] == [{"line": "Billing one"}, {"line": "Delivery two"}]


def load_format_1_projects(manager, users):
    """Recreate the fixture's projects. Their records depend on ids, so the Label Studio must be new."""
    stored = [fixture[name] for name in ("project", "expert_project") for fixture in FORMAT_1_PROJECTS.values()]
    for project in stored:
        tasks = [{"data": task["data"], "meta": task["meta"]} for task in project["tasks"]]
        assert manager.request_json("POST", "/api/projects/", project["settings"])["id"] == project["id"]
        manager.add_tasks(project["id"], tasks)
        for view in project["views"]:
            manager.request_json("POST", "/api/dm/views/", {"project": project["id"], "data": view})
        for created, task in zip(manager.list_tasks(project["id"]), project["tasks"], strict=True):
            for annotation in task["annotations"]:
                users[annotation["completed_by"]].submit(created["id"], annotation["result"])
            if (task["overlap"], task["is_labeled"]) != (1, bool(task["annotations"])):
                manager.request_json(
                    "PATCH", f"/api/tasks/{created['id']}/", {k: task[k] for k in ("overlap", "is_labeled")}
                )


def test_format_1_projects_load_without_data_loss(tmp_path, monkeypatch):
    with LabelStudio(tmp_path) as server:
        emails = [*(f"annotator{number}@example.com" for number in range(1, 6)), "expert@example.com"]
        *crowd, expert = users = list(map(server.manager.invite_user, emails))
        load_format_1_projects(server.manager, {user.id: user for user in users})
        triage = TriageCli(server.url, server.token, tmp_path, LABEL_TRIAGE_CACHE=str(tmp_path / "cache"), **NO_MODELS)
        for name, value in triage.variables.items():
            monkeypatch.setenv(name, value)
        for name, fixture in FORMAT_1_PROJECTS.items():
            project = LiveProject(LabelStudioClient(read_environment()), server.manager, [], fixture["project"]["id"])
            expected, copy_project_id = fixture["status"], fixture["expert_project"]["id"]
            labels = {task_id: (label, source) for task_id, label, source in fixture["labels"]}
            assert project.export_labels() == labels
            assert project.get_status()["audit"].items() >= expected["audit"].items()
            project.run_command("sync")
            status = project.get_status()
            assert (status["cost"], status["audit"]["checked"]) == (expected["cost"], expected["audit"]["checked"])
            if name == "finished":
                assert project.export_labels() == labels
                assert status["audit"].items() >= expected["audit"].items()
                assert status["phase"] == "finished" and not crowd[3].fetch_next_task(project.id)
                assert not expert.fetch_next_task(copy_project_id)
            source_ids = [copy["meta"]["triage"]["source_task"] for copy in server.manager.list_tasks(copy_project_id)]
            assert len(source_ids) == len(set(source_ids)) and status["audit"]["drawn"] == expected["audit"]["drawn"]
