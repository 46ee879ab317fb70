"""What annotators and Label Studio wait for while the service runs, with simulated annotators.

python -m benchmarks.latency [--tasks 10000] [--projects 20]
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import typer

from label_triage.environment import Environment
from label_triage.studio import hooks
from tests.support.job import Job
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli, wait_until
from tests.support.team import Team
from tests.support.tickets import build_ticket_dataset

THINK_SECONDS = 1.2, 2.4  # seconds between one vote and the next, by anyone; drawn, so as to keep step with no timer
TURN_COUNT = 40
RATE, CALL_COUNT = 50, 500


def measure_turns(team: Team) -> tuple[float, float]:
    """The median seconds for a submit and the next task, and from a vote to the write that it causes."""
    waits, delays, manager = [], [], team.job.manager
    team.run_crowd_round()
    for _, annotator in zip(range(TURN_COUNT), cycle(team.crowd)):
        task, start_time = team.open_tasks[annotator]["id"], time.perf_counter()
        team.run_annotator_turn(annotator)
        waits.append(time.perf_counter() - start_time)
        time.sleep(random.uniform(*THINK_SECONDS))
        (after,) = manager.list_tasks(
            team.job.project, query=f'{{"selectedItems": {{"all": false, "included": [{task}]}}}}'
        )
        voted = max(datetime.fromisoformat(vote["created_at"]) for vote in after["annotations"])
        record = after["meta"].get("triage", {})
        written = (
            record.get("route") in ("accepted", "expert") or record.get("votes_wanted", 0) > team.vote_counts[task]
        )
        delays.append((datetime.fromisoformat(after["updated_at"]) - voted).total_seconds() if written else np.inf)
    return float(np.median(waits)), float(np.median(delays))


@contextmanager
def repeat_in_background(action: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat_action() -> None:
        while not done.wait(1):
            action()

    threading.Thread(target=repeat_action).start()
    try:
        yield
    finally:
        done.set()


def measure_max_latency(call: Callable[[], httpx.Response]) -> float:
    """The 99th percentile of calls made at RATE a second."""
    start, times = time.perf_counter(), []
    for number in range(CALL_COUNT):
        time.sleep(max(start + number / RATE - time.perf_counter(), 0))
        times.append(call().raise_for_status().elapsed.total_seconds())
    return float(np.percentile(times, 99))


def complete_seed_sample(triage: TriageCli, team: Team) -> Team:
    """Connects the team's project, and works until its model is trained."""
    project, size = team.job.project, len(team.job.tasks)
    triage.run("connect", project, "--seed-fraction", 10 / size, "--audit", 0)
    for _ in range(12):
        team.run_crowd_round()
    wait_until(lambda: triage.status(project)["last_training"], "a training", 600, every=2)
    return team


def main(tasks: int = 10_000, projects: int = 20) -> None:
    with TemporaryDirectory() as name, LabelStudio(Path(name)) as studio:
        triage = TriageCli(studio.url, studio.token, Path(name), LABEL_TRIAGE_CACHE=name, **NO_MODELS)
        secret = Environment(LABEL_STUDIO_API_KEY=studio.token).derive_secret
        crowd = [studio.manager.invite_user(f"simulated{number}@example.com") for number in range(5)]

        def create_team(size: int) -> Team:
            return Team(Job(studio.manager, build_ticket_dataset(size)), crowd, studio.manager, 0)

        def print_row(case: str, latencies: tuple[float, float]) -> None:
            wait, delay = latencies
            print(f"| {case} | {wait * 1000:.0f} ms, {wait / baseline:.2f} times | {delay:.2f} s |", flush=True)

        plain, large = create_team(tasks), create_team(tasks)
        baseline = measure_turns(plain)[0]
        print(f"| {tasks:,} tasks | Submit and next | Vote to route |\n|---|---|---|")
        print(f"| Without the plugin | {baseline * 1000:.0f} ms | |")
        with triage.serve() as server, httpx.Client(base_url=server.url, auth=(hooks.USER, secret("backend"))) as web:
            project = complete_seed_sample(triage, large).job.project
            time.sleep(20)
            print_row("With it, at its own pace of training", measure_turns(large))
            start = {"action": "START_TRAINING", "project": project}
            with repeat_in_background(lambda: web.post("/webhook", json=start)):
                print_row("While Start Training is pressed every second", measure_turns(large))
            vote = {"action": "ANNOTATION_CREATED", "project": project}
            ask = {"project": f"{project}.0", "tasks": [{"id": large.job.tasks[0]}]}
            ends = (
                measure_max_latency(lambda: web.post("/webhook", json=vote)),
                measure_max_latency(lambda: web.post("/predict", json=ask)),
            )
            for _ in range(projects - 2):
                triage.run("connect", create_team(10).job.project)
            small = complete_seed_sample(triage, create_team(200))
            print_row(f"A project of 200 tasks, beside that one and {projects - 2} more", measure_turns(small))
            print("\n99th percentile: /webhook {:.1f} ms, /predict {:.1f} ms".format(*(1000 * end for end in ends)))


if __name__ == "__main__":
    typer.run(main)
