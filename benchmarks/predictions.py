"""The cost of reading predictions, and the effect of pre-fill copiers, on a real Label Studio.

    python -m benchmarks.predictions read [--task-count 10000]
    python -m benchmarks.predictions copiers [--task-count 300]

The model and the annotators are simulated.
"""

import json
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import typer

from benchmarks.scale import SETTLE, create_connection, load_task_cache, measure_seconds
from label_triage.environment import read_environment
from label_triage.studio.client import LabelStudioClient
from tests.support.live_project import LiveProject, build_task_data
from tests.support.prefills import (
    annotate_prefilled_stream,
    build_opaque_tasks,
    draw_label,
    enable_prefills,
    get_hidden_label,
    import_predictions,
)
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli

REPEAT_COUNT = 5
app = typer.Typer()


@contextmanager
def start_label_studio() -> Iterator[tuple[LabelStudio, LabelStudioClient]]:
    with TemporaryDirectory() as name, LabelStudio(Path(name)) as server:
        os.environ |= TriageCli(server.url, server.token, Path(name), LABEL_TRIAGE_CACHE=name, **NO_MODELS).variables
        yield server, LabelStudioClient(read_environment())


@app.command("read")
def measure_reading(task_count: int = 10_000) -> None:
    """Time the first read of a project with one prediction a task against one with none, and the idle passes."""
    with start_label_studio() as (server, studio):
        plain, predicted = (
            LiveProject(studio, server.manager, list(map(build_task_data, range(task_count)))) for _ in range(2)
        )
        task_ids = [task["id"] for task in server.manager.list_tasks(predicted.id, include="id")]
        import_predictions(predicted, "v1", dict.fromkeys(task_ids, "Billing"))
        connections = [create_connection(studio, project.id, task_count) for project in (plain, predicted)]
        time.sleep(SETTLE)
        runs = [
            [measure_seconds(partial(load_task_cache, studio, connection)) for connection in connections]
            for _ in range(REPEAT_COUNT)
        ]
        plain_seconds, predicted_seconds = map(median, zip(*runs, strict=True))
        print(f"First read: {plain_seconds:.1f} s, and {predicted_seconds:.1f} s with predictions")
        cache = load_task_cache(studio, connections[1])
        for name, full_resync in ("Idle pass", False), ("Idle full resync", True):
            seconds = min(measure_seconds(partial(cache.refresh, full_resync)) for _ in range(REPEAT_COUNT))
            print(f"{name}: {seconds:.3f} s")


@app.command("copiers")
def measure_copiers(task_count: int = 300, seed: int = 0) -> None:
    """Run a project in which two of three annotators submit a 70%-right pre-fill unread."""
    rng = random.Random(seed)
    with start_label_studio() as (server, studio):
        *annotators, expert = (server.manager.invite_user(f"simulated{number}@example.com") for number in range(4))
        project = LiveProject(studio, server.manager, build_opaque_tasks(task_count, rng))
        tasks = project.list_tasks()
        import_predictions(project, "v1", {task["id"]: draw_label(task, 0.7, rng) for task in tasks})
        enable_prefills(project, "v1")
        project.run_command("connect", "--experts", expert.email, "--audit", 0)
        is_served = True
        while is_served:
            project.run_command("sync")
            vote_count = annotate_prefilled_stream(project, annotators, annotators[:2], rng)
            is_served = vote_count + project.annotate_stream([expert], project.expert_project_id, get_hidden_label) > 0
        path = studio.environment.directory / "labels.jsonl"
        project.run_command("export", "--out", path)
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        gold_labels = {task["id"]: get_hidden_label(task) for task in tasks}
        for name, sources in ("All", ("crowd", "expert")), ("Crowd", ("crowd",)):
            if selected := [row for row in rows if row["source"] in sources]:
                confidence = fmean(row["confidence"] for row in selected)
                accuracy = fmean(row["label"] == gold_labels[row["task"]] for row in selected)
                print(f"{name} labels: {len(selected)}, mean confidence {confidence:.3f}, accuracy {accuracy:.3f}")
        print(f"The copiers are {annotators[0].email} and {annotators[1].email}.\n{project.run_command('status')}")


if __name__ == "__main__":
    app()
