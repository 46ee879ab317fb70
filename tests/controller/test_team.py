"""Who is awaited, when the seed is complete, and what a lone member's answers count as."""

from dataclasses import replace

import pytest

from label_triage.controller import availability
from label_triage.controller.connector import _apply_settings, validate_settings
from label_triage.controller.context import hash_json
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.diagnostics import find_problems
from label_triage.controller.overlap import compute_extra_overlaps
from label_triage.controller.seed_sample import find_unfinished_seed_tasks, plan_seed_draw
from label_triage.controller.snapshot_builder import build_snapshot
from label_triage.errors import TriageError
from label_triage.studio.projects import Member
from tests.controller.fakes import MANAGER_ID, CachedProject


class TeamProject(CachedProject):
    """One seed task and one other task, in an organisation of the users 1 to `member_count`."""

    def __init__(self, member_count, **settings):
        super().__init__(**settings)
        self.set_member_count(member_count)
        self.seed_id, self.other_id = self.add_task(), self.add_task()
        draw = plan_seed_draw(self.state, self.counters).model_copy(update={"cut": 1.0, "through": self.seed_id})
        self.update_connection(seed=draw.model_copy(update={"fraction": 0.0}), seeded=False, webhooks=True)
        self.set_decision(self.seed_id, "seed", seed=True, requested_votes=draw.votes)

    @property
    def counters(self):
        return ProjectCounters(self.state)

    @property
    def is_seed_complete(self):
        return not find_unfinished_seed_tasks(self.state, self.counters, self.now)

    def set_member_count(self, member_count):
        members = {user_id: Member(user_id, f"{user_id}@example.com") for user_id in range(1, member_count + 1)}
        self.cache.set_context(replace(self.state.context, members=members))

    def update_connection(self, **changes):
        self.cache.set_context(replace(self.state.context, connection=self.state.connection.copy_with(**changes)))

    def add_seed_votes(self, *user_ids):
        for user_id in user_ids:
            self.add_annotation(self.seed_id, user_id, "A")

    def add_expert_answer(self, user_id):
        self.add_annotation(self.add_task(source_id=self.other_id), user_id, "B")

    def get_problems(self):
        return " ".join(find_problems(self.state, self.counters, self.now))

    def get_available_counts(self):
        tasks = list(self.state.tasks.values())
        return build_snapshot(self.state, self.counters, tasks, self.now).available_annotators.tolist()

    def find_departed_ids(self, is_trained=True):
        return set(availability.find_departures(self.counters, self.now, is_trained=is_trained))


@pytest.mark.parametrize(
    ("member_count", "voter_ids"),
    [(1, [1]), (2, [2]), (2, [1]), (3, [2]), (3, [2, 3]), (3, [1, 2]), (4, [2, 3]), (9, [2, 3])],
)
def test_the_seed_is_complete_once_a_small_team_has_voted(member_count, voter_ids):
    project = TeamProject(member_count)
    assert not project.is_seed_complete
    project.add_seed_votes(*voter_ids)
    assert project.is_seed_complete


def test_the_seed_waits_for_an_annotator_who_has_begun():
    project = TeamProject(4)
    project.add_annotation(project.other_id, 4, "A")
    project.add_seed_votes(2, 3)
    assert not project.is_seed_complete


@pytest.mark.parametrize(("member_count", "settings"), [(6, {}), (4, {"experts": ("4",)})])
def test_the_first_of_several_annotators_completes_the_seed_only_when_out_of_tasks(member_count, settings):
    project = TeamProject(member_count, **settings)
    project.add_seed_votes(2)
    assert not project.is_seed_complete
    assert "--annotators 2@example.com`" in project.get_problems()
    project.add_annotation(project.other_id, 2, "A")
    assert project.is_seed_complete and not project.get_problems()


def test_the_wait_for_optional_annotators_ends_after_the_inactivity_timeout():
    project = TeamProject(6, patience=1)
    project.add_seed_votes(2)
    project.now += 3600
    assert project.is_seed_complete


@pytest.mark.parametrize("settings", [{"votes": 2}, {"annotators": ("2", "3@example.com")}])
def test_explicit_settings_make_a_member_who_has_not_voted_required(settings):
    project = TeamProject(3, **settings)
    project.add_seed_votes(2)
    project.add_annotation(project.other_id, 2, "A")
    assert not project.is_seed_complete and not project.find_departed_ids()
    assert "wait for 3@example.com" in project.get_problems()
    project.now += availability.STALL_SECONDS
    assert project.find_departed_ids() == {3}


def test_only_seed_tasks_stay_open_for_optional_annotators():
    project = TeamProject(3)
    project.add_seed_votes(2)
    project.add_annotation(project.other_id, 2, "A")
    project.update_connection(seeded=True)
    assert project.get_available_counts() == [1, 0]


def test_optional_annotators_depart_once_waiting_would_delay_the_project():
    project = TeamProject(6)
    project.add_seed_votes(2)
    project.update_connection(seeded=True)
    assert not project.find_departed_ids()  # the annotator has a task left
    project.add_annotation(project.other_id, 2, "A")
    assert not project.find_departed_ids(is_trained=False)
    assert project.find_departed_ids() == {3, 4, 5, 6}
    project.set_decision(project.other_id, "expert")
    assert not project.find_departed_ids()  # the experts have not begun
    project.add_expert_answer(6)
    assert project.find_departed_ids() == {3, 4, 5}


def test_seed_tasks_that_stay_open_do_not_hide_a_locked_task():
    project = TeamProject(4)
    for task_id in [project.add_task() for _ in range(5)]:
        project.set_decision(task_id, "seed", seed=True, requested_votes=3)
        for user_id in 2, 3:
            project.add_annotation(task_id, user_id, "A")
    project.add_seed_votes(2, 3)
    project.update_connection(seeded=True)
    project.set_decision(project.other_id, "crowd")
    task = project.state.tasks[project.other_id]
    task.stored_record, task.desired_record = task.desired_record, None
    now = project.now + availability.STALL_SECONDS
    assert compute_extra_overlaps(project.state, project.counters, now) == {project.other_id: 1}


def test_a_reviewer_is_no_annotator_until_they_vote():
    project = TeamProject(3)
    project.add_expert_answer(3)
    assert project.counters.annotator_ids == {2}
    project.add_seed_votes(3)
    assert project.counters.annotator_ids == {2, 3}


def test_an_unlisted_member_is_not_awaited_and_their_vote_counts():
    project = TeamProject(9, annotators=("2", "3"))
    project.add_annotation(project.other_id, 5, "B")
    assert project.get_vote_labels(project.other_id) == ["B"]
    assert project.counters.annotator_ids == {2, 3} and project.get_available_counts() == [2, 2]
    project.add_seed_votes(2, 3)
    assert project.is_seed_complete


def test_an_unlisted_member_does_not_prevent_a_departure():
    project = TeamProject(9, annotators=("2", "3"))
    project.add_seed_votes(2)
    project.add_annotation(project.other_id, 5, "A")
    project.now += availability.STALL_SECONDS
    assert project.find_departed_ids() == {3}


def test_listing_a_departed_member_awaits_them_again():
    project = TeamProject(4)
    project.update_connection(departed={3: 0, 4: 0})
    settings = project.state.connection.settings.with_changes(annotators=("2", "3"))
    assert _apply_settings(None, project.state.context, settings).departed == {4: 0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotators": ("nobody@example.com",)}, "--annotators names 'nobody@example.com', who has no account"),
        ({"annotators": ("2", "3"), "experts": ("3@EXAMPLE.com",)}, "both name '3@example.com'"),
        ({"annotators": ("2",), "experts": ("2", "3")}, "both name '2@example.com'"),
    ],
)
def test_invalid_annotators_are_rejected(project, changes, message):
    context = project.state.context
    with pytest.raises(TriageError, match=message):
        validate_settings(context.settings, changes, context.project, context.members)


@pytest.mark.parametrize(
    ("member_count", "settings"),
    [(1, {}), (1, {"audit": 20}), (2, {"excluded": ("2",)}), (5, {"annotators": ("1",), "experts": ("1",)})],
)
def test_a_lone_member_has_no_audit_and_answers_as_the_expert(member_count, settings):
    project = TeamProject(member_count, target_accuracy=0.9, **settings)
    context = project.state.context
    validate_settings(context.connection.settings, settings, context.project, context.members)
    assert (context.settings.audit, context.settings.requires_proof) == (0, False)
    project.add_annotation(project.other_id, MANAGER_ID, "A")
    project.add_expert_answer(MANAGER_ID)
    assert project.get_vote_labels(project.other_id) == ["A"]
    assert project.state.get_final_label(project.state.tasks[project.other_id])[:2] == ("expert", "B")
    (problem,) = find_problems(project.state, project.counters, project.now)
    assert "no blind audit" in problem and "Invite a reviewer" in problem


def test_a_lone_member_who_disabled_the_audit_is_not_warned():
    assert not TeamProject(1, audit=0).get_problems()


def test_a_second_member_starts_the_audit_and_only_earlier_own_answers_stand():
    project = TeamProject(1, target_accuracy=0.9)
    project.add_seed_votes(MANAGER_ID)
    project.add_annotation(project.other_id, MANAGER_ID, "A")
    project.add_expert_answer(MANAGER_ID)
    project.set_member_count(2)
    project.update_connection(lone_until={MANAGER_ID: project.now})
    project.add_annotation(project.add_task(source_id=project.seed_id), MANAGER_ID, "B")
    assert project.state.settings.requires_proof
    sources = [project.state.get_final_label(task).source for task in project.state.tasks.values()]
    assert sources == ["pending", "expert"]


@pytest.mark.parametrize(
    ("settings", "hashed_settings"),
    [
        ({"annotators": ("2",)}, {}),
        ({"target_accuracy": 0.9, "audit": 100}, {"target_accuracy": 0.9}),
        ({"target_accuracy": 0.9}, {"target_accuracy": 0.9, "requires_proof": True}),
    ],
)
def test_the_routing_hash_includes_requires_proof_only_when_true(settings, hashed_settings):
    context = CachedProject(**settings).state.context
    assert context.routing_config_hash == hash_json([context.parse_config_hash, hashed_settings, None])
