"""The export's columns of suspected label errors. docs/export.md specifies them."""

from label_triage.controller.state import ProjectState
from label_triage.controller.suspected_errors import find_suspected_error
from label_triage.reporting.audit_columns import Column

SUSPECT_LABEL_COLUMN = "suspect_label"


def build_suspect_columns(state: ProjectState) -> dict[str, Column]:
    """Return the columns by name. Ranks start at 1, by descending suspicion and then by task id."""
    errors = {task.id: error for task in state.tasks.values() if (error := find_suspected_error(state, task))}
    ranked_ids = sorted(errors, key=lambda task_id: (-errors[task_id].suspicion, task_id))
    return {
        "suspect_rank": Column(int, {task_id: rank for rank, task_id in enumerate(ranked_ids, 1)}),
        SUSPECT_LABEL_COLUMN: Column(str, {task_id: error.original_label for task_id, error in errors.items()}),
        "suspect_score": Column(float, {task_id: error.suspicion for task_id, error in errors.items()}),
    }
