"""`label-triage sync`, `status`, `export` and `report`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from label_triage.cli.options import ProjectId
from label_triage.cli.progress import show_progress_bar
from label_triage.errors import TriageError

if TYPE_CHECKING:
    from label_triage.controller.state import ProjectState
    from label_triage.controller.status_store import ServiceStatus
    from label_triage.studio.client import LabelStudioClient


def _create_client() -> LabelStudioClient:
    from label_triage.environment import read_environment
    from label_triage.studio.client import LabelStudioClient

    return LabelStudioClient(read_environment())


def _read_project_state(
    studio: LabelStudioClient, project: int, *, allow_disconnected: bool = False
) -> tuple[ProjectState, ServiceStatus]:
    from label_triage_worker.state_loader import read_state

    with show_progress_bar() as report_progress:
        return read_state(
            studio,
            project,
            lambda done: report_progress("Reading tasks", done, 0),
            allow_disconnected=allow_disconnected,
        )


def sync(project: ProjectId) -> None:
    """Run one reconciliation in the foreground, training included, with no server and no Redis."""
    from label_triage.controller import foreground
    from label_triage.controller.status_store import read_service_status
    from label_triage.reporting.status import build_status, format_status
    from label_triage.studio.connection import require_connection
    from label_triage_worker.llm_jobs import find_coordinator

    studio = _create_client()
    with show_progress_bar() as report_progress:
        reconciler = foreground.sync_project(
            studio, require_connection(studio, project), report_progress, find_coordinator(studio.environment)
        )
    print(
        "\n".join(
            format_status(
                build_status(reconciler.state, read_service_status(reconciler.store), studio.environment.browser_url)
            )
        )
    )
    if reconciler.error:
        raise TriageError(f"A part of the reconciliation failed, and the rest is done. {reconciler.error}")


def status(
    project: ProjectId, as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Print a project's phase, counts, costs, last training and last error."""
    from label_triage.reporting.status import build_status, format_status

    studio = _create_client()
    project_status = build_status(*_read_project_state(studio, project), studio.environment.browser_url)
    print(
        json.dumps(project_status.model_dump(mode="json"), indent=2)
        if as_json
        else "\n".join(format_status(project_status))
    )


def export(
    project: ProjectId,
    out: Annotated[
        Path, typer.Option(help="Output file; the suffix selects the format: .csv, .jsonl, .parquet or .json.")
    ],
) -> None:
    """Export one row per task, with its final label and provenance."""
    from label_triage.reporting import export as export_module

    export_module.get_writer(out)
    counts = export_module.export_labels(
        _read_project_state(_create_client(), project, allow_disconnected=True)[0], out
    )
    skipped_suffix = f", {counts['skipped']:,} skipped" if counts["skipped"] else ""
    label_summary = f"{counts['crowd']:,} crowd labels, {counts['expert']:,} expert labels"
    label_summary += f", {counts['model']:,} model labels" if counts["model"] else ""
    print(f"{out}: {label_summary}, {counts['pending']:,} pending{skipped_suffix}")


def report(
    project: ProjectId,
    out: Annotated[Path | None, typer.Option(help="Output HTML file.")] = None,
    certificate_only: Annotated[
        bool,
        typer.Option("--certificate", help="Save only the certificate, which names no annotator and shows no task."),
    ] = False,
) -> None:
    """Save the dashboard and the certificate of the labels' quality as one HTML file."""
    from label_triage.reporting.html import write_report
    from label_triage.reporting.overview import build_current_overview

    studio, out = _create_client(), out or Path(f"{'certificate' if certificate_only else 'triage'}-{project}.html")
    write_report(
        build_current_overview(
            *_read_project_state(studio, project, allow_disconnected=True), studio.environment.browser_url
        ),
        out,
        certificate_only=certificate_only,
    )
    print(out)
