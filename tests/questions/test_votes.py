"""Selection of votes from a task's annotations."""

from dataclasses import fields

from label_triage.controller.context import Context
from label_triage.controller.state import ProjectState
from label_triage.controller.task import parse_task
from label_triage.settings import Settings
from label_triage.studio.connection import Connection
from label_triage.studio.projects import Member, Project
from tests.questions.configs import QUESTION_CONFIGS, build_entry

TIMESTAMP_TEMPLATE = "2024-01-01T00:00:0{}Z"


def build_annotation(annotator, choice, second=0, **overrides):
    raw_annotation = {
        "completed_by": annotator,
        "result": [build_entry(choices=[choice])],
        "updated_at": TIMESTAMP_TEMPLATE.format(second),
    }
    raw_annotation |= {"created_at": raw_annotation["updated_at"], "updated_by": 1, "import_id": None}
    return raw_annotation | {"was_cancelled": False, "ground_truth": False} | overrides


def parse_answers(*annotations, experts=(), **overrides):
    """Return the task's votes as (annotator, answer) pairs, and the expert answer."""
    project = Project(
        **dict.fromkeys(field.name for field in fields(Project)) | {"label_config": QUESTION_CONFIGS["single choice"]}
    )
    connection = Connection(
        project=1, expert_project=2, settings=Settings(experts=experts), manager=1, restore={}, config=0
    )
    state = ProjectState(
        Context(project, connection, {user_id: Member(user_id, f"{user_id}@example.com") for user_id in (1, 2, 3)})
    )
    raw_task = {
        "id": 1,
        "data": {"text": ""},
        "meta": {},
        "overlap": 1,
        "is_labeled": True,
        "updated_at": TIMESTAMP_TEMPLATE.format(9),
    }
    raw_task |= {
        "annotations": [annotation | {"id": index} for index, annotation in enumerate(annotations)],
        "total_annotations": 1,
    }
    task = parse_task(raw_task | overrides, state.context)
    expert_answer = state.get_expert_answer(task)
    return [(vote.annotator, vote.answer) for vote in state.get_votes(task)], expert_answer and expert_answer.answer


def test_a_skip_is_not_a_vote_even_with_a_result_on_a_labelled_task():
    assert parse_answers(build_annotation(2, "A", was_cancelled=True)) == ([], None)


def test_a_ground_truth_annotation_is_a_vote_unless_its_author_is_an_expert():
    ground_truth_annotations = build_annotation(2, "A", ground_truth=True), build_annotation(3, "B", ground_truth=True)
    assert parse_answers(*ground_truth_annotations) == ([(2, "A"), (3, "B")], None)
    assert parse_answers(*ground_truth_annotations, experts=("3@example.com",)) == ([(2, "A")], "B")


def test_drafts_and_predictions_are_not_votes():
    non_votes = {
        "drafts": [build_annotation(3, "B")],
        "predictions": [build_annotation(None, "C") | {"id": 1, "model_version": "v1", "score": None}],
        "draft_exists": True,
    }
    assert parse_answers(build_annotation(2, "A"), **non_votes) == ([(2, "A")], None)


def test_only_an_annotators_latest_answer_counts_in_either_completed_by_format():
    assert parse_answers(build_annotation(2, "A"), build_annotation({"id": 2, "email": "2@example.com"}, "B", 1)) == (
        [(2, "B")],
        None,
    )
    # The first annotation was edited later.
    assert parse_answers(build_annotation(2, "A", 5), build_annotation(2, "B", 1)) == ([(2, "A")], None)
    assert parse_answers(build_annotation(2, "A"), build_annotation(2, "B", 1, was_cancelled=True)) == (
        [(2, "A")],
        None,
    )
