"""The output of `label-triage replay`, as text or JSON."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from label_triage.audit.claim_text import format_claim, format_lower_bound, get_reportable_bound
from label_triage.audit.results import Audit
from label_triage.features import Features
from label_triage.questions.class_metrics import ClassMetrics, format_class_table
from label_triage.replay.result import ReplayResult
from label_triage.routing.summary import ModelSummary
from label_triage.settings import LIVE_ONLY_FIELDS
from label_triage.snapshot import Route


class ReplaySummary(BaseModel):
    """The schema of `replay --json`. Field names are a public interface."""

    dataset: str
    settings: dict[str, Any]
    items: int
    counts: dict[str, int]  # by route
    votes: int
    annotators: int
    recorded_votes: int
    recorded_cost_per_item: float  # of every recorded vote
    recorded_accuracy: float | None  # of the majority of every recorded vote; None with no gold label
    expert_answers: int  # including audit answers
    cost: float  # in votes
    cost_per_item: float
    has_gold: bool  # if not, `accuracy` and `classes` measure agreement with the aggregate of all votes
    scored: int  # items behind `accuracy` and `classes`
    accuracy: float
    classes: list[ClassMetrics]
    models: list[ModelSummary]
    model_labels: int  # final labels with no human vote and no expert answer
    audit: Audit | None  # None with --audit 0
    notes: list[str]


def build_summary(result: ReplayResult, features: Features) -> ReplaySummary:
    """Return the summary of `result`."""
    dataset, settings = result.dataset, result.settings
    vote_count, expert_answer_count = int(result.vote_counts.sum()), int(result.has_expert_answer.sum())
    return ReplaySummary(
        dataset=dataset.name,
        settings=settings.model_dump(exclude=set(LIVE_ONLY_FIELDS))
        | ({"audit": None} if settings.requires_proof else {}),
        items=len(dataset),
        counts={
            route.name.lower(): int((result.routes == route).sum())
            for route in (Route.SEED, Route.CROWD, Route.ACCEPTED, Route.EXPERT)
        },
        votes=vote_count,
        annotators=len(dataset.annotators),
        recorded_votes=len(dataset.votes.task),
        recorded_cost_per_item=len(dataset.votes.task) / len(dataset),
        recorded_accuracy=result.recorded_accuracy,
        expert_answers=expert_answer_count,
        cost=settings.compute_cost(vote_count, expert_answer_count),
        cost_per_item=result.cost,
        has_gold=result.has_gold,
        scored=int(result.is_scored.sum()),
        accuracy=result.accuracy,
        classes=result.class_metrics,
        models=list(result.summary.models) if result.summary else [],
        model_labels=result.model_label_count,
        audit=result.audit,
        notes=[*([f"The audit has {result.audit_note}."] if result.audit_note else []), *_iter_notes(result, features)],
    )


def format_summary(result: ReplayResult, features: Features) -> Iterator[str]:
    """Yield the lines of the text output."""
    dataset, audit = result.dataset, result.audit
    item_count, recorded_vote_count = len(dataset), len(dataset.votes.task)
    audit_suffix = f", {audit.drawn:,} of them for the audit" if audit else ""
    annotator_suffix = f", by {len(dataset.annotators):,} annotators" if len(dataset.annotators) > 1 else ""
    all_votes_cost = recorded_vote_count / item_count
    yield f"{dataset.name}: {item_count:,} items, {result.settings.policy} policy"
    yield f"Votes      {result.vote_counts.sum():,} of the {recorded_vote_count:,} recorded{annotator_suffix}"
    expert_answer_count = result.has_expert_answer.sum()
    yield f"Experts    {expert_answer_count:,} answers{audit_suffix}, at {result.settings.expert_cost:g} votes each"
    yield f"Cost       {result.cost:.2f} votes per item, against {all_votes_cost:.2f} for every recorded vote"
    if result.has_gold:
        yield f"Accuracy   {result.accuracy:.2%} on the {result.is_scored.sum():,} items with a gold label"
    else:
        yield f"Agreement  {result.accuracy:.2%} with the aggregate of all votes"
    yield _format_comparison(result)
    yield from _iter_model_lines(result)
    if result.class_metrics:
        targeted = {target.class_name for target in result.settings.targets}
        for line_index, line in enumerate(format_class_table(result.class_metrics, targeted)):
            yield f"{'' if line_index else 'By class':11}{line}"
    if result.audit_note:
        yield f"Audit      {result.audit_note}"
    elif audit:
        if (lower := get_reportable_bound(audit)) is not None:
            verdict = audit.claims[0].verdict
            verdict_suffix = f"; the target is {verdict}" if verdict else ""
            yield f"Audit      at least {format_lower_bound(lower, 2)} with 95% confidence{verdict_suffix}"
        elif audit.claims and audit.claims[0].verdict:
            yield f"Audit      {format_claim(audit, audit.claims[0])}"
        yield from (f"Audit      {format_claim(audit, claim)}" for claim in audit.claims[1:])
    yield from _iter_notes(result, features)


def _format_comparison(result: ReplayResult) -> str:
    """Return the line that compares the replay with the recorded project, which paid for every vote."""
    change = result.cost * len(result.dataset) / len(result.dataset.votes.task) - 1
    line = f"Recorded   the replay costs {abs(change):.0%} {'more' if change > 0 else 'less'} than the project did"
    if result.recorded_accuracy is None:
        return line
    return f"{line}, whose majority vote has an accuracy of {result.recorded_accuracy:.2%}"


def _iter_model_lines(result: ReplayResult) -> Iterator[str]:
    models = result.summary.models if result.summary else ()
    lines = [
        f"{model.name[:60]}: {model.task_count:,} items, estimated accuracy {model.accuracy:.1%}"
        + ("" if model.saving is None else f", projected saving {model.saving:,.0f} votes")
        for model in models
    ]
    if result.dataset.model_votes is not None:
        lines.append(f"{result.model_label_count:,} labels have no human vote")
    yield from (f"{'' if index else 'Models':11}{line}" for index, line in enumerate(lines))


def _iter_notes(result: ReplayResult, features: Features) -> Iterator[str]:
    dataset = result.dataset
    if not result.has_gold:
        yield "The dataset has no gold labels, so aggregated votes replaced expert answers: agreement is not accuracy."
    elif unscored_count := (~result.is_scored).sum():
        yield f"On the {unscored_count:,} items with no gold label, aggregated votes replaced expert answers."
    yield from (*dataset.notes, *features.notes, *(result.summary.notes if result.summary else ()))
    if features.read_errors:
        item_index, message = min(features.read_errors.items())
        yield (
            f"The content of {len(features.read_errors):,} items could not be read, "
            "so they were routed on their votes. "
            f"The first is {dataset.item_ids[item_index][:60]!r} ({message})"
        )
