"""Which predictions vote, which votes were pre-filled, and the labels and suspected errors that follow."""

from dataclasses import replace

import numpy as np
import pytest

from label_triage.controller.connector import validate_models
from label_triage.controller.context import hash_json
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.diff import compute_task_diff, compute_task_patch
from label_triage.controller.expert_tasks import build_copy
from label_triage.controller.model_labels import compute_prediction_hashes, defer_outdated_labels
from label_triage.controller.planner import Planner
from label_triage.controller.project_config import PRELABELING, compute_project_changes
from label_triage.controller.snapshot_builder import build_snapshot
from label_triage.controller.suspected_errors import find_suspected_error
from label_triage.errors import TriageError
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Decisions, Route
from tests.controller.fakes import EXPERT_ID, CachedProject


def build_training_snapshot(project):
    tasks = list(project.state.tasks.values())
    return build_snapshot(project.state, ProjectCounters(project.state), tasks, project.now, include_model_votes=True)


def get_model_labels(project, task_id):
    return {vote.version: vote.answer for vote in project.state.get_model_votes(project.state.tasks[task_id])}


def get_final_label(project, task_id):
    return project.state.get_final_label(project.state.tasks[task_id])[:2]


def select_prefill_version(project, version, **changes):
    context = project.state.context
    settings = replace(context.project, model_version=version, show_collab_predictions=True)
    project.cache.set_context(replace(context, project=settings, **changes))


def create_model_labelled_task(project, label="A"):
    task_id = project.add_task()
    project.add_prediction(task_id, "v1", label)
    project.set_decision(task_id, "accepted", label=label, confidence=0.99, requested_votes=0)
    return task_id


def test_the_latest_prediction_of_each_users_version_votes(project):
    project.add_task()
    task_id = project.add_task()
    for version, label in [("v1", "A"), (None, "A"), ("label-triage 0123", "A"), ("crowd", "A"), ("v2", "unknown")]:
        project.add_prediction(task_id, version, label)
    project.add_prediction(task_id, "v1", "B", score=7)
    votes = build_training_snapshot(project).model_votes
    assert (votes.names, votes.task_ids.tolist()) == (("", "v1"), [task_id, task_id])
    assert (votes.model.tolist(), votes.answer.tolist()) == ([1, 0], [1, 0])
    np.testing.assert_array_equal(votes.score, [7, np.nan])


def test_models_restricts_the_voters_except_the_llm():
    project = CachedProject(models=("v2",), llm="small")
    task_id = project.add_task()
    for version in "v1", "v2", "llm:small", "llm:other":
        project.add_prediction(task_id, version, "A")
    assert get_model_labels(project, task_id).keys() == {"v2", "llm:small"}


def test_models_rejects_only_a_newly_named_unknown_version():
    with pytest.raises(TriageError, match=r"--models names 'v3'.*its versions are 'v1', 'v2'"):
        validate_models(Settings(), Settings(models=("v1", "v3")), {"v2", "v1"})
    validate_models(Settings(models=("deleted",)), Settings(models=("deleted", "llm:small"), llm="small"), ())


def test_a_prediction_applies_only_to_the_content_that_it_was_made_on(project):
    task_id = project.add_task("first")
    project.add_prediction(task_id, "v1", "A")
    project.patch_task(task_id, data={"text": "second"})
    project.add_prediction(task_id, "v2", "B")
    assert get_model_labels(project, task_id) == {"v2": "B"}
    project.patch_task(task_id, data={"text": "first"})
    assert get_model_labels(project, task_id) == {"v1": "A"}


def test_predictions_change_the_training_hash_but_not_the_checkpoint(project):
    task_id = project.add_task()
    project.add_annotation(task_id, 2, "A")
    project.add_prediction(task_id, "label-triage 0123", "A")
    planner = Planner(project.cache)
    released_hash = hash_json([task_id, project.state.tasks[task_id].history.content, None, [(2, "A")], None, False])
    assert planner.counters.counts.training_data_hash == released_hash
    project.add_prediction(task_id, "v1", "A")
    planner.counters.update([task_id])
    assert planner.counters.counts.training_data_hash != released_hash
    assert planner.checkpoint == hash_json([project.state.context.routing_config_hash, released_hash])


def test_prefills_come_from_the_parent_prediction_or_the_projects_settings(project):
    task_id = project.add_task()
    project.add_annotation(task_id, 2, "A")
    assert build_training_snapshot(project).votes.prefill is None
    parent_id = project.add_prediction(task_id, "v1", "A")
    project.add_prediction(task_id, "v2", "B")
    project.add_annotation(task_id, 3, "A", parent_prediction=parent_id, lead_time=1.5)
    project.add_annotation(task_id, 4, "A")
    project.add_annotation(task_id, 5, "A", updated_by=None)
    votes = build_training_snapshot(project).votes
    assert votes.prefill.tolist() == [NO_ANSWER, 0, NO_ANSWER, NO_ANSWER]
    np.testing.assert_array_equal(votes.lead_seconds, [np.nan, 1.5, np.nan, np.nan])
    select_prefill_version(project, "v2")
    assert build_training_snapshot(project).votes.prefill.tolist() == [NO_ANSWER, 0, 1, NO_ANSWER]


@pytest.mark.parametrize(("version", "has_unversioned", "is_kept"), [("v1", 0, 1), ("", 1, 1), ("", 0, 0)])
def test_prelabeling_stays_on_while_it_shows_the_users_predictions(project, version, has_unversioned, is_kept):
    select_prefill_version(project, version, has_unversioned_predictions=has_unversioned)
    assert (PRELABELING not in compute_project_changes(project.state.context)) == is_kept


def test_an_experts_copy_has_no_prediction():
    project = CachedProject(min_votes=0)
    task = project.state.tasks[create_model_labelled_task(project)]
    assert build_copy(project.state, task, str).keys() == {"data", "meta"}


class TestModelLabels:
    @pytest.fixture
    def project(self):
        return CachedProject(min_votes=0)

    def test_is_published_leaves_the_stream_and_can_be_audited(self, project):
        task = project.state.tasks[create_model_labelled_task(project)]
        patch = compute_task_patch(project.state, task)
        assert (patch["overlap"], patch["is_labeled"], patch["data"]["triage_source"]) == (0, True, "model")
        unit = project.state.build_audit_unit(task)
        assert (unit.label, unit.answered) == ("A", False)

    def test_a_deferred_task_is_not_served(self, project):
        task_id = project.add_task()
        project.set_decision(task_id, "crowd", requested_votes=0)
        patch = compute_task_patch(project.state, project.state.tasks[task_id])
        assert (patch["overlap"], patch["is_labeled"]) == (0, True)
        assert not ProjectCounters(project.state).awaited_ids

    @pytest.mark.parametrize(("label", "expected"), [("A", ("crowd", "A")), ("B", ("pending", None))])
    def test_a_later_vote(self, project, label, expected):
        task_id = create_model_labelled_task(project)
        project.add_annotation(task_id, 2, label)
        assert get_final_label(project, task_id) == expected

    def test_changed_or_deleted_predictions_defer_it_until_the_next_training(self, project):
        task_ids = _, confirmed_id, changed_id, deleted_id = [create_model_labelled_task(project) for _ in range(4)]
        trained_hashes = compute_prediction_hashes(project.state, project.state.tasks.values())
        project.add_prediction(confirmed_id, "v2", "A")
        project.add_prediction(changed_id, "v1", "B")
        project.patch_task(deleted_id, predictions=[])
        assert [get_final_label(project, id_)[0] for id_ in task_ids] == ["model", "model", "pending", "pending"]
        estimates = np.zeros(4)
        proposal = Decisions(np.full(4, Route.ACCEPTED), np.zeros(4, int), ["A"] * 4, *[estimates] * 3, [""] * 4)
        tasks, snapshot = list(project.state.tasks.values()), build_training_snapshot(project)
        decisions = defer_outdated_labels(project.state, tasks, snapshot, proposal, trained_hashes)
        assert decisions.route.tolist() == [Route.ACCEPTED] * 2 + [Route.CROWD] * 2
        assert not decisions.requested_votes.any()

    def test_is_withdrawn_when_min_votes_is_raised(self, project):
        task_id, context = create_model_labelled_task(project), project.state.context
        project.cache.set_context(replace(context, connection=context.connection.copy_with(settings=Settings())))
        assert get_final_label(project, task_id) == ("pending", None)


class TestSuspectedErrors:
    @pytest.mark.parametrize(
        ("route", "label", "confidence", "expected"),
        [
            ("accepted", "A", 0.95, None),
            ("accepted", "A", 0.7, ("A", 0.3)),
            ("accepted", "B", 0.9, ("A", 0.9)),
            ("expert", "B", 0.4, ("A", 0.6)),
            ("crowd", None, None, None),
        ],
    )
    def test_suspicion_of_the_first_vote(self, project, route, label, confidence, expected):
        task_id = project.add_task()
        project.add_prediction(task_id, "v1", "B")
        project.add_annotation(task_id, 2, "A")
        project.add_annotation(task_id, 3, "B")
        project.set_decision(task_id, route, label=label, confidence=confidence)
        assert find_suspected_error(project.state, project.state.tasks[task_id]) == expected

    def test_a_models_label_stays_the_original_after_people_have_checked_it(self):
        project = CachedProject(min_votes=0, experts=(str(EXPERT_ID),))
        task_id = create_model_labelled_task(project)
        project.add_annotation(task_id, 2, "B")
        project.add_annotation(task_id, EXPERT_ID, "B")
        assert find_suspected_error(project.state, project.state.tasks[task_id]) == ("A", 1)

    def test_the_field_is_written_with_the_record(self, project):
        task_id = project.add_task()
        project.add_annotation(task_id, 2, "A")
        project.set_decision(task_id, "accepted", label="A", confidence=0.6)
        assert "triage_suspicion" not in compute_task_diff(project.state, project.state.tasks[task_id]).bulk_values
        patch = compute_task_patch(project.state, project.state.tasks[task_id])
        assert (patch["data"]["triage_suspicion"], "meta" in patch) == (0.4, True)
        project.patch_task(task_id, is_own_write=True, **patch)
        assert compute_task_diff(project.state, project.state.tasks[task_id]) is None
