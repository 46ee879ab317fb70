"""A proof's sequence of labels: which are in it, which are drawn, and what the answers bound. See docs/audit.md."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from label_triage.audit.error_types import ErrorKey, ErrorType
from label_triage.audit.records import (
    SAMPLING_KEY_BYTES,
    AuditUnit,
    Position,
    ProofRound,
    Round,
    SampledLabel,
    SequentialTest,
    compute_next_alpha,
    compute_sampling_key,
)
from label_triage.audit.results import ErrorBound
from label_triage.audit.sequential_bounds import compute_missed_bound, compute_tail_probability
from label_triage.questions import Answer, LabelSchema
from label_triage.snapshot import Bools, Ints

FIRST_POSITION: Position = (-1.0, 0)  # sorts before every label


class Entry(NamedTuple):
    """A label in the sequence."""

    round: int
    position: Position
    uniform: float  # in [0, 1); a test draws the label if this is below its rate
    label: Answer | None
    unit: AuditUnit | None  # None for a draw whose task was deleted, edited or never stored


@dataclass(frozen=True)
class TestSequence:
    """The labels that can contain one test's errors, in sequence order. Every array has shape (labels,)."""

    __test__ = False  # pytest collects classes by the prefix Test

    test: SequentialTest
    first_round: int
    ids: Ints
    is_drawn: Bools
    exposure: Ints  # possible errors of a delivered crowd label that is not drawn; 0 for any other
    found: Ints  # errors in a draw; the maximum if it can never get a blind answer
    pending: Ints  # possible errors of a draw that awaits its answer
    outside: int  # possible errors of the other delivered crowd labels

    def compute_bound(self) -> tuple[ErrorBound, int]:
        """Return the tightest bound over the sequence's prefixes, and that prefix's length."""
        drawn_errors, exposure = np.cumsum(self.found + self.pending), np.append(0, np.cumsum(self.exposure))
        best = int(exposure[-1]), 0, 0  # the bound, the prefix length and its drawn errors
        for count in np.unique(np.append(drawn_errors, 0))[::-1].tolist():
            length = int(np.searchsorted(drawn_errors, count, side="right"))
            if (suffix := int(exposure[-1] - exposure[length])) >= best[0]:
                break
            if (bound := compute_missed_bound(self.test, count) + suffix) < best[0]:
                best = bound, length, count
        bound, length, count = best
        test, covered = self.test, int(exposure[length])
        return ErrorBound(
            metric=test.metric,
            class_name=test.class_name,
            method="census" if not length else "negative binomial" if test.scale is None else "martingale",
            alpha=compute_tail_probability(test, count) if length else 0,
            round=self.first_round,
            sampling_rate=test.rate,
            scale=test.scale,
            tilt=test.tilt,
            sample_size=int(self.is_drawn[:length].sum()),
            sample_errors=count,
            covered=covered,
            uncovered=int(exposure[-1]) - covered + self.outside,
            max_errors=bound + self.outside,
        ), length

    def find_excess_ids(self, allowed_errors: int, max_errors: int) -> Ints:
        """Return the fewest tasks, from the end of the sequence, that experts must answer for a bound of `max_errors`.

        A prefix with at most `allowed_errors` drawn errors is covered, and any slack keeps further labels uncovered.
        """
        drawn_errors, exposure = np.cumsum(self.found), np.append(0, np.cumsum(self.exposure))
        max_exposure = max_errors
        for count in np.unique(np.append(drawn_errors[drawn_errors <= allowed_errors], 0))[::-1].tolist():
            covered = int(exposure[np.searchsorted(drawn_errors, count, side="right")])
            if count > allowed_errors or covered + max_errors <= max_exposure or max_exposure >= exposure[-1]:
                break
            if (slack := max_errors - compute_missed_bound(self.test, count)) >= 0:
                max_exposure = max(max_exposure, covered + slack)
        return self.ids[(exposure[1:] > max_exposure) & (self.exposure > 0)]


@dataclass(frozen=True)
class Proof:
    """The latest proof of a project. With no proof yet, `rounds` and `tests` are empty."""

    schema: LabelSchema
    all_rounds: Sequence[Round]
    rounds: dict[int, ProofRound]  # by number, ascending
    units: Sequence[AuditUnit]

    @classmethod
    def from_rounds(cls, schema: LabelSchema, rounds: Sequence[Round], units: Iterable[AuditUnit]) -> Self:
        """Return the last proof that `rounds` start. `units` has one item for every task."""
        numbered = [(number, item) for number, item in enumerate(rounds, 1) if isinstance(item, ProofRound)]
        start = max((index for index, (_, item) in enumerate(numbered) if item.tests), default=len(numbered))
        return cls(schema, rounds, dict(numbered[start:]), list(units))

    @property
    def tests(self) -> tuple[SequentialTest, ...]:
        """The design that the proof's first round stored."""
        return self.rounds[min(self.rounds)].tests if self.rounds else ()

    @property
    def next_alpha(self) -> float:
        """The alpha that a new proof would have."""
        return compute_next_alpha(self.all_rounds)

    @cached_property
    def entries(self) -> list[Entry]:
        """The sequence, including the draws that are lost."""
        entries = [entry for unit in self.units if (entry := self._find_entry(unit))] if self.rounds else []
        draws = [entry for entry in entries if self._is_drawn(entry)]
        draw_counts, present = (
            Counter(entry.round for entry in draws),
            {(entry.round, entry.position) for entry in draws},
        )
        for number, proof_round in self.rounds.items():
            if proof_round.errors is None:
                lost = [FIRST_POSITION] * (proof_round.size - draw_counts[number])
            else:
                lost = [position for position in proof_round.errors if (number, position) not in present]
            entries += [Entry(number, position, 0, None, None) for position in lost]
        return sorted(entries, key=lambda entry: (entry.round, entry.position))

    def _find_entry(self, unit: AuditUnit) -> Entry | None:
        if sample := unit.sampled_label:
            number, label, position = sample.round, sample.label, (sample.risk, unit.id)
        elif unit.membership and unit.is_crowd_label and not unit.skipped:
            label, position = unit.label, (unit.membership.risk, unit.id)
            number = self._find_entry_round(unit.membership.since, position)
        else:
            return None
        if number not in self.rounds:
            return None
        uniform = compute_sampling_key(self.rounds[number].seed, number, unit.id) / 256**SAMPLING_KEY_BYTES
        return Entry(number, position, uniform, label, unit)

    def _find_entry_round(self, since: int, position: Position) -> int:
        """Return the first round after `since` whose limit admits `position`, or 0."""
        for number, proof_round in self.rounds.items():
            if number > since and (proof_round.limit is None or position <= proof_round.limit):
                return number
        return 0

    @property
    def has_waiting_labels(self) -> bool:
        """Whether a further round would add a label to the sequence."""
        return any(
            not self._find_entry_round(unit.membership.since, (unit.membership.risk, unit.id))
            for unit in self.units
            if unit.membership and unit.is_crowd_label and not unit.skipped and unit.sampled_label is None
        )

    @cached_property
    def error_types(self) -> dict[SequentialTest, ErrorType]:
        """The errors that each test counts."""
        return {test: ErrorType(self.schema, test.metric, test.class_name, test.scale) for test in self.tests}

    def _compute_draw_probability(self, label: Answer) -> float:
        types = self.error_types.items()
        return max((test.rate for test, error_type in types if error_type.count_possible_errors(label)), default=0)

    @cached_property
    def _max_rate(self) -> float:
        return max((test.rate for test in self.tests), default=0)

    def _is_drawn(self, entry: Entry) -> bool:
        return entry.uniform < self._max_rate and entry.uniform < self._compute_draw_probability(entry.label)

    @cached_property
    def draws(self) -> list[tuple[Entry, AuditUnit]]:
        """The drawn entries whose task still exists, with that task."""
        return [(entry, entry.unit) for entry in self.entries if entry.unit and self._is_drawn(entry)]

    @property
    def has_pending_draws(self) -> bool:
        """Whether a draw is still to be stored or answered."""
        return any(unit.sampled_label is None or unit.is_pending for _, unit in self.draws)

    def iter_unrecorded_samples(self) -> Iterator[tuple[int, SampledLabel]]:
        """Yield `(task id, SampledLabel)`, in sequence order, for the draws whose task does not store one yet.

        `units` may be any subset of the tasks.
        """
        entries = (self._find_entry(unit) for unit in self.units if self.rounds and unit.sampled_label is None)
        for entry in sorted((item for item in entries if item and self._is_drawn(item)), key=lambda item: item[:2]):
            (risk, task_id), chance = entry.position, self._compute_draw_probability(entry.label)
            yield task_id, SampledLabel(round=entry.round, label=entry.label, chance=chance, risk=risk)

    @cached_property
    def sequences(self) -> dict[ErrorKey, TestSequence]:
        """Each test's view of the sequence."""
        return {(test.metric, test.class_name): self._build_sequence(test) for test in self.tests}

    def _build_sequence(self, test: SequentialTest) -> TestSequence:
        error_type, scale, rows = self.error_types[test], test.scale or 1, []
        for entry in self.entries:
            if (unit := entry.unit) is None:
                rows.append((0, True, 0, scale, 0))
            elif not 0 < (possible := error_type.count_possible_errors(entry.label)) <= scale:
                continue
            elif entry.uniform >= test.rate:
                is_delivered = unit.is_crowd_label and unit.label == entry.label
                rows.append((unit.id, False, possible * is_delivered, 0, 0))
            elif unit.blind_answer is not None:
                rows.append((unit.id, True, 0, error_type.count_errors(entry.label, unit.blind_answer), 0))
            else:
                is_pending = not unit.answered and not unit.skipped
                rows.append((unit.id, True, 0, possible * (not is_pending), possible * is_pending))
        ids, is_drawn, exposure, found, pending = np.array(rows, np.int64).reshape(-1, 5).T
        total = sum(error_type.count_possible_errors(unit.label) for unit in self.units if unit.is_crowd_label)
        return TestSequence(
            test, min(self.rounds), ids, is_drawn > 0, exposure, found, pending, total - int(exposure.sum())
        )

    def complete_round(self, proof_round: ProofRound, max_draws: float) -> ProofRound | None:
        """Return `proof_round` with its size and limit, or None if no label would enter.

        Labels enter in sequence order until `max_draws` are drawn.
        """
        number = len(self.all_rounds) + 1
        proof = self.from_rounds(self.schema, [*self.all_rounds, proof_round], self.units)
        if max_draws < 1 or not any(entry.round == number for entry in proof.entries):
            return None
        positions = [entry.position for entry, _ in proof.draws if entry.round == number]
        size = int(min(len(positions), max_draws))
        limit = positions[size - 1] if size + 1 > max_draws else None
        return proof_round.model_copy(update={"size": size, "limit": limit})

    def record_errors(self) -> tuple[Round, ...]:
        """Return all rounds, with `errors` set in those of this proof whose draws are answered."""
        rounds = list(self.all_rounds)
        for number, proof_round in self.rounds.items():
            draws = [(entry, unit) for entry, unit in self.draws if entry.round == number]
            if all(unit.answered or unit.skipped for _, unit in draws):
                errors = [entry.position for entry, unit in draws if not self._is_confirmed(entry, unit)]
                errors += [entry.position for entry in self.entries if entry.round == number and entry.unit is None]
                rounds[number - 1] = proof_round.model_copy(update={"errors": tuple(sorted(errors))})
        return tuple(rounds)

    def _is_confirmed(self, entry: Entry, unit: AuditUnit) -> bool:
        return unit.blind_answer is not None and not any(
            error_type.count_errors(entry.label, unit.blind_answer) for error_type in self.error_types.values()
        )
