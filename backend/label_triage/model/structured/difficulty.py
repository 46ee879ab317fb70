"""Leave-one-out linear ridge regression of disagreement on task content."""

import numpy as np

from label_triage.features import Features
from label_triage.snapshot import Floats

MIN_TRAINING_ROWS = 30  # tasks needed for training
MAX_TRAINING_ROWS = 4000  # bounds the training time
PENALTIES = (0.3, 1, 3, 10, 30, 100, 1e4)  # rows have a mean squared norm of 1


def predict_disagreement(features: Features | None, observed: Floats, project_mean: float) -> Floats:
    """Return each task's predicted disagreement, centred on `project_mean`. `observed` is NaN where unknown.

    A task's own observation is left out of its prediction, since its votes are counted separately.
    """
    rows = np.flatnonzero(~np.isnan(observed))
    if features is None or not features.matrix.shape[1] or len(rows) < MIN_TRAINING_ROWS:
        return np.full(len(observed), project_mean)
    rows = rows[:: len(rows) // MAX_TRAINING_ROWS + 1]
    content, target = features.matrix[rows], observed[rows] - observed[rows].mean()
    centre = content.mean(axis=0)
    content = content - centre
    eigenvalues, eigenvectors = np.linalg.eigh(content.T @ content)  # several times faster than an SVD
    singular_values, right = np.sqrt(eigenvalues[eigenvalues > 1e-4]), eigenvectors[:, eigenvalues > 1e-4].T
    left = content @ right.T / singular_values
    projections = left.T @ target

    def predict_held_out(penalty: float) -> Floats:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        leverage = left**2 @ shrinkage + 1 / len(rows)
        prediction: Floats = target - (target - left @ (shrinkage * projections)) / (1 - leverage)
        return prediction

    penalty = min(PENALTIES, key=lambda penalty: float(np.square(predict_held_out(penalty) - target).sum()))
    coefficients = (right.T @ (singular_values / (singular_values**2 + penalty) * projections)).astype(np.float32)
    prediction: Floats = (features.matrix @ coefficients - centre @ coefficients).astype(np.float64)
    prediction[rows] = predict_held_out(penalty) + target / (
        len(rows) - 1
    )  # removes the leave-one-out bias of the mean
    return np.clip(project_mean + prediction, project_mean / 4, 0.95)
