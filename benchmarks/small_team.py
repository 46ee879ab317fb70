"""The reviewer's workload in a team of one simulated annotator and one simulated reviewer, on a real Label Studio.

    python -m benchmarks.small_team [--tasks 300] [--annotator-accuracy 0.95] [--target-accuracy 0.85] [--seed 0]

The tasks' text is unrelated to their class, so the model cannot use it to find the annotator's errors.
"""

import random
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

from label_triage.replay.loaders import Dataset, load_dataset_from_frames
from tests.support.job import Job
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli
from tests.support.team import Team
from tests.support.tickets import NOISE, WORDS


def build_dataset(task_count: int, annotator_accuracy: float, seed: int) -> Dataset:
    """Return tasks with one vote each, of which exactly the share `annotator_accuracy` is correct."""
    rng, items, votes = random.Random(seed), [], []
    wrong_items = set(rng.sample(range(task_count), round(task_count * (1 - annotator_accuracy))))
    for item in range(task_count):
        gold, wrong_label = rng.sample(list(WORDS), 2)
        items.append((item, f"{' '.join(rng.choices(NOISE, k=5))} (ticket {item})", gold))
        votes.append((item, wrong_label if item in wrong_items else gold))
    frames = pd.DataFrame(items, columns=["item", "text", "gold"]), pd.DataFrame(votes, columns=["item", "label"])
    return replace(load_dataset_from_frames(*frames), name="Tickets")


def main(tasks: int = 300, annotator_accuracy: float = 0.95, target_accuracy: float = 0.85, seed: int = 0) -> None:
    start_time = time.monotonic()
    with TemporaryDirectory() as name, LabelStudio(Path(name, "label-studio")) as studio:
        triage = TriageCli(studio.url, studio.token, Path(name), LABEL_TRIAGE_CACHE=f"{name}/cache", **NO_MODELS)
        annotator, reviewer = (studio.manager.invite_user(f"{role}@example.com") for role in ("annotator", "reviewer"))
        job = Job(studio.manager, build_dataset(tasks, annotator_accuracy, seed))
        with triage.serve():
            print(triage.run("connect", job.project, "--target-accuracy", target_accuracy).stdout, flush=True)
            team = Team(job, [annotator], reviewer, triage.status(job.project)["expert_project"])
            team.run_until(lambda: triage.status(job.project)["phase"] == "finished")
            status = triage.status(job.project)
    audit = status["audit"]
    accuracy = job.compute_accuracy(job.compute_majority_labels(1) | {task: job.gold[task] for task in team.answered})
    print(f"Verdict: {audit['verdict']}. Accuracy: at least {audit['lower']:.1%}.")
    print(f"The reviewer answered {len(team.answered)} of {tasks} tasks, {audit['checked']} of them for the sample.")
    print(f"Accuracy of the votes with the reviewer's corrections: {accuracy:.1%}.")
    print(f"Cost: {status['cost']:,.0f} votes. Elapsed time: {time.monotonic() - start_time:.0f} s.")
    raise typer.Exit(audit["verdict"] != "proved")


if __name__ == "__main__":
    typer.run(main)
