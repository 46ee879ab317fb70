"""`connect`, `sync`, `status`, `doctor` and `disconnect` on a real Label Studio."""

import re

import pytest

from label_triage.errors import TriageError
from tests.support.job import Job
from tests.support.live_project import run_cli
from tests.support.servers import LabelStudio, TriageCli, find_free_port, wait_until
from tests.support.tickets import build_ticket_dataset

pytestmark = pytest.mark.studio


def test_invalid_input_prints_one_error_and_writes_nothing(studio, proxy, manager, monkeypatch):
    project = Job(manager, build_ticket_dataset(5)).project
    nothing = manager.create_project("Nothing", '<View><Text name="text" value="$text"/></View>')
    unreachable = f"http://127.0.0.1:{find_free_port()}"
    for variables, args, cause in [
        ({"LABEL_STUDIO_URL": unreachable}, [project], "cannot be reached"),
        ({"LABEL_STUDIO_URL": f"{proxy.url}/projects"}, [project], "does not answer as Label Studio does"),
        ({"LABEL_STUDIO_URL": "localhost:8080"}, [project], "LABEL_STUDIO_URL"),
        ({"LABEL_STUDIO_API_KEY": "0" * 40}, [project], "wrong, expired or revoked"),
        ({"LABEL_STUDIO_API_KEY": ""}, [project], "is not set"),
        ({}, [99999], "no project 99999"),
        ({}, [nothing], "asks nothing"),
        ({}, [project, "--seed-fraction", 2], "--seed-fraction"),
        ({}, [project, "--experts", "nobody@example.com"], "no account here"),
        ({}, [project, "--expert-project", project], "in use by triage"),
    ]:
        with monkeypatch.context() as changed, pytest.raises(TriageError, match=cause) as error:
            for name, value in variables.items():
                changed.setenv(name, value)
            run_cli("connect", *args)
        assert "\n" not in str(error.value) and manager.token not in str(error.value)
    output = run_cli("connect", project, "--dry-run")
    assert "Seed: 1 random" in output and "Expected total cost" in output and "with experts alone" in output
    assert proxy.writes == []
    with pytest.raises(TriageError, match="finds no label-triage backend"):
        run_cli("connect", project, "--backend-url", unreachable)
    assert len(manager.request_json("GET", "/api/projects/")["results"]) == 2 and not manager.request_json(
        "GET", "/api/dm/views/"
    )


def get_project_resources(manager, project):
    settings = manager.request_json("GET", f"/api/projects/{project}/")
    names = "maximum_annotations", "sampling", "show_overlap_first", "show_collab_predictions", "model_version"
    fields = "data", "overlap", "is_labeled", "predictions"
    return {
        "settings": {name: settings[name] for name in names},
        "tasks": [[task["meta"] or {}, *map(task.get, fields)] for task in manager.list_tasks(project)],
        **{
            name: manager.request_json("GET", f"/api/{name}/", project=project)
            for name in ("ml", "webhooks", "dm/views")
        },
    }


def test_model_page_connects_a_project_and_disconnect_restores_it(studio, triage, manager, crowd):
    job = Job(manager, build_ticket_dataset(10), maximum_annotations=2, sampling="Uniform sampling")
    manager.request_json("PATCH", f"/api/tasks/{job.tasks[3]}/", {"overlap": 4, "meta": {"batch": 7}})
    vote = crowd[0].submit(job.tasks[0], job.build_result("Billing", {"data": {}}))
    before = get_project_resources(manager, job.project)
    with triage.serve() as server:
        backend = manager.request_json("POST", "/api/ml/", {"project": job.project, "url": server.url, "title": "Mine"})
        wait_until(
            lambda: all("triage" in task["meta"] for task in manager.list_tasks(job.project)), "records", every=1
        )
        assert not manager.request_json("GET", f"/api/projects/{job.project}/")[
            "model_version"
        ]  # or each "next" would wait
        assert "No setting changes" in run_cli("connect", job.project)
        found = run_cli("doctor", job.project)
        assert "FAIL" not in found and found.count("A test event arrived") == 2, found
        manager.request_json("POST", f"/api/ml/{backend['id']}/train")
        retrieve = {"selectedItems": {"all": True, "excluded": []}}
        manager.request_json("POST", "/api/dm/actions", retrieve, id="retrieve_tasks_predictions", project=job.project)
        assert (
            manager.request_json("GET", "/api/predictions/", project=job.project) == []
        )  # no task has a difficulty yet
        assert re.search(r"Phase +seed.*\nTasks +10: 2 seed, 8 crowd.*\nSpent +1 votes", run_cli("status", job.project))

        run_cli("disconnect", job.project)
        assert get_project_resources(manager, job.project) == before
    assert manager.request_json("GET", f"/api/annotations/{vote['id']}/")["result"] == vote["result"]
    with pytest.raises(TriageError, match="is not connected"):
        run_cli("status", job.project)


def test_connect_and_sync_are_idempotent_and_report_too_few_annotators(studio, proxy, manager, crowd):
    job = Job(manager, build_ticket_dataset(8))
    user_values = manager.create_project("Our experts", job.config, description="Ask Ada.")
    flags = "--seed-fraction", 0.25, "--votes", 7, "--expert-project", user_values
    assert "cannot finish with 6 annotators" in run_cli("connect", job.project, *flags)
    assert manager.request_json("GET", f"/api/projects/{user_values}/")["description"].startswith("Ask Ada.")
    proxy.request_log.clear()
    run_cli("connect", job.project, *flags)
    run_cli("sync", job.project)
    assert proxy.writes == ["POST /api/ml/"]  # which Label Studio refuses, since no backend is running
    assert f"label-triage connect {job.project} --votes 6" in run_cli("status", job.project)


def test_default_label_studio_rejects_the_backend_and_the_error_names_the_fix(tmp_path):
    unreachable = f"http://127.0.0.1:{find_free_port()}"
    with LabelStudio(tmp_path, variables={}) as server:
        triage, project = (
            TriageCli(server.url, server.token, tmp_path),
            Job(server.manager, build_ticket_dataset(5)).project,
        )
        assert "ML_BLOCK_LOCAL_IP=false" in triage.run("connect", project, "--backend-url", unreachable).stdout
        assert all(task["data"]["triage_route"] for task in server.manager.list_tasks(project))
