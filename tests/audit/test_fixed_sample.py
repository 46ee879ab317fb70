from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.audit import estimation, sampling
from label_triage.audit.bounds import compute_error_upper_bound
from label_triage.audit.records import (
    AuditUnit,
    FixedRound,
    Round,
    SampledLabel,
    compute_next_alpha,
    compute_sampling_key,
    judge_audit_unit,
)
from label_triage.audit.sampling import Progress, update_frame_membership
from label_triage.questions import LabelSchema
from label_triage.settings import Settings
from tests.support.audit_simulation import SCENARIOS, simulate_projects

SCHEMA = LabelSchema.from_single_choice(["cat", "dog"])
TARGET_SETTINGS = Settings(target_accuracy=0.95, audit=100)

evaluate_audit = partial(estimation.evaluate_audit, schema=SCHEMA)
find_unrecorded_samples = partial(sampling.find_unrecorded_samples, SCHEMA)


def plan_next_round(settings, rounds, progress, units) -> Round | None:
    planned = sampling.plan_rounds(settings, SCHEMA, rounds, progress, units, None)
    return planned and planned[-1]


def build_accepted_units(task_ids, round_count=0, label="cat") -> dict[int, AuditUnit]:
    return {
        task_id: AuditUnit(task_id, label, update_frame_membership(None, label, True, round_count))
        for task_id in task_ids
    }


def build_progress(
    task_count, *, accepted_count=None, escalated_count=0, unanswered_count=0, cost=0, is_trained=True, idle_hours=0
) -> Progress:
    accepted_count = task_count if accepted_count is None else accepted_count
    return Progress(
        task_count, accepted_count, escalated_count, unanswered_count, cost, is_trained, idle_hours=idle_hours
    )


def sample_due_round(settings, rounds, units, progress=None):
    """Sample the round that is due, and return its task ids in queue order."""
    if audit_round := plan_next_round(settings, rounds, progress or build_progress(len(units)), units.values()):
        rounds.append(audit_round)
    samples = find_unrecorded_samples(rounds, units.values())
    for task_id, sampled_label in samples:
        units[task_id] = units[task_id]._replace(sampled_label=sampled_label)
    return [task_id for task_id, _ in samples]


def record_answers(units, task_ids, error_count=0):
    for index, task_id in enumerate(task_ids):
        answer = "cat" if index >= error_count else "dog"
        units[task_id] = judge_audit_unit(units[task_id]._replace(answered=True, expert_label=answer), SCHEMA, answer)


def build_audited_project(
    task_count=1000, error_count=0, settings=TARGET_SETTINGS
) -> tuple[list[Round], dict[int, AuditUnit], list[int]]:
    rounds, units = [], build_accepted_units(range(task_count))
    queue = sample_due_round(settings, rounds, units)
    record_answers(units, queue, error_count)
    return rounds, units, queue


def fail_on_iteration():
    raise AssertionError("plan_next_round iterated over the audit units")
    yield


class TestFrameMembership:
    def test_an_unchanged_label_needs_no_write(self):
        membership = update_frame_membership(None, {"b": 1, "a": []}, True, 0)
        assert update_frame_membership(membership, {"a": [], "b": 1}, True, 3) is membership

    def test_a_new_label_is_outside_earlier_rounds(self):
        assert update_frame_membership(update_frame_membership(None, "cat", True, 0), "dog", True, 2).since == 2

    def test_a_restored_label_is_covered_unless_a_round_missed_it(self):
        departed = update_frame_membership(update_frame_membership(None, "cat", True, 0), "cat", False, 1)
        assert update_frame_membership(departed, "cat", False, 2) is departed
        assert update_frame_membership(departed, "cat", True, 1).since == 0
        assert update_frame_membership(departed, "cat", True, 2).since == 2


class TestSchedule:
    def test_the_default_audit_is_one_round_with_nearly_all_of_the_alpha(self):
        rounds, units, queue = build_audited_project(task_count=10_000, settings=Settings())
        assert not sample_due_round(Settings(), rounds, units)
        assert (len(rounds), len(queue)) == (1, 100)
        exact_lower = 1 - compute_error_upper_bound(10_000, 100, 0, 0.05) / 10_000
        assert exact_lower - 0.001 < evaluate_audit(Settings(), rounds, units.values()).lower <= exact_lower

    @pytest.mark.parametrize(
        ("settings", "progress"),
        [
            (Settings(audit=0), build_progress(1000)),
            (Settings(paused=True), build_progress(1000)),
            (Settings(), build_progress(1000, accepted_count=50)),
            (Settings(), build_progress(400, accepted_count=399)),
            (Settings(), build_progress(400, is_trained=False)),
            (
                Settings(),
                build_progress(400, accepted_count=300, escalated_count=100, unanswered_count=100, idle_hours=5),
            ),
        ],
    )
    def test_units_are_not_read_when_the_counts_rule_out_a_round(self, settings, progress):
        assert plan_next_round(settings, [], progress, fail_on_iteration()) is None

    @pytest.mark.parametrize(
        "progress",
        [
            build_progress(400, accepted_count=395, idle_hours=1),
            build_progress(400, accepted_count=380, escalated_count=20, unanswered_count=20),
            build_progress(400, accepted_count=300, escalated_count=100, unanswered_count=50),
            build_progress(400, accepted_count=200, escalated_count=100, unanswered_count=100, idle_hours=72),
        ],
    )
    def test_a_full_round_does_not_wait_for_every_task(self, progress: Progress):
        assert plan_next_round(
            Settings(), [], progress, build_accepted_units(range(progress.accepted_count)).values()
        ).full

    @pytest.mark.parametrize(
        ("settings", "size"), [(Settings(), 15), (Settings(audit=40), 40), (Settings(audit=99), 60)]
    )
    def test_the_default_size_is_capped_in_a_small_project(self, settings, size):
        assert len(sample_due_round(settings, [], build_accepted_units(range(60)))) == size

    def test_the_sample_stays_within_the_budget(self):
        assert (
            len(
                sample_due_round(
                    Settings(budget=1075), [], build_accepted_units(range(400)), build_progress(400, cost=1000)
                )
            )
            == 7
        )
        assert not sample_due_round(
            Settings(budget=900), [], build_accepted_units(range(400)), build_progress(400, cost=1000)
        )

    def test_raising_the_planned_size_samples_the_difference_once(self):
        rounds, units, first_ids = build_audited_project()
        second_ids = sample_due_round(TARGET_SETTINGS.with_changes(audit=250), rounds, units)
        assert len(second_ids) == 150
        assert not set(second_ids) & set(first_ids)
        assert not sample_due_round(TARGET_SETTINGS.with_changes(audit=250), rounds, units)
        assert not sample_due_round(TARGET_SETTINGS.with_changes(audit=20), rounds, units)

    def test_only_substantial_growth_triggers_another_round(self):
        rounds, units, _ = build_audited_project()
        units |= build_accepted_units(range(1000, 1020), round_count=1)
        assert not sample_due_round(TARGET_SETTINGS, rounds, units)
        units |= build_accepted_units(range(1020, 1200), round_count=1)
        assert len(sample_due_round(TARGET_SETTINGS, rounds, units)) == 100

    def test_a_continuously_growing_project_is_audited_when_it_doubles(self):
        rounds, units, _ = build_audited_project()
        units |= build_accepted_units(range(1000, 2000), round_count=1)
        assert len(sample_due_round(TARGET_SETTINGS, rounds, units, build_progress(2500, accepted_count=2000))) == 100

    def test_a_refuted_target_triggers_another_round_once_routing_has_tightened(self):
        rounds, units, _ = build_audited_project(error_count=20)
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).verdict == "refuted"
        assert not sample_due_round(TARGET_SETTINGS, rounds, units)
        for task_id in [task_id for task_id, unit in units.items() if unit.sampled_label is None][:300]:
            units[task_id] = AuditUnit(
                task_id, "cat", update_frame_membership(units[task_id].membership, "cat", False, 1), None, True, True
            )
        record_answers(
            units,
            sample_due_round(
                TARGET_SETTINGS, rounds, units, build_progress(1000, accepted_count=700, escalated_count=300)
            ),
        )
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).verdict == "proved"
        assert not sample_due_round(TARGET_SETTINGS, rounds, units)


class TestSampling:
    @given(st.integers(0, 100))
    def test_interrupted_sampling_resumes(self, stored_count):
        units = build_accepted_units(range(400))
        rounds = [plan_next_round(TARGET_SETTINGS, [], build_progress(400), units.values())]
        expected = find_unrecorded_samples(rounds, units.values())
        for task_id, sampled_label in expected[:stored_count]:
            units[task_id] = units[task_id]._replace(sampled_label=sampled_label)
        units |= build_accepted_units(range(400, 500), round_count=1)
        restored = [FixedRound.model_validate_json(rounds[0].model_dump_json())]
        assert find_unrecorded_samples(restored, reversed(units.values())) == expected[stored_count:]
        assert expected[0][1] == SampledLabel(round=1, label="cat", chance=0.25)

    def test_inclusion_probabilities_are_equal(self):
        counts = [0] * 10
        for seed in range(300):
            for task_id in sample_due_round(Settings(seed=seed, audit=3), [], build_accepted_units(range(10))):
                counts[task_id] += 1
        assert min(counts) > 65
        assert max(counts) < 115

    def test_a_concurrent_process_cannot_enlarge_the_sample(self):
        rounds, units, queue = build_audited_project(error_count=3)
        before = evaluate_audit(TARGET_SETTINGS, rounds, units.values()).lower
        concurrent_ids = [
            task_id for task_id in range(1000, 1200) if compute_sampling_key(0, 1, task_id) <= rounds[0].cutoff
        ][:5]
        for task_id in [*concurrent_ids, 1300, 1301]:
            units[task_id] = units[queue[-1]]._replace(id=task_id)
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).lower < before + 0.001


class TestVerdict:
    def test_there_is_no_bound_before_the_first_answer(self):
        rounds, units = [], build_accepted_units(range(1000))
        assert evaluate_audit(TARGET_SETTINGS, [], []).lower is None
        sample_due_round(TARGET_SETTINGS, rounds, units)
        audit = evaluate_audit(TARGET_SETTINGS, rounds, units.values(), error_rate=0.001)
        assert (audit.lower, audit.verdict, audit.waiting, audit.proof) == (None, "not yet proved", 100, 0)

    def test_a_sample_with_no_errors_proves_the_target(self):
        rounds, units, _ = build_audited_project()
        audit = evaluate_audit(TARGET_SETTINGS, rounds, units.values())
        assert (audit.verdict, audit.lower, audit.upper, audit.crowd) == ("proved", 0.972, 1, 900)
        assert audit.crowd_lower == pytest.approx(1 - 28 / 900)
        assert evaluate_audit(Settings(), rounds, units.values()).verdict is None

    def test_labels_by_experts_alone_need_no_audit(self):
        assert (
            evaluate_audit(TARGET_SETTINGS, [], [AuditUnit(1, None, None, escalated=True, answered=True)]).verdict
            == "proved"
        )

    def test_each_changed_or_new_label_counts_as_an_error(self):
        rounds, units, _ = build_audited_project()
        for task_id in [task_id for task_id, unit in units.items() if unit.sampled_label is None][:30]:
            units[task_id] = AuditUnit(
                task_id, "dog", update_frame_membership(units[task_id].membership, "dog", True, 1)
            )
        units |= build_accepted_units(range(1000, 1010), round_count=1)
        audit = evaluate_audit(TARGET_SETTINGS, rounds, units.values())
        assert (audit.lower, audit.covered) == (pytest.approx(1 - (28 + 40) / 1010), 870)

    @pytest.mark.parametrize("status", ["skipped", "waiting", "deleted", "answered by a voter"])
    def test_an_unjudged_label_is_no_better_than_an_error(self, status):
        rounds, units, queue = build_audited_project(error_count=3)
        lower_with_errors = evaluate_audit(TARGET_SETTINGS, rounds, units.values()).lower
        for task_id in queue[:3]:
            units[task_id] = units[task_id]._replace(
                is_correct=None, blind_answer=None, answered="voter" in status, skipped=status == "skipped"
            )
            if status == "deleted":
                del units[task_id]
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).lower <= lower_with_errors

    def test_pending_escalations_do_not_refute_the_target(self):
        rounds, units, _ = build_audited_project(task_count=400, error_count=15)
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).verdict == "refuted"
        units |= {task_id: AuditUnit(task_id, "cat", None, escalated=True) for task_id in range(400, 1000)}
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).verdict == "not yet proved"

    def test_the_reported_sample_size_proves_the_target(self):
        rounds, units, _ = build_audited_project(task_count=5000, error_count=2)
        audit = evaluate_audit(TARGET_SETTINGS, rounds, units.values())
        assert audit.verdict == "not yet proved"
        queue = sample_due_round(TARGET_SETTINGS.with_changes(audit=audit.proof_audit), rounds, units)
        assert len(queue) == audit.proof < 1000
        record_answers(units, queue, error_count=len(queue) // 40)
        assert evaluate_audit(TARGET_SETTINGS, rounds, units.values()).verdict == "proved"

    def test_total_alpha_is_below_five_percent(self):
        rounds = []
        for _ in range(200):
            fields = dict.fromkeys(("size", "population", "decided", "tasks", "allowance", "seed", "cutoff"), 1)
            rounds.append(FixedRound(full=True, alpha=compute_next_alpha(rounds), **fields))
        assert 0.0499 < sum(item.alpha for item in rounds) < 0.05

    def test_a_class_target_is_bounded_from_the_same_sample(self):
        settings = Settings(target_precision={"cat": 0.9}, audit=100)
        rounds, units, _ = build_audited_project(error_count=2, settings=settings)
        accuracy, precision = evaluate_audit(settings, rounds, units.values()).claims
        assert (accuracy.verdict, precision.verdict, precision.total) == (None, "proved", 998)
        assert accuracy.bounds[0].alpha + precision.bounds[0].alpha <= rounds[0].alpha


def test_the_bound_holds_on_simulated_projects():
    projects = [project for scenario in SCENARIOS for project in simulate_projects(scenario, 6, fixed_size=60)]
    assert sum(project.was_bound_violated for project in projects) <= 0.08 * len(projects)
