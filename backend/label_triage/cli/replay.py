"""`label-triage replay`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from label_triage.cli.options import add_settings_options
from label_triage.cli.progress import show_progress_bar
from label_triage.errors import TriageError
from label_triage.settings import Settings


@add_settings_options(live=False)
def replay(
    dataset_path: Annotated[
        Path,
        typer.Argument(metavar="SET", help="A directory with items.csv and votes.csv, or a Label Studio JSON export."),
    ],
    changes: dict[str, Any],
    output_path: Annotated[
        Path | None, typer.Option("--out", help="Write one CSV row per item, with its label and its cost.")
    ] = None,
    report_directory: Annotated[
        Path | None, typer.Option("--report", help="Write plots, such as accuracy against cost, to this directory.")
    ] = None,
    run_count: Annotated[
        int, typer.Option("--runs", min=1, max=1000, help="Number of runs of the paper's experiment in the report.")
    ] = 50,
    config_path: Annotated[Path | None, typer.Option("--config", help="Path of the export's labelling config.")] = None,
    expert_delay: Annotated[
        float, typer.Option(help="Expert latency, as a fraction of the crowd's first pass; 1 is after that pass.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Simulate live routing on recorded votes, and print the cost and the accuracy."""
    from label_triage.questions.class_targets import resolve_class_targets
    from label_triage.replay.loaders import load_dataset
    from label_triage.replay.simulator import run_replay
    from label_triage.replay.summary import build_summary, format_summary

    settings = Settings().with_changes(**changes)
    if output_path is not None and not output_path.parent.is_dir():
        raise TriageError(f"The directory {output_path.parent} does not exist. Create it, or change --out.")
    dataset = load_dataset(
        dataset_path,
        config_path,
        settings.tolerance,
        questions=settings.questions,
        embedding_field=settings.embedding_field,
    ).select_models(settings.models)
    settings = resolve_class_targets(settings, dataset.schema)
    try:
        if report_directory is not None:
            report_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TriageError(
            f"Cannot create the directory {report_directory}: {error.strerror}. Change --report."
        ) from None
    with show_progress_bar() as progress:
        features = dataset.compute_features(partial(progress, "Extracting features"))
        result = run_replay(dataset, features, settings, expert_delay, partial(progress, "Routing"))
    if output_path is not None:
        result.write_csv(output_path)
    if as_json:
        print(json.dumps(build_summary(result, features).model_dump(mode="json"), indent=2), flush=True)
    else:
        print("\n".join(format_summary(result, features)), flush=True)
    if report_directory is not None:
        from label_triage.replay.report import write_report

        with show_progress_bar() as progress:
            write_report(report_directory, result, features, expert_delay, run_count, progress)
        print(f"The report is in {report_directory}.", file=sys.stderr if as_json else sys.stdout)
