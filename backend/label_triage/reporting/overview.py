"""Builds the dashboard's Overview from a project's tasks, in linear time."""

import heapq
import time
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple, get_args
from urllib.parse import unquote

from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.results import Audit, ProofPlan
from label_triage.audit.sampling import count_planned_draws, find_unrecorded_samples
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.diagnostics import find_problems
from label_triage.controller.state import ACCEPTED_SOURCES, ProjectState
from label_triage.controller.status_store import ServiceStatus
from label_triage.controller.suspected_errors import find_suspected_error
from label_triage.controller.task import Annotation, Task
from label_triage.questions import LabelSchema
from label_triage.reporting import metrics
from label_triage.reporting.certificate import compute_labels_digest
from label_triage.reporting.class_estimates import JudgedDraw, estimate_class_metrics
from label_triage.reporting.final_labels import LabeledTask, list_labeled_tasks
from label_triage.reporting.models import MAX_MODELS, find_copiers, list_models, remove_copies
from label_triage.reporting.schemas import (
    Annotator,
    Bar,
    HardTask,
    Overview,
    PendingWork,
    SampleError,
    Stage,
    UsageCounts,
)
from label_triage.reporting.text import MAX_PREVIEW_LENGTH, sanitize_text

BIN_COUNT = 20  # histogram bins over difficulty 0 to 0.5
MAX_HARD_TASKS = 8
MAX_CONFUSIONS = 6
MAX_ANNOTATORS = 200
MAX_SAMPLE_ERRORS = 200
DEFAULT_BASELINE_OVERLAP = 3  # cost baseline if the project had no overlap: the minimum for a majority


class _Row(NamedTuple):
    labeled_task: LabeledTask
    votes: list[Annotation]
    stage: Stage


def build_current_overview(state: ProjectState, service_status: ServiceStatus, studio_url: str) -> Overview:
    """Return the overview, including the problems that currently block the project."""
    counters = ProjectCounters(state)
    problems = find_problems(state, counters, time.time())
    if service_status.last_pass and service_status.last_pass.is_held:
        problems.append("Another client is editing tasks. Triage writes again once it stops, so that no edit is lost.")
    overview = build_overview(state, service_status, problems, studio_url)
    return overview.model_copy(update={"training_data_hash": counters.counts.training_data_hash})


def build_overview(
    state: ProjectState, service_status: ServiceStatus, problems: Sequence[str], studio_url: str
) -> Overview:
    """Return the overview. `problems` are shown first; `studio_url` is Label Studio's URL for browsers."""
    labeled_tasks = list_labeled_tasks(state)
    rows = [_build_row(state, labeled_task) for labeled_task in labeled_tasks]
    stages = Counter(row.stage for row in rows)
    error_probabilities = [
        1 - labeled_task.confidence
        for labeled_task, _, _ in rows
        if labeled_task.source in ACCEPTED_SOURCES and labeled_task.confidence is not None
    ]
    error_rate = fmean(error_probabilities) if error_probabilities else None
    audit = evaluate_audit(
        state.settings, state.connection.rounds, state.iter_audit_units(), error_rate, schema=state.schema
    )
    labelled_count = stages["accepted"] + stages["answered"]

    draws = _collect_judged_draws(state, rows)
    histogram = _build_histogram(rows)
    summary = service_status.training.summary if service_status.training else None
    copy_rates = find_copiers(state, summary)
    checks = metrics.group_checks_by_annotator(
        [
            (votes, labeled_task.label, True)
            if labeled_task.source == "expert"
            else (remove_copies(state, labeled_task.task, votes, copy_rates), labeled_task.label, False)
            for labeled_task, votes, _ in rows
            if labeled_task.label is not None
        ]
    )
    all_checks = [check for group in checks.values() for check in group]
    team_checks = [check for user_id, group in checks.items() if user_id not in copy_rates for check in group]
    team_score = metrics.compute_score(team_checks, state.schema)
    annotators = _list_annotators(state, checks, team_score, copy_rates)
    models = list_models(state, summary)
    # Use only seed tasks: other tasks get a second vote only if the first is uncertain, which biases agreement down.
    seed_answers = [
        [vote.answer for vote in remove_copies(state, labeled_task.task, votes, copy_rates)]
        for labeled_task, votes, _ in rows
        if labeled_task.task.decision and labeled_task.task.decision.seed
    ]
    return Overview(
        time=time.time(),
        project=state.connection.project,
        expert_project=state.connection.expert_project,
        title=sanitize_text(state.context.project.title),
        studio_url=studio_url.rstrip("/"),
        settings=state.connection.settings,
        seeded=state.connection.seeded,
        allows_blind_audit=state.settings.audit == state.connection.settings.audit,
        problems=list(problems),
        service_status=service_status,
        stages={stage: stages[stage] for stage in get_args(Stage)},
        usage=_count_usage(state, rows),
        pending_work=_count_pending_work(state, rows, audit, summary.proof if summary else None),
        expert_skip_count=sum(
            row.stage == "accepted" and state.is_skipped_by_experts(row.labeled_task.task) for row in rows
        ),
        audit=audit,
        estimated_accuracy=None if error_rate is None else 1 - error_rate * stages["accepted"] / labelled_count,
        classes=estimate_class_metrics(state.schema, labeled_tasks, draws.values(), all_checks),
        labels_sha256=compute_labels_digest(labeled_tasks),
        sample_errors=_list_sample_errors(state.schema, draws),
        histogram=histogram,
        threshold=summary.eta if summary and summary.eta is not None else _find_crossover_difficulty(histogram),
        hardest_tasks=_find_hardest_tasks(state.schema, rows),
        agreement=metrics.compute_krippendorff_alpha(seed_answers, state.schema),
        confusions=None if state.schema.classes is None else metrics.find_confusions(all_checks, MAX_CONFUSIONS),
        team_score=team_score,
        annotators=annotators[:MAX_ANNOTATORS],
        omitted_annotator_count=max(0, len(annotators) - MAX_ANNOTATORS),
        models=models[:MAX_MODELS],
        omitted_model_count=max(0, len(models) - MAX_MODELS),
        predicted_unvoted_count=sum(
            not row.votes and bool(state.get_model_votes(row.labeled_task.task)) for row in rows
        ),
        model_label_count=sum(labeled_task.source == "model" for labeled_task in labeled_tasks),
        suspected_error_count=sum(find_suspected_error(state, task) is not None for task in state.tasks.values()),
    )


def _build_row(state: ProjectState, labeled_task: LabeledTask) -> _Row:
    if labeled_task.source in ACCEPTED_SOURCES:
        return _Row(labeled_task, labeled_task.annotations, "accepted")
    if labeled_task.source == "skipped":
        return _Row(labeled_task, [], "skipped")
    route = labeled_task.task.decision.route if labeled_task.task.decision else "crowd"
    pending_stage: Stage = "hard" if route == "expert" else "seed" if route == "seed" else "crowd"
    return _Row(
        labeled_task,
        state.get_votes(labeled_task.task),
        "answered" if labeled_task.source == "expert" else pending_stage,
    )


def _is_audit_sample(task: Task) -> bool:
    return task.decision is not None and task.decision.audit is not None


def _collect_judged_draws(state: ProjectState, rows: Sequence[_Row]) -> dict[int, JudgedDraw]:
    """Return the sampled labels that have a blind answer, by task id."""
    units = (state.build_audit_unit(row.labeled_task.task) for row in rows if _is_audit_sample(row.labeled_task.task))
    return {
        unit.id: JudgedDraw(unit.sampled_label.label, unit.blind_answer, unit.sampled_label.chance)
        for unit in units
        if unit.sampled_label and unit.blind_answer is not None
    }


def _list_sample_errors(schema: LabelSchema, draws: dict[int, JudgedDraw]) -> list[SampleError]:
    errors = [(task_id, draw) for task_id, draw in draws.items() if not schema.is_correct(draw.label, draw.answer)]
    return [
        SampleError(
            task=task_id,
            drawn_label=sanitize_text(schema.format_answer(draw.label)),
            expert_label=sanitize_text(schema.format_answer(draw.answer)),
        )
        for task_id, draw in errors[:MAX_SAMPLE_ERRORS]
    ]


def _count_usage(state: ProjectState, rows: Sequence[_Row]) -> UsageCounts:
    vote_count, answer_counts = 0, Counter[bool]()
    for row in rows:
        paid_work = state.count_paid_work(row.labeled_task.task)
        vote_count += paid_work.vote_count
        answer_counts[_is_audit_sample(row.labeled_task.task)] += paid_work.expert_answer_count
    original_overlap = state.connection.restore.get("maximum_annotations") or 1
    return UsageCounts(
        votes=vote_count,
        hard_answer_count=answer_counts[False],
        audit_answer_count=answer_counts[True],
        overlap=original_overlap if original_overlap > 1 else max(DEFAULT_BASELINE_OVERLAP, state.settings.votes or 0),
    )


def _count_pending_work(state: ProjectState, rows: Sequence[_Row], audit: Audit, plan: ProofPlan | None) -> PendingWork:
    votes: Counter[Stage] = Counter()
    hard_count = 0
    for labeled_task, cast_votes, stage in rows:
        decision = labeled_task.task.decision
        if stage in ("seed", "crowd"):
            votes[stage] += max(0, (decision.requested_votes if decision else 1) - len(cast_votes))
        elif stage == "hard":
            hard_count += not state.is_skipped_by_experts(labeled_task.task)
    eligible_count = sum(
        stage not in ("hard", "answered", "skipped") and not _is_audit_sample(labeled_task.task)
        for labeled_task, _, stage in rows
    )
    undrawn_count = min(
        count_planned_draws(state.settings, state.connection.rounds, len(rows), audit, plan), eligible_count
    )
    audit_count = audit.waiting + _count_unrecorded_samples(state)
    return PendingWork(
        votes=votes.total(), seed_votes=votes["seed"], hard=hard_count, audit=audit_count, audit_to_draw=undrawn_count
    )


def _count_unrecorded_samples(state: ProjectState) -> int:
    """Count samples of a stored round that are not yet on their tasks, so the project does not appear finished."""
    rounds = state.connection.rounds
    samples = (task.decision.audit for task in state.tasks.values() if task.decision)
    if not rounds or sum(sample is not None and sample.round == len(rounds) for sample in samples) >= rounds[-1].size:
        return 0
    return len(find_unrecorded_samples(state.schema, rounds, state.iter_audit_units()))


def _build_histogram(rows: Sequence[_Row]) -> list[Bar]:
    counts = Counter(
        (min(int(labeled_task.difficulty * 2 * BIN_COUNT), BIN_COUNT - 1), labeled_task.task.decision.route)
        for labeled_task, _, _ in rows
        if labeled_task.difficulty is not None and labeled_task.task.decision
    )
    return [
        Bar(
            accepted=counts[bin_index, "accepted"],
            expert=counts[bin_index, "expert"],
            undecided=counts[bin_index, "crowd"] + counts[bin_index, "seed"],
        )
        for bin_index in range(BIN_COUNT if counts else 0)
    ]


def _find_crossover_difficulty(histogram: Sequence[Bar]) -> float | None:
    """Return the difficulty that best separates escalated from accepted tasks, or None if none does."""
    cumulative_margins = list(accumulate(bar.expert - bar.accepted for bar in reversed(histogram)))
    return (
        (BIN_COUNT - 1 - cumulative_margins.index(max(cumulative_margins))) / (2 * BIN_COUNT)
        if cumulative_margins and max(cumulative_margins) > 0
        else None
    )


def _find_hardest_tasks(schema: LabelSchema, rows: Sequence[_Row]) -> list[HardTask]:
    def get_sort_key(row: _Row) -> tuple[float, int]:
        return row.labeled_task.difficulty or 0, len(row.votes)

    return [
        HardTask(
            id=labeled_task.task.id,
            text=_build_preview(schema, labeled_task.task),
            difficulty=labeled_task.difficulty,
            stage=stage,
            reason=labeled_task.task.decision.reason,
            votes=Counter(
                sanitize_text(schema.format_answer(vote.answer), MAX_PREVIEW_LENGTH // 4) for vote in votes
            ).most_common(3),
        )
        for labeled_task, votes, stage in heapq.nlargest(MAX_HARD_TASKS, rows, key=get_sort_key)
        if labeled_task.difficulty and labeled_task.task.decision
    ]


def _build_preview(schema: LabelSchema, task: Task) -> str:
    """Return the start of the task's text, or its media file names."""
    parts = []
    for content in schema.extract_contents(task.data):
        if content.url is None:
            parts.append(str(content.value)[: MAX_PREVIEW_LENGTH * 2])
        elif not content.url.startswith("data:"):
            path, _, query = content.url.partition("?")
            # A query string may hold a URL signature, so only Label Studio's own name for a local file is read from it.
            parts.append(unquote(query if path.endswith("/local-files/") else path).rpartition("/")[2])
    return sanitize_text(" · ".join(parts))


def _list_annotators(
    state: ProjectState,
    checks: dict[int, list[metrics.Check]],
    team_score: metrics.Score | None,
    copy_rates: dict[int, float],
) -> list[Annotator]:
    """Return the annotators: flagged first, then excluded, then by descending vote count."""
    context = state.context
    annotations = (annotation for task in state.tasks.values() for annotation in task.annotations)
    votes = Counter(
        annotation.annotator
        for annotation in annotations
        if annotation.answer is not None and annotation.source_id is None
    )
    annotators = []
    for annotator_id in (votes.keys() - context.expert_ids) | context.excluded_ids:
        score = metrics.compute_score(checks.get(annotator_id, []), state.schema)
        member, copy_rate = context.members.get(annotator_id), copy_rates.get(annotator_id)
        annotators.append(
            Annotator(
                id=annotator_id,
                name=sanitize_text(member.email)
                if member and member.email and not member.is_removed
                else f"Former member {annotator_id}",
                votes=votes[annotator_id],
                score=score,
                is_spamming=copy_rate is None
                and bool(score and team_score and metrics.is_likely_spamming(score, team_score)),
                copy_rate=copy_rate,
                excluded=annotator_id in context.excluded_ids,
            )
        )
    return sorted(
        annotators,
        key=lambda annotator: (
            not annotator.is_spamming and annotator.copy_rate is None,
            not annotator.excluded,
            -annotator.votes,
            annotator.id,
        ),
    )
