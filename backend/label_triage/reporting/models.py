"""The figures on models and on their pre-fills."""

from collections import Counter
from collections.abc import Container, Sequence

from label_triage.controller.state import ProjectState
from label_triage.controller.task import Annotation, Task
from label_triage.reporting.schemas import MAX_LISTED_CLASSES, ModelRow
from label_triage.reporting.text import sanitize_text
from label_triage.routing.summary import Summary
from label_triage.studio.predictions import format_version

MAX_MODELS = 20
MIN_COPY_RATE = 0.5  # from which an annotator is flagged
MIN_PREFILLS_TO_FLAG = 10  # pre-filled votes; with fewer, a copy rate is mostly its prior


def list_models(state: ProjectState, summary: Summary | None) -> list[ModelRow]:
    """Return the versions that vote, by descending task count, with the estimates of the last training."""
    task_counts = Counter(vote.version for task in state.tasks.values() for vote in state.get_model_votes(task))
    estimates = {model.name: model for model in summary.models} if summary else {}
    rows = []
    for version, task_count in sorted(task_counts.items(), key=lambda item: (-item[1], item[0])):
        estimate = estimates.get(version)
        by_class = sorted(estimate.class_accuracy.items(), key=lambda item: item[1]) if estimate else []
        rows.append(
            ModelRow(
                name=sanitize_text(format_version(version)),
                task_count=task_count,
                is_prefilled=version == state.context.prefill_version,
                accuracy=estimate.accuracy if estimate else None,
                class_accuracy=[(sanitize_text(name), value) for name, value in by_class[:MAX_LISTED_CLASSES]],
                saving=estimate.saving if estimate else None,
            )
        )
    return rows


def find_copiers(state: ProjectState, summary: Summary | None) -> dict[int, float]:
    """Return the copy rate of each annotator who is flagged for submitting pre-fills unread, by user id."""
    rates = {user_id: rate for user_id, rate in (summary.copy_rates if summary else ()) if rate >= MIN_COPY_RATE}
    if not rates:
        return {}
    prefill_counts = Counter(
        vote.annotator
        for task in state.tasks.values()
        for vote in state.get_votes(task)
        if state.get_prefill(task, vote) is not None
    )
    return {user_id: rate for user_id, rate in rates.items() if prefill_counts[user_id] >= MIN_PREFILLS_TO_FLAG}


def remove_copies(
    state: ProjectState, task: Task, votes: Sequence[Annotation], copier_ids: Container[int]
) -> list[Annotation]:
    """Return `votes` without those in which one of `copier_ids` submitted the pre-fill unchanged."""
    return [vote for vote in votes if vote.annotator not in copier_ids or vote.answer != state.get_prefill(task, vote)]
