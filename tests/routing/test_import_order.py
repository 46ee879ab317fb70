"""Tasks are served by id, so the voted tasks of a sorted import are no random sample. All crowds are simulated."""

import numpy as np
import pytest

from label_triage import replay_votes
from tests.routing.crowds import simulate_crowd


def compute_loss(result):
    return result.cost + result.settings.error_cost * (1 - result.accuracy)


@pytest.mark.parametrize("class_separation", [0, 2])
def test_an_import_sorted_by_class_costs_no_more_than_a_shuffled_one(class_separation):
    items, votes, _ = simulate_crowd(900, class_count=3, class_separation=class_separation, accuracy=0.8)
    shuffled = replay_votes(items, votes)
    by_class = replay_votes(items.sort_values("gold", kind="stable"), votes)
    assert compute_loss(by_class) < compute_loss(shuffled)
    assert 1 - by_class.accuracy <= 1 - by_class.summary.expected.accuracy + 0.005
    assert (by_class.vote_counts > 0).all()


def test_votes_override_the_order_for_a_misfiled_task():
    items, votes, _ = simulate_crowd(900, class_count=3, accuracy=0.9)
    is_misfiled = np.arange(len(items)) % 10 == 0
    directory = (items.gold + is_misfiled) % 3
    order = np.argsort(directory, kind="stable")
    result = replay_votes(items.iloc[order], votes, audit=0)
    is_correct = np.array(result.labels) == items.gold.astype(str).to_numpy()[order]
    assert is_correct[is_misfiled[order]].mean() > 0.85
    assert result.accuracy > result.summary.expected.accuracy - 0.015
