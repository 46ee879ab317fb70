"""The baselines, and the files that `replay --out` and `--report` write."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from label_triage.cli import build_app
from label_triage.replay.baselines import compute_convex_frontier, compute_optkg_ranks, compute_optkg_score
from tests.support.tickets import build_ticket_dataset


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1))
def test_no_point_is_below_the_convex_frontier(points):
    hull = compute_convex_frontier(np.array(points, float))
    assert set(map(tuple, hull.tolist())) <= set(points)
    assert all(np.interp(cost, *hull.T) <= error + 1e-9 for cost, error in points)


def test_optkg_ranks_match_the_greedy_reference_implementation():
    dataset = build_ticket_dataset(12, garbled=0.5)
    counts, expected_order = np.zeros((12, 3), int), []
    vote_answers = dataset.votes.answer.reshape(12, -1)
    while len(expected_order) < vote_answers.size:
        _, second, first = np.sort(counts).T
        score = np.where(
            counts.sum(axis=1) < vote_answers.shape[1], compute_optkg_score(first + 1, second + 1), -np.inf
        )
        item = score.argmax()
        expected_order.append(item * vote_answers.shape[1] + counts[item].sum())
        counts[item, vote_answers.flat[expected_order[-1]]] += 1
    assert np.argsort(compute_optkg_ranks(dataset)).tolist() == expected_order


@pytest.mark.parametrize("has_gold", [True, False])
def test_command_writes_csv_and_report(tmp_path, monkeypatch, has_gold):
    monkeypatch.setenv("LABEL_TRIAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LABEL_TRIAGE_TEXT_MODEL", "none")
    dataset = build_ticket_dataset(110)
    class_names = np.array(dataset.answers)
    items = {"item": range(110), "text": [row[0].value for row in dataset.contents], "gold": class_names[dataset.gold]}
    pd.DataFrame(items).iloc[:, : 2 + has_gold].to_csv(tmp_path / "items.csv", index=False)
    pd.DataFrame({"item": dataset.votes.task, "label": class_names[dataset.votes.answer]}).to_csv(
        tmp_path / "votes.csv"
    )
    arguments = [
        "replay",
        tmp_path,
        "--out",
        tmp_path / "out.csv",
        *["--report", tmp_path / "report", "--runs", 2] * has_gold,
    ]
    output = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).output

    table = pd.read_csv(tmp_path / "out.csv")
    assert f"Cost       {table.votes.mean() + 10 * table.expert.mean():.2f}" in output
    assert ("agreement is not accuracy" in output) != has_gold
    if has_gold:
        assert f"Accuracy   {(table.label == items['gold']).mean():.2%}" in output
        assert {"priced", "paper", "majority vote", "OptKG"} <= set(pd.read_csv(tmp_path / "report/cost.csv").method)
        assert [Image.open(path).width > 800 for path in (tmp_path / "report").glob("*.png")] == [True] * 4
