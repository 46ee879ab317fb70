"""The cheapest way to prove the targets: continue the current proof, start one, or have experts answer instead.

A higher sampling rate costs draws, and lets the routing accept more errors. Each design is priced by its `outcomes` on
the policy's cost curve.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from label_triage.audit.error_types import compute_max_errors
from label_triage.audit.proof import Proof
from label_triage.audit.records import SequentialTest
from label_triage.audit.results import ProofPlan
from label_triage.audit.sequential_bounds import design_levels, design_test, find_allowed_errors
from label_triage.model.base import find_indices
from label_triage.routing.budget import compute_max_expert_tasks
from label_triage.routing.proof.goals import Goal
from label_triage.routing.proof.hyperparameters import HYPERPARAMETERS
from label_triage.routing.proof.outcomes import QUANTILES, CostCurve, OutcomeModel, Outcomes
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Floats, Ints, Route, Snapshot

DESIGN_COUNT = 16  # planned error counts that are compared
BUDGET_Z_SCORE = 4  # standard deviations of the draws that the budget must cover, for a level to be raised
RELAXATION_COUNT = 40  # multiples of the allowed errors that are tried under a limit


@dataclass(frozen=True)
class GoalDesign:
    """How one goal is proved. With no test, experts answer every label that could contain its errors."""

    goal: Goal
    max_errors: int  # the bound that is aimed for
    test: SequentialTest | None  # the level at which further labels are drawn
    outcomes: Outcomes
    cost: float  # expected total of the finished project, in votes
    levels: tuple[SequentialTest, ...] = ()  # of a new proof
    is_exhausted: bool = False  # no further label that could contain the goal's errors can be accepted
    excess_ids: Ints | None = None  # committed tasks that the proof cannot cover

    def compute_capacity(self, quantiles: Floats) -> Floats:
        """Return quantiles of the predicted errors that the open tasks may keep."""
        return np.asarray(np.quantile(self.outcomes.capacity, quantiles))


@dataclass(frozen=True)
class ProofDesign:
    """The chosen way to prove all goals."""

    goals: list[GoalDesign]
    is_continued: bool  # otherwise the committed labels are free again, and any tests start a new proof
    is_limited: bool = False  # the budget or the crowd share rules out the targets

    @property
    def cost(self) -> float:
        """The expected total cost. One routing serves all goals, so the strictest sets it."""
        return max(design.cost for design in self.goals)

    @property
    def draw_count(self) -> float:
        """The expected further draws."""
        return max(float(design.outcomes.draws.mean()) for design in self.goals)

    def build_plan(self, proof: Proof) -> ProofPlan:
        """Return what the audit is to do."""
        is_short = self.is_limited or any(design.goal.max_errors < 0 for design in self.goals)
        targeted = [design for design in self.goals if design.goal.target]
        tests = [design.test for design in self.goals if design.test and self.is_continued]
        return ProofPlan(
            round_count=len(proof.all_rounds),
            new_tests=tuple(test for design in self.goals for test in design.levels),
            raised=tuple(proof.tests.index(test) for test in tests if test not in proof.opening_rounds),
            is_continued=self.is_continued,
            draw_count=sum(item.size for item in proof.all_rounds) + self.draw_count,
            provable=tuple(item.goal.compute_provable_value(item.max_errors) for item in targeted) if is_short else (),
        )

    def find_forced_tasks(self, snapshot: Snapshot, risk: Floats) -> Bools:
        """Return which tasks experts must answer, because no sample will cover their labels."""
        is_open = find_open_tasks(snapshot, self.is_continued)
        is_forced = np.zeros(len(snapshot), bool)
        for design in self.goals:
            if design.excess_ids is not None:
                is_forced |= np.isin(snapshot.ids, design.excess_ids)
            if design.is_exhausted:
                indices = np.flatnonzero(is_open & (design.goal.exposure > 0))
                indices = indices[np.argsort(risk[indices], kind="stable")]  # no vote sorts last
                is_forced[indices[min(_count_free_labels(design), int((risk[indices] >= 0).sum())) :]] = True
        return is_forced


def find_open_tasks(snapshot: Snapshot, keeps_commitments: bool) -> Bools:
    """Return which tasks could still enter the proof."""
    is_closed = (snapshot.expert_answer != NO_ANSWER) | snapshot.is_audited | snapshot.expert_skipped
    return np.asarray(~is_closed & ~(snapshot.is_committed & keeps_commitments))


def _count_free_labels(design: GoalDesign) -> int:
    """With no sample, an accuracy target still allows as many unchecked labels as it allows errors."""
    return design.max_errors if design.test is None and design.goal.error_type.metric == "accuracy" else 0


@dataclass(frozen=True)
class ProofDesigner:
    """Compares designs on a snapshot of the whole project."""

    snapshot: Snapshot
    settings: Settings
    proof: Proof
    goals: Sequence[Goal]
    can_skip_crowd: bool  # the model is trained well enough to conclude that experts alone cost less
    is_restarting: bool = False  # the previous training chose a new proof, and the routing has acted on it

    def select_design(self, get_curve: Callable[[bool], CostCurve]) -> ProofDesign:
        """Return the cheapest design, for the targets or else for the highest values that fit the limits.

        `get_curve(keeps_commitments)` returns the curve over `find_open_tasks`.
        """
        curves = {keeps: get_curve(keeps) for keeps in ([True, False] if self.proof.tests else [False])}
        max_errors = np.array([max(goal.max_errors, 0) or self._get_fallback_errors(goal) for goal in self.goals])
        totals = np.array([max(goal.total, 1) for goal in self.goals])
        for exponent in np.linspace(0, 1, RELAXATION_COUNT):
            relaxed = (max_errors + 1) ** (1 - exponent) * (totals + 1) ** exponent - 1 + 1e-9
            design = self._select_cheapest(curves, relaxed.astype(np.int64).tolist())
            if self._fits_limits(design):
                break
        return replace(design, is_limited=bool(exponent))

    @staticmethod
    def _get_fallback_errors(goal: Goal) -> int:
        """If the skipped labels alone exceed the target, no work proves it, and the other labels aim for it."""
        return goal.max_errors + goal.skipped_errors if goal.max_errors < 0 else 0

    def _fits_limits(self, design: ProofDesign) -> bool:
        settings = self.settings
        # As with a fixed-size audit, that many draws do not count toward the experts' share.
        extra_draws = max(self.snapshot.is_audited.sum() + design.draw_count - settings.audit, 0)
        expert_count = float(max(goal.outcomes.experts.mean() for goal in design.goals) + extra_draws)
        max_expert_count = compute_max_expert_tasks(settings, len(self.snapshot)) + 0.5
        has_work = design.cost > self._spent_cost + 0.5
        fits_share = settings.crowd_share is None or expert_count <= max_expert_count
        return not has_work or (design.cost <= (settings.budget or math.inf) and fits_share)

    @property
    def _spent_cost(self) -> float:
        snapshot = self.snapshot
        answer_count = ((snapshot.expert_answer != NO_ANSWER) | snapshot.is_audited).sum()
        return float(self.settings.compute_cost(len(snapshot.votes.task), answer_count))

    def _select_cheapest(self, curves: dict[bool, CostCurve], max_errors: list[int]) -> ProofDesign:
        new = self._design_new_proof(curves[False], max_errors)
        if True not in curves:
            return new
        designs = [self._continue_test(index, curves[True], count) for index, count in enumerate(max_errors)]
        continued = ProofDesign(designs, is_continued=True)
        share = HYPERPARAMETERS.restart_cost_share ** (-1 if self.is_restarting else 1)
        max_cost = self._spent_cost + share * (continued.cost - self._spent_cost)
        is_restart = new.cost < max_cost and not self.proof.has_pending_draws and any(goal.test for goal in new.goals)
        return new if is_restart else continued

    def _build_outcome_model(self, index: int, curve: CostCurve, keeps_commitments: bool) -> OutcomeModel:
        goal, snapshot = self.goals[index], self.snapshot
        is_labelled = find_open_tasks(snapshot, keeps_commitments) & ~np.isnan(goal.predicted)
        exposed_share = float((goal.exposure[is_labelled] > 0).mean()) if is_labelled.any() else 1
        return OutcomeModel(self.settings, goal, curve, curve.errors[index], exposed_share, len(snapshot.votes.task))

    def _build_design(
        self, model: OutcomeModel, max_errors: int, test: SequentialTest | None, outcomes: Outcomes, **fields: Any
    ) -> GoalDesign:
        cost = model.compute_costs(outcomes).mean() + self.settings.compute_cost(0, self.snapshot.is_audited.sum())
        return GoalDesign(model.goal, max_errors, test, outcomes, float(cost), **fields)

    def _build_auxiliary_design(self, goal: Goal, test: SequentialTest | None, is_new: bool) -> GoalDesign:
        """The recall that needs this goal's bound accounts for its cost."""
        outcomes = Outcomes(*np.zeros((4, len(QUANTILES))))
        return GoalDesign(goal, 0, test, outcomes, 0, levels=(test,) if test and is_new else ())

    def _continue_test(self, index: int, curve: CostCurve, max_errors: int) -> GoalDesign:
        goal, snapshot, model = self.goals[index], self.snapshot, self._build_outcome_model(index, curve, True)
        sequences = self.proof.level_sequences.get(goal.key, [])
        if goal.target is None:
            return self._build_auxiliary_design(goal, sequences[-1].test if sequences else None, is_new=False)
        if not sequences:
            excess_ids = snapshot.ids[snapshot.is_committed & find_open_tasks(snapshot, False) & (goal.exposure > 0)]
            outcomes = model.project_escalation(excess_count=len(excess_ids))
            return self._build_design(model, max_errors, None, outcomes, is_exhausted=True, excess_ids=excess_ids)
        current, (shape, rate) = sequences[-1], goal.ratio_posterior
        predicted = np.append(np.nan_to_num(goal.predicted), 0)[find_indices(snapshot.ids, current.ids)]
        model = replace(model, rate=current.test.rate, committed_errors=predicted[current.exposure > 0])
        found_count, pending_count = int(current.found.sum()), shape / rate * predicted[current.pending > 0].sum()
        options = {  # only answers, and no pending draw, can exhaust a level
            test: model.project_level(test, max(remaining - pending_count, -0.5))
            for test in self.proof.tests
            if (test.metric, test.class_name) == goal.key and test.rate >= current.test.rate
            if (remaining := find_allowed_errors(test, max_errors) - found_count) >= 0
        }
        if current.test in options:
            return self._build_design(model, max_errors, current.test, model.select_cheapest(list(options.values())))
        excess_ids = min(
            (item.find_excess_ids(find_allowed_errors(item.test, max_errors), max_errors) for item in sequences),
            key=len,
        )
        outcomes = model.project_escalation(excess_count=len(excess_ids))
        exhausted = self._build_design(
            model, max_errors, current.test, outcomes, is_exhausted=True, excess_ids=excess_ids
        )
        if not options:
            return exhausted
        next_test = min(options, key=lambda test: test.rate)
        draw_count = model.count_raised_draws(next_test)
        fallback = outcomes._replace(draws=outcomes.draws + draw_count)
        raised = self._build_design(model, max_errors, next_test, model.select_cheapest([*options.values(), fallback]))
        max_draws = draw_count + BUDGET_Z_SCORE * math.sqrt(draw_count) + 1
        return raised if raised.cost < exhausted.cost and self.can_afford_draws(max_draws) else exhausted

    def can_afford_draws(self, draw_count: float) -> bool:
        """Return whether the budget pays for `draw_count` draws beside all work that is done or requested."""
        snapshot = self.snapshot
        expert_count = ((snapshot.route == Route.EXPERT) | snapshot.is_audited).sum() + draw_count
        vote_count = np.maximum(snapshot.requested_votes, snapshot.count_votes()).sum()
        return bool(self.settings.compute_cost(vote_count, expert_count) <= (self.settings.budget or math.inf))

    def _design_new_proof(self, curve: CostCurve, max_errors: list[int]) -> ProofDesign:
        weights = [1 if goal.target else HYPERPARAMETERS.auxiliary_alpha_weight for goal in self.goals]
        alphas = [self.proof.next_alpha * weight / sum(weights) for weight in weights]
        designs = {
            goal.key: self._design_new_test(index, curve, max_errors[index], alphas[index])
            for index, goal in enumerate(self.goals)
            if goal.target
        }
        for index, goal in enumerate(self.goals):
            if goal.target is None:
                test = self._design_auxiliary_test(index, curve, designs["recall", goal.key[1]], alphas[index])
                designs[goal.key] = self._build_auxiliary_design(goal, test, is_new=True)
        return ProofDesign([designs[goal.key] for goal in self.goals], is_continued=False)

    def _design_new_test(self, index: int, curve: CostCurve, max_errors: int, alpha: float) -> GoalDesign:
        goal, scale = self.goals[index], self.goals[index].error_type.scale
        model, bound = self._build_outcome_model(index, curve, False), max_errors
        if goal.target and goal.target.class_name is not None:
            margin = compute_max_errors(goal.target, goal.total * HYPERPARAMETERS.class_total_margin)
            bound = max(bound + margin - compute_max_errors(goal.target, goal.total), 0)

        def build_design(tests: Sequence[SequentialTest]) -> GoalDesign:
            outcomes = model.select_cheapest([model.project_level(test, test.planned_errors) for test in tests])
            return self._build_design(model, max_errors, tests[0], outcomes, levels=tuple(tests))

        max_count = min(2 * max_errors, HYPERPARAMETERS.max_planned_errors * (scale or 1))
        first_counts = np.unique(np.geomspace(1, max_count + 1, DESIGN_COUNT).astype(np.int64) - 1).tolist()
        # The comparison leaves out the overlap of the levels, which lowers every candidate's rates alike.
        levels = min(
            (_list_levels(count, alpha, scale) for count in first_counts),
            key=lambda items: (
                build_design([design_test(goal.key, bound, count, share, scale) for count, share in items]).cost
            ),
        )
        design = build_design(design_levels(goal.key, bound, levels, scale))
        kept_count = max_errors if goal.key[0] == "accuracy" else 0
        unsampled = self._build_design(model, max_errors, None, model.project_escalation(kept_count), is_exhausted=True)
        return unsampled if self.can_skip_crowd and unsampled.cost <= design.cost else design

    def _design_auxiliary_test(
        self, index: int, curve: CostCurve, recall: GoalDesign, alpha: float
    ) -> SequentialTest | None:
        """Sample the class's labels at the recall's rate, and plan for the false positives that this would find."""
        goal = self.goals[index]
        if recall.test is None:
            return None
        capacity, rate = recall.compute_capacity(np.array([0.5])), recall.test.rate
        recall_errors = curve.errors[[item.key for item in self.goals].index(recall.goal.key)]
        count = math.ceil(rate * np.interp(-capacity, -recall_errors, curve.errors[index])[0])

        def build_test(max_errors: int) -> SequentialTest:
            return design_test(goal.key, max_errors, count, alpha, goal.error_type.scale)

        return build_test(
            bisect_left(range(int(goal.exposure.sum()) + 1), True, key=lambda u: build_test(u).rate <= rate)
        )


def _list_levels(first_count: int, alpha: float, scale: int | None) -> tuple[tuple[int, float], ...]:
    """Return each level's planned errors and alpha. The martingale's levels would not overlap, so it has one."""
    levels, count = [], first_count
    for share in HYPERPARAMETERS.level_alpha_shares if scale is None else (1,):
        levels.append((count, alpha * share))
        count = max(round((count + 1) * HYPERPARAMETERS.level_growth) - 1, count + 1)
    return tuple(levels)
