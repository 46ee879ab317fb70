"""The paper's policy, replayed on simulated crowds."""

import numpy as np
import pandas as pd
import pytest

from label_triage import replay_votes
from label_triage.routing import engine
from label_triage.snapshot import is_terminal

TASK_COUNT = 400


def simulate_crowd(class_count=2, vote_count=9, content="informative", is_multilabel=False):
    """A quarter of the tasks are hard. `content` is "informative" about which, "noise", or None."""
    rng = np.random.default_rng(0)
    is_hard, gold = rng.random(TASK_COUNT) < 0.25, rng.integers(0, class_count, TASK_COUNT)
    items = pd.DataFrame({"item": range(TASK_COUNT), "gold": gold})
    if content:
        items["blur"] = rng.normal(size=TASK_COUNT) + 5 * is_hard * (content == "informative")
    item = np.repeat(range(TASK_COUNT), vote_count)
    is_error = rng.random(len(item)) < np.where(is_hard, 0.45, 0.03)[item]
    label = (gold[item] + is_error * rng.integers(1, class_count, len(item))) % class_count
    votes = pd.DataFrame({"item": item, "worker": np.tile(range(vote_count), TASK_COUNT), "label": label})
    if is_multilabel:
        items["gold"], votes["label"] = [f"{value}|x" for value in gold], [f"{value}|x" for value in label]
    return items, votes, is_hard


def replay_paper_policy(items, votes, **settings):
    return replay_votes(items, votes, policy="paper", **{"audit": 0} | settings)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"alpha": 1e-4, "beta": 3}])
@pytest.mark.parametrize("class_count", [2, 5])
def test_hard_tasks_are_escalated_with_no_vote_and_easy_tasks_get_n_votes(class_count, options):
    items, votes, is_hard = simulate_crowd(class_count)
    result = replay_paper_policy(items, votes, **options)
    assert result.summary.forecast.beats_chance
    assert result.has_expert_answer[is_hard].mean() > 0.85
    assert result.has_expert_answer[~is_hard].mean() < 0.1
    assert set(result.vote_counts[~result.has_expert_answer]) == {9}
    assert (result.vote_counts[result.has_expert_answer] == 0).mean() > 0.7  # all except seed tasks
    assert result.accuracy > 0.98
    assert not result.reversal_counts.any()


def test_eta_is_the_threshold_between_the_routes():
    result = replay_paper_policy(*simulate_crowd()[:2], eta=0.25)
    assert result.summary.eta == 0.25
    assert (result.has_expert_answer == (result.difficulty > 0.25)).all()


def test_a_target_sets_eta_by_the_chosen_bound():
    items, votes, _ = simulate_crowd()
    assert replay_paper_policy(items, votes, target_accuracy=0.95).summary.eta == pytest.approx(0.251, abs=1e-3)
    assert replay_paper_policy(items, votes, target_accuracy=0.95, bound="hoeffding").summary.eta == pytest.approx(
        0.092, abs=1e-3
    )
    summary = replay_paper_policy(items, votes, target_accuracy=0.95, bound="hoeffding", seed_votes=3).summary
    assert summary.eta == pytest.approx(0.135, abs=1e-3)
    assert "exact tail" in summary.notes[0]


@pytest.mark.parametrize("share", [0, 0.5, 0.7, 0.9, 1])
@pytest.mark.parametrize(("content", "vote_count"), [("informative", 3), ("informative", 9), ("noise", 3), (None, 9)])
def test_the_requested_crowd_share_is_met(share, content, vote_count):
    result = replay_paper_policy(*simulate_crowd(vote_count=vote_count, content=content)[:2], crowd_share=share)
    assert share - 1e-9 <= 1 - result.has_expert_answer.mean() <= share + 0.02


@pytest.mark.parametrize(("content", "note"), [("noise", "no better than chance"), (None, "no content")])
def test_with_no_forecast_only_tasks_with_disagreement_are_escalated(content, note):
    items, votes, is_hard = simulate_crowd(content=content)
    result = replay_paper_policy(items, votes)
    assert note in result.summary.notes[0]
    assert set(result.vote_counts) == {9}
    assert (result.has_expert_answer == (result.difficulty > result.summary.eta)).all()
    assert result.has_expert_answer[is_hard].mean() > 0.85


def test_a_task_with_missing_features_is_routed_on_its_votes():
    items, votes, is_hard = simulate_crowd()
    items.loc[:99, "blur"] = None
    result = replay_paper_policy(items, votes)
    assert set(result.vote_counts[:100]) == {9}
    assert result.has_expert_answer[:100][is_hard[:100]].mean() > 0.8
    assert (result.vote_counts[100:] == 0).any()


@pytest.mark.parametrize("content", ["informative", None])
def test_a_budget_is_met_and_distributed_evenly(content):
    result = replay_paper_policy(*simulate_crowd(content=content)[:2], budget=2700)
    assert 0.8 * 2700 < result.cost * TASK_COUNT <= 2700
    assert (result.vote_counts[~result.has_expert_answer] >= 3).all()
    assert "budget" in result.summary.notes[-1]


def test_a_schema_without_classes_is_routed():
    items, votes, is_hard = simulate_crowd(class_count=4, vote_count=5, is_multilabel=True)
    items, votes, is_hard = items[:200], votes[votes.item < 200], is_hard[:200]
    result = replay_paper_policy(items, votes)
    assert result.dataset.schema.classes is None
    assert result.has_expert_answer[is_hard].mean() > 0.8
    assert result.has_expert_answer[~is_hard].mean() < 0.1
    assert result.accuracy > 0.97


@pytest.mark.parametrize(("task_count", "vote_count"), [(1, 9), (12, 9), (TASK_COUNT, 1), (TASK_COUNT, 2)])
def test_projects_with_few_tasks_or_annotators_finish(task_count, vote_count):
    items, votes, _ = simulate_crowd(vote_count=vote_count)
    votes.loc[0, "label"] = 1 - items.gold[0]
    result = replay_paper_policy(items[:task_count], votes[votes.item < task_count])
    assert is_terminal(result.routes).all()
    assert None not in result.labels


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_serialization_preserves_the_decisions(monkeypatch, is_multilabel):
    items, votes, _ = simulate_crowd(class_count=3, vote_count=3, is_multilabel=is_multilabel)
    items, votes = items[:120], votes[votes.item < 120]
    expected, fit = replay_paper_policy(items, votes), engine.fit
    monkeypatch.setattr(
        engine, "fit", lambda *args, **kwargs: engine.TrainedPolicy.from_bytes(fit(*args, **kwargs).to_bytes())
    )
    assert replay_paper_policy(items, votes).frame().equals(expected.frame())
