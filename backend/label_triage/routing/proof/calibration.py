"""How far the model's predicted errors are off among the labels that would be accepted.

Experts mostly answer risky labels, and accepted labels are safer. So the ratio of true to predicted errors is
extrapolated by a Poisson regression with a Gaussian prior, and is less certain the further it is extrapolated:

    errors_i ~ Poisson(predicted_i · exp(a + b · log(predicted_i / reference_risk)))
"""

import numpy as np

from label_triage.routing.proof.hyperparameters import HYPERPARAMETERS
from label_triage.snapshot import Floats

NEWTON_STEP_COUNT = 12
MAX_NEWTON_STEP = 1.0  # per coefficient, since the exponential makes a long step diverge
MIN_PREDICTION = 1e-6  # keeps the logarithm finite


def fit_error_ratio(predicted: Floats, errors: Floats, candidates: Floats, max_errors: float) -> tuple[float, float]:
    """Return the shape and rate of a Gamma approximation to the posterior on the ratio.

    `predicted` and `errors` are those of the labels that experts have answered. The ratio refers to the safest of
    `candidates`, the other labels' predictions, up to a sum of `max_errors`. All are in tasks' worth of errors.
    """
    predicted, candidates = np.maximum(predicted, MIN_PREDICTION), np.sort(np.maximum(candidates, MIN_PREDICTION))
    design = np.stack([np.ones(len(predicted)), np.log(predicted / HYPERPARAMETERS.reference_risk)])
    mean = coefficients = np.array([np.log(HYPERPARAMETERS.error_ratio_prior_mean), 0])
    precision = np.diag(np.array([HYPERPARAMETERS.log_ratio_prior_std, HYPERPARAMETERS.slope_prior_std]) ** -2)
    for _ in range(NEWTON_STEP_COUNT):
        expected = predicted * np.exp(coefficients @ design)
        information = precision + (design * expected) @ design.T
        step = np.linalg.solve(information, design @ (errors - expected) - precision @ (coefficients - mean))
        coefficients = coefficients + step / max(np.abs(step).max() / MAX_NEWTON_STEP, 1)
    accepted = candidates[: np.searchsorted(np.cumsum(candidates), max_errors) + 1]
    log_risk = np.average(np.log(accepted / HYPERPARAMETERS.reference_risk), weights=accepted) if len(accepted) else 0
    point = np.array([1, log_risk])
    shape = 1 / (point @ np.linalg.solve(information, point) + HYPERPARAMETERS.residual_ratio_std**2)
    return float(shape), float(shape / np.exp(point @ coefficients))
