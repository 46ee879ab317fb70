"""Known answers for the risk under a class-specific loss matrix."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from label_triage.model.base import select_tasks
from label_triage.model.categorical import model as categorical
from label_triage.model.categorical.annotators import AnnotatorModel
from label_triage.questions import LabelSchema
from tests.questions.crowds import build_snapshot_from_rows

BINARY_LOSS = np.array([[0, 1], [0.2, 0]])
TERNARY_LOSS = np.array([[0, 1, 0.5], [0.2, 0, 0.1], [0.7, 0.3, 0]])


def build_model(class_count):
    """Return a model with a uniform prior, no spam, C[k, k] = 0.85 and α = 2.5."""
    annotator_model = replace(
        AnnotatorModel.from_prior(class_count),
        confusion=np.where(np.eye(class_count), 0.85, 0.15 / (class_count - 1)),
        concentration=2.5,
        competence=np.ones(1),
    )
    return categorical.CategoricalModel(
        annotator_model=annotator_model,
        task_ids=np.zeros(0, np.int64),
        prior_logits=np.zeros((class_count, 1), np.float32),
        discrimination=np.ones(1),
        vote_weight=1.0,
        next_voter_competence=np.ones(1),
        is_import_sorted=False,
        prefilled_annotator_ids=np.zeros(0, np.int64),
        has_model_vote=np.zeros(1, bool),
        model_statistics=np.zeros((0, 0)),
        content_logits=np.zeros((class_count, 0), np.float32),
    )


def build_snapshot(classes, rows):
    return build_snapshot_from_rows(LabelSchema.from_single_choice(list(classes)), [list(row) for row in rows])


def test_risk_is_the_expected_loss_of_the_most_probable_class():
    snapshot = select_tasks(build_snapshot("AB", ["A", "B", "A"]), np.arange(3), np.array([1, 1, 0]))
    prediction = build_model(2).predict(snapshot, BINARY_LOSS)
    assert_allclose(prediction.class_probabilities, [[0.85, 0.15, 0.5], [0.15, 0.85, 0.5]])
    assert_allclose(prediction.confidence, [0.85, 0.85, np.nan])
    assert_allclose(prediction.risk, [0.15, 0.03, np.nan])
    assert_allclose(prediction.next_vote.risk[:, 2], [0.15, 0.03])


def test_loss_does_not_change_the_label():
    snapshot = build_snapshot("AB", ["A"])
    prediction = build_model(2).predict(snapshot, np.array([[0, 1], [0.001, 0]]))
    assert prediction.label == [snapshot.answers[0]]


@pytest.mark.parametrize(("classes", "loss"), [("AB", BINARY_LOSS), ("ABC", TERNARY_LOSS)])
def test_next_vote_risk_equals_the_risk_after_that_vote(classes, loss):
    model, rows = build_model(len(classes)), ["A", "B", "AA", "AB", "BB", "ABAA"]
    model = replace(model, prior_logits=np.linspace(0, 0.3, len(classes), dtype=np.float32)[:, None])
    expected = [model.predict(build_snapshot(classes, [row + answer for row in rows]), loss).risk for answer in classes]
    assert_allclose(model.predict(build_snapshot(classes, rows), loss).next_vote.risk, expected)


def test_zero_one_loss_equals_the_default_with_spam_and_a_vote_weight():
    model = replace(build_model(3), vote_weight=0.7, next_voter_competence=np.array([0.4, 0.9]))
    snapshot = build_snapshot("ABC", ["A", "BC", "CCA", "BBB"])
    default, explicit = model.predict(snapshot), model.predict(snapshot, 1 - np.eye(3))
    assert_array_equal(default.risk, 1 - default.confidence)
    assert_allclose(explicit.risk, default.risk)
    assert_allclose(explicit.next_vote.risk, default.next_vote.risk)


def test_batches_give_the_same_risks(monkeypatch):
    model, snapshot = build_model(3), build_snapshot("ABC", ["A", "BC", "CCA", "BBB"])
    expected = model.predict(snapshot, TERNARY_LOSS)
    monkeypatch.setattr(categorical, "BATCH_CELLS", 10)
    batched = model.predict(snapshot, TERNARY_LOSS)
    assert_allclose(batched.class_probabilities, expected.class_probabilities)
    assert_allclose(batched.next_vote.risk, expected.next_vote.risk)
