"""The labels that experts must answer when a proof's sample is complete and its bound still misses a target.

The routing plans on projected totals. This uses the audit's own, so a project cannot end unproved because they differ.
"""

from collections.abc import Iterator
from dataclasses import replace

from label_triage.audit.error_types import ErrorType, compute_max_errors
from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.proof import Proof
from label_triage.audit.records import AuditUnit
from label_triage.audit.results import Claim, ProofPlan
from label_triage.audit.sequential_bounds import find_allowed_errors
from label_triage.settings import Settings, Target


def find_repair_ids(settings: Settings, proof: Proof, plan: ProofPlan) -> list[int]:
    """Return the tasks whose expert answers close the shortfall, or none while other work or a round is due."""
    if plan.new_tests or plan.provable:
        return []
    proof = replace(proof, units=[_undo_escalation(unit, len(proof.all_rounds)) for unit in proof.units])
    is_delivered = all(
        unit.answered or unit.unlabelable or (unit.accepted and not unit.is_pending) for unit in proof.units
    )
    if not is_delivered or proof.has_pending_draws or (plan.is_continued and proof.has_waiting_labels):
        return []
    audit = evaluate_audit(settings, proof.all_rounds, proof.units, schema=proof.schema)
    claims = [claim for claim in audit.claims if claim.verdict == "not yet proved"]
    return sorted({task_id for claim in claims for task_id in _iter_claim_repairs(claim, proof, audit.checked > 0)})


def _undo_escalation(unit: AuditUnit, round_count: int) -> AuditUnit:
    """Return an unanswered repair to its position, so that it is selected again for as long as it is needed."""
    membership = unit.membership
    if unit.escalated and not unit.answered and membership and membership.left == round_count:
        return unit._replace(escalated=False, membership=membership.model_copy(update={"left": None}))
    return unit


def _iter_claim_repairs(claim: Claim, proof: Proof, has_sample: bool) -> Iterator[int]:
    """Yield the labels outside the sequence, each of which lowers the bound, and then the end of the sequence."""
    key, false_positives = (claim.metric, claim.class_name), sum(bound.max_errors for bound in claim.bounds[1:])
    max_errors = compute_max_errors(Target(*key, claim.target or 1), max(claim.total - false_positives, 0))
    sequence = proof.sequences.get(key) if has_sample else None
    error_type = ErrorType(proof.schema, *key, sequence.test.scale if sequence else claim.bounds[0].scale)
    sequence_ids = set(sequence.ids[sequence.exposure > 0].tolist()) if sequence else set()
    outside = [
        (count, unit)
        for unit in proof.units
        if unit.is_crowd_label and unit.id not in sequence_ids
        if (count := error_type.count_possible_errors(unit.label))
    ]
    skipped_errors = sum(count for count, unit in outside if unit.skipped)
    if skipped_errors > max_errors:
        return
    bound = sequence.compute_bound()[0].max_errors if sequence else sum(count for count, _ in outside)
    candidates = [
        (count, unit.membership.risk, unit.id) for count, unit in outside if unit.membership and not unit.skipped
    ]
    for count, _, task_id in sorted(candidates, reverse=True):
        if bound <= max_errors:
            return
        bound -= count
        yield task_id
    if sequence and bound > max_errors:
        max_errors -= skipped_errors
        yield from sequence.find_excess_ids(find_allowed_errors(sequence.test, max_errors), max_errors).tolist()
