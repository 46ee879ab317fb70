"""The export's audit columns, from which a reader can recompute every bound. docs/export.md specifies them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from label_triage.audit.error_types import ErrorType
from label_triage.audit.estimation import evaluate_audit, iter_task_audits
from label_triage.audit.records import AuditUnit
from label_triage.audit.results import ErrorBound
from label_triage.controller.state import ProjectState

DRAWN_LABEL_COLUMN = "audit_label"


class Column(NamedTuple):
    """One column's values, by task id."""

    value_type: type  # int, float, bool, or str for a label
    values: dict[int, Any]
    default: Any = None  # for a task that is not in `values`


def build_audit_columns(state: ProjectState) -> dict[str, Column]:
    """Return the columns by name: those of the draws, and three for each bound."""
    units, rounds = list(state.iter_audit_units()), state.connection.rounds
    audit = evaluate_audit(state.settings, rounds, units, schema=state.schema)
    draws = {unit.id: unit.sampled_label for unit in units if unit.sampled_label}
    round_numbers = {task_id: draw.round for task_id, draw in draws.items()}
    columns = {
        "audit_round": Column(int, round_numbers),
        "audit_drawn": Column(bool, dict.fromkeys(draws, True), False),
        DRAWN_LABEL_COLUMN: Column(str, {task_id: draw.label for task_id, draw in draws.items()}),
        "audit_wrong": Column(bool, {unit.id: not unit.is_correct for unit in units if unit.is_correct is not None}),
    }
    for bound in dict.fromkeys(bound for claim in audit.claims for bound in claim.bounds):
        columns |= _build_bound_columns(state, bound, units, round_numbers)
    return columns


def _build_bound_columns(
    state: ProjectState, bound: ErrorBound, units: Sequence[AuditUnit], round_numbers: dict[int, int]
) -> dict[str, Column]:
    """Return the columns of `bound`, and add the rounds of the labels that it covers to `round_numbers`."""
    task_audits = dict(iter_task_audits(bound, state.connection.rounds, units, state.schema))
    for task_id, task_audit in task_audits.items():
        if task_audit.round is not None:
            round_numbers.setdefault(task_id, task_audit.round)
    error_type = ErrorType(state.schema, bound.metric, bound.class_name, bound.scale)
    uncovered = {unit.id: error_type.count_possible_errors(unit.label) for unit in units if unit.is_crowd_label}
    covered = {task_id: uncovered.pop(task_id, 0) for task_id, row in task_audits.items() if row.is_covered}
    suffix = "" if bound.class_name is None else f".{bound.metric}.{bound.class_name}"
    return {
        f"audit_errors{suffix}": Column(int, {task_id: row.error_count for task_id, row in task_audits.items()}),
        f"audit_covered{suffix}": Column(int, covered, 0),
        f"audit_uncovered{suffix}": Column(int, uncovered, 0),
    }
