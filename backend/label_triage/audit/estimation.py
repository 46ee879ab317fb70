"""Confidence bounds on the metrics of the delivered labels, and the verdict on the targets. See docs/audit.md."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from label_triage.audit import fixed_sample
from label_triage.audit.error_types import ErrorKey, ErrorType, compute_max_errors, compute_metric, get_error_keys
from label_triage.audit.fixed_sample import FixedSample
from label_triage.audit.proof import Proof
from label_triage.audit.records import AuditUnit, FixedRound, Round
from label_triage.audit.results import Audit, Claim, ErrorBound, Verdict
from label_triage.questions import LabelSchema
from label_triage.settings import Settings, Target

ACCURACY_KEY: ErrorKey = ("accuracy", None)
TARGET_TOLERANCE = 1e-12  # so that floating-point error does not fail a bound that equals its target


def evaluate_audit(
    settings: Settings,
    rounds: Sequence[Round],
    units: Iterable[AuditUnit],
    error_rate: float | None = None,
    *,
    schema: LabelSchema,
) -> Audit:
    """Bound the metrics of the delivered labels. `units` has one item for every task.

    `error_rate` is the policy's estimate for accepted labels. It is used only to plan a larger fixed-size sample.
    """
    units = list(units)
    proof, samples = Proof.from_rounds(schema, rounds, units), fixed_sample.collect_fixed_samples(rounds, units)
    crowd_units = [unit for unit in units if unit.is_crowd_label]
    sampled_units = [unit for unit in units if unit.sampled_label]
    delivered_count = len(crowd_units) + sum(unit.answered for unit in units)
    decided_count = delivered_count + sum(unit.escalated and not unit.answered for unit in units)
    checked_count = sum(unit.is_correct is not None for unit in sampled_units)
    is_delivered = 0 < delivered_count == sum(not unit.unlabelable for unit in units)
    is_complete = is_delivered and not any(unit.is_pending for unit in sampled_units) and not proof.has_pending_draws

    targets = settings.targets if settings.target_accuracy else (Target("accuracy", None, 0), *settings.targets)
    keys = {key for target in targets for key in get_error_keys(target)}
    # A sample with no blind answer proves nothing, so a proof then rests on the experts' other answers alone.
    is_census = settings.requires_proof and is_complete and not checked_count
    evidence = (Proof.from_rounds(schema, (), units), []) if is_census else (proof, samples)
    bounds = {key: _compute_bound(key, *evidence, crowd_units, 1 / len(keys)) for key in keys}
    min_errors = [sample.count_min_errors(crowd_units) for sample in samples]
    # Escalated tasks will be correct once answered, so their absence must not refute the target.
    upper = 1 - max((count for count, _ in min_errors), default=0) / max(decided_count, 1)
    claims = []
    for target in targets:
        claim = _build_claim(target, schema, units, [bounds[key] for key in get_error_keys(target)])
        # With no sample, a bound says something only if few or no crowd labels are left.
        is_census_informative = is_delivered and (claim.lower or 0) >= (target.value or 1) - TARGET_TOLERANCE
        if not (is_census_informative if claim.bounds[0].method == "census" else checked_count and delivered_count):
            claim = claim.model_copy(update={"lower": None})
        is_proved = (claim.lower or 0) >= target.value - TARGET_TOLERANCE and (
            is_complete or not settings.requires_proof
        )
        is_refuted = target.metric == "accuracy" and upper < target.value and not settings.requires_proof
        verdict = "proved" if is_proved else "refuted" if is_refuted else "not yet proved"
        claims.append(claim.model_copy(update={"verdict": verdict}) if target.value else claim)

    accuracy, accuracy_bound = claims[0], bounds[ACCURACY_KEY]
    further_size = further_audit = None
    rate = fixed_sample.estimate_error_rate(samples, error_rate)
    if accuracy.verdict == "not yet proved" and not settings.requires_proof and crowd_units and rate is not None:
        max_errors = compute_max_errors(targets[0], decided_count)
        further_size, further_audit = fixed_sample.plan_further_sample(settings, rounds, units, rate, max_errors)
    full_numbers = [number for number, item in enumerate(rounds, 1) if not isinstance(item, FixedRound) or item.full]
    has_covered_labels = accuracy.lower is not None and accuracy_bound.covered > 0
    covered_errors = accuracy_bound.max_errors - accuracy_bound.uncovered
    return Audit(
        rounds=len(rounds),
        full=bool(full_numbers),
        drawn=sum(item.size for item in rounds),
        checked=checked_count,
        wrong=sum(unit.is_correct is False for unit in sampled_units),
        waiting=sum(unit.is_pending for unit in sampled_units),
        delivered=delivered_count,
        crowd=len(crowd_units),
        covered=accuracy_bound.covered,
        edited=sum(unit.edit_round >= full_numbers[-1] for unit in units) if full_numbers else 0,
        lower=accuracy.lower,
        upper=None if accuracy.lower is None else upper,
        crowd_lower=1 - covered_errors / accuracy_bound.covered if has_covered_labels else None,
        verdict=_combine_verdicts([claim.verdict for claim in claims if claim.verdict]),
        was_refuted=bool(samples and not settings.requires_proof)
        and 1 - min_errors[-1][1] / samples[-1].round.decided < targets[0].value,
        proof=further_size,
        proof_audit=further_audit,
        claims=tuple(claims),
    )


def _compute_bound(
    key: ErrorKey, proof: Proof, samples: Sequence[FixedSample], crowd_units: Sequence[AuditUnit], alpha_share: float
) -> ErrorBound:
    """Return the tightest bound of the proof and the fixed-size samples. With neither, every crowd label is wrong."""
    answers = (answer for unit in proof.units for answer in (unit.label, unit.expert_label))
    error_type = ErrorType.from_answers(proof.schema, key, answers)
    bounds = [sequence.compute_bound()[0]] if (sequence := proof.sequences.get(key)) else []
    bounds += [sample.compute_bound(error_type, crowd_units, alpha_share) for sample in reversed(samples)]
    if bounds:
        return min(bounds, key=lambda bound: bound.max_errors)
    count = sum(error_type.count_possible_errors(unit.label) for unit in crowd_units)
    return ErrorBound(
        metric=key[0], class_name=key[1], method="census", scale=error_type.scale, uncovered=count, max_errors=count
    )


def _build_claim(target: Target, schema: LabelSchema, units: Sequence[AuditUnit], bounds: list[ErrorBound]) -> Claim:
    error_type = ErrorType(schema, target.metric, target.class_name)
    labels = (unit.expert_label if unit.answered else unit.label for unit in units if unit.answered or unit.accepted)
    total = sum(map(error_type.count_total, labels))
    false_positives = bounds[-1].max_errors if target.metric == "recall" else 0
    lower = compute_metric(target.metric, max(total - false_positives, 0), bounds[0].max_errors)
    return Claim(
        metric=target.metric,
        class_name=target.class_name,
        target=target.value or None,
        total=total,
        bounds=tuple(bounds),
        lower=1 if lower is None else lower,  # the metric is undefined only if there is no error
        verdict=None,
    )


def _combine_verdicts(verdicts: Sequence[Verdict]) -> Verdict | None:
    order: tuple[Verdict, ...] = ("refuted", "not yet proved", "proved")
    return min(verdicts, key=order.index, default=None)


class TaskAudit(NamedTuple):
    """One task's part in one bound, from which a reader can recompute it."""

    round: int | None  # that put the label in the sample's population or sequence
    is_covered: bool  # a delivered crowd label that the bound's sample covers
    is_in_sample: bool  # one of the bound's `sample_size` draws
    error_count: int | None  # its part of `sample_errors`; None if it is not in the sample


def iter_task_audits(
    bound: ErrorBound, rounds: Sequence[Round], units: Sequence[AuditUnit], schema: LabelSchema
) -> Iterator[tuple[int, TaskAudit]]:
    """Yield `(task id, TaskAudit)` for the tasks that `bound` covers or samples. Lost draws have no task."""
    if bound.method == "hypergeometric":
        error_type = ErrorType(schema, bound.metric, bound.class_name, bound.scale)
        sample = next(item for item in fixed_sample.collect_fixed_samples(rounds, units) if item.number == bound.round)
        sampled_units = sample.units[: max(bound.sample_size - max(sample.round.size - len(sample.units), 0), 0)]
        error_counts = {
            unit.id: int(has_error is not False)
            for unit, has_error in zip(sampled_units, sample.find_errors(error_type), strict=False)
        }
        for unit in units:
            if (is_covered := unit.is_covered_by(bound.round)) or unit.id in error_counts:
                yield unit.id, TaskAudit(bound.round, is_covered, unit.id in error_counts, error_counts.get(unit.id))
    elif bound.method != "census":
        proof = Proof.from_rounds(schema, rounds, units)
        sequence = proof.sequences[bound.metric, bound.class_name]
        round_numbers = {entry.unit.id: entry.round for entry in proof.entries if entry.unit}
        for index, task_id in enumerate(sequence.ids[: sequence.compute_bound()[1]].tolist()):
            is_drawn, errors = bool(sequence.is_drawn[index]), int(sequence.found[index] + sequence.pending[index])
            if task_id:
                is_covered = bool(sequence.exposure[index])
                yield task_id, TaskAudit(round_numbers[task_id], is_covered, is_drawn, errors if is_drawn else None)
