"""The output of `label-triage status`, as text or JSON."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from label_triage.audit.claim_text import format_claim, format_lower_bound, format_target, get_reportable_bound
from label_triage.audit.results import Audit
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import ServiceStatus, TrainerStatus, TrainingStatus
from label_triage.controller.task import Task
from label_triage.llm.status import LlmStatus, select_current_status
from label_triage.questions.class_metrics import ClassMetrics, format_class_table
from label_triage.reporting import progress
from label_triage.reporting.model_text import describe_model, describe_zero_vote_saving
from label_triage.reporting.overview import build_current_overview
from label_triage.reporting.schemas import ModelRow, PendingWork
from label_triage.routing.summary import ForecastCheck


class LastTraining(BaseModel):
    """Summary of the most recent training."""

    time: datetime
    seconds: float
    votes: int
    expert_answers: int
    forecast: ForecastCheck | None
    eta: float | None
    calibrated: bool
    unreadable: int


class LastError(BaseModel):
    """The most recent service error."""

    time: datetime
    message: str


class Copier(BaseModel):
    """An annotator who submits pre-fills unread."""

    id: int
    name: str
    copy_rate: float


class Status(BaseModel):
    """The schema of `status --json`. Field names are a public interface."""

    project: int
    expert_project: int
    phase: Literal["seed", "training", "routing", "finished", "short", "paused"]  # short: a required proof is blocked
    headline: str
    detail: str  # the phase in words, with the cause and the fix of a blocked proof
    settings: dict[str, Any]
    tasks: int
    counts: dict[str, int]  # by route
    skipped: int  # tasks on the crowd route that every annotator has skipped
    model_labels: int  # delivered labels with no human vote; `counts` has them as accepted
    suspected_errors: int
    models: list[ModelRow]
    copiers: list[Copier]
    votes: int
    expert_answers: int  # including audit answers
    cost: float  # in votes
    waiting: PendingWork
    estimated_accuracy: float | None
    estimated_classes: list[ClassMetrics]
    audit: Audit
    labels_sha256: str
    last_training: LastTraining | None
    trainer: TrainerStatus | None
    llm: LlmStatus | None = None
    last_pass: datetime | None
    unwritten: int  # tasks whose record in Label Studio is not yet up to date
    last_error: LastError | None
    problems: list[str]
    notes: list[str]


def build_status(state: ProjectState, service_status: ServiceStatus, studio_url: str) -> Status:
    """Return the status of the project in `state`."""
    overview, training, failure = (
        build_current_overview(state, service_status, studio_url),
        service_status.training,
        service_status.failure,
    )
    route_counts = Counter(_get_route(state, task) for task in state.tasks.values())
    is_routed = any(task.decision and task.decision.difficulty is not None for task in state.tasks.values())
    phase: Any = "seed" if not state.connection.seeded else "routing" if is_routed else "training"
    if progress.is_finished(overview):
        phase = "finished"
    elif progress.is_proof_blocked(overview):
        phase = "short"
    headline, detail, _ = progress.get_phase(overview)
    audit_size = None if state.settings.requires_proof else overview.audit_size
    notes = [*training.summary.notes, *training.notes] if training else []
    return Status(
        project=state.connection.project,
        expert_project=state.connection.expert_project,
        phase="paused" if state.settings.paused else phase,
        headline=headline,
        detail=detail,
        settings=state.settings.model_dump()
        | {"seed_fraction": state.connection.seed and state.connection.seed.fraction, "audit": audit_size},
        tasks=overview.task_count,
        counts={route: route_counts[route] for route in ("seed", "crowd", "accepted", "expert")},
        skipped=overview.stages["skipped"],
        model_labels=overview.model_label_count,
        suspected_errors=overview.suspected_error_count,
        models=overview.models,
        copiers=[
            Copier(id=annotator.id, name=annotator.name, copy_rate=annotator.copy_rate)
            for annotator in overview.annotators
            if annotator.copy_rate is not None
        ],
        votes=overview.usage.votes,
        expert_answers=overview.usage.hard_answer_count + overview.usage.audit_answer_count,
        cost=progress.compute_cost_summary(overview).spent,
        waiting=overview.pending_work,
        estimated_accuracy=overview.estimated_accuracy,
        estimated_classes=overview.classes,
        audit=overview.audit,
        labels_sha256=overview.labels_sha256,
        last_training=_build_last_training(training) if training else None,
        trainer=service_status.activity,
        llm=select_current_status(service_status.llm, state.settings.llm),
        last_pass=_to_datetime(service_status.last_pass.time) if service_status.last_pass else None,
        unwritten=sum(task.desired_record is not None for task in state.tasks.values()),
        last_error=LastError(time=_to_datetime(failure.time), message=failure.message) if failure else None,
        problems=overview.problems,
        notes=[*notes, *filter(None, [describe_zero_vote_saving(overview)])],
    )


def _get_route(state: ProjectState, task: Task) -> str:
    """Return the effective route: `crowd` for an accepted task whose votes no longer support its label."""
    route = task.decision.route if task.decision else "crowd"
    return "crowd" if route == "accepted" and state.get_final_label(task).source == "pending" else route


def _to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _build_last_training(training: TrainingStatus) -> LastTraining:
    summary_fields = training.summary.model_dump(include=set(LastTraining.model_fields))
    return LastTraining(
        time=_to_datetime(training.time), seconds=training.seconds, unreadable=training.unreadable, **summary_fields
    )


def format_status(status: Status) -> Iterator[str]:
    """Yield the lines of the text output."""
    waiting, error, headline = status.waiting, status.last_error, status.headline.lower()
    rows = {
        "Phase": headline if headline.startswith(status.phase) else f"{status.phase} ({headline})",
        "Cause": status.phase == "short" and status.detail,
        "Tasks": f"{status.tasks:,}: " + ", ".join(f"{count:,} {route}" for route, count in status.counts.items()),
        "Skipped": status.skipped and f"{status.skipped:,} tasks, by everyone who could label them",
        "Model labels": status.model_labels and f"{status.model_labels:,} of the accepted, with no human vote",
        "Models": "\n".join(map(describe_model, status.models)),
        "Pre-fills": "\n".join(
            f"{copier.name} submits about {copier.copy_rate:.0%} of the pre-fills unread" for copier in status.copiers
        ),
        "Suspected": status.suspected_errors and f"{status.suspected_errors:,} errors in the original labels",
        "Spent": f"{status.votes:,} votes and {status.expert_answers:,} expert answers, worth {status.cost:,.0f} votes",
        "Waiting for": f"{waiting.votes:,} votes and {waiting.hard + waiting.audit:,} expert answers",
        "Estimate": status.estimated_accuracy and f"the model expects {status.estimated_accuracy:.1%} to be right",
        "By class": _format_classes(status),
        "Audit": _format_audit(status),
        "Last training": _format_training(status),
        "LLM": status.llm and "\n".join(status.llm.format_lines()),
        "Reconciled": _format_time(status.last_pass) if status.last_pass else "none that this machine knows of",
        "Unwritten": status.unwritten and f"{status.unwritten:,} task records",
        "Last error": f"{_format_time(error.time)}: {error.message}" if error else "none",
    }
    yield f"Project {status.project}, with experts in project {status.expert_project}"
    for name, value in rows.items():
        for line_index, line in enumerate(str(value).split("\n") if value else ()):
            yield f"{'' if line_index else name:15}{line}"
    yield from (f"{'Problem':15}{problem}" for problem in status.problems)
    yield from (f"{'Note':15}{note}" for note in status.notes)


def _format_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S}"


def _format_training(status: Status) -> str:
    last_training, trainer = status.last_training, status.trainer
    text = (
        f"{_format_time(last_training.time)}, on {last_training.votes:,} votes, in {last_training.seconds:.1f} s"
        if last_training
        else "none"
    )
    if trainer and trainer.state != "idle":
        text += f"; now {trainer.state}" + (f" ({trainer.done:,} of {trainer.total:,})" if trainer.total else "")
    return text


def _format_classes(status: Status) -> str:
    if not any(row.delivered for row in status.estimated_classes):
        return ""
    targeted = {claim.class_name for claim in status.audit.claims}
    return "\n".join(["estimates, which prove nothing", *format_class_table(status.estimated_classes, targeted)])


def _format_audit(status: Status) -> str:
    audit = status.audit
    text = f"{audit.checked:,} of {audit.drawn:,} drawn labels checked, {audit.wrong:,} wrong"
    if (lower := get_reportable_bound(audit)) is not None:
        text += f"; at least {format_lower_bound(lower)} are right, with 95% confidence"
    for claim in audit.claims:
        if claim.class_name is None and claim.target is not None:
            text += f"; the target of {format_target(claim.target)} is {claim.verdict}"
    if audit.proof:
        text += f" (about {audit.proof:,} more checks would prove it: --audit {audit.proof_audit})"
    class_lines = [format_claim(audit, claim) for claim in audit.claims if claim.class_name is not None]
    return "\n".join([text, *class_lines]) if audit.drawn or audit.verdict else ""
