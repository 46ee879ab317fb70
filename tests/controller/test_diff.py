import pytest

from label_triage.controller.diff import WritePriority, compute_annotation_diff, compute_task_diff, compute_task_patch
from label_triage.controller.expert_tasks import compute_copy_diff
from tests.controller.fakes import EXPERT_ID


@pytest.mark.parametrize(
    ("route", "values", "overlap"),
    [
        ("accepted", {"label": "A"}, (1, True)),
        ("crowd", {"requested_votes": 3}, (3, False)),
        ("expert", {}, (0, True)),
    ],
)
def test_one_patch_brings_a_task_in_line(project, route, values, overlap):
    task_id = project.add_task()
    project.add_annotation(task_id, 2, "A")
    project.set_decision(task_id, route, **values)
    assert compute_task_diff(project.state, project.state.tasks[task_id]) == (WritePriority.ROUTING, {})
    patch = compute_task_patch(project.state, project.state.tasks[task_id])
    assert (patch["overlap"], patch["is_labeled"], patch["data"].get("triage_label")) == (*overlap, values.get("label"))
    project.patch_task(task_id, is_own_write=True, **patch)
    assert compute_task_diff(project.state, project.state.tasks[task_id]) is None


def test_a_first_record_is_a_detail_whose_fields_can_go_in_bulk(project):
    task_id = project.add_task()
    project.set_decision(task_id, "crowd", difficulty=0.1)
    expected = WritePriority.DETAIL, {"triage_route": "crowd", "triage_difficulty": 0.1}
    assert compute_task_diff(project.state, project.state.tasks[task_id]) == expected


def test_the_standing_expert_answer_is_published_once_and_replaced(project):
    task_id = project.add_task()
    copy_id = project.add_task(source_id=task_id)
    answer_id = project.add_annotation(copy_id, EXPERT_ID, "A")
    deleted_ids, created = compute_annotation_diff(project.state, project.state.tasks[task_id])
    assert (deleted_ids, created["import_id"], created["completed_by"]) == ([], -answer_id, EXPERT_ID)
    published_id = project.add_annotation(task_id, EXPERT_ID, "A", import_id=-answer_id, ground_truth=True)
    assert compute_annotation_diff(project.state, project.state.tasks[task_id]) == ([], None)
    assert project.get_vote_labels(task_id) == []

    project.add_annotation(copy_id, EXPERT_ID, "B")
    deleted_ids, created = compute_annotation_diff(project.state, project.state.tasks[task_id])
    assert (deleted_ids, created["result"][0]["value"]["choices"]) == ([published_id], ["B"])


def test_a_duplicate_copy_and_a_copy_of_replaced_content_are_deleted(project):
    task_id = project.add_task()
    first_id, second_id = project.add_task(source_id=task_id), project.add_task(source_id=task_id)
    project.set_decision(task_id, "expert")
    assert compute_copy_diff(project.state, task_id, str) == ([second_id], {})
    project.patch_task(task_id, data={"text": "edited"})
    assert compute_copy_diff(project.state, task_id, str) == ([first_id, second_id], {})
