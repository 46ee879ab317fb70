"""The live estimates of recall and precision."""

import random
from statistics import fmean

import pytest

from label_triage.questions import LabelSchema
from label_triage.questions.class_metrics import measure_class_metrics
from label_triage.reporting.class_estimates import JudgedDraw, estimate_class_metrics
from label_triage.reporting.final_labels import LabeledTask

SCHEMA = LabelSchema.from_single_choice(["exclude", "include"])


def build_labeled_task(label, confidence, source="crowd"):
    return LabeledTask(None, source, label, confidence, None, [])


def test_expert_answers_count_as_correct():
    metrics = estimate_class_metrics(SCHEMA, [build_labeled_task("include", 1, "expert")], [], [])
    assert [(row.delivered, row.recall, row.precision) for row in metrics] == [(0, None, None), (1, 1, 1)]


def test_confidences_give_the_estimate_before_any_draw():
    labeled_tasks = [build_labeled_task("exclude", 0.98)] * 900 + [build_labeled_task("include", 0.9)] * 100
    include = estimate_class_metrics(SCHEMA, labeled_tasks, [], [])[1]
    assert (include.recall, include.precision) == pytest.approx((90 / 108, 0.9))


def test_no_estimate_without_a_confidence_or_a_draw():
    metrics = estimate_class_metrics(SCHEMA, [build_labeled_task("include", None)], [], [])
    assert {(row.recall, row.precision) for row in metrics} == {(None, None)}


def test_draws_are_weighted_by_inverse_inclusion_probability():
    draws = [JudgedDraw("include", "include", 0.1), JudgedDraw("include", "exclude", 0.9)]
    metrics = estimate_class_metrics(SCHEMA, [build_labeled_task("include", None)] * 100, draws, [])
    assert metrics[1].precision == pytest.approx(0.9)


@pytest.mark.parametrize("is_multiple_choice", [False, True])
def test_the_sample_corrects_an_overconfident_model(is_multiple_choice):
    schema = LabelSchema.from_multiple_choice(["exclude", "include"]) if is_multiple_choice else SCHEMA
    rng, errors = random.Random(0), []
    for _ in range(20):
        labeled_tasks, draws, pairs = [], [], []
        for _ in range(2000):
            truth = "include" if rng.random() < 0.1 else "exclude"
            label, truth = map(schema.parse_cell, ("exclude" if rng.random() < 0.3 else truth, truth))
            if is_drawn := rng.random() < 0.2:
                draws.append(JudgedDraw(label, truth, 0.2))
            labeled_tasks.append(
                build_labeled_task(truth, 1, "expert") if is_drawn else build_labeled_task(label, 0.999)
            )
            pairs.append((labeled_tasks[-1].label, truth))
        estimate = estimate_class_metrics(schema, labeled_tasks, draws, [])[1]
        errors.append(estimate.recall - measure_class_metrics(schema, pairs)[1].recall)
    assert abs(fmean(errors)) < 0.04
