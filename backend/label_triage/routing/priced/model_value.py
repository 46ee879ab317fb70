"""What the project's stored predictions are worth to the priced policy."""

from dataclasses import replace

import numpy as np

from label_triage.model.base import CrowdModel, Prediction, TrainedCrowdModel, select_tasks, subsample_evenly
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.priced.transitions import RiskTransitionModel
from label_triage.routing.priced.value_function import ActionSpace, ValueFunction
from label_triage.routing.summary import ModelSummary, Summary
from label_triage.settings import Settings
from label_triage.snapshot import Floats, Snapshot, is_terminal


def predict_acceptable(model: CrowdModel, snapshot: Snapshot, loss: Floats | None, min_votes: int) -> Prediction:
    """Return the model's prediction, with no label for a task that has no vote unless `min_votes` is 0."""
    prediction = model.predict(snapshot, loss)
    is_withheld = (snapshot.count_votes() == 0) & ~np.isnan(prediction.confidence)
    if not min_votes or not is_withheld.any():
        return prediction
    return replace(
        prediction,
        label=[None if withheld else label for label, withheld in zip(prediction.label, is_withheld, strict=True)],
        confidence=np.where(is_withheld, np.nan, prediction.confidence),
        risk=np.where(is_withheld, np.nan, prediction.risk),
    )


def summarize_models(
    summary: Summary,
    snapshot: Snapshot,
    model: TrainedCrowdModel,
    loss: Floats | None,
    value_function: ValueFunction,
    transition_model: RiskTransitionModel,
    settings: Settings,
) -> Summary:
    """Return `summary` with each prediction version's accuracy and saving, and the annotators' copy rates.

    A saving is the fall in a new task's expected cost, errors at their price included, times the number of tasks. The
    versions share it in proportion to their weights.
    """
    summary = summary.model_copy(update={"copy_rates": tuple(model.get_copy_rates().items())})
    if (votes := snapshot.model_votes) is None or not len(votes.task_ids):
        return summary
    has_model_vote = np.isin(snapshot.ids, votes.task_ids)
    indices = subsample_evenly(np.flatnonzero(has_model_vote), HYPERPARAMETERS.max_traced_tasks)
    zeros = np.zeros_like(indices)
    available = (snapshot.available_annotators + snapshot.count_votes())[indices]
    new_tasks = replace(select_tasks(snapshot, indices, zeros), available_annotators=available, reversal_counts=zeros)

    def compute_task_cost(crowd_model: CrowdModel, min_votes: int) -> float:
        prediction = predict_acceptable(crowd_model, new_tasks, loss, min_votes)
        totals = ActionSpace.from_snapshot(new_tasks, prediction, transition_model, zeros > 0).select_actions(
            value_function
        )[1]
        return float(value_function.prices.compute_loss(totals)[:, 0].mean())

    cost, baseline = compute_task_cost(model, settings.min_votes), model.remove_model_votes()
    saving = None if baseline is None else max(compute_task_cost(baseline, 1) - cost, 0) * len(snapshot)
    unvoted_count = int((has_model_vote & (snapshot.count_votes() == 0) & ~is_terminal(snapshot.route)).sum())
    models = tuple(
        ModelSummary(
            name=name,
            task_count=int((votes.model == index).sum()),
            accuracy=quality.accuracy,
            class_accuracy=quality.class_accuracy,
            saving=None if saving is None else saving * quality.weight_share,
        )
        for index, (name, quality) in enumerate(zip(votes.names, model.get_model_qualities(snapshot), strict=True))
    )
    zero_vote_saving = max(cost - compute_task_cost(model, 0), 0) * unvoted_count if settings.min_votes else None
    return summary.model_copy(update={"models": models, "zero_vote_saving": zero_vote_saving})
