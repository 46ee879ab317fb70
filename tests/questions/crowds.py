"""Builders for snapshots of simulated annotators' votes."""

import numpy as np

from label_triage.replay.dataset import index_answers
from label_triage.snapshot import NO_ANSWER, Route, Snapshot, Votes


def build_seed_snapshot(schema, answers, votes, expert=None):
    """Return a snapshot in which every task is in the seed and has received all of its requested votes."""
    vote_counts = np.bincount(votes.task)
    all_false, zeros = np.zeros(len(vote_counts), bool), np.zeros_like(vote_counts)
    return Snapshot(
        schema=schema,
        answers=answers,
        votes=votes,
        ids=np.arange(len(vote_counts)) + 1,
        is_seed=~all_false,
        expert_answer=zeros + NO_ANSWER if expert is None else expert,
        is_audited=all_false,
        route=zeros + Route.SEED,
        requested_votes=vote_counts,
        available_annotators=zeros,
        expert_started=all_false,
        expert_skipped=all_false,
        reversal_counts=zeros,
    )


def build_snapshot_from_rows(schema, rows, expert_answers=()):
    """Return a snapshot of `rows`: each task's answers, by annotator. `expert_answers` apply to the first tasks."""
    task, annotator = np.array(
        [(task, annotator_index) for task, row in enumerate(rows) for annotator_index in range(len(row))]
    ).T
    vote_answers = [answer for row in rows for answer in row]
    answers, answer_indices = index_answers(
        schema, [*vote_answers, *expert_answers, *[None] * (len(rows) - len(expert_answers))]
    )
    return build_seed_snapshot(
        schema,
        answers,
        Votes(task, annotator, answer_indices[: len(vote_answers)]),
        answer_indices[len(vote_answers) :],
    )
