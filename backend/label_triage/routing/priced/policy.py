"""The priced policy: accept, request one more vote or escalate, whichever has the lowest expected cost.

Each task is an optimal stopping problem, solved by value iteration (`value_function`) over a Markov chain on its risk
(`transitions`). The project's target and limits enter as Lagrange multipliers (`price_search`).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from label_triage.audit.proof import Proof
from label_triage.features import Features
from label_triage.model.base import Arrays, Prediction, TrainedCrowdModel
from label_triage.model.majority_vote import count_votes
from label_triage.model.registry import fit_model, load_model, serialize_model
from label_triage.routing.constraints import FIRST_VOTE
from label_triage.routing.priced import spot_checks, target_prices
from label_triage.routing.priced.diagnostics import check_seed_forecast, generate_notes
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.model_value import predict_acceptable, summarize_models
from label_triage.routing.priced.parameters import PricedParameters
from label_triage.routing.priced.price_search import CostProjector
from label_triage.routing.priced.target_prices import Pricing, TrainingState
from label_triage.routing.priced.transitions import RiskTransitionModel
from label_triage.routing.priced.value_function import ACCEPT, ESCALATE, VOTE, ActionSpace, ValueFunction
from label_triage.routing.proof.design import ProofDesign
from label_triage.routing.proof.goals import build_goals
from label_triage.routing.random_streams import RandomStream
from label_triage.routing.summary import ForecastCheck, Projection, Summary
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Decisions, Floats, Ints, Route, Snapshot, is_terminal

ACCEPTED_UNANIMOUS = "The votes leave little doubt."
ACCEPTED_SPLIT = "The votes differ, but taken with all else that is known they leave little doubt."
ACCEPTED_SINGLE_VOTE = "One vote is enough: there is little reason to doubt it."
ACCEPTED_MODEL_LABEL = "A model's label is enough: there is little reason to doubt it."
ACCEPTED_HIGH_RISK = "Some doubt is left, but settling it would cost more than it is worth."
VOTE_UNANIMOUS = "Not sure enough yet: another vote is worth its price."
VOTE_SPLIT = "The votes disagree, and another may settle it."
ESCALATED_UNVOTED = "The crowd is unlikely to settle a task like this, so it skips the vote."
ESCALATED_SPLIT = "The votes disagree, and more of them are unlikely to settle it."
ESCALATED_UNANIMOUS = "The crowd is too often wrong on a task like this, and more votes would not help enough."
ESCALATED_NO_ANNOTATORS = "Still in doubt, and nobody else can vote on it."
SPOT_CHECK_REASON = "A spot check, which shows how far the crowd can be trusted."
DEFERRED = "A close call, which waits until the model has learnt more."


@dataclass(frozen=True)
class PricedPolicy:
    """Decides each task again after every vote, by its expected cost."""

    can_recall_expert_tasks: ClassVar[bool] = True

    model: TrainedCrowdModel
    transition_model: RiskTransitionModel
    parameters: PricedParameters
    spot_check_ids: Ints
    loss: Floats | None = None  # [label, true class]; None for zero-one loss

    @staticmethod
    def get_seed_defaults(task_count: int) -> tuple[float, int]:
        """Return the seed fraction, clipped to the limits on the seed's size, and the votes per seed task."""
        min_fraction = min(HYPERPARAMETERS.min_seed_size / task_count, HYPERPARAMETERS.max_seed_fraction)
        fraction = min(max(HYPERPARAMETERS.seed_fraction, min_fraction), HYPERPARAMETERS.max_seed_size / task_count)
        return fraction, HYPERPARAMETERS.seed_vote_count

    @classmethod
    def fit(
        cls,
        snapshot: Snapshot,
        features: Features | None,
        settings: Settings,
        previous: Self | None,
        *,
        is_target_refuted: bool,
        proof: Proof | None,
    ) -> tuple[Self, Summary, ProofDesign | None]:
        """Fit the models, solve for the prices, select spot checks and summarise."""
        model = fit_model(snapshot, features)
        loss = target_prices.build_loss(
            snapshot.schema, settings, previous.parameters.target_prices if previous else {}
        )
        predict = partial(predict_acceptable, model, loss=loss, min_votes=settings.min_votes)
        transition_model, prediction = RiskTransitionModel.fit(predict, snapshot), predict(snapshot)
        forecast_check = check_seed_forecast(snapshot, model, features)
        is_spot_check = _find_existing_spot_checks(snapshot, previous)
        goals = build_goals(snapshot, prediction, settings, proof)
        projector = CostProjector.from_snapshot(
            snapshot, predict, transition_model, prediction, goals, is_spot_check, settings
        )
        was_tightened = previous is not None and previous.parameters.is_tightened
        state = TrainingState(
            snapshot=snapshot,
            prediction=prediction,
            goals=goals,
            loss=loss,
            warmup_stage=_compute_warmup_stage(snapshot, previous),
            min_skip_difficulty=_compute_min_skip_difficulty(snapshot, model, forecast_check),
            is_tightened=bool(settings.targets and not proof and (is_target_refuted or was_tightened)),
        )
        if proof:
            rate = previous.parameters.sampling_rate if previous else HYPERPARAMETERS.initial_sampling_rate
            pricing = target_prices.price_for_proof(
                state,
                replace(projector, sampling_rate=rate),
                proof,
                previous is not None and previous.parameters.is_restarting,
            )
        else:
            pricing = target_prices.price_with_margin(state, projector)
        policy = cls(model, transition_model, pricing.parameters, snapshot.ids[is_spot_check], loss)

        projection = pricing.projector.build_projections(np.array([pricing.parameters.error_price]))[0]
        if not proof:
            new_checks = _select_new_spot_checks(policy, snapshot, prediction, is_spot_check, projection, settings)
            is_spot_check[new_checks] = True
        summary = _build_summary(snapshot, pricing, projection, forecast_check)
        summary = summarize_models(summary, snapshot, model, loss, policy.value_function, transition_model, settings)
        return replace(policy, spot_check_ids=snapshot.ids[is_spot_check]), summary, pricing.design

    @property
    def has_deferred_tasks(self) -> bool:
        """Whether the warm-up is in progress."""
        return self.parameters.warmup_stage < len(HYPERPARAMETERS.warmup_schedule)

    @cached_property
    def value_function(self) -> ValueFunction:
        """The solution at the error price, and then at each price that an action must also hold at."""
        return ValueFunction.solve(self.transition_model, self.parameters.prices)

    def select_actions(self, snapshot: Snapshot, prediction: Prediction, expert_ineligible: Bools) -> Ints:
        """Return the minimum-cost actions, of shape (tasks, price pairs of `value_function`)."""
        awaits_first_vote = (snapshot.count_votes() == 0) & (snapshot.available_annotators > 0)
        must_vote = awaits_first_vote & (prediction.difficulty < self.parameters.min_skip_difficulty)
        actions = ActionSpace.from_snapshot(snapshot, prediction, self.transition_model, expert_ineligible | must_vote)
        return actions.select_actions(self.value_function)[0]

    def propose_decisions(self, snapshot: Snapshot, settings: Settings, expert_ineligible: Bools) -> Decisions:
        """Return each task's minimum-cost action, overridden by spot checks, the warm-up and exploration."""
        prediction, counts = (
            predict_acceptable(self.model, snapshot, self.loss, settings.min_votes),
            count_votes(snapshot.votes, len(snapshot)),
        )
        has_label = ~np.isnan(prediction.confidence)
        action, is_deferred = self.parameters.resolve_actions(
            self.select_actions(snapshot, prediction, expert_ineligible), has_label
        )
        is_spot_check = np.isin(snapshot.ids, self.spot_check_ids) & ~expert_ineligible & has_label
        uniform = RandomStream.EXPLORATION.draw_uniform(settings.seed, snapshot.ids)
        is_exploration = uniform < HYPERPARAMETERS.exploration_share
        is_exploration &= self.has_deferred_tasks | (not settings.requires_proof)
        is_deferred &= ~is_spot_check & ~(is_exploration & (action != ACCEPT))
        is_deferred &= (snapshot.route != Route.EXPERT) | settings.requires_proof
        must_vote = is_exploration & (counts.vote_count < HYPERPARAMETERS.exploration_vote_count)
        must_vote &= (snapshot.available_annotators > 0) & ~is_terminal(snapshot.route)
        action = np.where(must_vote & (action == ESCALATE), VOTE, action)
        is_vote, is_escalation, is_split = (
            action == VOTE,
            action == ESCALATE,
            counts.plurality_count < counts.vote_count,
        )
        cases = [  # the first match applies
            (is_spot_check & ~is_escalation, Route.EXPERT, SPOT_CHECK_REASON),
            (is_deferred, Route.CROWD, DEFERRED),
            (is_vote & (counts.vote_count == 0), Route.CROWD, FIRST_VOTE),
            (is_vote & is_split, Route.CROWD, VOTE_SPLIT),
            (is_vote, Route.CROWD, VOTE_UNANIMOUS),
            (is_escalation & (snapshot.available_annotators <= 0), Route.EXPERT, ESCALATED_NO_ANNOTATORS),
            (is_escalation & (counts.vote_count == 0), Route.EXPERT, ESCALATED_UNVOTED),
            (is_escalation & is_split, Route.EXPERT, ESCALATED_SPLIT),
            (is_escalation, Route.EXPERT, ESCALATED_UNANIMOUS),
            (prediction.confidence < 1 - HYPERPARAMETERS.high_risk, Route.ACCEPTED, ACCEPTED_HIGH_RISK),
            (counts.vote_count == 0, Route.ACCEPTED, ACCEPTED_MODEL_LABEL),
            (counts.vote_count == 1, Route.ACCEPTED, ACCEPTED_SINGLE_VOTE),
            (is_split, Route.ACCEPTED, ACCEPTED_SPLIT),
            (action == ACCEPT, Route.ACCEPTED, ACCEPTED_UNANIMOUS),
        ]
        masks, routes, reasons = zip(*cases, strict=True)
        case_index = np.argmax(masks, axis=0)
        route, reason = np.array(routes)[case_index], np.array(reasons, object)[case_index].tolist()
        requested_votes = counts.vote_count + ((route == Route.CROWD) & ~is_deferred)
        return Decisions(
            route,
            requested_votes,
            prediction.label,
            prediction.confidence,
            prediction.difficulty,
            prediction.risk,
            reason,
        )

    def to_arrays(self) -> Arrays:
        """Return the trained state."""
        return serialize_model(self.model) | {
            "transitions": self.transition_model.transitions,
            "initial_distribution": self.transition_model.initial_distribution,
            "parameters": np.array(self.parameters.model_dump_json()),
            "spot_check_ids": self.spot_check_ids,
            **({} if self.loss is None else {"loss": self.loss}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Invert `to_arrays`."""
        transition_model = RiskTransitionModel(arrays["transitions"], arrays["initial_distribution"])
        parameters = PricedParameters.model_validate_json(str(arrays["parameters"]))
        return cls(load_model(arrays), transition_model, parameters, arrays["spot_check_ids"], arrays.get("loss"))


def _find_existing_spot_checks(snapshot: Snapshot, previous: PricedPolicy | None) -> Bools:
    is_spot_check = np.isin(snapshot.ids, previous.spot_check_ids if previous else [])
    if snapshot.spot_checked is not None:
        is_spot_check |= snapshot.spot_checked
    return is_spot_check & ~snapshot.expert_skipped


def _compute_warmup_stage(snapshot: Snapshot, previous: PricedPolicy | None) -> int:
    has_votes, is_requested = snapshot.count_votes() > 0, snapshot.requested_votes > 0
    is_first_pass = (
        ~has_votes & is_requested & ~is_terminal(snapshot.route) & (snapshot.available_annotators > 0)
    ).any()
    if is_first_pass and has_votes.sum() < HYPERPARAMETERS.max_warmup_tasks:
        return 0
    return previous.parameters.warmup_stage + 1 if previous else len(HYPERPARAMETERS.warmup_schedule)


def _has_vote_and_expert_answer(snapshot: Snapshot) -> Bools:
    return np.asarray((snapshot.expert_answer != NO_ANSWER) & (snapshot.count_votes() > 0))


def _is_calibrated(snapshot: Snapshot) -> bool:
    return int(_has_vote_and_expert_answer(snapshot).sum()) >= HYPERPARAMETERS.min_calibration_answers


def _compute_min_skip_difficulty(
    snapshot: Snapshot, model: TrainedCrowdModel, forecast_check: ForecastCheck | None
) -> float:
    min_voted_count = min(HYPERPARAMETERS.skip_min_voted_share * len(snapshot), HYPERPARAMETERS.skip_min_voted_tasks)
    has_enough_votes = np.count_nonzero(snapshot.count_votes()) >= min_voted_count
    # Skipping a vote is irreversible, and a sorted prefix does not show the crowd's accuracy on the remaining classes.
    if has_enough_votes and _is_calibrated(snapshot) and not model.is_import_sorted:
        return 0
    return HYPERPARAMETERS.early_skip_difficulty if forecast_check and forecast_check.beats_chance else 1


def _select_new_spot_checks(
    policy: PricedPolicy,
    snapshot: Snapshot,
    prediction: Prediction,
    is_spot_check: Bools,
    projection: Projection,
    settings: Settings,
) -> Ints:
    """Return the indices of the tasks to check in addition to those in `is_spot_check`."""
    action, is_answered = (
        policy.select_actions(snapshot, prediction, snapshot.expert_skipped)[:, 0],
        snapshot.expert_answer >= 0,
    )
    is_excluded = is_answered | is_spot_check | snapshot.is_audited | snapshot.expert_skipped | snapshot.expert_started
    voting_share = int(((action == VOTE) & ~is_answered).sum()) / max(int((~is_answered).sum()), 1)
    decided_share = 0 if policy.has_deferred_tasks else 1 - voting_share
    voted_share = float((prediction.confidence >= 0).mean())
    count = spot_checks.compute_check_count(settings, len(snapshot), projection.accuracy, voted_share, decided_share)
    # A target needs random checks, whereas calibration can use any expert answer.
    count -= int((is_spot_check | (is_answered & (settings.target_accuracy is None))).sum())
    risk, is_candidate = 1 - prediction.confidence, (action == ACCEPT) & ~is_excluded
    return spot_checks.sample_checks(count, snapshot.ids, risk, is_candidate, policy.parameters.error_price, settings)


def _build_summary(
    snapshot: Snapshot, pricing: Pricing, projection: Projection, forecast_check: ForecastCheck | None
) -> Summary:
    parameters, projector = pricing.parameters, pricing.projector
    is_calibrated, price_ratio = _is_calibrated(snapshot), parameters.expert_price / parameters.error_price
    notes = generate_notes(
        projector.settings,
        len(snapshot),
        projection,
        is_budget_binding=pricing.is_budget_binding,
        is_calibrated=is_calibrated,
        is_tightened=parameters.is_tightened,
    )
    return Summary(
        policy="priced",
        votes=len(snapshot.votes.task),
        expert_answers=int((snapshot.expert_answer != NO_ANSWER).sum()),
        forecast=forecast_check,
        accept_above=1 - price_ratio if price_ratio < 1 else None,
        calibrated=is_calibrated,
        notes=tuple(notes),
        expected=projection,
        curve=projector.build_pareto_frontier(),
    )
