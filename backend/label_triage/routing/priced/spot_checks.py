"""Spot checks: expert answers on labels that would be accepted, without which overconfidence is never corrected.

They train the model and set a target's margin. Their probabilities are not recorded, so they give no bound. Under a
proof there are none, since its draws serve both purposes.
"""

import math

import numpy as np

from label_triage.routing.budget import compute_max_expert_tasks
from label_triage.routing.priced.hyperparameters import HYPERPARAMETERS
from label_triage.routing.random_streams import RandomStream
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Floats, Ints

FIXED_POINT_ITERATIONS = 20
MIN_ERROR_TARGET = 0.1  # labels; prevents division by zero
RISK_OFFSET = 1e-6  # prevents a sampling weight of zero


def compute_check_count(
    settings: Settings, task_count: int, accuracy: float, voted_share: float, decided_share: float
) -> int:
    """Return the cumulative number of checks that are due in a project with the projected `accuracy`.

    Checks for calibration scale with `voted_share`, the progress of the first pass. Checks for a target scale with
    `decided_share`, so that they sample labels that resemble the final ones. Both shares are in [0, 1].
    """
    size_term = math.sqrt(task_count) - math.sqrt(HYPERPARAMETERS.min_checked_project_size)
    count = voted_share * min(
        HYPERPARAMETERS.calibration_check_scale * size_term, HYPERPARAMETERS.max_calibration_checks
    )
    if settings.target_accuracy is not None:
        max_error_rate = 1 - settings.target_accuracy
        proximity = min((1 - accuracy) / max_error_rate / HYPERPARAMETERS.target_proximity, 1)
        exposure = proximity**HYPERPARAMETERS.target_proximity_exponent * math.sqrt(max_error_rate) * task_count
        target_count = max(HYPERPARAMETERS.target_check_scale * exposure ** (2 / 3) - settings.audit, 0)
        count = max(count, 0) / 2 + decided_share * target_count
    affordable_count = ((settings.budget or math.inf) - task_count) / settings.expert_cost
    capacity = min(compute_max_expert_tasks(settings, task_count), affordable_count)
    return round(min(count, HYPERPARAMETERS.max_check_share * capacity))


def sample_checks(
    count: int, task_ids: Ints, risk: Floats, is_candidate: Bools, error_price: float, settings: Settings
) -> Ints:
    """Return the indices of up to `count` candidates, by priority sampling with a power of `risk` as the weight."""
    exponent = HYPERPARAMETERS.target_risk_exponent
    if settings.target_accuracy is None:
        exponent = HYPERPARAMETERS.calibration_risk_exponent
        is_candidate = is_candidate & (risk * error_price > HYPERPARAMETERS.min_checked_loss * settings.expert_cost)
    indices = np.flatnonzero(is_candidate)
    uniform = RandomStream.SPOT_CHECKS.draw_uniform(settings.seed, task_ids[indices])
    keys = uniform / (risk[indices] + RISK_OFFSET) ** exponent
    return indices[np.argsort(keys, kind="stable")[: max(count, 0)]]


def compute_error_target(max_errors: float, ratio_shape: float, ratio_rate: float, scale: int) -> float:
    """Return the predicted error count x at which true errors are unlikely to exceed `max_errors`.

    The ratio of true to predicted errors has a Gamma posterior with mean r and variance v, and a task has at most
    `scale` errors. Solves r·x + margin_z_score·√(v·x² + scale·r·x) = max_errors.
    """
    ratio_mean, ratio_variance = ratio_shape / ratio_rate, ratio_shape / ratio_rate**2
    target = max_errors
    for _ in range(FIXED_POINT_ITERATIONS):
        predictive_std = math.sqrt(ratio_variance + scale * ratio_mean / max(target, MIN_ERROR_TARGET))
        target = max_errors / (ratio_mean + HYPERPARAMETERS.margin_z_score * predictive_std)
    return target
