"""The priced policy, on simulated crowds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage import replay_votes
from label_triage.features import Features
from label_triage.model.base import Prediction, select_tasks
from label_triage.routing import engine
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.policy import PricedPolicy
from label_triage.routing.priced.transitions import RISK_GRID, RiskTransitionModel
from label_triage.routing.priced.value_function import Prices, ValueFunction
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Route, Snapshot
from tests.routing.crowds import (
    build_snapshot,
    compute_totals,
    convert_to_multilabel,
    generate_snapshots,
    simulate_crowd,
)

DEPTH_COUNT = HYPERPARAMETERS.depth_count
LIMITS = [{}, {"target_accuracy": 0.95}, {"budget": 30}, {"crowd_share": 1}, {"expert_cost": 0.1}, {"error_cost": 0.1}]


def replay_without_audit(items, votes, _=None, **settings):
    return replay_votes(items, votes, **{"audit": 0} | settings)


def compute_loss(result):
    return result.cost + result.settings.error_cost * (1 - result.accuracy)


def simulate_snapshot(task_count=300, votes_per_task=3, **columns) -> Snapshot:
    """Return a project in which annotators 0 to 4 have an accuracy of 0.9, and annotator 5 votes at random."""
    rng = np.random.default_rng(0)
    annotators = rng.random((task_count, 6)).argsort(axis=1)[:, :votes_per_task]
    answers = (
        np.arange(task_count)[:, None] + (rng.random(annotators.shape) < np.where(annotators == 5, 0.5, 0.1))
    ) % 2
    return build_snapshot(np.stack([annotators, answers], axis=2).tolist(), **columns)


@given(generate_snapshots(), st.sampled_from(LIMITS), st.sampled_from([None, 0, 1]))
def test_decisions_are_equal_on_a_subset_and_after_serialization(snapshot: Snapshot, limit, feature_std):
    matrix = np.random.default_rng(0).normal(0, feature_std or 0, (len(snapshot), 3)).astype(np.float32)
    model = engine.fit(snapshot, None if feature_std is None else Features(matrix), Settings(**limit))
    decisions, counts = (
        engine.decide_routes(snapshot, model, Settings(), compute_totals(snapshot)),
        snapshot.count_votes(),
    )
    assert ((decisions.confidence > 0) & (decisions.confidence <= 1) == (counts > 0)).all()
    assert ((decisions.difficulty >= 0) & (decisions.difficulty <= 0.5)).all()
    assert 0 <= model.summary.expected.accuracy <= 1
    indices = np.arange(0, len(snapshot), 2)
    restored = engine.TrainedPolicy.from_bytes(model.to_bytes())
    partial_decisions = engine.decide_routes(
        select_tasks(snapshot, indices, counts[indices]), restored, Settings(), compute_totals(snapshot)
    )
    assert partial_decisions.route.tolist() == decisions.route[indices].tolist()
    np.testing.assert_allclose(partial_decisions.confidence, decisions.confidence[indices])


@given(generate_snapshots())
def test_the_next_vote_distribution_is_normalised_and_does_not_raise_expected_risk(snapshot: Snapshot):
    prediction: Prediction = engine.fit(snapshot, None, Settings()).policy.model.predict(snapshot)
    np.testing.assert_allclose(prediction.next_vote.probability.sum(axis=0), 1)
    expected_risk = (prediction.next_vote.probability * prediction.next_vote.risk).sum(axis=0)
    assert (expected_risk <= np.nan_to_num(1 - prediction.confidence, nan=1) + 1e-9).all()


def test_the_lookahead_requests_a_vote_that_pays_only_with_the_next():
    transitions = np.tile(np.eye(len(RISK_GRID)), (DEPTH_COUNT, 1, 1))
    transitions[1] = np.eye(len(RISK_GRID))[0]  # the second vote changes nothing, and the third removes the risk
    prices = Prices(np.array([50.0]), np.array([10.0]))
    expected_totals = ValueFunction.solve(RiskTransitionModel(transitions, transitions[0, 0]), prices).expected_totals
    by_available_votes = expected_totals.reshape(-1, DEPTH_COUNT, len(RISK_GRID), 3)[
        :, 0, np.searchsorted(RISK_GRID, 0.3)
    ]
    assert by_available_votes[1].tolist() == [0, 0, 1]
    assert by_available_votes[2].tolist() == [RISK_GRID[0], 2, 0]


def test_votes_decide_the_route_and_its_reason():
    model = engine.fit(simulate_snapshot(), None, Settings())
    cases = [[(0, 1), (1, 1), (2, 1)], [(0, 1), (1, 0)], [(0, 1), (1, 0)], [(0, 1)], [(5, 1)], [(99, 1)], []]
    snapshot = build_snapshot(cases, available_annotators=[5, 5, 0, 5, 5, 5, 5], first_id=1000)
    decisions = engine.decide_routes(snapshot, model, Settings(), compute_totals(snapshot))
    assert decisions.route[:3].tolist() == [Route.ACCEPTED, Route.CROWD, Route.EXPERT]
    assert decisions.requested_votes[[0, 1, 2, 6]].tolist() == [3, 3, 2, 1]
    assert "disagree" in decisions.reason[1]
    assert "nobody else" in decisions.reason[2]
    competent, spammer, unseen = decisions.confidence[3:6]
    assert competent > unseen > spammer


def test_confidence_is_uncalibrated_until_experts_answer_and_falls_when_they_disagree():
    snapshot = simulate_snapshot()
    uncalibrated = engine.fit(snapshot, None, Settings())
    assert not uncalibrated.summary.calibrated
    assert "estimate" in uncalibrated.summary.notes[0]
    answers = np.where(snapshot.ids < 90, (snapshot.ids + (snapshot.ids % 3 == 0)) % 2, NO_ANSWER)
    calibrated = engine.fit(simulate_snapshot(expert_answer=answers), None, Settings())
    assert calibrated.summary.calibrated
    before, after = (model.policy.model.predict(snapshot).confidence.mean() for model in (uncalibrated, calibrated))
    assert after < before - 0.1


def test_noise_features_add_no_confidence():
    snapshot = simulate_snapshot(votes_per_task=1)
    noise = Features(np.random.default_rng(1).normal(0, 0.05, (len(snapshot), 400)).astype(np.float32))
    without_content, with_noise = (
        engine.fit(snapshot, features, Settings()).policy.model.predict(snapshot) for features in (None, noise)
    )
    assert with_noise.confidence.mean() == pytest.approx(without_content.confidence.mean(), abs=0.01)


def test_informative_features_lower_the_loss():
    items, votes, _ = simulate_crowd(class_count=4, class_separation=3, accuracy=0.8)
    assert compute_loss(replay_without_audit(items, votes)) < 0.8 * compute_loss(
        replay_without_audit(items[["item", "gold"]], votes)
    )


def test_annotator_ids_lower_the_loss_when_there_are_spammers():
    items, votes, _ = simulate_crowd(spammer_count=5, accuracy=0.95)
    assert compute_loss(replay_without_audit(items, votes)) < 0.8 * compute_loss(
        replay_without_audit(items, votes.drop(columns="worker"))
    )


def test_tasks_predicted_to_be_hard_are_escalated_with_no_vote():
    items, votes, is_hard = simulate_crowd(2000, hard_share=0.25, accuracy=0.97)
    result = replay_without_audit(items, votes)
    assert result.summary.forecast.beats_chance
    assert (result.vote_counts[is_hard] == 0).mean() > 0.4
    assert result.has_expert_answer[is_hard].mean() > 0.8
    assert result.has_expert_answer[~is_hard].mean() < 0.1


def test_confidence_is_calibrated_under_correlated_errors():
    assert (
        replay_without_audit(
            *simulate_crowd(2000, correlated_error_share=0.08, accuracy=0.92), audit=100
        ).calibration_error
        < 0.04
    )


def test_a_higher_error_cost_raises_accuracy_as_projected():
    low_price, high_price = (replay_without_audit(*simulate_crowd(), error_cost=price) for price in (15, 150))
    assert low_price.cost < high_price.cost
    assert low_price.accuracy < high_price.accuracy
    assert high_price.summary.accept_above == pytest.approx(1 - 10 / 150)
    assert high_price.summary.expected.cost == pytest.approx(400 * high_price.cost, rel=0.05)
    assert (np.diff([(point.cost, point.accuracy) for point in low_price.summary.curve], axis=0) > 0).all()


@pytest.mark.parametrize("is_categorical", [True, False])
def test_a_target_is_met_and_a_lower_one_costs_less(is_categorical):
    items, votes, _ = simulate_crowd(accuracy=0.8)
    frames = (items, votes) if is_categorical else convert_to_multilabel(items, votes)
    low, high = (replay_without_audit(*frames, target_accuracy=target) for target in (0.85, 0.95))
    assert low.accuracy >= 0.85
    assert high.accuracy >= 0.95
    assert low.cost < high.cost < 10


def test_a_refuted_target_permanently_reopens_the_least_confident_labels():
    snapshot, settings = simulate_snapshot(), Settings(target_accuracy=0.9, audit=100)
    model = engine.fit(snapshot, None, settings)
    before = engine.decide_routes(snapshot, model, settings, compute_totals(snapshot))
    snapshot = simulate_snapshot(route=before.route, requested_votes=before.requested_votes)
    policy, summary, _ = PricedPolicy.fit(snapshot, None, settings, model.policy, is_target_refuted=True, proof=None)
    tightened = engine.fit(snapshot, None, settings, engine.TrainedPolicy(policy, summary))
    is_accepted = before.route == Route.ACCEPTED
    is_reopened = is_accepted & (
        engine.decide_routes(snapshot, tightened, settings, compute_totals(snapshot)).route != Route.ACCEPTED
    )
    assert before.confidence[is_reopened].mean() < before.confidence[is_accepted & ~is_reopened].mean()
    assert any("audit" in note for note in tightened.summary.notes)


@pytest.mark.parametrize(("limit", "flag"), [({"crowd_share": 0.99}, "--crowd-share"), ({"budget": 950}, "--budget")])
def test_the_first_model_reports_a_limit_that_makes_the_target_infeasible(limit, flag):
    summary = engine.fit(simulate_snapshot(), None, Settings(target_accuracy=0.999, **limit)).summary
    assert flag in summary.notes[-1]
    assert summary.expected.accuracy < 0.999


@pytest.mark.parametrize("share", [0.9, 0.97, 1])
def test_escalations_stay_within_the_expert_share(share):
    assert (
        replay_without_audit(*simulate_crowd(accuracy=0.7), crowd_share=share, error_cost=200).has_expert_answer.mean()
        <= 1 - share + 1e-9
    )


@pytest.mark.parametrize("budget", [400, 700, 1200])
def test_a_tight_budget_is_used_and_not_exceeded(budget):
    assert (
        0.9 * budget <= 400 * replay_without_audit(*simulate_crowd(accuracy=0.75), budget=budget).cost <= budget + 1e-6
    )


def test_training_with_no_previous_model_reuses_stored_spot_checks():
    snapshot = simulate_snapshot(1000)
    is_spot_check = np.isin(snapshot.ids, np.arange(80))
    assert len(engine.fit(snapshot, None, Settings()).policy.spot_check_ids) > 0
    retrained = engine.fit(replace(snapshot, spot_checked=is_spot_check), None, Settings())
    assert retrained.policy.spot_check_ids.tolist() == list(range(80))
