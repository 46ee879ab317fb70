"""Known answers for the categorical model's fitting steps, with two classes, C[k, k] = 0.85 and α = 2.5."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from label_triage.model.categorical.annotators import (
    AnnotatorModel,
    VoteLikelihood,
    compute_class_certainty,
    estimate_accuracy,
    estimate_concentration,
    estimate_confusion,
    estimate_spam_distribution,
)
from label_triage.model.categorical.fitting import compute_explained_variance
from label_triage.model.categorical.vote_index import VoteIndex
from label_triage.model.conditional_logit import fit_conditional_logit
from label_triage.model.registry import fit_model, load_model, serialize_model
from label_triage.questions import LabelSchema
from label_triage.snapshot import Votes
from tests.questions.crowds import build_snapshot_from_rows

FIRST_CLASS = np.array([[1.0], [0.0]])  # the posterior of one task


def build_likelihood(answers, competence=1.0):
    """Return the likelihood of one task's `answers`, each from another annotator."""
    count = len(answers)
    index = VoteIndex(Votes(np.zeros(count, np.int64), np.arange(count), np.array(answers)), 1)
    return VoteLikelihood(AnnotatorModel.from_prior(2), index, np.full(count, competence), np.full(count, 0.5))


def test_likelihood_without_spam_is_a_polya_urn():
    expected = [[0.85, 3.125 / 3.5, 0.375 / 4.5], [0.15, 1.375 / 3.5, 2.125 / 4.5]]
    assert_allclose(build_likelihood([0, 0, 1]).probability, expected)


def test_a_vote_enters_the_urn_with_its_probability_of_not_being_spam():
    responsibility = 0.425 / 0.675
    expected = [0.675, 0.5 * (2.125 + responsibility) / (2.5 + responsibility) + 0.25]
    assert_allclose(build_likelihood([0, 0], competence=0.5).probability[0], expected)


def test_held_out_prediction_uses_only_the_other_votes():
    assert_allclose(build_likelihood([0, 1]).predict_held_out(FIRST_CLASS), [2.125 / 3.5, 0.375 / 3.5])


def test_confusion_rows_shrink_toward_the_pooled_accuracy():
    likelihood, accuracy = build_likelihood([0]), (1 + 2.55) / 4
    expected = [[(1 + 5 * accuracy) / 6, 5 * (1 - accuracy) / 6], [1 - accuracy, accuracy]]
    assert_allclose(estimate_confusion(likelihood, FIRST_CLASS / likelihood.probability), expected)


def test_class_certainty_is_zero_for_a_uniform_posterior_and_one_for_a_known_class():
    assert_allclose(compute_class_certainty(np.array([[2, 3, 0.9], [2, 0, 0.1]])), [0, 1, 0.64])


@pytest.mark.parametrize("unverified_count", [0, 280])
def test_unverified_votes_do_not_slow_the_accuracy_estimate(unverified_count):
    confusion = AnnotatorModel.from_prior(2).confusion
    counts = np.array([[10, 0], [1, 9]]) + unverified_count / 2 * confusion
    assert_allclose(estimate_accuracy(confusion, counts, observed_count=20), (19 + 2.55) / 23)


def test_spam_distribution_leaves_each_vote_out_of_its_own_estimate():
    votes = build_likelihood([0]).index.votes
    distribution, held_out = estimate_spam_distribution(votes, np.ones(1), np.array([0]), 2)
    assert_allclose(distribution, [[0.6, 0.4], [0.5, 0.5]])
    assert_allclose(held_out, [0.5])


def test_concentration_takes_one_fisher_scoring_step():
    likelihood, score = build_likelihood([0, 0]), 2.125 / 3.125 - 2.5 / 3.5
    expected = 2.5 * np.exp(score / (score**2 + 5))
    assert_allclose(estimate_concentration(likelihood, FIRST_CLASS / likelihood.probability), expected)


def test_explained_variance_is_the_reduction_in_gini_impurity():
    assert_allclose(compute_explained_variance(np.log([[0.9, 0.1], [0.1, 0.9]])), 1 - 0.18 / 0.5)


def test_conditional_logit_recovers_the_log_odds():
    covariates, observed = np.tile(FIRST_CLASS, (1, 1, 4000)), np.eye(2)[:, np.repeat([0, 1], [3000, 1000])]
    fit = fit_conditional_logit(covariates, observed, np.zeros(1), np.full(1, 1e-6), 1e8)
    assert_allclose(fit.weights, [np.log(3)], atol=0.01)


def test_a_loaded_model_predicts_as_the_fitted_one():
    snapshot = build_snapshot_from_rows(LabelSchema.from_single_choice(["A", "B"]), [list("AAB"), list("BBB")])
    model = fit_model(snapshot, None)
    assert_allclose(load_model(serialize_model(model)).predict(snapshot).confidence, model.predict(snapshot).confidence)
    assert_allclose(model.compute_disagreement(snapshot), [1 / 3, 0])
