"""`replay --report`: accuracy against cost, and the paper's three figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from label_triage.errors import TriageError
from label_triage.features import Features
from label_triage.replay import plots
from label_triage.replay.baselines import compute_baseline_curves, compute_convex_frontier
from label_triage.replay.experiment import run_experiment, switch_policy
from label_triage.replay.result import ReplayResult
from label_triage.replay.simulator import run_replay
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER

ERROR_COST_GRID = (1, 2, 4, 8, 16, 32)  # multiples of `expert_cost`, for the priced policy
CROWD_SHARE_GRID = (1, 0.9, 0.75, 0.5, 0.25)  # for the paper policy
VOTE_COUNT_GRID = (1, 3, 5, 9)  # votes per item, for the paper policy


def _generate_sweep_settings(settings: Settings, max_votes: int) -> Iterator[Settings]:
    """Yield `settings` at each grid point of both policies, without an audit, a target or a budget."""
    limits = ("target_accuracy", "target_recall", "target_precision", "crowd_share", "budget", "eta")
    base = settings.with_changes(audit=0, **dict.fromkeys(limits))
    priced, paper = switch_policy(base, "priced"), switch_policy(base, "paper")
    yield from (priced.with_changes(error_cost=min(factor * base.expert_cost, 1e9)) for factor in ERROR_COST_GRID)
    for vote_count in sorted({min(vote_count, max_votes) for vote_count in VOTE_COUNT_GRID}):
        yield from (paper.with_changes(votes=vote_count, crowd_share=share) for share in CROWD_SHARE_GRID)


def write_report(
    output_directory: Path,
    result: ReplayResult,
    features: Features,
    expert_delay: float,
    run_count: int,
    progress: Callable[[str, int, int], None],
) -> None:
    """Write four PNG figures and two CSV files with their data. `progress` takes (stage, completed, total)."""
    dataset, settings = result.dataset, result.settings
    sweep = list(_generate_sweep_settings(settings, int(dataset.count_votes().max())))
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for completed_count, sweep_settings in enumerate(sweep):
        progress("Sweeping policy settings", completed_count, len(sweep))
        sweep_result = run_replay(dataset, features, sweep_settings, expert_delay)
        points[sweep_settings.policy].append((sweep_result.cost, 1 - sweep_result.accuracy))
    curves = {policy: compute_convex_frontier(np.array(policy_points)) for policy, policy_points in points.items()}
    curves |= compute_baseline_curves(dataset, settings.expert_cost)
    experiment = run_experiment(dataset, features, settings, run_count, partial(progress, "The paper's experiment"))

    metric_name = "Accuracy" if result.has_gold else "Agreement"
    axis_label = metric_name if result.has_gold else "Agreement with the aggregate of all votes"
    title = f"{dataset.name}: {len(dataset):,} items, an expert at {settings.expert_cost:g} votes"
    if missing_count := int((dataset.gold == NO_ANSWER).sum()):
        title += f"\nAggregated votes replace experts on the {missing_count:,} items with no gold label,"
        title += "\nso these curves give no bound and no verdict"
    figures = {
        "cost": plots.plot_cost_curves(curves, (result.cost, result.accuracy), title, axis_label),
        "difficulty": plots.plot_difficulty_cdf(experiment, dataset.name),
        "easy_and_hard": plots.plot_eta_sweep(experiment, dataset.name, metric_name),
        "seed_size": plots.plot_seed_fraction_sweep(experiment, dataset.name, metric_name),
    }
    rows = [(method, cost, 1 - error) for method, curve in curves.items() for cost, error in curve]
    cost_table = pd.DataFrame(rows, columns=["method", "cost", metric_name.lower()])
    try:
        for stem, figure in figures.items():
            figure.savefig(output_directory / f"{stem}.png", dpi=130)
        cost_table.round(4).to_csv(output_directory / "cost.csv", index=False)
        experiment.runs.round(4).to_csv(output_directory / "experiment.csv", index=False)
    except OSError as error:
        raise TriageError(f"Cannot write the report to {output_directory}: {error.strerror}.") from None
