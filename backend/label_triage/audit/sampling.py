"""The schedule of audit rounds, and their draws. docs/audit.md has the argument; `estimation` evaluates the answers.

A caller stores a list of Rounds and, on each task, a FrameMembership and perhaps a SampledLabel. It calls
`update_frame_membership` on each decision, stores the result of `plan_rounds`, and only then stores the result of
`find_unrecorded_samples`. It may be killed at any point.
"""

import hashlib
import heapq
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from label_triage.audit import fixed_sample
from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.proof import Proof
from label_triage.audit.records import (
    AuditUnit,
    FixedRound,
    FrameMembership,
    ProofRound,
    Round,
    SampledLabel,
    compute_next_alpha,
    compute_sampling_key,
)
from label_triage.audit.results import Audit, ProofPlan
from label_triage.questions import Answer, LabelSchema
from label_triage.settings import Settings
from label_triage.snapshot import Totals

MAX_OPEN_SHARE = 0.001  # of the tasks, still open at a fixed-size round; each later counts against the bound
MAX_AWAITED_SHARE = 0.005  # of the tasks, awaiting a vote at a proof's round; they enter in a later one
IDLE_MAX_OPEN_SHARE = 0.02  # replaces both after IDLE_HOURS
IDLE_HOURS = 1.0  # without a vote or an expert answer
MAX_IGNORED_QUEUE_LENGTH = 20  # unanswered escalated tasks that never delay a round
GROWTH_FACTOR = 1.1  # of the task count since the last fixed-size round, which triggers another; edits count as new
MIN_DOUBLED_COUNT = 1000  # accepted tasks, below which a project that keeps growing waits for stable labels
RISK_DIGITS = 3  # significant digits of a stored risk


@dataclass(frozen=True)
class Progress:
    """The project-wide counts that determine whether a round is due."""

    task_count: int
    accepted_count: int  # tasks on the ACCEPTED route
    escalated_count: int  # tasks on the EXPERT route
    unanswered_count: int  # escalated tasks that are neither answered nor skipped
    cost: float  # in votes, including requested expert answers
    is_trained: bool  # the routes come from a training on all votes so far, so none is about to be reopened
    awaited_count: int = 0  # tasks on which a vote is awaited
    initial_task_count: float = math.inf  # when the seed was drawn
    idle_hours: float = 0  # hours since the last vote or answer
    skipped_count: int = 0  # tasks that every annotator has skipped

    @classmethod
    def from_totals(cls, totals: Totals, settings: Settings, **fields: Any) -> Self:
        """Return the progress with `fields`, and the task count, escalated count and cost of `totals`."""
        cost = settings.compute_cost(totals.vote_count, totals.escalated_count + totals.audited_count)
        return cls(totals.task_count, escalated_count=totals.escalated_count, cost=cost + totals.sunk_cost, **fields)

    @property
    def open_count(self) -> int:
        """The number of tasks that are still collecting votes."""
        return self.task_count - self.accepted_count - self.escalated_count - self.skipped_count


def update_frame_membership(
    previous: FrameMembership | None, label: Answer | None, is_accepted: bool, round_count: int, risk: float = 0
) -> FrameMembership | None:
    """Return a task's membership after `round_count` rounds: `previous`, unless `label` or `is_accepted` changed.

    `is_accepted` means on the ACCEPTED route, and either sampled or without an expert's answer.
    """
    if not is_accepted or label is None:
        if previous is None or previous.left is not None:
            return previous
        return previous.model_copy(update={"left": round_count})
    digest = hashlib.blake2b(json.dumps(label, sort_keys=True).encode(), digest_size=6).hexdigest()
    if previous is None or previous.label != digest or previous.left not in (None, round_count):
        return FrameMembership(since=round_count, label=digest, risk=_round_risk(risk))
    if previous.left is None:
        return previous
    has_entered = previous.since < round_count  # its position is then fixed
    return previous.model_copy(update={"left": None, "risk": previous.risk if has_entered else _round_risk(risk)})


def _round_risk(risk: float) -> float:
    return 0 if math.isnan(risk) else float(f"{risk:.{RISK_DIGITS}g}")


def plan_rounds(
    settings: Settings,
    schema: LabelSchema,
    rounds: Sequence[Round],
    progress: Progress,
    units: Iterable[AuditUnit],
    plan: ProofPlan | None,
) -> tuple[Round, ...] | None:
    """Return `rounds` with the change that is due, or None. `plan` is that of the latest training.

    `units`, one per task, is not iterated if `progress` rules out a change.
    """
    settings = plan.apply_to_settings(settings) if plan else settings
    if settings.paused or not settings.audit or not progress.accepted_count or not progress.is_trained:
        return None
    is_due = _are_labels_stable(settings, progress) or _has_doubled(rounds, progress)
    budget = math.inf if settings.budget is None else settings.budget
    max_draws = (budget - progress.cost) // settings.expert_cost if math.isfinite(budget) else math.inf
    if not settings.requires_proof:
        new_round = _plan_fixed_round(settings, schema, rounds, progress, list(units), max_draws) if is_due else None
        return (*rounds, new_round) if new_round else None
    if not (rounds or is_due):
        return None
    proof = Proof.from_rounds(schema, rounds, units)
    if (recorded_rounds := proof.record_errors()) != tuple(rounds):
        return recorded_rounds
    if not is_due or plan is None or plan.round_count != len(rounds) or proof.has_pending_draws:
        return None
    if not (plan.new_tests or (plan.is_continued and proof.has_waiting_labels)):
        return None
    if not progress.open_count and evaluate_audit(settings, rounds, proof.units, schema=schema).verdict == "proved":
        return None  # the bound has enough slack to count the waiting labels as wrong
    draft = ProofRound(seed=settings.seed, tests=plan.new_tests, size=0, tasks=progress.task_count)
    proof_round = proof.complete_round(draft, max_draws)
    return (*rounds, proof_round) if proof_round else None


def _plan_fixed_round(
    settings: Settings,
    schema: LabelSchema,
    rounds: Sequence[Round],
    progress: Progress,
    units: Sequence[AuditUnit],
    max_draws: float,
) -> FixedRound | None:
    audit = evaluate_audit(settings, rounds, units, schema=schema)
    size, number = (
        min(compute_next_round_size(settings, rounds, progress.task_count, audit), max_draws),
        len(rounds) + 1,
    )
    population_ids = [unit.id for unit in units if unit.sampled_label is None and unit.is_covered_by(number)]
    all_keys = (compute_sampling_key(settings.seed, number, task_id) for task_id in population_ids)
    if not (keys := heapq.nsmallest(int(size), all_keys)):
        return None
    return FixedRound(
        full=True,
        seed=settings.seed,
        cutoff=keys[-1],
        size=len(keys),
        population=len(population_ids),
        decided=progress.accepted_count + progress.escalated_count,
        tasks=progress.task_count,
        allowance=fixed_sample.compute_planned_sample_size(settings, progress.task_count),
        alpha=compute_next_alpha(rounds),
    )


def find_unrecorded_samples(
    schema: LabelSchema, rounds: Sequence[Round], units: Iterable[AuditUnit]
) -> list[tuple[int, SampledLabel]]:
    """Return `(task id, SampledLabel)`, in queue order, for the drawn tasks that do not store one yet.

    They are those of the latest proof, and of the last round if it has a fixed size.
    """
    if not rounds:
        return []
    number, last_round, proof = len(rounds), rounds[-1], Proof.from_rounds(schema, rounds, units)
    proof_samples = dict(proof.iter_unrecorded_samples())
    if isinstance(last_round, ProofRound):
        return list(proof_samples.items())
    keyed_units = (
        (compute_sampling_key(last_round.seed, number, unit.id), unit)
        for unit in proof.units
        if unit.sampled_label is None and unit.is_covered_by(number) and unit.id not in proof_samples
    )
    sample = sorted((pair for pair in keyed_units if pair[0] <= last_round.cutoff), key=lambda pair: pair[0])
    probability = last_round.size / last_round.population
    fixed_samples = [(unit.id, SampledLabel(round=number, label=unit.label, chance=probability)) for _, unit in sample]
    return [*proof_samples.items(), *fixed_samples]


def compute_next_round_size(settings: Settings, rounds: Sequence[Round], task_count: int, audit: Audit) -> int:
    """Return the size of the fixed-size round that is due once the labels are stable."""
    if last_round := fixed_sample.find_last_full_round(rounds):
        has_grown = task_count + audit.edited >= GROWTH_FACTOR * last_round.tasks
        is_half_answered = audit.waiting <= last_round.size // 2
        if (has_grown and is_half_answered) or (audit.was_refuted and audit.verdict == "not yet proved"):
            return fixed_sample.compute_planned_sample_size(settings, task_count)
    return fixed_sample.compute_remaining_sample_size(settings, rounds, task_count)


def count_planned_draws(
    settings: Settings, rounds: Sequence[Round], task_count: int, audit: Audit, plan: ProofPlan | None
) -> int:
    """Return the number of labels that are still to be drawn. For a proof it is an estimate, and 0 with no `plan`."""
    settings = plan.apply_to_settings(settings) if plan else settings
    if not settings.requires_proof:
        return compute_next_round_size(settings, rounds, task_count, audit)
    return max(round(plan.draw_count) - audit.drawn, 0) if plan and audit.verdict != "proved" else 0


def _are_labels_stable(settings: Settings, progress: Progress) -> bool:
    """Return whether few labels are likely to change soon.

    Answers on escalated tasks retrain the policy, which then changes labels. Experts work in queue order, so sampling
    before most of those tasks are answered would not produce the bound sooner.
    """
    if progress.idle_hours >= settings.patience:
        return True
    open_count, max_share = progress.open_count, MAX_OPEN_SHARE
    if settings.requires_proof:
        open_count, max_share = progress.awaited_count, MAX_AWAITED_SHARE
    if progress.idle_hours >= IDLE_HOURS:
        max_share = IDLE_MAX_OPEN_SHARE
    is_queue_short = progress.unanswered_count <= max(MAX_IGNORED_QUEUE_LENGTH, progress.escalated_count // 2)
    return is_queue_short and open_count <= max_share * progress.task_count


def _has_doubled(rounds: Sequence[Round], progress: Progress) -> bool:
    """With continuous imports the labels are never stable, so a project is audited each time that it doubles."""
    previous_count = rounds[-1].tasks if rounds else progress.initial_task_count
    return progress.accepted_count >= max(2 * previous_count, MIN_DOUBLED_COUNT)
