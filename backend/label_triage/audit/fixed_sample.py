"""The audit of a fixed size, for a project with no target or with --audit N: its size and its bounds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from label_triage.audit.bounds import (
    compute_anytime_upper_bound,
    compute_error_lower_bound,
    compute_required_sample_size,
)
from label_triage.audit.error_types import ErrorType
from label_triage.audit.records import (
    TOTAL_ALPHA,
    AuditUnit,
    FixedRound,
    Round,
    compute_next_alpha,
    compute_sampling_key,
)
from label_triage.audit.results import ErrorBound
from label_triage.settings import Settings

MAX_DEFAULT_SAMPLE_SHARE = 0.25  # of the tasks; applies unless --audit is given
ESTIMATE_PRIOR_WEIGHT = 20  # pseudo-observations that the policy's error rate counts for in a sample size plan


@dataclass(frozen=True)
class FixedSample:
    """One fixed-size round and its sampled tasks."""

    number: int
    round: FixedRound
    units: list[AuditUnit]  # by sampling key

    @property
    def _excess_count(self) -> int:
        """A concurrent process with newer state may have sampled tasks outside the round's population.

        They cannot be identified, so that many answers are discarded: correct ones for an upper bound on the errors,
        and errors for a lower bound.
        """
        return max(0, len(self.units) - self.round.size)

    @property
    def _unjudged_count(self) -> int:
        judged_count = sum(unit.is_correct is not None for unit in self.units)
        return self.round.population - max(0, judged_count - self._excess_count)

    def find_errors(self, error_type: ErrorType) -> list[bool | None]:
        """Return whether each sampled label has an error of `error_type`, or None if it has no blind answer."""
        return [
            error_type.count_errors(unit.sampled_label.label, unit.blind_answer) > 0
            if unit.sampled_label and unit.blind_answer is not None
            else None
            for unit in self.units
        ]

    def compute_bound(self, error_type: ErrorType, crowd_units: Sequence[AuditUnit], alpha_share: float) -> ErrorBound:
        """Return the upper bound on the errors of `crowd_units`, with `alpha_share` of the round's alpha."""
        has_error = self.find_errors(error_type)
        is_confirmed = [value is False for value in has_error]
        for _ in range(self._excess_count):
            is_confirmed.remove(any(is_confirmed))
        # A sampled task that was deleted, or never stored, counts as an error at the head of the queue.
        is_confirmed = [False] * (self.round.size - len(is_confirmed)) + is_confirmed
        alpha, population = self.round.alpha * alpha_share, self.round.population
        bound, size, error_count, stage_alpha = compute_anytime_upper_bound(population, is_confirmed, alpha)
        corrected_count = max(0, has_error.count(True) - self._excess_count)
        bound -= corrected_count
        possible = [(error_type.count_possible_errors(unit.label), unit) for unit in crowd_units]
        scale = error_type.scale or 1
        covered = sum(count for count, unit in possible if unit.is_covered_by(self.number))
        covered = min(covered, self._unjudged_count * scale)
        uncovered = sum(count for count, _ in possible) - covered
        return ErrorBound(
            metric=error_type.metric,
            class_name=error_type.class_name,
            method="hypergeometric",
            alpha=stage_alpha,
            round=self.number,
            population=population,
            scale=error_type.scale,
            sample_size=size,
            sample_errors=error_count,
            corrected_errors=corrected_count,
            covered=covered,
            uncovered=uncovered,
            max_errors=min(bound * scale, covered) + uncovered,
        )

    def count_min_errors(self, crowd_units: Sequence[AuditUnit]) -> tuple[int, int]:
        """Return lower bounds on the uncorrected wrong labels: among `crowd_units`, and at the time of sampling."""
        corrected_count = max(0, sum(unit.is_correct is False for unit in self.units) - self._excess_count)
        alpha = self.round.upper_alpha or TOTAL_ALPHA / (self.number * (self.number + 1))  # sums to TOTAL_ALPHA
        count = compute_error_lower_bound(self.round.population, self.round.size, corrected_count, alpha)
        count -= corrected_count
        covered_count = sum(unit.is_covered_by(self.number) for unit in crowd_units)
        return max(0, count - max(0, self._unjudged_count - covered_count)), count


def collect_fixed_samples(rounds: Sequence[Round], units: Iterable[AuditUnit]) -> list[FixedSample]:
    """Return each fixed-size round's sample, without any task that a concurrent process sampled past the cutoff."""
    fixed_rounds = {number: item for number, item in enumerate(rounds, 1) if isinstance(item, FixedRound)}
    samples = {number: FixedSample(number, item, []) for number, item in fixed_rounds.items()}
    keyed_units = [
        (compute_sampling_key(sample.round.seed, sample.number, unit.id), sample, unit)
        for unit in units
        if unit.sampled_label and (sample := samples.get(unit.sampled_label.round))
    ]
    for key, sample, unit in sorted(keyed_units, key=lambda row: row[0]):
        if key <= sample.round.cutoff:
            sample.units.append(unit)
    return list(samples.values())


def compute_planned_sample_size(settings: Settings, task_count: int) -> int:
    """Return the fixed sample's size in a project that does not grow and whose target is not refuted."""
    if "audit" in settings.model_fields_set:
        return settings.audit
    return min(settings.audit, math.ceil(MAX_DEFAULT_SAMPLE_SHARE * task_count))


def find_last_full_round(rounds: Sequence[Round]) -> FixedRound | None:
    """Return the latest fixed-size round that is not an interim one."""
    return next((item for item in reversed(rounds) if isinstance(item, FixedRound) and item.full), None)


def compute_remaining_sample_size(settings: Settings, rounds: Sequence[Round], task_count: int) -> int:
    """Return the unused part of the planned sample size or, after a full round, any increase in it."""
    planned_size = compute_planned_sample_size(settings, task_count)
    if find_last_full_round(rounds) is None:
        return max(0, planned_size - sum(item.size for item in rounds))
    return max(0, planned_size - _get_max_allowance(rounds)) if "audit" in settings.model_fields_set else 0


def _get_max_allowance(rounds: Sequence[Round]) -> int:
    return max(item.allowance for item in rounds if isinstance(item, FixedRound))


def estimate_error_rate(samples: Sequence[FixedSample], prior_rate: float | None) -> float | None:
    """Return the error rate of the latest judged sample, shrunk toward `prior_rate`."""
    judgements = ([unit.is_correct for unit in sample.units if unit.is_correct is not None] for sample in samples[::-1])
    is_correct = next(filter(None, judgements), [])
    error_count = is_correct.count(False)
    if prior_rate is not None and math.isfinite(prior_rate):
        return (error_count + ESTIMATE_PRIOR_WEIGHT * prior_rate) / (len(is_correct) + ESTIMATE_PRIOR_WEIGHT)
    return (error_count + 0.5) / (len(is_correct) + 1) if is_correct else None


def plan_further_sample(
    settings: Settings, rounds: Sequence[Round], units: Sequence[AuditUnit], error_rate: float, max_errors: int
) -> tuple[int, int]:
    """Return the additional sample size that would likely prove `max_errors`, and the matching value of --audit."""
    crowd_units = [unit for unit in units if unit.is_crowd_label]
    planned_size, last_round = compute_planned_sample_size(settings, len(units)), find_last_full_round(rounds)
    unsampled_count = sum(unit.sampled_label is None for unit in crowd_units)
    max_errors = max(0, max_errors - sum(unit.sampled_label is not None and unit.skipped for unit in crowd_units))
    if last_round and any(unit.is_pending for unit in crowd_units):
        size = compute_required_sample_size(last_round.population, error_rate, max_errors, last_round.alpha)
        if size <= last_round.size:
            return 0, planned_size
    size = compute_required_sample_size(unsampled_count, error_rate, max_errors, compute_next_alpha(rounds))
    if last_round:
        return size, _get_max_allowance(rounds) + size
    additional_size = max(0, size - compute_remaining_sample_size(settings, rounds, len(units)))
    return additional_size, planned_size + additional_size
