"""The paper's experiment on a dataset: the crowd's accuracy on the items that are predicted to be easy and hard."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from label_triage.features import Features, ProgressCallback
from label_triage.model.difficulty.cross_validation import forecast_difficulty
from label_triage.replay.baselines import aggregate_votes, compute_optkg_ranks
from label_triage.replay.dataset import Dataset
from label_triage.replay.result import build_reference
from label_triage.routing.paper.hyperparameters import PAPER_SEED_FRACTION, PAPER_VOTE_COUNT
from label_triage.routing.paper.thresholds import TruncatedBeta
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Floats

ETA_GRID = (0.1, 0.15, 0.2, 0.25, 0.3)  # difficulty thresholds η
DEFAULT_ETA = 0.2
SEED_FRACTION_GRID = (0.1, 0.2, 0.3, 0.4)  # γ
MAX_ITEMS_PER_RUN = 1500  # resampled in each run; the paper's dataset has 1,495


@dataclass(frozen=True)
class ExperimentResult:
    """The parameters and the measurements of all runs."""

    votes_per_item: int  # N
    seed_fraction: float  # the fixed γ while η varies
    eta: float  # the fixed η while γ varies
    seed_difficulty: Floats  # d̂ of the first run's seed items
    distribution: TruncatedBeta  # fitted to `seed_difficulty`
    runs: pd.DataFrame  # one row per run, η and γ


def switch_policy(settings: Settings, policy: str) -> Settings:
    """Return `settings` under `policy`. A vote count or seed fraction that was given for another policy is reset."""
    if settings.policy == policy:
        return settings
    return settings.with_changes(policy=policy, votes=None, seed_fraction=None)


def run_experiment(
    dataset: Dataset, features: Features, settings: Settings, run_count: int, progress: ProgressCallback
) -> ExperimentResult:
    """Run the experiment `run_count` times, each with shuffled votes and a new seed sample.

    As in the paper, the predicted difficulty is used whatever its cross-validated AUC.
    """
    reference_answers, is_scored = build_reference(dataset), dataset.get_scored_mask()
    settings = switch_policy(settings, "paper")
    votes_per_item = min(settings.votes or PAPER_VOTE_COUNT, int(dataset.count_votes().max()))
    fixed_eta = DEFAULT_ETA if settings.eta is None else settings.eta
    fixed_fraction = settings.seed_fraction or PAPER_SEED_FRACTION
    grid = {(eta, fixed_fraction) for eta in ETA_GRID} | {(fixed_eta, fraction) for fraction in SEED_FRACTION_GRID}
    rows, seed_difficulties = [], []
    for run in range(run_count):
        rng = np.random.default_rng([settings.seed, run])
        if run == 0 or dataset.schema.classes is not None:  # aggregating structured answers is too slow to repeat
            shuffled = dataset.shuffle_votes(int(rng.integers(2**32)), 3 * votes_per_item)
            crowd = aggregate_votes(
                shuffled.select_votes(shuffled.compute_vote_ranks() < votes_per_item), reference_answers
            )
        baseline_accuracies = {"majority": _compute_accuracy(crowd.is_correct, is_scored), "optkg": np.nan}
        if dataset.schema.classes is not None:
            optkg_dataset = shuffled.select_votes(compute_optkg_ranks(shuffled) < crowd.vote_counts.sum())
            baseline_accuracies["optkg"] = _compute_accuracy(
                aggregate_votes(optkg_dataset, reference_answers).is_correct, is_scored
            )
        items = rng.permutation(len(dataset))[:MAX_ITEMS_PER_RUN]
        observed_difficulty = np.minimum(crowd.difficulty[items], 0.5)
        is_correct, matrix = crowd.is_correct[items], features.matrix[items]
        for eta, seed_fraction in sorted(grid):
            seed_size = max(round(seed_fraction * len(items)), 1)
            seed_rows = np.flatnonzero(crowd.vote_counts[items][:seed_size] >= min(votes_per_item, 2))
            seed_labels = None if crowd.majority_class is None else crowd.majority_class[items[seed_rows]]
            seed_difficulty = observed_difficulty[seed_rows]
            prediction = forecast_difficulty(
                matrix, seed_rows, seed_difficulty, seed_labels, eta, settings.kernel, settings.alpha, settings.beta
            )
            difficulty = (observed_difficulty if prediction is None else prediction.difficulty).copy()
            difficulty[seed_rows] = seed_difficulty
            is_easy = difficulty <= eta + 1e-9
            rows.append(
                {
                    "run": run,
                    "eta": eta,
                    "seed_fraction": seed_fraction,
                    "easy_share": is_easy.mean(),
                    "easy_accuracy": _compute_accuracy(is_correct, is_easy & is_scored[items]),
                    "hard_accuracy": _compute_accuracy(is_correct, ~is_easy & is_scored[items]),
                    **baseline_accuracies,
                    "auc": np.nan if prediction is None else prediction.auc,
                }
            )
            if seed_fraction == fixed_fraction:
                seed_difficulties.append(seed_difficulty)
        progress(run + 1, run_count)
    distribution = TruncatedBeta.fit(seed_difficulties[0], votes_per_item)
    return ExperimentResult(
        votes_per_item, fixed_fraction, fixed_eta, seed_difficulties[0], distribution, pd.DataFrame(rows)
    )


def _compute_accuracy(is_correct: Bools, mask: Bools) -> float:
    return float(is_correct[mask].mean()) if mask.any() else np.nan
