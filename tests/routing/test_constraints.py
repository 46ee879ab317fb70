"""The task constraints and the project limits, under arbitrary proposals."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.routing import engine
from label_triage.routing.constraints import is_expert_locked, is_reversal
from label_triage.routing.summary import Summary
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Decisions, Ints, Route, Snapshot
from tests.routing.crowds import build_snapshot, compute_totals, generate_snapshots


def constrain_proposal(snapshot: Snapshot, routes, confidence=0.7, **settings) -> Decisions:
    """Return the decisions for a policy that proposes `routes`, with one more vote on the CROWD route."""
    task_count, counts = len(snapshot), snapshot.count_votes()
    route, confidence = np.full(task_count, routes), np.where(counts > 0, confidence, np.nan)
    requested_votes = counts + (route == Route.CROWD)
    model = engine.TrainedPolicy(Mock(), Summary(policy="priced", votes=0, expert_answers=0))
    model.policy.propose_decisions.return_value = Decisions(
        route, requested_votes, [None] * task_count, confidence, confidence, 1 - confidence, ["proposed"] * task_count
    )
    return engine.decide_routes(snapshot, model, Settings(audit=0, **settings), compute_totals(snapshot))


def draw_random_routes(snapshot: Snapshot, seed: int) -> Ints:
    return np.random.default_rng(seed).integers(Route.CROWD, Route.EXPERT + 1, len(snapshot))


@given(generate_snapshots(), st.integers(0, 99))
def test_no_proposal_violates_a_constraint(snapshot: Snapshot, seed):
    decisions, counts = constrain_proposal(snapshot, draw_random_routes(snapshot, seed)), snapshot.count_votes()
    assert (counts[decisions.route == Route.ACCEPTED] > 0).all()
    assert (decisions.route[snapshot.expert_answer != NO_ANSWER] == Route.EXPERT).all()
    assert (decisions.route[snapshot.expert_started & ~snapshot.expert_skipped] == Route.EXPERT).all()
    assert (decisions.route[snapshot.expert_skipped] != Route.EXPERT).all()
    assert (decisions.requested_votes >= counts).all()
    is_blocked = (decisions.route == Route.CROWD) & (snapshot.available_annotators == 0)
    assert (snapshot.expert_skipped & (counts == 0))[is_blocked].all()  # no annotator or expert can answer these


@given(generate_snapshots(), st.integers(0, 99), st.floats(0, 1))
def test_no_task_is_escalated_beyond_the_expert_share(snapshot: Snapshot, seed, crowd_share):
    decisions = constrain_proposal(snapshot, draw_random_routes(snapshot, seed), crowd_share=crowd_share)
    is_escalated, has_annotators = (
        decisions.route == Route.EXPERT,
        snapshot.count_votes() + snapshot.available_annotators > 0,
    )
    is_forced = is_expert_locked(snapshot) | ~has_annotators | (snapshot.route == Route.EXPERT)
    if (is_escalated & ~is_forced).any():
        assert (is_escalated & has_annotators).sum() <= (1 - crowd_share) * len(snapshot) + 1e-6


@pytest.mark.parametrize(("limit", "reason"), [({"crowd_share": 0.75}, "full share"), ({"budget": 15}, "budget")])
def test_a_limit_escalates_the_least_confident_task(limit, reason):
    decisions = constrain_proposal(build_snapshot([[(1, 0)]] * 4), Route.EXPERT, [0.8, 0.6, 0.7, 0.9], **limit)
    assert decisions.route.tolist() == [Route.ACCEPTED, Route.EXPERT, Route.ACCEPTED, Route.ACCEPTED]
    assert reason in decisions.reason[0]


def test_a_budget_removes_additional_votes_but_no_first_vote():
    snapshot = build_snapshot([[(1, 0)], [(1, 0)], [], []])
    assert constrain_proposal(snapshot, Route.CROWD, [0.9, 0.6, 0, 0], budget=5).requested_votes.tolist() == [
        1,
        2,
        1,
        1,
    ]


def test_a_requested_vote_is_awaited():
    decisions = constrain_proposal(build_snapshot([[(1, 0)]], requested_votes=2), Route.ACCEPTED)
    assert (decisions.route[0], decisions.requested_votes[0]) == (Route.CROWD, 2)


def test_a_task_is_not_reopened_after_two_reversals():
    routes = [Route.ACCEPTED] * 2 + [Route.EXPERT] * 2
    decisions = constrain_proposal(
        build_snapshot([[(1, 0)]] * 4, route=routes, reversal_counts=[1, 2] * 2), Route.CROWD
    )
    assert decisions.route.tolist() == [Route.CROWD, Route.ACCEPTED, Route.CROWD, Route.EXPERT]


@pytest.mark.parametrize(("policy", "expected_route"), [("priced", Route.ACCEPTED), ("paper", Route.EXPERT)])
def test_only_the_priced_policy_recalls_an_escalated_task(policy, expected_route):
    snapshot = build_snapshot([[(1, 0)]], route=Route.EXPERT)
    assert constrain_proposal(snapshot, Route.ACCEPTED, policy=policy).route.tolist() == [expected_route]


def test_a_reversal_is_a_transition_out_of_a_terminal_route():
    assert is_reversal(np.array(list(Route)), Route.ACCEPTED).tolist() == [False, False, False, True]
    assert is_reversal(Route.ACCEPTED, Route.CROWD)


def test_the_seed_phase_breaks_a_tie_by_the_earliest_answer():
    snapshot = build_snapshot([[(1, 1), (2, 0)], [(1, 1), (2, 0), (3, 0)], []])
    assert engine.decide_routes(snapshot, None, Settings(), compute_totals(snapshot)).label == [
        "class 001",
        "class 000",
        None,
    ]
