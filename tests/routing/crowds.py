"""Simulated crowds, as data frames for `replay_votes` and as snapshots."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from numpy.typing import ArrayLike

from label_triage.questions import LabelSchema
from label_triage.snapshot import NO_ANSWER, Bools, Route, Snapshot, Totals, Votes, is_terminal

ANNOTATOR_COUNT = 12


def simulate_crowd(
    task_count: int = 400,
    *,
    class_count: int = 2,
    votes_per_task: int = 7,
    accuracy: float = 0.85,
    spammer_count: int = 0,
    hard_share: float = 0.0,
    correlated_error_share: float = 0.0,
    class_separation: float = 0.0,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame, Bools]:
    """Return the items, the votes, and a mask of the items that are hard or have correlated errors.

    `spammer_count` annotators vote uniformly at random. On `hard_share` of the items, which the column `blur` reveals,
    all annotators do. On `correlated_error_share`, which no column reveals, all perceive the same wrong class.
    `class_separation` is the distance between the class means of the features, in standard deviations.
    """
    rng = np.random.default_rng(seed)
    gold, uniform = rng.integers(0, class_count, task_count), rng.random(task_count)
    is_hard, has_correlated_error = uniform < hard_share, uniform > 1 - correlated_error_share
    items = pd.DataFrame({"item": range(task_count), "gold": gold})
    if hard_share:
        items["blur"] = rng.normal(size=task_count) + 6 * is_hard
    for index in range(class_count if class_separation else 0):
        items[f"f{index}"] = rng.normal(size=task_count) + class_separation * (gold == index) / 2**0.5
    item = np.repeat(range(task_count), votes_per_task)
    worker = rng.random((task_count, ANNOTATOR_COUNT)).argsort(axis=1)[:, :votes_per_task].ravel()
    is_error = rng.random(len(item)) > accuracy
    label = ((gold + has_correlated_error)[item] + is_error * rng.integers(1, class_count, len(item))) % class_count
    label = np.where((worker < spammer_count) | is_hard[item], rng.integers(0, class_count, len(item)), label)
    return items, pd.DataFrame({"item": item, "worker": worker, "label": label}), is_hard | has_correlated_error


def convert_to_multilabel(items: pd.DataFrame, votes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the same crowd on a multiple-choice question, which has no fixed classes."""
    return items.assign(gold=items.gold.astype(str) + "|x"), votes.assign(label=votes.label.astype(str) + "|x")


def build_snapshot(
    votes: Sequence[Sequence[tuple[int, int]]],
    class_count: int = 2,
    *,
    first_id: int = 0,
    route: ArrayLike = Route.CROWD,
    requested_votes: ArrayLike | None = None,
    available_annotators: ArrayLike = 5,
    expert_answer: ArrayLike = NO_ANSWER,
    expert_started: ArrayLike = False,
    expert_skipped: ArrayLike = False,
    reversal_counts: ArrayLike = 0,
) -> Snapshot:
    """Build a snapshot from a list of (annotator, answer) per task. A scalar column applies to every task."""
    schema, task_count = (
        LabelSchema.from_single_choice([f"class {index:03}" for index in range(class_count)]),
        len(votes),
    )
    counts = np.array([len(task_votes) for task_votes in votes], np.int64)
    annotator, answer = np.array([vote for task_votes in votes for vote in task_votes], np.int64).reshape(-1, 2).T
    return Snapshot(
        schema=schema,
        answers=schema.classes,
        votes=Votes(np.repeat(np.arange(task_count), counts), annotator, answer),
        ids=first_id + np.arange(task_count),
        is_seed=np.full(task_count, route) == Route.SEED,
        expert_answer=np.full(task_count, expert_answer),
        is_audited=np.zeros(task_count, bool),
        route=np.full(task_count, route),
        requested_votes=np.maximum(counts, 1) if requested_votes is None else np.full(task_count, requested_votes),
        available_annotators=np.full(task_count, available_annotators),
        expert_started=np.full(task_count, expert_started),
        expert_skipped=np.full(task_count, expert_skipped),
        reversal_counts=np.full(task_count, reversal_counts),
    )


def compute_totals(snapshot: Snapshot) -> Totals:
    """Return the totals of a project that consists of `snapshot`."""
    vote_count = np.maximum(snapshot.requested_votes, snapshot.count_votes()).sum()
    return Totals(len(snapshot), vote_count, (snapshot.route == Route.EXPERT).sum(), snapshot.is_audited.sum())


@st.composite
def generate_snapshots(draw: st.DrawFn) -> Snapshot:
    """Generate a small project in any valid state."""
    class_count = draw(st.integers(2, 4))
    vote = st.tuples(st.integers(-1, 4), st.integers(0, class_count - 1))
    votes = draw(st.lists(st.lists(vote, max_size=5), min_size=1, max_size=12))

    def draw_column(values):
        return np.array(draw(st.lists(values, min_size=len(votes), max_size=len(votes))))

    counts, route = np.array([len(task_votes) for task_votes in votes]), draw_column(st.sampled_from(list(Route)))
    route[(route == Route.ACCEPTED) & (counts == 0)] = Route.CROWD
    is_escalated, is_skipped = route == Route.EXPERT, draw_column(st.booleans())
    answer = draw_column(st.integers(NO_ANSWER, class_count - 1))
    return build_snapshot(
        votes,
        class_count,
        route=route,
        requested_votes=np.where(is_terminal(route), counts, np.maximum(counts + draw_column(st.integers(0, 1)), 1)),
        available_annotators=draw_column(st.integers(0, 3)),
        expert_answer=np.where(is_escalated & ~is_skipped, answer, NO_ANSWER),
        expert_started=is_escalated & draw_column(st.booleans()),
        expert_skipped=is_skipped,
        reversal_counts=draw_column(st.integers(0, 3)),
    )
