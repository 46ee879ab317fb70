"""`label-triage connect` and `disconnect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from label_triage.cli.options import ProjectId, add_settings_options
from label_triage.cli.progress import show_progress_bar
from label_triage.settings import CLASS_TARGET_FIELDS, Settings

if TYPE_CHECKING:
    from label_triage.controller.connector import ConnectionPlan


@add_settings_options(live=True)
def connect(
    project: ProjectId,
    changes: dict[str, Any],
    backend_url: Annotated[str | None, typer.Option(help="URL at which Label Studio reaches the service.")] = None,
    expert_project: Annotated[
        int | None, typer.Option(min=1, help="ID of an existing project to use as the expert project.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the planned changes and exit.")] = False,
) -> None:
    """Connect a project and start triage. Run it again to change the settings."""
    from label_triage.controller import connector, foreground
    from label_triage.environment import check_url, read_environment
    from label_triage.llm.status import MISSING_URL_MESSAGE
    from label_triage.studio.client import LabelStudioClient
    from label_triage_worker.redis_context import hold_reconcile_lock

    environment = read_environment()
    explicit_url = backend_url or environment.backend_url
    if explicit_url:
        check_url(explicit_url, "--backend-url", "http://localhost:9090")
    studio = LabelStudioClient(environment)
    plan = connector.plan_connection(studio, project, changes, expert_project)
    url = (explicit_url or plan.context.connection.backend_url or environment.local_backend_url).rstrip("/")
    print("\n".join(_format_plan(plan, url)), flush=True)
    if plan.context.settings.llm and not environment.llm_url:
        print(MISSING_URL_MESSAGE)
    if dry_run:
        print("This was a dry run: nothing has changed.")
        return
    with hold_reconcile_lock(environment, project), show_progress_bar() as report_progress:
        connection, notes = connector.connect_project(studio, plan, url, require_backend=bool(explicit_url))
        reconciler, result = foreground.start_project(studio, connection, report_progress)
    print(f"Connected. Hard tasks go to {environment.browser_url}/projects/{connection.expert_project}/data")
    if result.backlog:
        notes.append(f"Labelling can begin; the service or `label-triage sync` writes {result.backlog:,} more records.")
    for note in filter(None, [*notes, reconciler.error]):
        print(note)


def _format_plan(plan: ConnectionPlan, url: str) -> Iterator[str]:
    from label_triage.controller.diagnostics import check_blind_audit
    from label_triage.controller.project_config import compute_project_changes
    from label_triage.reporting.model_text import describe_found_models
    from label_triage.routing.seed_sample import plan_seed_sample

    project, connection, previous = plan.context.project, plan.context.connection, plan.previous
    settings, task_count, annotator_count = connection.settings, plan.task_count, plan.annotator_count
    size_text = f"{task_count:,} tasks, {annotator_count} annotators"
    yield f"Project {project.id}, {project.title!r}: {size_text}, {settings.policy} policy"
    yield from (f"  {line}" for line in plan.context.schema.describe_questions())
    yield from check_blind_audit(plan.context)
    yield from describe_found_models(plan)
    if previous:
        old_values, new_values = (_describe_settings(source, task_count) for source in (previous.settings, settings))
        change_descriptions = [
            f"--{name.replace('_', '-')} {old_values[name]} → {new_values[name]}"
            for name in new_values
            if old_values[name] != new_values[name]
        ]
        change_summary = f"Changes: {', '.join(change_descriptions)}" if change_descriptions else "No setting changes"
        yield f"It is connected already. {change_summary}."
        return
    settings = plan.context.settings  # a lone member's have no audit
    if plan.is_resumed:
        yield "It resumes with its earlier settings, routes, expert answers and audit."
    yield "Changes:"
    expert_action = (
        f"use project {connection.expert_project}"
        if connection.expert_project
        else "create a project with the same config"
    )
    yield f"  {expert_action} for the experts"
    yield f"  add the ML backend at {url}, webhooks, and the views Seed, Crowd, Accepted and Hard"
    yield "  add meta.triage and the fields data.triage_* to each task, and set its overlap"
    yield "  add each expert's answer to the original task, as a ground-truth annotation"
    for name, value in compute_project_changes(plan.context).items():
        yield f"  set the project's {name} from {getattr(project, name)!r} to {value!r}"
    if plan.has_annotations:
        yield (
            "Existing annotations count as votes. Imported labels are votes too, to be checked like any other, "
            "even if Label Studio starred them or credited them to an expert who imported them."
        )
    if connection.seeded:
        return
    if not task_count:
        yield "The seed is drawn when tasks are imported."
        return
    seed_fraction, seed_vote_count = plan_seed_sample(settings, task_count, annotator_count)
    seed_size = round(seed_fraction * task_count)
    yield f"Seed: {seed_size:,} random tasks, served first, to {seed_vote_count} annotators each"
    yield from _format_forecast(settings, task_count, annotator_count)
    if seed_vote_count > annotator_count:
        yield (
            f"A seed of {seed_vote_count} votes a task cannot finish with {annotator_count} annotators, "
            "so it ends once all have voted. Invite more, or lower --votes."
        )


def _format_forecast(settings: Settings, task_count: int, annotator_count: int) -> Iterator[str]:
    from label_triage.audit.fixed_sample import compute_planned_sample_size
    from label_triage.routing.cost_forecast import estimate_workload_range

    low, high = estimate_workload_range(settings, task_count, annotator_count)
    audit_size = min(compute_planned_sample_size(settings, task_count), task_count)
    audit_text = f", including up to {audit_size:,} answers for the audit" if audit_size else ""
    yield f"Expected total cost in votes{', including the proof' if settings.requires_proof else audit_text}:"
    answer_range = _format_range(low.expert_answer_count, high.expert_answer_count)
    yield f"  {_format_range(low.cost, high.cost)} with {answer_range} expert answers, depending on the crowd"
    yield f"  {settings.compute_cost(0, task_count):,.0f} with experts alone"


def _format_range(*values: float) -> str:
    """Return the range of `values` to two significant digits, or one number if its ends are then equal."""
    return " to ".join(f"{value:,}" for value in sorted({round(float(f"{value:.2g}")) for value in values}))


def _describe_settings(settings: Settings, task_count: int) -> dict[str, Any]:
    """Return each setting's value as the list of changes shows it."""
    from label_triage.audit.fixed_sample import compute_planned_sample_size

    class_targets = {
        field: " ".join(f"{name}={value}" for name, value in sorted(getattr(settings, field).items())) or None
        for field in CLASS_TARGET_FIELDS
    }
    audit = "automatic" if settings.requires_proof else compute_planned_sample_size(settings, task_count)
    return dict(settings) | class_targets | {"audit": audit}


def disconnect(project: ProjectId) -> None:
    """Restore a project's original configuration. Final labels, annotations and the expert project are kept."""
    from label_triage.controller import disconnector
    from label_triage.environment import read_environment
    from label_triage.studio.client import LabelStudioClient
    from label_triage_worker.state_loader import load_cache

    studio = LabelStudioClient(read_environment())
    with show_progress_bar() as report_progress:
        disconnector.disconnect_project(
            studio,
            project,
            lambda connection: load_cache(
                studio, connection, lambda task_count: report_progress("Reading tasks", task_count, 0)
            ),
            lambda done, total: report_progress("Restoring tasks", done, total),
        )
    print(
        f"Project {project} is disconnected. Its final labels stay in data.triage_label, `export` still works, "
        "and `connect` resumes it."
    )
