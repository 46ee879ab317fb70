"""The replay loop, on simulated crowds."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from label_triage import replay_votes
from label_triage.errors import TriageError
from label_triage.replay.result import ReplayResult
from label_triage.routing import engine
from label_triage.snapshot import Route
from tests.routing.crowds import simulate_crowd


@pytest.mark.parametrize("options", [{}, {"target_accuracy": 0.95, "audit": 20}, {"policy": "paper"}])
def test_result_is_independent_of_unrequested_votes_and_gold(options):
    items, votes, _ = simulate_crowd(200, class_count=3, class_separation=2)
    result = replay_votes(items, votes, **{"audit": 0} | options)
    is_unrequested = votes.groupby("item").cumcount() >= result.vote_counts[votes.item]
    items.loc[~result.has_expert_answer, "gold"] = (items.gold[~result.has_expert_answer] + 1) % 3
    votes.loc[is_unrequested, "label"] = (votes.label[is_unrequested] + 1) % 3
    assert result.frame().equals(replay_votes(items, votes, **{"audit": 0} | options).frame())


@settings(max_examples=25)
@given(
    item_count=st.integers(12, 60),
    max_votes=st.integers(1, 5),
    delay=st.sampled_from([0, 0.3, 2]),
    options=st.fixed_dictionaries(
        {"policy": st.sampled_from(["priced", "paper"]), "audit": st.sampled_from([0, 10])},
        optional={
            "target_accuracy": st.floats(0.5, 0.999),
            "crowd_share": st.floats(0, 1),
            "budget": st.floats(1, 300),
        },
    ),
)
def test_replay_ends_with_every_task_on_a_terminal_route(item_count, max_votes, delay, options):
    result = replay_votes(*simulate_crowd(item_count, votes_per_task=max_votes)[:2], expert_delay=delay, **options)
    assert (result.routes >= Route.ACCEPTED).all()
    assert (result.has_expert_answer | (result.vote_counts > 0)).all()
    assert result.vote_counts.max() <= max_votes
    assert result.is_correct[result.has_expert_answer].all()


def test_expert_delay_of_one_defers_answers_until_after_the_first_pass(monkeypatch):
    early_answer_flags, fit = [], engine.fit

    def spy_on_fit(snapshot, *arguments, **options):
        is_unvoted = (snapshot.count_votes() == 0) & (snapshot.route != Route.EXPERT)
        early_answer_flags.append(bool(is_unvoted.any() and (snapshot.expert_answer >= 0).any()))
        return fit(snapshot, *arguments, **options)

    monkeypatch.setattr(engine, "fit", spy_on_fit)
    items, votes, _ = simulate_crowd(800, accuracy=0.75)
    assert replay_votes(items, votes, audit=0, expert_delay=1).has_expert_answer.any()
    assert not any(early_answer_flags)
    replay_votes(items, votes, audit=0)
    assert any(early_answer_flags)


def test_cost_includes_audit_and_audited_tasks_stay_accepted():
    result = replay_votes(*simulate_crowd()[:2], audit=30)
    assert (result.has_expert_answer & (result.routes == Route.ACCEPTED)).sum() == result.audit.drawn > 0
    assert result.cost == pytest.approx(np.mean(result.vote_counts + 10 * result.has_expert_answer))


@pytest.mark.parametrize("delay", [-1, float("nan")])
def test_negative_or_nan_expert_delay_is_rejected(delay):
    with pytest.raises(TriageError, match="--expert-delay"):
        replay_votes(*simulate_crowd(20)[:2], expert_delay=delay)


def test_public_signatures_can_be_inspected():
    assert list(inspect.signature(replay_votes).parameters)[:2] == ["items", "votes"]
    assert list(inspect.signature(ReplayResult.frame).parameters) == ["self"]
