"""The forecast evaluation and the notes in the priced policy's summary."""

from collections.abc import Iterator

import numpy as np

from label_triage.features import Features
from label_triage.model.base import CrowdModel, select_tasks, subsample_evenly
from label_triage.model.difficulty.evaluation import MIN_TASK_COUNT, evaluate_forecast
from label_triage.routing.budget import compute_max_expert_tasks
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.summary import ForecastCheck, Projection
from label_triage.settings import Settings
from label_triage.snapshot import Snapshot


def check_seed_forecast(snapshot: Snapshot, model: CrowdModel, features: Features | None) -> ForecastCheck | None:
    """Compare the seed's difficulty as predicted with no vote against its observed disagreement."""
    counts = snapshot.count_votes()
    indices = subsample_evenly(
        np.flatnonzero(snapshot.is_seed & (counts > 1)), HYPERPARAMETERS.max_forecast_check_tasks
    )
    if features is None or not features.matrix.shape[1] or len(indices) < MIN_TASK_COUNT:
        return None
    observed = model.compute_disagreement(select_tasks(snapshot, indices, counts[indices]))
    if np.ptp(observed) == 0:
        return None
    predicted = model.predict(select_tasks(snapshot, indices, np.zeros_like(indices))).difficulty
    auc, is_significant = evaluate_forecast(predicted, observed)
    return ForecastCheck(beats_chance=is_significant, auc=auc, tasks=len(indices))


def generate_notes(
    settings: Settings,
    task_count: int,
    projection: Projection,
    *,
    is_budget_binding: bool,
    is_calibrated: bool,
    is_tightened: bool,
) -> Iterator[str]:
    """Yield the notes for the user. `is_budget_binding` means that the budget has lowered the error price."""
    if not is_calibrated:
        yield "Experts have checked too few labels so far, so confidence is a cautious estimate."
    if settings.requires_proof:
        return
    if is_tightened:
        yield "The audit found too many errors, so routing is stricter and the least certain labels were reopened."
    target, accuracy_text = settings.target_accuracy, f"about {projection.accuracy:.1%}"
    binding_count = HYPERPARAMETERS.binding_share_threshold * compute_max_expert_tasks(settings, task_count) - 1
    if target is None or projection.accuracy >= target:
        if is_budget_binding and target is None:
            yield f"To keep to the budget, labels are accepted on less evidence. Expect an accuracy of {accuracy_text}."
    elif is_budget_binding:
        yield f"The budget is too small for an accuracy of {target:.1%}: it buys {accuracy_text}. Raise --budget."
    elif projection.experts > binding_count and settings.crowd_share is not None:
        yield (
            f"An accuracy of {target:.1%} and a crowd share of {settings.crowd_share:.0%} cannot both be met: "
            f"that share gives {accuracy_text}. Lower --crowd-share or --target-accuracy."
        )
