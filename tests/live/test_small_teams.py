"""Teams of one to three finish a project with no flag that names them. The annotators are simulated."""

import secrets

import pytest

from tests.support.live_project import build_result, get_gold_label
from tests.support.servers import LabelStudio

pytestmark = pytest.mark.studio

TASK_COUNT = 10


@pytest.fixture(scope="module")
def label_studio(tmp_path_factory):
    """A Label Studio with only the manager, since the team is inferred from the organisation's members."""
    with LabelStudio(tmp_path_factory.mktemp("small-teams")) as server:
        yield server


@pytest.fixture
def invite_member(manager):
    members = []

    def invite_temporary_member():
        members.append(manager.invite_user(f"{secrets.token_hex(4)}@example.com"))
        return members[-1]

    yield invite_temporary_member
    for member in members:
        manager.request_json("DELETE", f"/api/organizations/1/memberships/{member.id}/")


@pytest.mark.parametrize(("annotator_count", "is_manager_reviewer"), [(1, True), (1, False), (2, True)])
def test_annotators_and_one_reviewer_finish(
    create_project, manager, invite_member, annotator_count, is_manager_reviewer
):
    annotators = [invite_member() for _ in range(annotator_count)]
    reviewer = manager if is_manager_reviewer else invite_member()
    project = create_project(TASK_COUNT)
    assert "no blind audit" not in project.run_command("connect")
    seed_ids = {task["id"] for task in project.list_tasks() if task["meta"]["triage"]["seed"]}
    for _ in seed_ids:
        task = annotators[0].fetch_next_task(project.id)
        annotators[0].submit(task["id"], build_result(get_gold_label(task)))
    project.run_command("sync")
    assert project.get_status()["phase"] == "routing"

    status = project.run_to_completion(annotators, [reviewer])
    assert status["phase"] == "finished"
    assert [problem for problem in status["problems"] if not problem.startswith("Webhooks")] == []
    labels, annotator_ids = project.export_labels(), {annotator.id for annotator in annotators}
    for task in project.list_tasks():
        assert labels[task["id"]][0] == get_gold_label(task)
        if task["id"] in seed_ids:  # it stayed open for the annotator who began after the first training
            assert annotator_ids <= {annotation["completed_by"] for annotation in task["annotations"]}


def test_a_lone_member_ends_short_and_the_audit_starts_with_a_reviewer(create_project, manager, invite_member):
    project = create_project(TASK_COUNT)
    output = project.run_command("connect", "--target-accuracy", 0.99, "--crowd-share", 0.7)
    assert "no blind audit" in output and "for the audit" not in output
    status = project.run_to_completion([manager], [manager])
    assert (status["phase"], status["audit"]["drawn"], status["audit"]["verdict"]) == ("short", 0, "not yet proved")
    assert any("Invite a reviewer" in problem for problem in status["problems"])
    expert_labels = {task_id: row for task_id, row in project.export_labels().items() if row[1] == "expert"}
    assert expert_labels

    status = project.run_to_completion([manager], [invite_member()])
    assert status["audit"]["checked"] > 0
    assert not any("blind audit" in problem for problem in status["problems"])
    rows = project.export_labels()
    assert expert_labels.items() <= rows.items()
    reviewed_copies = [copy for copy in project.list_copies() if copy["meta"]["triage"]["source_task"] in expert_labels]
    assert [len(copy["annotations"]) for copy in reviewed_copies] == [1] * len(expert_labels)
