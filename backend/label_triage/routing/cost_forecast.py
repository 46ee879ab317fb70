"""The range of a project's total cost before any vote, between a good and a poor crowd.

A task's error rate has a Beta distribution, so votes on one task are correlated. Each crowd is routed optimally at a
range of error prices, and the cheapest routing that meets the settings is priced together with its sample.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit

from label_triage.audit.error_types import compute_max_errors
from label_triage.audit.fixed_sample import compute_planned_sample_size
from label_triage.audit.records import compute_next_alpha
from label_triage.audit.sequential_bounds import design_test
from label_triage.routing.seed_sample import plan_seed_sample
from label_triage.settings import Settings
from label_triage.snapshot import Floats

MAX_VOTES = 9  # per task, unless the settings require more
RELATIVE_ERROR_PRICES = np.geomspace(0.01, 1000, 60)  # in expert answers
PLANNED_ERROR_COUNTS = np.unique(np.geomspace(1, 500, 25).astype(np.int64)) - 1
FIXED_AUDIT_ERROR_SHARE = 0.8  # of a target's errors, which the routing aims for if there is no proof


@dataclass(frozen=True)
class Crowd:
    """Annotators on a question with two classes."""

    error_rate: float  # of one vote
    correlation: float  # between the errors of two votes on one task
    free_vote_count: int  # what the content tells about the label, in votes
    class_share: float  # of the tasks, in a class that has a target
    answer_factor: float  # on a proof's expert answers, since its draws and repairs vary by chance


GOOD_CROWD = Crowd(error_rate=0.06, correlation=0.1, free_vote_count=1, class_share=0.5, answer_factor=0.8)
POOR_CROWD = Crowd(error_rate=0.28, correlation=0.15, free_vote_count=0, class_share=0.1, answer_factor=1.1)


class Workload(NamedTuple):
    """The totals of a finished project."""

    cost: float  # in votes
    expert_answer_count: float  # including the sample's


def estimate_workload_range(settings: Settings, task_count: int, annotator_count: int) -> tuple[Workload, Workload]:
    """Return the lower and the higher of the two crowds' workloads, within `settings.budget`."""
    low, high = sorted(
        _estimate_workload(crowd, settings, task_count, annotator_count) for crowd in (GOOD_CROWD, POOR_CROWD)
    )
    return low, high


def _estimate_workload(crowd: Crowd, settings: Settings, task_count: int, annotator_count: int) -> Workload:
    seed_fraction, seed_vote_count = plan_seed_sample(settings, task_count, annotator_count)
    max_votes = max(annotator_count, 1)
    min_votes = min(seed_vote_count if settings.policy == "paper" else max(settings.min_votes, 1), max_votes)
    prices = RELATIVE_ERROR_PRICES * settings.expert_cost if settings.targets else np.array([settings.error_cost])
    usage = _solve_routing(crowd, prices, settings.expert_cost, min_votes, min(max_votes, max(MAX_VOTES, min_votes)))
    votes, experts, errors = usage * task_count
    votes += seed_fraction * np.maximum(min(seed_vote_count, max_votes) * task_count - votes, 0)
    max_experts = (1 - (settings.crowd_share or 0)) * task_count

    def price_design(max_errors: float, sampling_rate: float) -> Workload:
        vote_count, expert_count = (np.interp(-max_errors, -errors, column) for column in (votes, experts))
        expert_count = min(expert_count, max_experts)
        draw_count = sampling_rate * (task_count - expert_count)
        if not settings.requires_proof:
            draw_count = compute_planned_sample_size(settings, task_count)
        factor = crowd.answer_factor if settings.requires_proof else 1
        answer_count = min((expert_count + draw_count) * factor, task_count)
        return Workload(float(settings.compute_cost(vote_count, answer_count)), float(answer_count))

    designs_by_target = _iter_designs(crowd, settings, task_count)
    workload = max(
        (min(price_design(*design) for design in designs) for designs in designs_by_target),
        default=price_design(math.inf, 0),
    )
    if settings.requires_proof and settings.crowd_share is None:  # experts can answer every task after one vote
        workload = min(workload, Workload(settings.compute_cost(votes[0], task_count), task_count))
    max_cost = max(settings.budget or math.inf, task_count)  # a task's first vote is never withheld
    if workload.cost <= max_cost:
        return workload
    return Workload(max_cost, workload.expert_answer_count * (max_cost - task_count) / (workload.cost - task_count))


def _iter_designs(crowd: Crowd, settings: Settings, task_count: int) -> Iterator[list[tuple[float, float]]]:
    """Yield each target's alternatives, as the wrong labels that may be accepted and the share of labels to draw."""
    for target in settings.targets:
        share = 1 if target.class_name is None else crowd.class_share
        max_errors = compute_max_errors(target, share * task_count)
        if not settings.requires_proof:
            yield [(FIXED_AUDIT_ERROR_SHARE * max_errors / share, 0)]
            continue
        alpha = compute_next_alpha(()) / len(settings.targets)
        tests = [design_test(target[:2], max_errors, count, alpha, None) for count in PLANNED_ERROR_COUNTS.tolist()]
        # A recall's errors are among the labels of the other classes.
        sampled_share = 1 - share if target.metric == "recall" else share
        yield [((test.planned_errors + 0.5) / test.rate / share, test.rate * sampled_share) for test in tests]


def _solve_routing(crowd: Crowd, prices: Floats, expert_cost: float, min_votes: int, max_votes: int) -> Floats:
    """Return the votes, expert answers and wrong labels per task, of shape (3, prices), by backward induction."""
    concentration = 1 / crowd.correlation - 1
    wrong_prior, right_prior = crowd.error_rate * concentration, (1 - crowd.error_rate) * concentration
    unit_costs = np.stack(np.broadcast_arrays(1, expert_cost, prices))
    one_vote, one_answer, one_error = np.eye(3)[:, :, None] * np.ones(len(prices))

    @cache
    def solve_state(first_count: int, second_count: int) -> Floats:
        """Return the further usage of a task that has these counts of votes for the two classes."""
        log_odds = betaln(wrong_prior + second_count, right_prior + first_count)
        is_first = expit(log_odds - betaln(wrong_prior + first_count, right_prior + second_count))
        vote_count, actions = first_count + second_count - crowd.free_vote_count, []
        if vote_count >= min_votes:
            actions += [one_error * min(is_first, 1 - is_first), one_answer]
        if vote_count < max_votes:
            weight = first_count + is_first * right_prior + (1 - is_first) * wrong_prior
            probability = weight / (concentration + first_count + second_count)
            next_usage = probability * solve_state(first_count + 1, second_count)
            next_usage += (1 - probability) * solve_state(first_count, second_count + 1)
            actions.append(one_vote * (vote_count >= 0) + next_usage)
        return np.asarray(np.choose((np.array(actions) * unit_costs).sum(axis=1).argmin(axis=0), actions))

    return solve_state(0, 0)
