"""Converts recorded predictions to model votes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from label_triage.questions import Answer
from label_triage.snapshot import NO_ANSWER, Ints, ModelVotes

DEFAULT_MODEL_NAME = "model"


class Prediction(NamedTuple):
    """One recorded prediction."""

    item_index: int
    model_name: str
    answer: Answer | None  # None if the model's output is not an answer to the question
    score: float = math.nan


def index_predictions(predictions: Sequence[Prediction], answer_indices: Ints) -> ModelVotes | None:
    """Return each model's last valid prediction on each item, or None if there is none.

    `answer_indices` has one entry per prediction.
    """
    row_by_key = {
        (prediction.item_index, prediction.model_name): row
        for row, prediction in enumerate(predictions)
        if answer_indices[row] != NO_ANSWER
    }
    if not row_by_key:
        return None
    keys = sorted(row_by_key)
    rows = [row_by_key[key] for key in keys]
    names, model_indices = np.unique([name for _, name in keys], return_inverse=True)
    return ModelVotes(
        names=tuple(names.tolist()),
        task_ids=np.array([item_index + 1 for item_index, _ in keys], np.int64),
        model=model_indices,
        answer=answer_indices[rows],
        score=np.array([predictions[row].score for row in rows], np.float64),
    )


def format_prediction_notes(predictions: Sequence[Prediction]) -> list[str]:
    """Return one note for each model that has predictions with no valid answer."""
    invalid_counts = Counter(prediction.model_name for prediction in predictions if prediction.answer is None)
    return [
        f"Ignored {count:,} predictions of {name[:60]} that do not answer the question."
        for name, count in sorted(invalid_counts.items())
    ]
