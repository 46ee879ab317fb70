"""Simulated models beside a simulated crowd."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from label_triage import replay_votes
from label_triage.model.registry import fit_model
from label_triage.snapshot import ModelVotes
from tests.routing.crowds import build_snapshot, simulate_crowd

CLASS_COUNT = 3


def simulate_answers(gold, accuracy, rng):
    return (gold + (rng.random(len(gold)) > accuracy) * rng.integers(1, CLASS_COUNT, len(gold))) % CLASS_COUNT


def build_predictions(items, accuracy, name="simulated"):
    labels = simulate_answers(items.gold.to_numpy(), accuracy, np.random.default_rng(7))
    return pd.DataFrame({"item": items.item, "model": name, "label": labels})


def compute_objective(result):
    return result.cost + result.settings.error_cost * (1 - result.accuracy)


@pytest.fixture(scope="module")
def crowd():
    return simulate_crowd(600, class_count=CLASS_COUNT, accuracy=0.82)[:2]


@pytest.fixture(scope="module")
def baseline(crowd):
    return replay_votes(*crowd, audit=0)


def test_a_good_model_saves_votes_and_every_label_still_has_one(crowd, baseline):
    result = replay_votes(*crowd, predictions=build_predictions(crowd[0], 0.92), audit=0)
    assert compute_objective(result) < 0.8 * compute_objective(baseline)
    assert (result.vote_counts[~result.has_expert_answer] >= 1).all()
    (model,) = result.summary.models
    assert model.accuracy == pytest.approx(0.92, abs=0.04)
    assert model.saving > 0


def test_a_random_model_is_ignored(crowd, baseline):
    result = replay_votes(*crowd, predictions=build_predictions(crowd[0], 1 / CLASS_COUNT), audit=0, min_votes=0)
    assert compute_objective(result) < 1.1 * compute_objective(baseline)
    assert (result.vote_counts[~result.has_expert_answer] >= 1).all()


def test_a_models_labels_stand_alone_under_the_proof(crowd):
    result = replay_votes(*crowd, predictions=build_predictions(crowd[0], 0.97), target_accuracy=0.85, min_votes=0)
    assert result.audit.verdict == "proved"
    assert ((result.vote_counts == 0) & ~result.has_expert_answer).mean() > 0.5


def test_a_higher_minimum_gives_every_accepted_label_that_many_votes(crowd):
    result = replay_votes(*crowd, audit=0, min_votes=3, error_cost=5)
    assert result.vote_counts[~result.has_expert_answer].min() == 3


def build_model_snapshot(votes, model_answers, scores=np.nan):
    """`model_answers` has a row for each version."""
    snapshot, (version_count, task_count) = build_snapshot(votes, CLASS_COUNT), model_answers.shape
    versions, task_ids = np.divmod(np.arange(model_answers.size), task_count)
    names = tuple(map(str, range(version_count)))
    model_votes = ModelVotes(names, task_ids, versions, model_answers.ravel(), np.full(len(task_ids), scores))
    return replace(snapshot, model_votes=model_votes)


def simulate_seed_votes(gold, rng):
    """Return three votes on each of the first 300 tasks, and none on the rest."""
    answers = np.array([simulate_answers(gold, 0.85, rng) for _ in range(3)]).T.tolist()
    return [list(enumerate(row)) if index < 300 else [] for index, row in enumerate(answers)]


def test_copies_of_one_model_count_once():
    rng = np.random.default_rng(0)
    gold = rng.integers(CLASS_COUNT, size=600)
    answers, votes = simulate_answers(gold, 0.75, rng), simulate_seed_votes(gold, rng)
    snapshot = build_model_snapshot(votes, np.tile(answers, (5, 1)))
    assert 0.55 < fit_model(snapshot, None).predict(snapshot).confidence[300:].mean() < 0.8


@pytest.mark.parametrize("is_informative", [True, False])
def test_a_score_counts_only_as_far_as_it_predicts_errors(is_informative):
    rng = np.random.default_rng(0)
    gold, scores = rng.integers(CLASS_COUNT, size=600), rng.random(600)
    answers = simulate_answers(gold, 0.45 + 0.55 * scores if is_informative else 0.72, rng)
    snapshot = build_model_snapshot(simulate_seed_votes(gold, rng), answers[None], 100 * scores)
    confidence = fit_model(snapshot, None).predict(snapshot).confidence[300:]
    gap = confidence[scores[300:] > 0.5].mean() - confidence[scores[300:] < 0.5].mean()
    assert (gap > 0.12) == is_informative


def test_annotators_who_copy_the_prefill_are_found_and_do_not_raise_the_confidence():
    rng = np.random.default_rng(0)
    gold = rng.integers(CLASS_COUNT, size=400)
    prefill, honest = simulate_answers(gold, 0.7, rng), simulate_answers(gold, 0.9, rng)
    votes = [
        [(0, copy), (1, copy), (2, answer)] for copy, answer in zip(prefill.tolist(), honest.tolist(), strict=True)
    ]
    snapshot = build_model_snapshot(votes, prefill[None])
    snapshot = replace(
        snapshot,
        votes=replace(snapshot.votes, prefill=np.repeat(prefill, 3)),
        expert_answer=np.where(np.arange(400) < 40, gold, -1),
    )
    model = fit_model(snapshot, None)
    prediction, rates = model.predict(snapshot), model.get_copy_rates()
    assert min(rates[0], rates[1]) > 0.9 > 0.4 > rates[2]
    accuracy = (prediction.class_probabilities.argmax(axis=0) == gold).mean()
    assert prediction.confidence.mean() == pytest.approx(accuracy, abs=0.06)
