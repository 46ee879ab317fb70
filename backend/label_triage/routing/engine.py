"""The entry point to routing, for both the controller and the replay."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.fixed_sample import compute_planned_sample_size
from label_triage.audit.proof import Proof
from label_triage.audit.records import AuditUnit, Round
from label_triage.audit.repair import find_repair_ids
from label_triage.audit.results import ProofPlan
from label_triage.features import Features
from label_triage.model.majority_vote import count_votes
from label_triage.routing import budget
from label_triage.routing.base import Policy
from label_triage.routing.constraints import ACCEPTED_ON_VOTES, AWAITING_SEED, FIRST_VOTE, apply_task_constraints
from label_triage.routing.proof.notes import estimate_fixed_bound, generate_proof_notes
from label_triage.routing.registry import POLICY_TYPES
from label_triage.routing.seed_sample import plan_seed_sample
from label_triage.routing.summary import Summary
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Bools, Decisions, Ints, Route, Snapshot, Totals

__all__ = ["TrainedPolicy", "decide_routes", "fit", "plan_seed_sample"]

UNCOVERED_REASON = "The proof's sample cannot vouch for this label, so an expert answers."


@dataclass(frozen=True)
class TrainedPolicy:
    """A trained policy and the summary of its training."""

    policy: Policy
    summary: Summary
    keeps_commitments: bool = True  # false while a refuted target or a new proof reopens the audited labels
    forced_ids: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # tasks that the proof needs answered

    @property
    def has_deferred_tasks(self) -> bool:
        """Whether to train again once no vote is pending, even on unchanged data."""
        return self.policy.has_deferred_tasks

    def to_bytes(self) -> bytes:
        """Serialize to a NumPy archive that contains no pickle."""
        arrays: dict[str, Any] = self.policy.to_arrays()
        buffer = io.BytesIO()
        arrays |= {"keeps_commitments": self.keeps_commitments, "forced_ids": self.forced_ids}
        np.savez(buffer, summary=self.summary.model_dump_json(), **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Invert `to_bytes`."""
        with np.load(io.BytesIO(data)) as archive:
            arrays = dict(archive)
        summary = Summary.model_validate_json(str(arrays.pop("summary")))
        return cls(
            POLICY_TYPES[summary.policy].from_arrays(arrays),
            summary,
            bool(arrays["keeps_commitments"]),
            arrays["forced_ids"],
        )


def fit(
    snapshot: Snapshot,
    features: Features | None,
    settings: Settings,
    previous: TrainedPolicy | None = None,
    rounds: Sequence[Round] = (),
    units: Iterable[AuditUnit] = (),
) -> TrainedPolicy:
    """Train on a whole project. The audit's `units` are read only if there are `rounds`."""
    policy_type = POLICY_TYPES[settings.policy]
    previous_policy = previous.policy if previous and isinstance(previous.policy, policy_type) else None
    fit_policy = partial(policy_type.fit, features=features, previous=previous_policy)
    units = list(units) if rounds and settings.targets else []

    def fit_with_fixed_audit(fixed_settings: Settings) -> TrainedPolicy:
        is_refuted = bool(units) and evaluate_audit(settings, rounds, units, schema=snapshot.schema).has_refuted_target
        open_snapshot = snapshot if is_refuted else _close_committed_tasks(snapshot)
        policy, summary, _ = fit_policy(
            open_snapshot, settings=fixed_settings, is_target_refuted=is_refuted, proof=None
        )
        return TrainedPolicy(policy, summary, keeps_commitments=not is_refuted)

    if not settings.requires_proof:
        return fit_with_fixed_audit(settings)
    proof = Proof.from_rounds(snapshot.schema, rounds, units)
    policy, summary, design = fit_policy(snapshot, settings=settings, is_target_refuted=False, proof=proof)
    if design is None:
        raise TypeError(f"The {settings.policy} policy returned no design for the proof.")
    risk = policy.propose_decisions(snapshot, settings, snapshot.expert_skipped).risk
    plan, forced_ids = design.build_plan(proof), snapshot.ids[design.find_forced_tasks(snapshot, risk)]
    if not len(forced_ids):
        forced_ids = np.array(find_repair_ids(settings, proof, plan), np.int64)
    trained = TrainedPolicy(policy, summary, design.is_continued, forced_ids)
    if design.is_limited and not proof.tests and all(target.class_name is None for target in settings.targets):
        # Far from the target, a proof pays for guaranteeing one level, whereas a fixed sample reports what it finds.
        fixed_plan = ProofPlan(round_count=len(rounds), fixed_size=compute_planned_sample_size(settings, len(snapshot)))
        fixed = fit_with_fixed_audit(fixed_plan.apply_to_settings(settings))
        provable = (estimate_fixed_bound(fixed.summary.expected, settings, len(snapshot)),)
        if provable > plan.provable or rounds:
            trained, plan = fixed, fixed_plan.model_copy(update={"provable": provable})
    notes = (*trained.summary.notes, *generate_proof_notes(settings, design, plan))
    return replace(trained, summary=trained.summary.model_copy(update={"proof": plan, "notes": notes}))


def _close_committed_tasks(snapshot: Snapshot) -> Snapshot:
    """A further vote could change a committed label, so none is available."""
    return replace(snapshot, available_annotators=np.where(snapshot.is_committed, 0, snapshot.available_annotators))


def decide_routes(snapshot: Snapshot, model: TrainedPolicy | None, settings: Settings, totals: Totals) -> Decisions:
    """Route any tasks of a project: the policy's proposal, then the task constraints, then the project's limits.

    `model` is None during the seed phase.
    """
    is_trained, can_recall = model is not None, POLICY_TYPES[settings.policy].can_recall_expert_tasks
    if model and not model.keeps_commitments:
        snapshot = replace(snapshot, committed_labels=None)
    snapshot = _close_committed_tasks(snapshot)
    if model and model.summary.proof:
        settings = model.summary.proof.apply_to_settings(settings)
        totals = replace(totals, audited_count=max(totals.audited_count, math.ceil(model.summary.proof.draw_count)))
    constrain = partial(apply_task_constraints, snapshot, settings, is_trained=is_trained, can_recall=can_recall)

    def propose_decisions(expert_ineligible: Bools) -> Decisions:
        if model is None:
            return _propose_first_votes(snapshot)
        return _propose_trained_decisions(snapshot, model, settings, expert_ineligible)

    proposal = propose_decisions(snapshot.expert_skipped)
    draft = constrain(proposal, snapshot.expert_skipped)
    priority = np.nan_to_num(np.where(np.isnan(proposal.risk), proposal.difficulty, proposal.risk))
    if is_trained and (settings.crowd_share is not None or settings.budget is not None):
        is_excess, reason = budget.find_excess_escalations(snapshot, draft, priority, settings, totals, can_recall)
        if is_excess.any():
            expert_ineligible = snapshot.expert_skipped | is_excess
            draft = constrain(propose_decisions(expert_ineligible), expert_ineligible)
            draft.reason[is_excess & (draft.route == Route.ACCEPTED)] = reason
    if settings.budget is not None:
        budget.limit_requested_votes(snapshot, draft, priority, settings, totals, can_accept=is_trained)
    return replace(proposal, route=draft.route, requested_votes=draft.requested_votes, reason=draft.reason.tolist())


def _propose_trained_decisions(
    snapshot: Snapshot, model: TrainedPolicy, settings: Settings, expert_ineligible: Bools
) -> Decisions:
    """Return the policy's proposal, with the committed labels kept and the proof's forced tasks escalated."""
    is_committed = snapshot.is_committed
    is_forced = np.isin(snapshot.ids, model.forced_ids) & ~expert_ineligible
    # Escalating a label that a proof covers would not tighten its bound.
    is_final = is_committed & settings.requires_proof
    proposal = model.policy.propose_decisions(snapshot, settings, expert_ineligible | is_final)
    labels, confidence = list(proposal.label), proposal.confidence.copy()
    for index, label in snapshot.iter_committed_labels():
        if labels[index] != label and snapshot.schema.classes:
            confidence[index] = min(confidence[index], 1 - confidence[index])
        labels[index] = label
    route = np.where(is_committed & (proposal.route == Route.CROWD), Route.ACCEPTED, proposal.route)
    reasons = np.array(proposal.reason, object)
    reasons[route != proposal.route], reasons[is_forced] = ACCEPTED_ON_VOTES, UNCOVERED_REASON
    route = np.where(is_forced, Route.EXPERT, route)
    return replace(proposal, route=route, label=labels, confidence=confidence, reason=reasons.tolist())


def _propose_first_votes(snapshot: Snapshot) -> Decisions:
    """Return the proposal of the seed phase: one vote per task, the plurality label, and no terminal route."""
    vote_counts, task_count = snapshot.count_votes(), len(snapshot)
    plurality = count_votes(snapshot.votes, task_count).plurality_answer.tolist()
    labels = [None if index == NO_ANSWER else snapshot.answers[index] for index in plurality]
    unknown = np.full(task_count, np.nan)
    reasons = [AWAITING_SEED if count else FIRST_VOTE for count in vote_counts]
    return Decisions(
        np.full(task_count, Route.CROWD), np.maximum(vote_counts, 1), labels, unknown, unknown, unknown, reasons
    )
