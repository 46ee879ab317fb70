"""Both policies beside crowd-kit, cleanlab and simpler rules, on every set in a folder.

    uv pip install --group peers
    python -m benchmarks.peers SETS [--plot FILE]

Each item's votes are shuffled and cut to nine. A vote costs 1, and an expert costs 10 and gives the gold label. The
table has each method's cost per item of halving the error of a five-vote majority. Every peer has its number of votes
and its share for the experts chosen in hindsight, and CROWDLAB's classifier gets the product's own features.
"""

import argparse
import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from label_triage.features import Features
from label_triage.features.encoder import Matrix
from label_triage.replay.baselines import (
    Curve,
    aggregate_votes,
    compute_baseline_curves,
    compute_convex_frontier,
    compute_escalation_curve,
)
from label_triage.replay.dataset import Dataset
from label_triage.replay.loaders import load_dataset
from label_triage.replay.plots import draw_costs
from label_triage.replay.result import build_reference
from label_triage.replay.simulator import run_replay
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, UNKNOWN_ANNOTATOR, Floats, Ints

EXPERT_COST, MOST_VOTES = 10, 9
LARGE = 2000  # items
PEER_VOTES = (1, 2, 3, 5)
OVERLAPPED = 20  # one item in so many gets two votes at least: both libraries need some overlap
PAPER_GRID = ((3, 0.85), (3, 0.65), (3, 0.45), (5, 0.75))  # votes, and the share left with the crowd
RULES = {"disagreement to experts": "disagreement", "lead by k, then experts": "lead by k"}
PEERS = (*RULES.values(), "crowd-kit", "cleanlab")
EXPERTS_ALONE = np.array([[EXPERT_COST, 0.0]])


def load_categorical_datasets(directory: Path) -> Iterator[Dataset]:
    """The folder's sets that have one class an item, and gold and a vote for each; or the folder, if it is a set."""
    for path in [directory] if any(directory.glob("votes.*")) else sorted(directory.iterdir()):
        if path.is_dir():
            recorded = load_dataset(path)
            if recorded.schema.classes and (recorded.gold != NO_ANSWER).all() and recorded.count_votes().all():
                yield recorded


def shuffle_dataset(recorded: Dataset, seeds: int) -> list[Dataset]:
    """A large set varies less and takes longer, so it gets half as many."""
    return [
        recorded.shuffle_votes(seed, MOST_VOTES) for seed in range(seeds if len(recorded) <= LARGE else -(-seeds // 2))
    ]


def interpolate_cost(curve: Curve, error: float) -> float:
    """The least cost at which a point of the curve, or a mix of two, has this error."""
    hull = compute_convex_frontier(np.vstack([curve, EXPERTS_ALONE]))[::-1]
    return float(np.interp(error, hull[:, 1], hull[:, 0]))


def measure_replay(
    draws: list[Dataset], features: Features, delay: float = 0, **settings: object
) -> tuple[float, float]:
    """The mean cost and error of a policy."""
    chosen = Settings(expert_cost=EXPERT_COST, audit=0).with_changes(**settings)
    runs = [run_replay(draw, features, chosen.with_changes(seed=seed), delay) for seed, draw in enumerate(draws)]
    return statistics.fmean(run.cost for run in runs), statistics.fmean(1 - run.accuracy for run in runs)


def compute_priced_curve(draws: list[Dataset], features: Features, target: float, delay: float = 0) -> Curve:
    """Replays at prices of an error that close in on the target error."""
    points: list[tuple[float, float]] = []
    price, step = 40.0, 2.0
    while step > 1.1 and len(points) < 9:
        points.append(measure_replay(draws, features, delay, error_cost=round(price)))
        if len({error <= target for _, error in points}) == 2:
            step **= 0.5
        price *= step if points[-1][1] > target else 1 / step
    return np.array(points)


def get_annotator_indices(recorded: Dataset) -> Ints:
    """Who gave each vote. Where that is not recorded, an item's first vote is one person's, its second another's."""
    return np.where(
        recorded.votes.annotator == UNKNOWN_ANNOTATOR, -1 - recorded.compute_vote_ranks(), recorded.votes.annotator
    )


def fit_dawid_skene(recorded: Dataset, matrix: Matrix) -> tuple[Ints, Floats]:
    """Each item's label and crowd-kit's confidence in it."""
    from crowdkit.aggregation import DawidSkene

    table = pd.DataFrame(
        {"task": recorded.votes.task, "worker": get_annotator_indices(recorded), "label": recorded.votes.answer}
    )
    probabilities = DawidSkene(n_iter=20).fit_predict_proba(table).sort_index()
    return probabilities.idxmax(axis=1).to_numpy(np.int64), probabilities.max(axis=1).to_numpy()


def fit_crowdlab(recorded: Dataset, matrix: Matrix) -> tuple[Ints, Floats]:
    """Each item's label and CROWDLAB's score for it, with an out-of-fold logistic regression on the majority."""
    from cleanlab.multiannotator import get_label_quality_multiannotator
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold

    annotators, annotator_indices = np.unique(get_annotator_indices(recorded), return_inverse=True)
    wide = np.full((len(recorded), len(annotators)), np.nan)
    wide[recorded.votes.task, annotator_indices] = recorded.votes.answer
    majority = aggregate_votes(recorded, build_reference(recorded)).majority_class
    probabilities = np.zeros((len(recorded), len(recorded.answers)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(matrix):
        classifier = LogisticRegression(alpha=1 / 3, max_iter=200).fit(matrix[train], majority[train])
        probabilities[np.ix_(test, classifier.classes_)] = classifier.predict_proba(matrix[test])
    extras = {"return_detailed_quality": False, "return_annotator_stats": False, "verbose": False}
    found = get_label_quality_multiannotator(pd.DataFrame(wide), probabilities, **extras)["label_quality"]
    return found["consensus_label"].to_numpy(np.int64), found["consensus_quality_score"].to_numpy()


def compute_peer_curve(
    method: Callable[[Dataset, Matrix], tuple[Ints, Floats]], draws: list[Dataset], matrix: Matrix
) -> Curve:
    """A fixed number of votes, after which the least trusted labels go to the experts."""
    curves = defaultdict(list)
    for draw in draws:
        for votes in PEER_VOTES:
            cut = draw.select_votes(
                draw.compute_vote_ranks() < np.maximum(votes, 2 * (draw.votes.task % OVERLAPPED == 0))
            )
            with warnings.catch_warnings(action="ignore"):
                label, confidence = method(cut, matrix)
            curves[votes].append(
                compute_escalation_curve(
                    cut.count_votes(), label != cut.gold, -confidence, cut.get_scored_mask(), EXPERT_COST
                )
            )
    return np.vstack([np.mean(curve_points, axis=0) for curve_points in curves.values()])


def compute_halved_error(draws: list[Dataset]) -> float:
    fives = [aggregate_votes(draw.select_votes(draw.compute_vote_ranks() < 5), build_reference(draw)) for draw in draws]
    return statistics.fmean(1 - result.is_correct.mean() for result in fives) / 2


def measure_curves(draws: list[Dataset], target: float) -> dict[str, Curve]:
    features = draws[0].compute_features()
    paper = [
        measure_replay(draws, features, policy="paper", votes=votes, crowd_share=share) for votes, share in PAPER_GRID
    ]
    curves = {"priced": compute_priced_curve(draws, features, target), "paper": np.array(paper)}
    rules, errors = [compute_baseline_curves(draw, EXPERT_COST) for draw in draws], np.linspace(0, 4 * target, 41)
    for rule, name in RULES.items():
        curves[name] = np.array(
            [
                (np.mean([interpolate_cost(rule_curves[rule], error) for rule_curves in rules]), error)
                for error in errors
            ]
        )
    curves["crowd-kit"] = compute_peer_curve(fit_dawid_skene, draws, features.matrix)
    curves["cleanlab"] = compute_peer_curve(fit_crowdlab, draws, features.matrix)
    return {name: compute_convex_frontier(curve) for name, curve in curves.items()}


def plot_curves(results: dict[str, tuple[float, dict[str, Curve]]], path: Path) -> None:
    columns = min(len(results), 3)
    rows = math.ceil(len(results) / columns)
    figure = Figure((4 * columns, 2.9 * rows + 0.8), layout="constrained")
    for position, (name, (target, curves)) in enumerate(results.items()):
        axes = figure.add_subplot(rows, columns, position + 1)
        draw_costs(axes, curves)
        axes.axhline(1 - target, color="black", linewidth=0.6)
        axes.set(title=name, xlim=(0, EXPERT_COST), ylim=(max(1 - 3 * target, 0), 1))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2 * columns)
    figure.supxlabel("Cost of an item, in votes")
    figure.supylabel("Accuracy; the thin line is the target")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+", help="a folder of sets, or single sets")
    parser.add_argument("--seeds", type=int, default=3, help="shuffles of each set; half as many of a large one")
    parser.add_argument("--plot", type=Path, help="where to save the plot")
    options = parser.parse_args()
    names, results, ratios = ("priced", "paper", *PEERS), {}, []
    print("| Set | Target error |", " | ".join(names), "| Best peer ÷ priced |\n|" + "---|" * (len(names) + 3))
    for recorded in (dataset for directory in options.sets for dataset in load_categorical_datasets(directory)):
        draws = shuffle_dataset(recorded, options.seeds)
        target = compute_halved_error(draws)
        results[recorded.name] = target, (curves := measure_curves(draws, target))
        costs = {name: interpolate_cost(curves[name], target) for name in names}
        ratios.append(min(costs[name] for name in PEERS) / costs["priced"])
        cells = " | ".join(f"{cost:.2f}" for cost in [*costs.values(), ratios[-1]])
        print(f"| {recorded.name} | {target:.1%} | {cells} |", flush=True)
        if options.plot:
            plot_curves(results, options.plot)
    if not ratios:
        raise SystemExit("No set there has single classes with gold and a vote for every item.")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst set {min(ratios):.2f}")


if __name__ == "__main__":
    main()
