"""Comparing cached predictions with Label Studio's totals, since bulk imports and deletions set no `updated_at`."""

from collections.abc import Iterable

from label_triage.controller.task import Task
from label_triage.studio.hooks import ProjectModels
from label_triage.studio.predictions import count_model_predictions

PredictionIndex = dict[str, tuple[int, float]]
"""By model version: the prediction count and the latest creation time, which reveals a replacement of equal size."""


def build_stored_index(models: ProjectModels) -> PredictionIndex:
    """Return the index of the predictions in Label Studio."""
    counts = count_model_predictions(models)
    return {version: (count, models.versions[version].timestamp()) for version, count in counts.items()}


def build_cached_index(tasks: Iterable[Task]) -> PredictionIndex:
    """Return the index of the predictions of `tasks`."""
    index: PredictionIndex = {}
    for task in tasks:
        for prediction in task.predictions:
            count, latest_time = index.get(prediction.version, (0, 0.0))
            index[prediction.version] = count + 1, max(latest_time, prediction.created_time)
    return index
