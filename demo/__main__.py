"""`make demo`: a whole labelling job on real servers, with simulated annotators."""

import json
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from demo.digits import build_digits_dataset
from label_triage.audit.claim_text import format_claim
from label_triage.audit.results import Audit
from label_triage.cli.progress import show_progress_bar
from label_triage.errors import TriageError
from label_triage.replay.loaders import load_dataset
from tests.support.job import Job
from tests.support.servers import LabelStudio, TriageCli
from tests.support.team import Team

DEFAULT_DIRECTORY = Path(".demo")
EXPERT_EMAIL = "expert@example.com"
DEFAULT_FLAGS = ("--target-accuracy", "0.9")
COMPARED_OVERLAPS = 5, 9  # the digits need 5 votes for an accuracy near that of label-triage


def run_demo(
    context: typer.Context,
    data: Annotated[Path | None, typer.Option(help="Directory of a dataset to replay instead of the digits.")] = None,
    tasks: Annotated[int, typer.Option(min=20, help="Maximum number of tasks.")] = 200,
    annotators: Annotated[int, typer.Option(min=1, max=20, help="Number of simulated annotators.")] = 5,
    directory: Annotated[
        Path, typer.Option(help="Output directory. Its subdirectory `run` is replaced.")
    ] = DEFAULT_DIRECTORY,
    stay: Annotated[
        bool | None, typer.Option(help="Keep the servers running at the end. Default on a terminal.")
    ] = None,
) -> None:
    """Label a project until its target is proved. Other options go to `label-triage connect` and replace the target."""
    start_time, directory = time.monotonic(), directory.resolve() / "run"
    shutil.rmtree(directory, ignore_errors=True)
    dataset = (
        load_dataset(data).head(tasks)
        if data
        else replace(build_digits_dataset(directory, tasks), name="Handwritten digits")
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        print("Starting Label Studio, Redis, the workers and the backend on loopback.", flush=True)
        studio = stack.enter_context(LabelStudio(directory / "label-studio"))
        triage = TriageCli(studio.url, studio.token, directory)
        backend = stack.enter_context(triage.serve())
        crowd = [studio.manager.invite_user(f"simulated{number + 1}@example.com") for number in range(annotators)]
        expert, job = studio.manager.invite_user(EXPERT_EMAIL), Job(studio.manager, dataset)
        flags = context.args or DEFAULT_FLAGS
        print(f"\n$ label-triage connect {job.project} --experts {EXPERT_EMAIL} {' '.join(flags)}", flush=True)
        print(triage.run("connect", job.project, "--experts", EXPERT_EMAIL, *flags).stdout)
        _annotate_project(Team(job, crowd, expert, triage.status(job.project)["expert_project"]), triage)
        print(f"\n$ label-triage status {job.project}\n{triage.run('status', job.project).stdout}")
        _print_comparison(job, triage, directory)
        print(f"\nElapsed time: {time.monotonic() - start_time:.0f} s.")
        print(f"Report        {triage.run('report', job.project, '--out', directory / 'report.html').stdout.strip()}")
        print(f"Label Studio  {studio.url}/projects/{job.project}/data  ({studio.email}, {studio.password})")
        print(f"Dashboard     {backend.url}/dashboard  ({triage.run('password').stdout.strip()})", flush=True)
        if sys.stdin.isatty() if stay is None else stay:
            print("The servers are running. Press Ctrl-C to stop them.", flush=True)
            signal.pause()
        else:
            print("The servers stop now; `make demo ARGS=--stay` keeps them running.")


def _annotate_project(team: Team, triage: TriageCli) -> None:
    job, printed_vote_count = team.job, 0
    with show_progress_bar() as report_progress:

        def show_progress() -> None:
            nonlocal printed_vote_count
            line = f"{team.vote_counts.total():,} votes, {len(team.answered):,} expert answers; tasks with a vote"
            report_progress(line, len(team.vote_counts), len(job.tasks))
            if not sys.stderr.isatty() and team.vote_counts.total() >= printed_vote_count + 100:
                printed_vote_count = team.vote_counts.total()
                print(f"{line}: {len(team.vote_counts):,}", flush=True)

        team.run_until(lambda: triage.status(job.project)["phase"] in ("finished", "short"), on_round=show_progress)


def _print_comparison(job: Job, triage: TriageCli, directory: Path) -> None:
    print(triage.run("export", job.project, "--out", directory / "labels.csv").stdout)
    triage.run("export", job.project, "--out", directory / "labels.jsonl")
    rows: list[Any] = list(map(json.loads, (directory / "labels.jsonl").read_text().splitlines()))
    status, labels = triage.status(job.project), {row["task"]: row["label"] for row in rows if row["label"] is not None}
    audit = Audit.model_validate(status["audit"])
    print(f"{'Against the gold labels':34}{'cost in votes':>14}{'accuracy':>10}")
    for overlap in COMPARED_OVERLAPS:
        cost = sum(min(overlap, len(votes)) for votes in job.votes.values())
        accuracy = job.compute_accuracy(job.compute_majority_labels(overlap))
        print(f"{f'Fixed overlap of {overlap}, unaudited':34}{cost:14,}{accuracy:10.1%}")
    print(f"{'label-triage':34}{status['cost']:14,.0f}{job.compute_accuracy(labels):10.1%}")
    print(f"{'  of which the blind sample':34}{audit.checked * status['settings']['expert_cost']:14,.0f}\n")
    for claim in audit.claims:
        print(f"Audit: {format_claim(audit, claim)}.")


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run_demo)

if __name__ == "__main__":
    try:
        app()
    except TriageError as error:
        sys.exit(str(error))
