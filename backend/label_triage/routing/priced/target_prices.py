"""A training's prices: `error_cost`, or those that meet the targets with a margin, or those of a proof's stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from label_triage.audit.proof import Proof
from label_triage.model.base import Prediction
from label_triage.questions import LabelSchema
from label_triage.routing.priced import spot_checks
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.parameters import PricedParameters
from label_triage.routing.priced.price_search import CostProjector
from label_triage.routing.priced.value_function import ESCALATE, ValueFunction
from label_triage.routing.proof.design import ProofDesign, ProofDesigner, find_open_tasks
from label_triage.routing.proof.goals import Goal
from label_triage.settings import Settings
from label_triage.snapshot import Floats, Snapshot


@dataclass(frozen=True)
class TrainingState:
    """What a training knows before it has prices."""

    snapshot: Snapshot
    prediction: Prediction
    goals: Sequence[Goal]
    loss: Floats | None
    warmup_stage: int
    min_skip_difficulty: float
    is_tightened: bool

    @property
    def warmup_factor(self) -> float:
        """The fraction of the error price at which a purchase must still pay; 1 after the warm-up."""
        return (*HYPERPARAMETERS.warmup_schedule[self.warmup_stage :], 1)[0]


class Pricing(NamedTuple):
    """A training's prices, and what they were solved on."""

    parameters: PricedParameters
    projector: CostProjector
    is_budget_binding: bool  # the budget has lowered the error price
    design: ProofDesign | None = None


def price_with_margin(state: TrainingState, projector: CostProjector) -> Pricing:
    """Return the lowest price that meets every target with a margin for chance and for miscalibration."""
    error_targets = np.full((len(state.goals), 1), np.inf)
    for row, goal in zip(error_targets, state.goals, strict=True):
        if goal.target:
            max_errors = (
                goal.max_errors + goal.skipped_errors
            ) * HYPERPARAMETERS.refuted_error_factor**state.is_tightened
            row[0] = spot_checks.compute_error_target(max_errors, *goal.ratio_posterior, goal.error_type.scale or 1)
            if state.warmup_factor < 1:
                row[0] = max(row[0], HYPERPARAMETERS.warmup_error_share * max_errors)
    goal_prices = projector.find_prices_for_errors(error_targets) if state.goals else error_targets
    return _build_pricing(state, projector, np.repeat(goal_prices, 4, axis=1))


def price_for_proof(state: TrainingState, projector: CostProjector, proof: Proof, is_restarting: bool) -> Pricing:
    """Choose the proof's design, and return the prices of the first stage that has work to do."""
    snapshot, settings = state.snapshot, projector.settings

    @cache
    def get_projector(keeps_commitments: bool) -> CostProjector:
        return projector.restrict(find_open_tasks(snapshot, keeps_commitments), state.prediction)

    can_skip_crowd = state.min_skip_difficulty == 0 or state.warmup_stage > 0
    designer = ProofDesigner(snapshot, settings, proof, state.goals, can_skip_crowd, is_restarting)
    design = designer.select_design(
        lambda keeps: get_projector(keeps).build_cost_curve(_compute_min_price(settings, state.loss))
    )
    projector = get_projector(design.is_continued)
    z_scores = np.array(HYPERPARAMETERS.proof_stages)
    capacities = np.full((len(design.goals), z_scores.size), np.inf)
    for row, item in zip(capacities, design.goals, strict=True):
        if item.goal.target and not item.is_exhausted:
            row[:] = item.compute_capacity(ndtr(z_scores.ravel()))
    goal_prices = projector.find_prices_for_errors(capacities).reshape(len(capacities), *z_scores.shape)

    rate = max((item.test.rate for item in design.goals if item.test), default=0)
    last_stage = len(z_scores) - 1
    # New tasks go through the stages again.
    round_count = sum(item.tasks == len(snapshot) for item in proof.rounds.values()) if design.is_continued else 0
    if not designer.can_afford_draws(1):  # no further round will come, so nothing may wait for one
        round_count = last_stage
    is_waiting = state.warmup_factor < 1 or proof.has_pending_draws or bool(design.build_plan(proof).raised)
    for stage in range(min(round_count, last_stage), last_stage + 1):
        pricing = _build_pricing(state, projector, goal_prices[:, stage])
        if is_waiting or _has_work(pricing):
            break
    update = {
        "sampling_rate": rate,
        "is_restarting": bool(proof.tests) and not design.is_continued,
        "accepts_close_calls": stage == last_stage and not is_waiting,
    }
    return pricing._replace(parameters=pricing.parameters.model_copy(update=update), design=design)


def _has_work(pricing: Pricing) -> bool:
    """Return whether enough of the open tasks would be accepted for a round to be worth its delay."""
    projector, parameters = pricing.projector, pricing.parameters
    value_function = ValueFunction.solve(projector.transition_model, parameters.prices)
    action, is_deferred = parameters.resolve_actions(
        projector.action_space.select_actions(value_function)[0], np.isfinite(projector.action_space.risk)
    )
    decided = projector.sample_weight[~is_deferred & (action != ESCALATE)].sum()
    return bool(decided > HYPERPARAMETERS.min_stage_share * projector.sample_weight[is_deferred].sum())


def _build_pricing(state: TrainingState, projector: CostProjector, goal_prices: Floats) -> Pricing:
    """`goal_prices`, of shape (goals, 4), has each goal's own values for the four prices of PricedParameters."""
    settings = projector.settings
    desired = np.max(goal_prices, axis=0, initial=_compute_min_price(settings, state.loss))
    error_price = projector.find_affordable_price(desired[0])
    parameters = PricedParameters(
        error_price=error_price,
        expert_price=projector.solve_expert_prices(np.array([error_price]))[0].expert[0],
        vote_price=min(desired[1], error_price * state.warmup_factor),
        escalation_price=min(desired[2], error_price * state.warmup_factor),
        skip_price=min(desired[2], error_price),
        acceptance_price=desired[3] * error_price / desired[0],
        target_prices=_compute_target_prices(settings, state.goals, goal_prices[:, 0], state.loss),
        warmup_stage=state.warmup_stage,
        min_skip_difficulty=state.min_skip_difficulty,
        is_tightened=state.is_tightened,
    )
    return Pricing(parameters, projector, error_price < desired[0])


def build_loss(schema: LabelSchema, settings: Settings, target_prices: Mapping[str, float]) -> Floats | None:
    """Return the loss matrix [label, true class] in which each error has the prices of the targets that count it.

    The matrix is scaled to a maximum of 1. It is None for zero-one loss. With no accuracy target, every error also
    costs `settings.error_cost`.
    """
    if schema.classes is None or all(target.class_name is None for target in settings.targets):
        return None
    loss = np.full((len(schema.classes),) * 2, _get_base_price(settings), np.float64)
    for target in settings.targets:
        index = slice(None) if target.class_name is None else schema.classes.index(target.class_name)
        cells = (slice(None), index) if target.metric == "recall" else (index, slice(None))
        loss[cells] += target_prices.get(target.name, settings.error_cost)
    np.fill_diagonal(loss, 0)
    return np.asarray(loss / loss.max())


def _compute_target_prices(
    settings: Settings, goals: Sequence[Goal], prices: Floats, loss: Floats | None
) -> dict[str, float]:
    """Return the price of each target's errors for the next `build_loss`, from the `prices` at which each is met."""
    return {
        goal.target.name: max(price * _get_weight(goal, loss) - _get_base_price(settings), 1)
        for goal, price in zip(goals, prices.tolist(), strict=True)
        if goal.target
    }


def _get_base_price(settings: Settings) -> float:
    return 0 if settings.target_accuracy else settings.error_cost


def _get_weight(goal: Goal, loss: Floats | None) -> float:
    """Return the least loss of an error that `goal` counts."""
    if loss is None:
        return 1
    off_diagonal = loss + np.eye(len(loss))
    if (class_name := goal.error_type.class_name) is None:
        return float(off_diagonal.min())
    index = list(goal.error_type.schema.classes or ()).index(class_name)
    return float((off_diagonal[:, index] if goal.error_type.metric == "recall" else off_diagonal[index]).min())


def _compute_min_price(settings: Settings, loss: Floats | None) -> float:
    """Return the error price at which the errors that no target counts cost `settings.error_cost`."""
    return _get_base_price(settings) / (1 if loss is None else float((loss + np.eye(len(loss))).min()))
