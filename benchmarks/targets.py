"""The priced policy against what it promises.

    python -m benchmarks.targets accuracy SETS      how often --target-accuracy is met, and at what cost
    python -m benchmarks.targets calibration SETS   confidence against accuracy, at the default prices
    python -m benchmarks.targets late SETS          the cost of experts who answer after the crowd's first pass
    python -m benchmarks.targets speed              on a simulated crowd; beside CROWDLAB if cleanlab is installed

Votes are shuffled and cut to nine, as in peers.py.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.peers import (
    compute_halved_error,
    compute_priced_curve,
    fit_crowdlab,
    interpolate_cost,
    load_categorical_datasets,
    measure_replay,
    shuffle_dataset,
)
from label_triage.features import Features
from label_triage.model.base import select_tasks
from label_triage.questions import LabelSchema
from label_triage.replay.dataset import Dataset
from label_triage.replay.simulator import run_replay
from label_triage.routing import engine
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Route, Snapshot, Totals, Votes

TARGETS = (0.9, 0.95)
HINDSIGHT_PRICES = (3, 14, 20, 28, 40, 80)
CLASSES, ANNOTATORS, COLUMNS, VOTES = 5, 100, 384, 5

Sets = Iterator[list[Dataset]]


def print_header(*names: str) -> None:
    print("|", " | ".join(names), "|\n|" + "---|" * len(names))


def report_accuracy(sets: Sets, audit: int) -> None:
    print_header("Set", *(f"{target:.0%}: {name}" for target in TARGETS for name in ("met", "cost", "÷ hindsight")))
    met = []
    for draws in sets:
        features, cells = draws[0].compute_features(), []
        hindsight = np.array(
            [measure_replay(draws, features, error_cost=price, audit=audit) for price in HINDSIGHT_PRICES]
        )
        for target in TARGETS:
            asked = Settings(target_accuracy=target, audit=audit)
            runs = [run_replay(draw, features, asked.with_changes(seed=seed)) for seed, draw in enumerate(draws)]
            met += (hits := [run.accuracy >= target for run in runs])
            cost = statistics.fmean(run.cost for run in runs)
            cells += [
                f"{sum(hits)}/{len(hits)}",
                f"{cost:.2f}",
                f"{cost / interpolate_cost(hindsight, 1 - target):.2f}",
            ]
        print(f"| {draws[0].name} | {' | '.join(cells)} |", flush=True)
    print(f"\nMet in {sum(met)} of {len(met)} replays")


def report_calibration(sets: Sets, audit: int) -> None:
    print_header("Set", "Calibration error", "Mean confidence", "Accuracy of accepted labels")
    for draws in sets:
        features = draws[0].compute_features()
        runs = [run_replay(draw, features, Settings(audit=audit, seed=seed)) for seed, draw in enumerate(draws)]
        rows = [
            (
                run.calibration_error,
                run.confidence[~run.has_expert_answer].mean(),
                run.is_correct[~run.has_expert_answer].mean(),
            )
            for run in runs
        ]
        print(f"| {draws[0].name} |", " | ".join(f"{mean:.3f}" for mean in np.mean(rows, axis=0)), "|", flush=True)


def report_late_experts(sets: Sets, audit: int) -> None:
    print_header("Set", "Prompt experts", "Late experts")
    ratios = []
    for draws in sets:
        features, target = draws[0].compute_features(), compute_halved_error(draws)
        prompt, slow = (
            interpolate_cost(compute_priced_curve(draws, features, target, delay), target) for delay in (0, 1)
        )
        ratios.append(slow / prompt)
        print(f"| {draws[0].name} | {prompt:.2f} | {slow:.2f} |", flush=True)
    print(f"\nLate experts cost {statistics.geometric_mean(ratios):.2f} times as much")


def simulate_dataset(tasks: int, columns: int) -> tuple[Dataset, Features]:
    """Five votes a task from annotators who are right 55% to 95% of the time, and content that hints at the class."""
    rng = np.random.default_rng(0)
    gold, task = rng.integers(0, CLASSES, tasks), np.repeat(np.arange(tasks), VOTES)
    annotator_indices = (rng.integers(0, ANNOTATORS, tasks)[task] + 7 * np.tile(np.arange(VOTES), tasks)) % ANNOTATORS
    wrong = rng.random(len(task)) > np.linspace(0.55, 0.95, ANNOTATORS)[annotator_indices]
    votes = Votes(task, annotator_indices, (gold[task] + wrong * rng.integers(1, CLASSES, len(task))) % CLASSES)
    matrix = rng.standard_normal((tasks, columns), np.float32)
    matrix += 0.1 * rng.standard_normal((CLASSES, columns), np.float32)[gold]
    matrix /= np.float32(max(columns, 1) ** 0.5)
    form = LabelSchema.from_single_choice(list("abcde"))
    names = [str(index) for index in range(max(tasks, ANNOTATORS))]
    recorded = Dataset("simulated", form, names[:tasks], (), bytes, None, form.classes, names[:ANNOTATORS], votes, gold)
    return recorded, Features(matrix)


def route_dataset(recorded: Dataset, features: Features | None) -> tuple[Snapshot, engine.TrainedPolicy, Totals]:
    """Fit and decide on all of a set's votes, with an expert's answer on one task in a hundred."""
    ids, never = np.arange(len(recorded)), np.zeros(len(recorded), bool)
    snapshot = Snapshot(
        schema=recorded.schema,
        answers=recorded.answers,
        votes=recorded.votes,
        ids=ids,
        is_seed=ids < 100,
        expert_answer=np.where(ids % 100 == 0, recorded.gold, NO_ANSWER),
        is_audited=never,
        route=np.full(len(ids), Route.CROWD),
        requested_votes=recorded.count_votes(),
        available_annotators=np.full(len(ids), 4),
        expert_started=never,
        expert_skipped=never,
        reversal_counts=0 * ids,
    )
    totals = Totals(len(ids), len(recorded.votes.task), 0, 0)
    model = engine.fit(snapshot, features, Settings())
    engine.decide_routes(snapshot, model, Settings(), totals)
    return snapshot, model, totals


def report_speed() -> None:
    def measure_time(name: str, action: Callable[[], object], repeat_count: int = 1) -> None:
        clock, processor = time.perf_counter(), time.process_time()
        for _ in range(repeat_count):
            action()
        seconds = (time.perf_counter() - clock) / repeat_count, (time.process_time() - processor) / repeat_count
        print(f"| {name} | {seconds[0]:.3g} | {seconds[1]:.3g} |", flush=True)

    print_header("Work", "Seconds", "CPU seconds")
    small, large = simulate_dataset(10_000, COLUMNS), simulate_dataset(100_000, COLUMNS)
    measure_time("Replay of 10,000 tasks", lambda: run_replay(*small, Settings()))
    measure_time("Fit and decide, 100,000 tasks with 500,000 votes", lambda: route_dataset(*large))
    if find_spec("cleanlab"):
        import cleanlab.multiannotator  # noqa: F401  (so that loading it is not timed)

        measure_time("CROWDLAB with its classifier, the same", lambda: fit_crowdlab(large[0], large[1].matrix))
    snapshot, model, totals = route_dataset(*large)
    few = select_tasks(snapshot, np.arange(5), np.full(5, VOTES))
    measure_time("Decide on 5 of those tasks", lambda: engine.decide_routes(few, model, Settings(), totals), 200)
    huge = simulate_dataset(1_000_000, 0)[0]
    measure_time(
        "Fit and decide, 1,000,000 tasks with 5,000,000 votes and no content", lambda: route_dataset(huge, None)
    )


def main() -> None:
    tables = {"accuracy": report_accuracy, "calibration": report_calibration, "late": report_late_experts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=[*tables, "speed"])
    parser.add_argument("sets", type=Path, nargs="*", help="a directory of sets, or single sets")
    parser.add_argument("--seeds", type=int, default=3, help="shuffles of each set; half as many of a large one")
    parser.add_argument("--audit", type=int, default=0, help="for accuracy and calibration")
    options = parser.parse_args()
    if options.table == "speed":
        report_speed()
    elif not options.sets:
        parser.error(f"{options.table} needs a directory of sets")
    else:
        sets = (dataset for directory in options.sets for dataset in load_categorical_datasets(directory))
        draws = (shuffle_dataset(dataset, options.seeds) for dataset in sets)
        tables[options.table](draws, options.audit)


if __name__ == "__main__":
    main()
