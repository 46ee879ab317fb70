import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.audit.estimation import evaluate_audit, iter_task_audits
from label_triage.audit.proof import Proof
from label_triage.audit.records import AuditUnit, ProofRound, judge_audit_unit
from label_triage.audit.repair import find_repair_ids
from label_triage.audit.results import ProofPlan
from label_triage.audit.sampling import Progress, find_unrecorded_samples, plan_rounds, update_frame_membership
from label_triage.audit.sequential_bounds import design_levels, design_test
from label_triage.questions import LabelSchema
from label_triage.settings import Settings
from tests.support.audit_simulation import SCENARIOS, simulate_projects

SCHEMA = LabelSchema.from_single_choice(["cat", "dog"])
ACCURACY_TEST = design_test(("accuracy", None), 40, 3, 0.047, None)


class Project:
    """400 accepted labels, whose risk rises with the task id, and a proof of 90% that allows 3 drawn errors."""

    def __init__(self, tests=(ACCURACY_TEST,), **settings):
        self.settings, self.tests = Settings(**settings or {"target_accuracy": 0.9}), tests
        self.rounds, self.units = (), {}
        self.accept_labels(range(1, 401))

    def accept_labels(self, task_ids, label="cat"):
        for task_id in task_ids:
            membership = update_frame_membership(None, label, True, len(self.rounds), task_id / 1000)
            self.units[task_id] = AuditUnit(task_id, label, membership)

    def plan_change(self, cost=0, raised=()):
        plan = ProofPlan(
            round_count=len(self.rounds), new_tests=() if self.rounds else self.tests, is_continued=True, raised=raised
        )
        progress = Progress(len(self.units), len(self.units), 0, 0, cost, is_trained=True)
        rounds = plan_rounds(self.settings, SCHEMA, self.rounds, progress, self.units.values(), plan)
        self.rounds = rounds or self.rounds
        return rounds is not None

    def store_draws(self, max_count=None):
        samples = find_unrecorded_samples(SCHEMA, self.rounds, self.units.values())[:max_count]
        for task_id, sample in samples:
            self.units[task_id] = self.units[task_id]._replace(sampled_label=sample)
        return [task_id for task_id, _ in samples]

    def answer_tasks(self, task_ids, wrong_ids=()):
        for task_id in task_ids:
            unit = self.units[task_id]
            answer = ({"cat": "dog", "dog": "cat"}[unit.label]) if task_id in wrong_ids else unit.label
            self.units[task_id] = judge_audit_unit(unit._replace(answered=True, expert_label=answer), SCHEMA, answer)

    def run_round(self, wrong_slice=slice(0)):
        while self.plan_change() and not (drawn_ids := self.store_draws()):
            pass
        self.answer_tasks(drawn_ids, drawn_ids[wrong_slice])
        return drawn_ids

    def evaluate(self):
        return evaluate_audit(self.settings, self.rounds, self.units.values(), schema=SCHEMA)

    def get_sequence(self):
        return Proof.from_rounds(SCHEMA, self.rounds, self.units.values()).sequences["accuracy", None]


def test_the_planned_errors_prove_the_target_exactly():
    project = Project()
    drawn_ids = project.run_round(slice(3))
    audit = project.evaluate()
    assert (audit.verdict, audit.lower, audit.wrong, audit.drawn) == ("proved", 0.9, 3, len(drawn_ids))
    assert abs(len(drawn_ids) - 400 * ACCURACY_TEST.rate) < 3 * math.sqrt(len(drawn_ids))


def test_fewer_errors_prove_more():
    project = Project()
    project.run_round()
    assert project.evaluate().lower > 0.9


def test_a_shortfall_is_repaired_by_answering_the_riskiest_labels():
    project = Project()
    drawn_ids = project.run_round(slice(20, 25))
    assert project.evaluate().verdict == "not yet proved"
    excess_ids = project.get_sequence().find_excess_ids(3, 40).tolist()
    assert excess_ids[0] > drawn_ids[23]
    assert excess_ids == [task_id for task_id in range(excess_ids[0], 401) if task_id not in drawn_ids]
    project.answer_tasks(excess_ids[1:])
    assert project.evaluate().verdict == "not yet proved"
    project.answer_tasks(excess_ids[:1])
    assert project.evaluate().verdict == "proved"


def build_exhausted_project(**settings):
    """Return a project whose lowest level allows one drawn error and has found two, and its draws."""
    project = Project(design_levels(("accuracy", None), 40, ((1, 0.03), (4, 0.017)), None), **settings)
    drawn_ids = project.run_round(slice(2))
    project.plan_change()
    return project, drawn_ids


def test_a_higher_level_draws_among_the_earlier_labels_and_keeps_their_answers():
    project, first_ids = build_exhausted_project()
    assert project.evaluate().verdict == "not yet proved"
    assert project.plan_change(raised=(1,))
    second_ids = project.store_draws()
    assert len(second_ids) == project.rounds[1].size > 0
    project.answer_tasks(second_ids, second_ids[:2])
    audit = project.evaluate()
    bound = audit.claims[0].bounds[0]
    assert (audit.verdict, bound.sampling_rate, bound.sample_errors) == ("proved", project.tests[1].rate, 4)
    assert bound.sample_size == len({*first_ids, *second_ids})


def test_a_lost_draw_of_a_higher_level_counts_as_an_error():
    project, _ = build_exhausted_project()
    project.plan_change(raised=(1,))
    lost_id, *other_ids = project.store_draws()
    project.answer_tasks(other_ids)
    del project.units[lost_id]
    assert project.evaluate().claims[0].bounds[0].sample_errors == 3


def test_a_level_is_not_raised_in_part():
    project, _ = build_exhausted_project(target_accuracy=0.9, budget=1050)
    assert not project.plan_change(cost=1000, raised=(1,))


def test_nothing_is_proved_or_drawn_while_a_draw_is_pending():
    project = Project()
    project.plan_change()
    project.answer_tasks(project.store_draws()[:-1])
    assert project.evaluate().verdict == "not yet proved"
    project.accept_labels(range(401, 450))
    assert not project.plan_change()


@given(st.integers(0, 60))
def test_an_interrupted_draw_resumes_with_the_same_tasks(stored_count):
    uninterrupted, project = Project(), Project()
    project.plan_change()
    first_ids = project.store_draws(stored_count)
    project.accept_labels(range(401, 450))
    assert first_ids + project.store_draws() == uninterrupted.run_round()


def test_arriving_tasks_continue_the_sequence_and_no_label_is_drawn_again():
    project = Project()
    project.run_round(slice(3))
    project.accept_labels(range(401, 1001))
    assert project.evaluate().verdict == "not yet proved"
    assert min(project.run_round(slice(2))) > 400
    assert project.evaluate().verdict == "proved"


@pytest.mark.parametrize("fate", ["deleted", "skipped", "answered by a voter"])
def test_a_draw_with_no_blind_answer_counts_as_an_error(fate):
    project = Project()
    project.plan_change()
    first_id, *other_ids = project.store_draws()
    project.answer_tasks(other_ids)
    unit = project.units.pop(first_id)
    if fate != "deleted":
        project.units[first_id] = unit._replace(skipped=fate == "skipped", answered=fate != "skipped")
    assert project.get_sequence().found.sum() == 1


def test_once_a_round_is_answered_deleting_its_tasks_neither_hides_nor_adds_an_error():
    project = Project()
    drawn_ids = project.run_round(slice(2))
    assert project.plan_change()
    for task_id in drawn_ids[1:10]:
        del project.units[task_id]
    assert project.get_sequence().found.sum() == 2
    assert not project.plan_change()


def test_the_budget_stops_the_sequence_at_the_last_affordable_draw():
    project = Project(target_accuracy=0.9, budget=1100)
    project.plan_change(cost=1000)
    drawn_ids = project.store_draws()
    project.answer_tasks(drawn_ids)
    assert len(drawn_ids) == 10
    assert project.get_sequence().outside == 400 - drawn_ids[-1]


def test_a_precision_target_draws_only_labels_of_its_class():
    project = Project((design_test(("precision", "dog"), 20, 1, 0.047, None),), target_precision={"dog": 0.9})
    project.accept_labels(range(401, 601), "dog")
    assert min(project.run_round()) > 400
    accuracy, precision = project.evaluate().claims
    assert (accuracy.lower, precision.total, precision.verdict) == (None, 200, "proved")


def test_recall_discounts_the_labels_that_may_be_false_positives():
    tests = design_test(("recall", "dog"), 10, 1, 0.04, None), design_test(("precision", "dog"), 30, 0, 0.007, None)
    project = Project(tests, target_recall={"dog": 0.9})
    project.accept_labels(range(401, 601), "dog")
    project.run_round(slice(1))
    recall = project.evaluate().claims[1]
    assert [bound.max_errors for bound in recall.bounds] == [10, 30]
    assert (recall.lower, recall.verdict) == (pytest.approx((201 - 30) / (201 - 30 + 10)), "proved")


def test_the_tasks_parts_add_up_to_the_bounds_inputs():
    project = Project()
    project.run_round(slice(20, 25))
    bound = project.evaluate().claims[0].bounds[0]
    rows = [row for _, row in iter_task_audits(bound, project.rounds, list(project.units.values()), SCHEMA)]
    assert sum(row.is_covered for row in rows) == bound.covered
    assert sum(row.is_in_sample for row in rows) == bound.sample_size
    assert sum(row.error_count or 0 for row in rows) == bound.sample_errors


def test_simulated_projects_end_proved_and_rarely_falsely():
    projects = [project for scenario in SCENARIOS for project in simulate_projects(scenario, 6)]
    assert all(project.audit.verdict == "proved" for project in projects if not project.scenario.is_evasive)
    assert sum(project.was_bound_violated for project in projects) <= 0.08 * len(projects)


def find_repairs(project, **plan):
    proof = Proof.from_rounds(SCHEMA, project.rounds, project.units.values())
    return find_repair_ids(
        project.settings, proof, ProofPlan(round_count=len(project.rounds), is_continued=True, **plan)
    )


def test_no_round_is_drawn_for_labels_that_the_slack_of_a_proof_covers():
    project = Project()
    project.run_round()
    project.plan_change()
    project.accept_labels(range(401, 404))
    assert project.evaluate().verdict == "proved"
    assert not project.plan_change()


def test_an_interrupted_draw_is_finished_after_a_fixed_round():
    project = Project()
    project.plan_change()
    expected_ids = [task_id for task_id, _ in find_unrecorded_samples(SCHEMA, project.rounds, project.units.values())]
    project.settings = project.settings.with_changes(audit=len(expected_ids) + 50)
    assert project.plan_change()
    project.answer_tasks(drawn_ids := project.store_draws())
    assert drawn_ids[: len(expected_ids)] == expected_ids and len(set(drawn_ids)) == len(drawn_ids)
    assert not Proof.from_rounds(SCHEMA, project.rounds, project.units.values()).has_pending_draws


def test_the_repairs_close_the_shortfall_and_stay_selected_while_escalated():
    project = Project()
    project.run_round(slice(20, 25))
    repair_ids = find_repairs(project)
    for task_id in repair_ids:
        unit = project.units[task_id]
        membership = update_frame_membership(unit.membership, None, False, len(project.rounds))
        project.units[task_id] = unit._replace(escalated=True, membership=membership)
    project.answer_tasks(repair_ids[:5])
    assert find_repairs(project) == repair_ids[5:]
    project.answer_tasks(repair_ids[5:])
    assert (project.evaluate().verdict, find_repairs(project)) == ("proved", [])


def test_nothing_is_repaired_while_a_round_is_due_or_a_limit_rules_out_the_target():
    project = Project()
    project.run_round(slice(20, 25))
    assert find_repairs(project) and not find_repairs(project, provable=(0.8,))
    project.accept_labels([401])
    assert not find_repairs(project)


def test_a_sample_with_no_draw_proves_nothing_and_is_repaired():
    project = Project((ACCURACY_TEST.model_copy(update={"rate": 1e-6}),))
    project.plan_change()
    assert not project.store_draws() and project.evaluate().lower is None
    project.answer_tasks(repair_ids := find_repairs(project))
    assert (repair_ids, project.evaluate().verdict) == (list(range(41, 401)), "proved")


def test_recall_is_proved_if_no_label_can_hide_a_member():
    project = Project((), target_recall={"cat": 0.9})
    assert project.evaluate().verdict == "proved"


def test_a_label_with_more_regions_than_the_scale_is_repaired():
    schema = LabelSchema.parse(
        '<View><Text name="text" value="$text"/><Labels name="label" toName="text"><Label value="X"/></Labels></View>'
    )
    settings, test = Settings(target_precision={"X": 0.9}), design_test(("precision", "X"), 20, 1, 0.047, 1)
    labels = {
        task_id: [
            {"start": 2 * index, "end": 2 * index + 1, "labels": ["X"]} for index in range(30 if task_id == 8 else 1)
        ]
        for task_id in range(1, 201)
    }
    units = {
        task_id: AuditUnit(task_id, label, update_frame_membership(None, label, True, 0))
        for task_id, label in labels.items()
    }
    rounds = [
        Proof.from_rounds(schema, (), units.values()).complete_round(
            ProofRound(seed=0, tests=(test,), size=0, tasks=200), math.inf
        )
    ]
    for task_id, sample in find_unrecorded_samples(schema, rounds, units.values()):
        unit = units[task_id]._replace(sampled_label=sample, answered=True, expert_label=sample.label)
        units[task_id] = judge_audit_unit(unit, schema, sample.label)
    plan = ProofPlan(round_count=1, is_continued=True)
    assert find_repair_ids(settings, Proof.from_rounds(schema, rounds, units.values()), plan) == [8]
