"""Projects with a target, from `connect` to the proof, on the fake Label Studio."""

import json
import shutil

import pytest

from label_triage.environment import read_environment
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import require_connection
from tests.support.accounts import Account
from tests.support.faults.fake_studio import FakeLabelStudio
from tests.support.proof_project import ProofProject
from tests.support.proxy import Proxy
from tests.support.servers import NO_MODELS, TriageCli


@pytest.fixture
def studio(tmp_path, monkeypatch):
    with Proxy("http://127.0.0.1", FakeLabelStudio(3)) as server:
        triage = TriageCli(server.url, "1", tmp_path, LABEL_TRIAGE_CACHE=str(tmp_path / "cache"), **NO_MODELS)
        for name, value in triage.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("label_triage.controller.throttle.EDIT_QUIET_SECONDS", 0)
        client = LabelStudioClient(read_environment())
        client.accounts = [Account(server.url, str(number), f"user{number}@example.com") for number in (1, 2, 3)]
        yield client


@pytest.fixture
def project(studio):
    manager, annotator, expert = studio.accounts
    return ProofProject(studio, manager, [annotator], expert, 40)


def test_a_proof_survives_a_crash_a_lost_model_and_an_import(project):
    project.connect("--target-accuracy", 0.7)
    project.run_until_killed_in_draw(stored_count=2)
    status = project.run_to_proof()
    assert status["audit"]["checked"] == status["audit"]["drawn"] > 2 and status["expert_answers"] < 25
    project.assert_export_reproduces_bound(status)

    for path in project.directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
    assert project.run_to_proof()["cost"] == status["cost"]

    project.import_tasks(30)
    assert project.run_to_proof()["audit"]["delivered"] == 70


def test_a_shortfall_is_repaired(project):
    project.connect("--target-accuracy", 0.7)
    project.run_until(project.list_drawn_tasks)
    project.overruled_ids = {task["id"] for task in project.list_drawn_tasks()}
    status = project.run_to_proof()
    assert status["audit"]["wrong"] >= len(project.overruled_ids) and status["audit"]["crowd"] > 0
    project.assert_export_reproduces_bound(status)


def test_a_proof_is_repaired_when_its_draws_stop_being_blind_after_the_checkpoint(project, studio):
    project.connect("--target-accuracy", 0.7)
    project.run_to_proof()
    assert require_connection(studio, project.id).checkpoints
    for task in project.list_drawn_tasks():
        project.expert.submit(task["id"], [], skip=True)  # changes no vote and no answer
    assert project.get_status()["audit"]["verdict"] == "not yet proved"
    project.run_to_proof()


def test_a_project_whose_draws_were_all_deleted_or_edited_ends_proved(project):
    project.connect("--target-accuracy", 0.7)
    project.run_until(project.list_drawn_tasks)
    edited, *deleted = project.list_drawn_tasks()
    project.patch_task(edited, data=edited["data"] | {"text": edited["data"]["text"] + " (edited)"})
    for task in deleted:
        project.manager.request_json("DELETE", f"/api/tasks/{task['id']}/")
    project.assert_export_reproduces_bound(project.run_to_proof())


def test_class_targets_end_proved(project):
    project.connect("--target-recall", "Billing=0.7", "--target-precision", "Delivery=0.7")
    project.run_to_proof()


def test_a_target_that_is_set_after_a_fixed_audit_and_then_raised_ends_proved(project):
    project.connect("--audit", 4, "--error-cost", 0.5)
    project.run_to_completion(project.annotators, [project.expert])
    for target in 0.6, 0.85:
        project.connect("--audit", "default", "--error-cost", "default", "--target-accuracy", target)
        assert project.run_to_proof()["audit"]["lower"] >= target


def test_a_budget_that_is_too_small_ends_short_and_a_higher_one_proved(project):
    project.connect("--target-accuracy", 0.9, "--budget", 100)
    status = project.run_to_completion(project.annotators, [project.expert])
    assert status["phase"] == "short" and status["cost"] <= 100
    project.connect("--budget", "default")
    project.run_to_proof()


@pytest.mark.parametrize("stored_format", [1, 2])
@pytest.mark.parametrize("budget", [None, 49])
def test_an_upgrade_orders_no_work_on_a_project_that_finished_with_a_target(project, studio, stored_format, budget):
    """Formats 1 and 2 gave a target with no --audit a fixed-size audit, and stored no alpha."""
    project.connect("--target-accuracy", 0.8, "--audit", 10, *(["--budget", budget] if budget else []))
    assert project.run_to_completion(project.annotators, [project.expert])["phase"] == "finished"
    before, stored = project.get_paid_state(), json.loads(require_connection(studio, project.id).to_json())
    assert bool(stored["rounds"]) == (budget is None)
    del stored["settings"]["audit"]
    stored |= {"format": stored_format, "checkpoints": stored["checkpoints"] if stored_format == 2 else []}
    stored["rounds"] = [{name: value for name, value in item.items() if name != "alpha"} for item in stored["rounds"]]
    description = f"label-triage settings (change them with the connect command): {json.dumps(stored)}"
    project.manager.request_json("PATCH", f"/api/projects/{project.expert_project_id}/", {"description": description})

    project.run_command("sync")
    after = project.get_paid_state()
    assert all(after[name] == before[name] for name in ("counts", "cost", "labels", "copies"))
    assert not project.annotate_stream(project.annotators)
    assert after["phase"] == ("short" if budget and stored_format == 1 else "finished")
