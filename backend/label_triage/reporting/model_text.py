"""The sentences on models that `connect`, `status` and the dashboard print."""

from collections.abc import Iterator

from label_triage.controller.connector import ConnectionPlan
from label_triage.reporting.schemas import ModelRow, Overview
from label_triage.reporting.text import sanitize_text
from label_triage.studio.predictions import format_version

MAX_LISTED_VERSIONS = 5


def describe_found_models(plan: ConnectionPlan) -> Iterator[str]:
    """Yield the lines of `connect` on the stored predictions that vote, if there are any."""
    context, versions = plan.context, plan.context.voting_versions
    counts = {name: count for name, count in plan.prediction_counts.items() if versions is None or name in versions}
    if not counts:
        if not context.settings.min_votes and not context.settings.llm:
            yield "The project has no predictions yet, so --min-votes 0 has no model's label to accept."
        return
    listing = ", ".join(
        f"{sanitize_text(format_version(name))!r} ({count:,})"
        for name, count in list(counts.items())[:MAX_LISTED_VERSIONS]
    )
    remainder = f" and {len(counts) - MAX_LISTED_VERSIONS:,} more" if len(counts) > MAX_LISTED_VERSIONS else ""
    yield f"Predictions vote: {listing}{remainder}."
    if context.settings.min_votes == 1:
        yield "--min-votes 0 lets a model's label stand alone, which could save up to one vote on each such task."


def describe_zero_vote_saving(overview: Overview) -> str | None:
    """Return what --min-votes 0 would save, or None if it is set or no task with a prediction lacks a vote."""
    if not overview.settings.min_votes or not (task_count := overview.predicted_unvoted_count):
        return None
    training = overview.service_status.training
    saving = training.summary.zero_vote_saving if training else None
    if saving is None:
        return (
            f"Predictions were found on {task_count:,} {'task' if task_count == 1 else 'tasks'} with no vote. "
            "--min-votes 0 lets a model's label stand alone, which could save up to one vote on each."
        )
    if round(saving) < 1:
        return "--min-votes 0 is not expected to save anything: the models' labels need a human vote."
    return f"--min-votes 0 lets a model's label stand alone, and would save about {saving:,.0f} in votes."


def describe_model(model: ModelRow) -> str:
    """Return one line of `status`."""
    accuracy = "" if model.accuracy is None else f", about {model.accuracy:.1%} right"
    saving = "" if model.saving is None else f", saves about {max(model.saving, 0):,.0f} in votes"
    return f"{model.name!r}: {model.task_count:,} tasks{accuracy}{saving}"
