"""The policy of Wang et al. (IJCAI 2017): a threshold η on the difficulty that a regression predicts from content.

A task with predicted difficulty f(x) ≤ η gets N votes, and any other goes to an expert with none. Seed tasks, and
tasks with no usable prediction, get N votes and are escalated if their observed difficulty d̂ exceeds η.
All difficulties are probabilities in [0, ½]. docs/routing.md has the loss and the rules for η.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import ClassVar, Self

import numpy as np

from label_triage.audit.proof import Proof
from label_triage.features import Features
from label_triage.model.base import Arrays, CrowdModel, find_indices
from label_triage.model.difficulty.evaluation import MIN_TASK_COUNT
from label_triage.model.majority_vote import count_votes
from label_triage.model.registry import fit_model, load_model, serialize_model
from label_triage.routing.budget import compute_audit_reserve, compute_max_expert_tasks
from label_triage.routing.paper.hyperparameters import HYPERPARAMETERS, PAPER_SEED_FRACTION, PAPER_VOTE_COUNT
from label_triage.routing.paper.majority_vote import MajorityVoteModel
from label_triage.routing.paper.proof import design_proof
from label_triage.routing.paper.thresholds import (
    TruncatedBeta,
    compute_eta_for_accuracy,
    compute_eta_for_information,
    compute_eta_for_share,
)
from label_triage.routing.proof.design import ProofDesign
from label_triage.routing.random_streams import RandomStream
from label_triage.routing.summary import ForecastCheck, FrozenModel, Projection, Summary
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Decisions, Floats, Ints, Route, Snapshot

TIE_BREAK_SCALE = 1e-6  # of the noise added to d̂; far below its step of 1 / N

REASONS = (  # indexed by whether the task is routed on its votes, and then by route, from CROWD
    ("Its content looks easy, so the crowd votes on it.", "Easy, and it has its votes.", "Its content looks hard."),
    ("Its votes will show how hard it is.", "Its votes mostly agree.", "Its votes disagree too much."),
)
ESCALATED_BY_TIE_BREAK = "Drawn by lot to fill the experts' share."
EXPERT_INELIGIBLE = "Hard, but no expert can take it, so the crowd votes on it."
FALLBACK_CLAUSE = "so each task is routed on its own votes."


class PaperParameters(FrozenModel):
    """The scalar state of a trained PaperPolicy."""

    distribution: TruncatedBeta  # of difficulty, fitted to the seed
    mean_difficulty: float  # the seed's mean d̂
    vote_count: int  # N
    observed_eta: float  # η for a task that is routed on its votes
    predicted_eta: float  # η for a task that is routed on its predicted difficulty
    rechecks_easy_tasks: bool = False  # whether tasks predicted to be easy are also routed on their votes
    uses_majority_vote: bool  # False for a schema with no classes
    forecast_check: ForecastCheck | None = None
    forecast_input_hash: str = ""


@dataclass(frozen=True)
class PaperPolicy:
    """Routes each task once, by its predicted or observed difficulty."""

    can_recall_expert_tasks: ClassVar[bool] = False
    has_deferred_tasks: ClassVar[bool] = False

    parameters: PaperParameters
    model: CrowdModel
    task_ids: Ints  # sorted, of shape (tasks,)
    predicted_difficulty: Floats  # (tasks + 1,), the last for any unseen task; NaN with no usable prediction

    @staticmethod
    def get_seed_defaults(task_count: int) -> tuple[float, int]:
        """Return the paper's γ, capped for large projects, and its N."""
        return min(PAPER_SEED_FRACTION, HYPERPARAMETERS.max_seed_size / task_count), PAPER_VOTE_COUNT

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
    ) -> tuple[PaperPolicy, Summary, ProofDesign | None]:
        """Fit η and the forecast to the seed alone, so that later votes change no route.

        The forecast of `previous` is reused if the seed, the tasks and the settings are unchanged.
        """
        vote_count = settings.votes or PAPER_VOTE_COUNT
        structured_model = None if snapshot.schema.classes else fit_model(snapshot, features)
        observed = (structured_model or MajorityVoteModel(TruncatedBeta())).compute_disagreement(snapshot)
        can_disagree = snapshot.count_votes() >= min(vote_count, 2)
        seed_indices = np.flatnonzero(snapshot.is_seed & _is_voting_complete(snapshot, vote_count) & can_disagree)
        seed_difficulty = observed[seed_indices]
        distribution = TruncatedBeta.fit(seed_difficulty, vote_count)
        eta, notes = _select_eta(settings, seed_difficulty, distribution, vote_count)
        parameters = PaperParameters(
            distribution=distribution,
            mean_difficulty=float(seed_difficulty.mean()) if len(seed_indices) else 0.0,
            vote_count=vote_count,
            observed_eta=eta + TIE_BREAK_SCALE,
            predicted_eta=eta,
            uses_majority_vote=structured_model is None,
        )
        model = structured_model or MajorityVoteModel(distribution)
        policy: PaperPolicy = cls(parameters, model, snapshot.ids, np.full(len(snapshot) + 1, np.nan))
        if features is not None:
            policy = _fit_forecast(policy, snapshot, features, settings, seed_indices, observed, previous)
        notes += _build_forecast_notes(policy.parameters.forecast_check, features, seed_difficulty)

        if settings.crowd_share is not None and settings.eta is None and settings.target_accuracy is None:
            policy = _match_crowd_share(policy, snapshot, settings, observed)
        elif is_target_refuted and settings.eta is None:
            observed_eta = eta * HYPERPARAMETERS.refuted_eta_factor + TIE_BREAK_SCALE
            policy = _replace_parameters(policy, observed_eta=observed_eta, rechecks_easy_tasks=True)
            notes.append(
                "The audit found too many errors, so tasks whose votes disagree now go to the experts as well."
            )
        if (affordable_count := _compute_affordable_vote_count(policy, snapshot, settings)) < vote_count:
            policy = _replace_parameters(policy, vote_count=affordable_count)
            notes.append(
                f"To keep to the budget, tasks outside the seed get {affordable_count} of the {vote_count} votes."
            )
        design = (
            design_proof(
                snapshot,
                policy.propose_decisions(snapshot, settings, snapshot.expert_skipped),
                model.predict(snapshot),
                settings,
                proof,
            )
            if proof
            else None
        )
        return policy, _build_summary(policy, snapshot, settings, notes), design

    def propose_decisions(self, snapshot: Snapshot, settings: Settings, expert_ineligible: Bools) -> Decisions:
        """Escalate the hard tasks, and request N votes on all others."""
        parameters, prediction = self.parameters, self.model.predict(snapshot)
        observed = self.model.compute_disagreement(snapshot)
        predicted = self.predicted_difficulty[find_indices(self.task_ids, snapshot.ids)]
        is_complete = _is_voting_complete(snapshot, parameters.vote_count)
        is_predicted_hard = predicted > parameters.predicted_eta
        # Complete votes override a prediction of hard, and a new prediction does not reopen an accepted task.
        is_overridden = parameters.rechecks_easy_tasks | (is_predicted_hard & (snapshot.route != Route.ACCEPTED))
        uses_votes = snapshot.is_seed | np.isnan(predicted) | (is_complete & is_overridden)
        is_observed_hard = _break_ties(observed, snapshot, settings) > parameters.observed_eta
        is_hard = np.where(uses_votes, is_complete & is_observed_hard, is_predicted_hard & ~is_complete)
        route = np.where(is_hard & ~expert_ineligible, Route.EXPERT, np.where(is_complete, Route.ACCEPTED, Route.CROWD))
        reason = np.array(REASONS, object)[uses_votes.astype(int), route - Route.CROWD]
        reason[uses_votes & (observed == 0) & (route == Route.EXPERT)] = ESCALATED_BY_TIE_BREAK
        reason[is_hard & (route == Route.CROWD)] = EXPERT_INELIGIBLE
        vote_difficulty = np.where(is_complete, observed, parameters.mean_difficulty)
        difficulty = np.where(uses_votes, vote_difficulty, np.minimum(predicted, 0.5))
        vote_counts = snapshot.count_votes()
        requested_votes = np.where(route == Route.CROWD, np.maximum(vote_counts, parameters.vote_count), vote_counts)
        return Decisions(
            route,
            requested_votes,
            prediction.label,
            prediction.confidence,
            difficulty,
            prediction.risk,
            reason.tolist(),
        )

    def to_arrays(self) -> Arrays:
        """Return the trained state."""
        return ({} if self.parameters.uses_majority_vote else serialize_model(self.model)) | {
            "parameters": np.array(self.parameters.model_dump_json()),
            "task_ids": self.task_ids,
            "predicted_difficulty": self.predicted_difficulty,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Invert `to_arrays`."""
        parameters = PaperParameters.model_validate_json(str(arrays["parameters"]))
        model = MajorityVoteModel(parameters.distribution) if parameters.uses_majority_vote else load_model(arrays)
        return cls(parameters, model, arrays["task_ids"], arrays["predicted_difficulty"])


def _replace_parameters(policy: PaperPolicy, **changes: object) -> PaperPolicy:
    return replace(policy, parameters=policy.parameters.model_copy(update=changes))


def _is_voting_complete(snapshot: Snapshot, vote_count: int) -> Bools:
    """Return which tasks have `vote_count` votes, or at least one and can get no more."""
    counts = snapshot.count_votes()
    is_accepted = (snapshot.route == Route.ACCEPTED) & (
        counts >= snapshot.requested_votes
    )  # under an earlier N, or a budget
    return np.asarray((counts >= vote_count) | ((counts > 0) & ((snapshot.available_annotators <= 0) | is_accepted)))


def _break_ties(observed: Floats, snapshot: Snapshot, settings: Settings) -> Floats:
    """Add noise to d̂, which takes so few values that a threshold could not otherwise select a given share."""
    return observed + TIE_BREAK_SCALE * RandomStream.TIE_BREAK.draw_uniform(settings.seed, snapshot.ids)


def _select_eta(
    settings: Settings, seed_difficulty: Floats, distribution: TruncatedBeta, vote_count: int
) -> tuple[float, list[str]]:
    """Return η, by the first rule that `settings` specifies, and any notes for the user."""
    if settings.eta is not None:
        return settings.eta, []
    if (target := settings.target_accuracy) is not None:
        if (eta := compute_eta_for_accuracy(target, vote_count, settings.bound)) is not None:
            return eta, []
        note = f"Hoeffding's bound cannot promise {target:.1%} with {vote_count} votes, so η comes from the exact tail."
        return compute_eta_for_accuracy(target, vote_count) or 0.0, [note]
    if settings.crowd_share is not None and len(seed_difficulty):
        return compute_eta_for_share(seed_difficulty, settings.crowd_share), []
    return compute_eta_for_information(distribution, vote_count), []


def _fit_forecast(
    policy: PaperPolicy,
    snapshot: Snapshot,
    features: Features,
    settings: Settings,
    seed_indices: Ints,
    observed: Floats,
    previous: PaperPolicy | None,
) -> PaperPolicy:
    """Return `policy` with a regression of `observed` on the seed's features, or unchanged if none can be fitted."""
    is_readable = np.asarray(features.matrix.any(axis=1))
    is_readable[list(features.read_errors)] = False
    indices, votes = seed_indices[is_readable[seed_indices]], snapshot.votes
    seed_answers = votes.answer[np.isin(votes.task, indices)]
    digest = blake2b(settings.model_dump_json().encode(), digest_size=16)
    for array in snapshot.ids, is_readable, indices, seed_answers, features.matrix[:, :8].round(3):
        digest.update(array.tobytes())
    if previous and previous.parameters.forecast_input_hash == digest.hexdigest():
        check, predicted = previous.parameters.forecast_check, previous.predicted_difficulty
    else:
        # Imported here because scikit-learn is slow to load and the priced policy does not need it.
        from label_triage.model.difficulty.cross_validation import forecast_difficulty

        labels = (
            count_votes(votes, len(snapshot)).plurality_answer[indices]
            if policy.parameters.uses_majority_vote
            else None
        )
        options = policy.parameters.predicted_eta, settings.kernel, settings.alpha, settings.beta
        result = forecast_difficulty(features.matrix, indices, observed[indices], labels, *options)
        if result is None:
            return policy
        check = ForecastCheck(beats_chance=result.is_significant, auc=result.auc, tasks=len(indices))
        predicted = np.append(np.where(is_readable & result.is_significant, result.difficulty, np.nan), np.nan)
    policy = replace(policy, predicted_difficulty=predicted)
    return _replace_parameters(policy, forecast_check=check, forecast_input_hash=digest.hexdigest())


def _build_forecast_notes(check: ForecastCheck | None, features: Features | None, seed_difficulty: Floats) -> list[str]:
    if check is not None and check.beats_chance:
        return []
    if check is not None:
        cause = f"On the seed, the forecast is no better than chance, or not clearly (AUC {check.auc:.2f})"
    elif features is None or not features.matrix.shape[1]:
        cause = "There is no content to forecast from"
    elif len(seed_difficulty) >= MIN_TASK_COUNT and np.ptp(seed_difficulty) == 0:
        cause = "The seed's votes show no task to be harder than another"
    else:
        cause = f"The seed has fewer than {MIN_TASK_COUNT} readable tasks, too few to forecast from"
    return [f"{cause}, {FALLBACK_CLAUSE}"]


def _match_crowd_share(policy: PaperPolicy, snapshot: Snapshot, settings: Settings, observed: Floats) -> PaperPolicy:
    """Set both thresholds to meet `settings.crowd_share`. A quantile of d̂ would miss it, so the forecast's is used."""
    crowd_share, tie_broken = settings.crowd_share or 0.0, _break_ties(observed, snapshot, settings)
    uses_votes = snapshot.is_seed | np.isnan(policy.predicted_difficulty[:-1])
    is_observed = uses_votes & _is_voting_complete(snapshot, policy.parameters.vote_count)
    if not is_observed.any():
        return policy
    if uses_votes.mean() > 0.5:  # too few predictions to compensate for the discrete steps of d̂
        observed_eta = compute_eta_for_share(tie_broken[is_observed], crowd_share)
    else:
        observed_eta = compute_eta_for_share(observed[is_observed], crowd_share) + TIE_BREAK_SCALE
    escalated_on_votes = (tie_broken[is_observed] > observed_eta).mean() * uses_votes.sum()
    capacity = compute_max_expert_tasks(settings, len(snapshot)) - escalated_on_votes
    predicted = policy.predicted_difficulty[:-1][~uses_votes]
    predicted_eta = compute_eta_for_share(predicted, float(np.clip(1 - capacity / max(len(predicted), 1), 0, 1)))
    return _replace_parameters(policy, observed_eta=observed_eta, predicted_eta=predicted_eta)


def _estimate_final_decisions(policy: PaperPolicy, snapshot: Snapshot, settings: Settings) -> tuple[Decisions, float]:
    """Return the current proposal and the expected final number of escalated tasks."""
    proposal = policy.propose_decisions(snapshot, settings, snapshot.expert_skipped)
    is_escalated = (proposal.route == Route.EXPERT) | (snapshot.route == Route.EXPERT)
    is_undecided = (proposal.route == Route.CROWD) & ~is_escalated & np.isnan(policy.predicted_difficulty[:-1])
    future_count = is_undecided.sum() * is_escalated[snapshot.is_seed].sum() / max(int(snapshot.is_seed.sum()), 1)
    proposal.requested_votes[is_escalated] = snapshot.count_votes()[is_escalated]
    return proposal, min(float(is_escalated.sum() + future_count), compute_max_expert_tasks(settings, len(snapshot)))


def _compute_affordable_vote_count(policy: PaperPolicy, snapshot: Snapshot, settings: Settings) -> int:
    """Return N, or the largest odd count that the budget pays for on every remaining task besides the experts."""
    parameters, predicted = policy.parameters, policy.predicted_difficulty
    if settings.budget is None:
        return parameters.vote_count
    proposal, expert_count = _estimate_final_decisions(policy, snapshot, settings)
    available = settings.budget - compute_audit_reserve(settings, len(snapshot), 0)
    seed_votes = proposal.requested_votes[snapshot.is_seed].sum()
    task_count = max(int((~snapshot.is_seed & ~(predicted[:-1] > parameters.predicted_eta)).sum()), 1)
    min_votes = 1.0
    if np.isnan(predicted).all():
        min_votes = min(HYPERPARAMETERS.min_votes_without_forecast, (available - seed_votes) / task_count)
    vote_count = int(max((available - settings.compute_cost(seed_votes, expert_count)) / task_count, min_votes, 1))
    return parameters.vote_count if vote_count >= parameters.vote_count else vote_count - (1 - vote_count % 2)


def _build_projection(policy: PaperPolicy, snapshot: Snapshot, settings: Settings) -> Projection | None:
    proposal, expert_count = _estimate_final_decisions(policy, snapshot, settings)
    if not (is_accepted := proposal.route == Route.ACCEPTED).any():
        return None
    vote_count = float(
        np.minimum(
            proposal.requested_votes, snapshot.count_votes() + np.maximum(snapshot.available_annotators, 0)
        ).sum()
    )
    error_rate = (1 - proposal.confidence[is_accepted].mean()) * (1 - expert_count / len(snapshot))
    cost = min(settings.compute_cost(vote_count, expert_count), settings.budget or np.inf)
    return Projection(accuracy=1 - error_rate, cost=cost, votes=vote_count, experts=expert_count)


def _build_summary(policy: PaperPolicy, snapshot: Snapshot, settings: Settings, notes: list[str]) -> Summary:
    parameters = policy.parameters
    eta = parameters.observed_eta if np.isnan(policy.predicted_difficulty).all() else parameters.predicted_eta
    return Summary(
        policy="paper",
        votes=len(snapshot.votes.task),
        expert_answers=int((snapshot.expert_answer != NO_ANSWER).sum()),
        forecast=parameters.forecast_check,
        eta=round(float(np.clip(eta, 0, 0.5)), 4),
        notes=tuple(notes),
        expected=_build_projection(policy, snapshot, settings),
    )
