"""Cost-error curves of baseline labelling strategies on a dataset."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from label_triage.model.majority_vote import count_votes
from label_triage.replay.dataset import Dataset
from label_triage.replay.result import ReferenceAnswers, build_reference
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Floats, Ints

Curve = Floats
"""Shape (points, 2): the cost per item in votes, and the error rate."""

MAX_VOTES_PER_ITEM = 9
STOPPING_MARGINS = (2, 3, 4)  # votes; the values of k in "lead by k"
ESCALATION_STEP_COUNT = 100  # steps in the fraction of items that are escalated to experts
OPTKG_BUDGET_COUNT = 12  # points on OptKG's curve


@dataclass(frozen=True)
class AggregatedVotes:
    """Each item's votes, aggregated without a model. Every array has shape (items,)."""

    vote_counts: Ints
    is_correct: Bools
    difficulty: Floats  # the observed disagreement d̂, not capped; 1 for an item without votes
    majority_class: Ints | None  # None unless the schema is categorical


def aggregate_votes(dataset: Dataset, reference_answers: ReferenceAnswers) -> AggregatedVotes:
    """Aggregate all votes by majority, or by the schema's own rule if it is not categorical, and score the labels."""
    schema, majority = dataset.schema, count_votes(dataset.votes, len(dataset))
    if schema.classes is not None:
        is_correct = (majority.plurality_answer == reference_answers.answer_indices) & (majority.vote_count > 0)
        disagreement = 1 - majority.plurality_count / np.maximum(majority.vote_count, 1)
        return AggregatedVotes(majority.vote_count, is_correct, disagreement, majority.plurality_answer)
    is_correct, disagreement = np.zeros(len(dataset), bool), np.ones(len(dataset))
    for item, answer_indices in enumerate(np.split(dataset.votes.answer, np.cumsum(majority.vote_count)[:-1])):
        if answers := [dataset.answers[index] for index in answer_indices]:
            label = schema.aggregate(answers)
            is_correct[item] = schema.is_correct(
                label, reference_answers.answers[reference_answers.answer_indices[item]]
            )
            disagreement[item] = 1 - np.mean([schema.compute_agreement(answer, label) for answer in answers])
    return AggregatedVotes(majority.vote_count, is_correct, disagreement, None)


def compute_escalation_curve(
    vote_counts: Ints, is_wrong: Bools, uncertainty: Floats, is_scored: Bools, expert_cost: float
) -> Curve:
    """Return the curve of escalating from none to all of the items after their votes, by descending `uncertainty`.

    All arrays have shape (items,). Experts are assumed correct, and the error rate is over the `is_scored` items.
    """
    order = np.argsort(-uncertainty, kind="stable")
    corrected_counts = np.append(0, np.cumsum((is_wrong & is_scored)[order]))
    escalated_counts = np.linspace(0, len(order), ESCALATION_STEP_COUNT + 1).round().astype(int)
    error_rates = (corrected_counts[-1] - corrected_counts[escalated_counts]) / is_scored.sum()
    costs = Settings(expert_cost=expert_cost).compute_cost(vote_counts.mean(), escalated_counts / len(order))
    return np.stack([costs, error_rates], axis=1)


def compute_convex_frontier(points: Curve) -> Curve:
    """Return the lower convex hull of `points` by ascending cost: those that no point or mixture of two dominates."""
    hull: list[tuple[float, float]] = []
    for cost, error in sorted(points.tolist()):
        if hull and error >= hull[-1][1]:
            continue
        while len(hull) > 1:
            (cost0, error0), (cost1, error1) = hull[-2:]
            if (error1 - error0) * (cost - cost0) < (error - error0) * (cost1 - cost0):
                break
            hull.pop()
        hull.append((cost, error))
    return np.array(hull)


def _count_top_two_classes(dataset: Dataset) -> tuple[Ints, Ints]:
    """Return, for each vote, the counts of the two most frequent classes among its item's earlier votes."""
    ranks, items = dataset.compute_vote_ranks(), dataset.votes.task
    first_counts, second_counts = np.zeros((2, len(items)), np.int64)
    for rank in range(1, int(ranks.max()) + 1):
        is_current = ranks == rank
        has_current_vote = np.bincount(items[is_current], minlength=len(dataset)) > 0
        majority = count_votes(dataset.select_votes((ranks < rank) & has_current_vote[items]).votes, len(dataset))
        first_counts[is_current] = majority.plurality_count[items[is_current]]
        second_counts[is_current] = majority.runner_up_count[items[is_current]]
    return first_counts, second_counts


def compute_optkg_score(a: Ints, b: Ints) -> Floats:
    """Return the optimistic knowledge gradient of items with posterior Beta(a, b) (Chen, Lin and Zhou 2013).

    It is the maximum gain in confidence from one more vote.
    """

    def compute_confidence(a: Ints, b: Ints) -> Floats:
        return np.asarray(0.5 + np.abs(betainc(b, a, 0.5) - 0.5))

    max_confidence = np.maximum(compute_confidence(a + 1, b), compute_confidence(a, b + 1))
    return np.asarray(max_confidence - compute_confidence(a, b)).round(12)


def compute_optkg_ranks(dataset: Dataset) -> Ints:
    """Return each vote's rank in the order in which OptKG requests votes. Only an item's top two classes count.

    OptKG is greedy, so the priority of a vote is the minimum score over it and its item's earlier votes.
    """
    first_counts, second_counts = _count_top_two_classes(dataset)
    priorities, ranks = compute_optkg_score(first_counts + 1, second_counts + 1), dataset.compute_vote_ranks()
    for rank in range(1, int(ranks.max()) + 1):
        rows = np.flatnonzero(ranks == rank)
        priorities[rows] = np.minimum(priorities[rows], priorities[rows - 1])
    return np.argsort(np.argsort(-priorities, kind="stable"))


def compute_baseline_curves(dataset: Dataset, expert_cost: float) -> dict[str, Curve]:
    """Return each baseline's curve by name, with its vote count and escalated fraction chosen in hindsight."""
    reference_answers, is_scored = build_reference(dataset), dataset.get_scored_mask()
    dataset = dataset.select_votes(dataset.compute_vote_ranks() < MAX_VOTES_PER_ITEM)
    ranks, tie_breaker = dataset.compute_vote_ranks(), np.random.default_rng(0).random(len(dataset)) * 1e-6
    experts_only = np.array([[expert_cost, 0.0]])

    def aggregate_subset(is_selected: Bools) -> AggregatedVotes:
        return aggregate_votes(dataset.select_votes(is_selected), reference_answers)

    def compute_crowd_curve(results: list[AggregatedVotes]) -> Curve:
        return np.array([(result.vote_counts.mean(), 1 - result.is_correct[is_scored].mean()) for result in results])

    def compute_escalation_frontier(results: list[AggregatedVotes]) -> Curve:
        curves = [
            compute_escalation_curve(
                result.vote_counts, ~result.is_correct, result.difficulty + tie_breaker, is_scored, expert_cost
            )
            for result in results
        ]
        return compute_convex_frontier(np.vstack([*curves, experts_only]))

    fixed_overlap_results = [aggregate_subset(ranks < overlap) for overlap in range(1, int(ranks.max()) + 2)]
    majority_curve = compute_crowd_curve(fixed_overlap_results)
    curves = {
        "majority vote": majority_curve,
        "random share to experts": compute_convex_frontier(np.vstack([majority_curve, experts_only])),
        "disagreement to experts": compute_escalation_frontier(fixed_overlap_results),
    }
    if dataset.schema.classes is None:
        return curves
    margins, first_vote_rows = np.subtract(*_count_top_two_classes(dataset)), np.arange(len(ranks)) - ranks
    # A vote is requested if no stop has occurred since its item's first vote.
    stop_counts = [np.cumsum(margins >= stopping_margin) for stopping_margin in STOPPING_MARGINS]
    curves["lead by k, then experts"] = compute_escalation_frontier(
        [aggregate_subset(counts == counts[first_vote_rows]) for counts in stop_counts]
    )
    optkg_ranks = compute_optkg_ranks(dataset)
    budgets = np.linspace(min(len(dataset), len(optkg_ranks)), len(optkg_ranks), OPTKG_BUDGET_COUNT)
    return curves | {"OptKG": compute_crowd_curve([aggregate_subset(optkg_ranks < budget) for budget in budgets])}
