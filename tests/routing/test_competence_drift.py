"""A simulated annotator whose competence changes during a project."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from label_triage import replay_votes
from label_triage.model.base import select_tasks
from label_triage.questions import LabelSchema
from label_triage.routing import engine
from label_triage.settings import Settings
from tests.questions.crowds import build_snapshot_from_rows

TASK_COUNT = 600
CLASSES = list("ABCD")


def simulate_answers(spam_period, task_count=TASK_COUNT, accuracy=0.98):
    """Return the true classes and four annotators' answers. Annotator 0 votes at random on the slice `spam_period`."""
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 4, task_count)
    answers = (truth[:, None] + (rng.random((task_count, 4)) > accuracy) * rng.integers(1, 4, (task_count, 4))) % 4
    answers[spam_period, 0] = rng.integers(0, 4, task_count)[spam_period]
    return truth, answers


def compute_first_vote_confidence(spam_period, is_categorical, time_shift=0):
    """Train on all votes, and return the stored model's confidence in annotator 0's vote alone on each task."""
    form = LabelSchema.from_single_choice(CLASSES) if is_categorical else LabelSchema.from_multiple_choice(CLASSES)
    answers = simulate_answers(spam_period)[1]
    snapshot = build_snapshot_from_rows(form, [[form.parse_cell(CLASSES[answer]) for answer in row] for row in answers])
    snapshot = replace(snapshot, votes=replace(snapshot.votes, time=1.8e9 + snapshot.votes.task))
    model = engine.TrainedPolicy.from_bytes(engine.fit(snapshot, None, Settings()).to_bytes())
    first_votes = select_tasks(snapshot, np.arange(TASK_COUNT), np.ones(TASK_COUNT, np.int64))
    first_votes = replace(first_votes, votes=replace(first_votes.votes, time=first_votes.votes.time + time_shift))
    return model.policy.model.predict(first_votes).confidence


@pytest.mark.parametrize("is_categorical", [True, False])
@pytest.mark.parametrize("spam_period", [slice(450, 600), slice(200, 350), slice(0, 150)])
def test_only_votes_from_the_spam_period_are_discounted(spam_period, is_categorical):
    confidence = compute_first_vote_confidence(spam_period, is_categorical)
    assert confidence[spam_period].mean() < 0.5
    assert np.delete(confidence, spam_period).mean() > 0.85


@pytest.mark.parametrize("is_categorical", [True, False])
def test_a_vote_after_the_last_training_uses_the_latest_competence(is_categorical):
    assert compute_first_vote_confidence(slice(450, 600), is_categorical, time_shift=1e6).max() < 0.5
    assert compute_first_vote_confidence(slice(0, 150), is_categorical, time_shift=1e6).min() > 0.85


def test_a_replay_checks_the_votes_of_an_annotator_who_spams_in_the_last_quarter():
    truth, answers = simulate_answers(slice(1500, 2000), task_count=2000)
    worker = np.random.default_rng(1).random(answers.shape).argsort(axis=1)
    item = np.repeat(np.arange(2000), 4)
    votes = pd.DataFrame({"item": item, "worker": worker.ravel(), "label": answers[item, worker.ravel()]})
    result = replay_votes(pd.DataFrame({"item": range(2000), "gold": truth}), votes, audit=0, error_cost=20)
    assert result.accuracy > 0.975
    assert ((result.vote_counts > 1) | result.has_expert_answer)[1500:][worker[1500:, 0] == 0].all()
