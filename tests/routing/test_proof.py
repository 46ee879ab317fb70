"""Replays of simulated crowds with a target and no fixed audit."""

import numpy as np
import pytest

from label_triage import replay_votes
from tests.routing.crowds import convert_to_multilabel, simulate_crowd


@pytest.mark.parametrize(
    ("crowd", "settings"),
    [
        ({}, {}),
        ({"correlated_error_share": 0.15}, {}),
        ({"class_count": 4, "class_separation": 2}, {"expert_delay": 1}),
        ({}, {"policy": "paper", "seed_votes": 3}),
    ],
)
def test_a_target_ends_proved(crowd, settings):
    result = replay_votes(*simulate_crowd(**crowd)[:2], target_accuracy=0.92, **settings)
    assert result.audit.verdict == "proved"
    assert 0.92 <= result.audit.lower <= result.accuracy
    assert result.audit.waiting == 0


def test_a_target_ends_proved_on_a_question_with_no_classes():
    result = replay_votes(*convert_to_multilabel(*simulate_crowd(200)[:2]), target_accuracy=0.85)
    assert result.audit.verdict == "proved"
    assert result.cost < 10


def test_class_targets_are_proved_together():
    items, votes, _ = simulate_crowd(600, class_count=3, class_separation=2)
    result = replay_votes(items, votes, target_recall={"0": 0.9}, target_precision={"1": 0.9})
    labels, gold = np.array(result.labels), items.gold.astype(str).to_numpy()
    recall, precision = result.audit.claims[1:]
    assert result.audit.verdict == "proved"
    assert 0.9 <= recall.lower <= (labels[gold == "0"] == "0").mean()
    assert 0.9 <= precision.lower <= (gold[labels == "1"] == "1").mean()


def test_one_good_annotator_leaves_most_tasks_unreviewed():
    results = [
        replay_votes(items, votes.assign(worker=0), target_accuracy=0.85, seed=seed)
        for seed in range(4)
        for items, votes, _ in [simulate_crowd(300, votes_per_task=1, accuracy=0.95, seed=seed)]
    ]
    assert {result.audit.verdict for result in results} == {"proved"}
    assert np.median([result.has_expert_answer.sum() for result in results]) <= 110


def test_a_crowd_that_guesses_gets_few_votes_and_the_manager_is_told():
    result = replay_votes(*simulate_crowd(600, accuracy=0.5)[:2], target_accuracy=0.97)
    assert result.audit.verdict == "proved"
    assert result.cost <= 11
    assert any("few are requested" in note for note in result.summary.notes)


def test_a_budget_outranks_the_target_and_the_note_says_what_can_be_proved():
    result = replay_votes(*simulate_crowd(accuracy=0.75)[:2], target_accuracy=0.99, budget=1500)
    assert result.cost * 400 <= 1500
    assert result.audit.verdict == "not yet proved"
    assert any("cannot be proved within --budget, but about" in note for note in result.summary.notes)


@pytest.mark.parametrize("budget", [700, 1100, 1500])
def test_every_task_is_decided_however_early_the_budget_ends(budget):
    items, votes, _ = simulate_crowd(300, correlated_error_share=0.15)
    result = replay_votes(items, votes, target_precision={"0": 0.9}, target_accuracy=0.88, budget=budget)
    assert result.cost * 300 <= budget + 1e-9
    assert set(result.frame().route) <= {"accepted", "expert"}


def test_an_explicit_audit_draws_exactly_that_many():
    assert replay_votes(*simulate_crowd()[:2], target_accuracy=0.9, audit=37).audit.drawn == 37
