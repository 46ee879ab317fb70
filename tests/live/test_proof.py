"""A target is proved on the real Label Studio. tests/controller/test_proof_loop.py has each variant by itself."""

import pytest

from tests.support.proof_project import ProofProject

pytestmark = pytest.mark.studio


def test_a_target_ends_proved_after_a_crash_an_import_lost_draws_and_a_shortfall(studio, manager, crowd, expert):
    project = ProofProject(studio, manager, crowd[:1], expert, 26)
    project.connect("--target-accuracy", 0.7, "--annotators", crowd[0].email)
    project.run_until_killed_in_draw(stored_count=1)
    assert len(project.list_drawn_tasks()) == 1
    first = project.run_to_proof()
    assert first["audit"]["checked"] == first["audit"]["drawn"] > 1
    project.assert_export_reproduces_bound(first)

    project.import_tasks(22)
    project.run_until(lambda: len(project.list_drawn_tasks()) > first["audit"]["drawn"])
    *drawn, edited, deleted = project.list_drawn_tasks()
    project.patch_task(edited, data=edited["data"] | {"text": edited["data"]["text"] + " (edited)"})
    manager.request_json("DELETE", f"/api/tasks/{deleted['id']}/")
    project.overruled_ids = {task["id"] for task in drawn}
    status = project.run_to_proof()
    audit = status["audit"]
    assert (audit["delivered"], audit["checked"]) == (47, audit["drawn"] - 2) and audit["lower"] >= 0.7
    assert status["counts"]["expert"] > first["counts"]["expert"]
    project.assert_export_reproduces_bound(status)
