"""The planner's part in a proof."""

from dataclasses import replace

from label_triage.audit.records import ProofRound
from label_triage.audit.sampling import update_frame_membership
from label_triage.audit.sequential_bounds import design_test
from label_triage.controller.planner import Planner
from tests.controller.fakes import CachedProject

TEST = design_test(("accuracy", None), 0, 5, 0.047, None)  # draws nearly every label


def update_connection(project, **changes):
    project.cache.set_context(replace(project.state.context, connection=project.state.connection.copy_with(**changes)))


def add_accepted_task(project):
    task_id = project.add_task()
    project.add_annotation(task_id, 2, "A")
    project.set_decision(task_id, "accepted", label="A", mark=update_frame_membership(None, "A", True, 0))
    return task_id


def test_a_draw_is_recorded_when_its_label_is_delivered_after_the_round_began():
    project = CachedProject(target_accuracy=0.9)
    planner = Planner(project.cache)
    update_connection(project, rounds=(ProofRound(seed=0, tests=(TEST,), size=1, tasks=1),))
    for cached_project in project.cache.projects:
        cached_project.cursor.has_unread_tasks = False
    planner.update_decisions([], project.now)
    task_id = add_accepted_task(project)
    assert task_id in planner.update_decisions([task_id], project.now)
    assert project.state.tasks[task_id].decision.audit.round == 1


def test_a_new_round_of_a_proof_voids_the_checkpoint():
    project = CachedProject(target_accuracy=0.9)
    planner = Planner(project.cache)
    update_connection(project, checkpoints=(planner.checkpoint,))
    assert planner.is_frozen
    update_connection(project, rounds=(ProofRound(seed=0, tests=(TEST,), size=0, tasks=1),))
    assert not planner.is_frozen


def test_the_planner_is_proved_until_a_task_arrives():
    project = CachedProject(target_accuracy=0.5, experts=("9",))
    add_accepted_task(project)
    project.add_annotation(answered_id := project.add_task(), 9, "A")
    project.set_decision(answered_id, "expert")
    planner = Planner(project.cache)
    assert planner.is_proved
    planner.update_decisions([project.add_task()], project.now)
    assert not planner.is_proved
