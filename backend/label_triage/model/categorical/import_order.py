"""What a task's index in the import order predicts.

Tasks are served by id, so the voted tasks are a prefix plus the random seed. If the import was sorted, the prefix
misrepresents the rest. The index is the variable that selects the sample, so conditioning on it removes that bias.
"""

import numpy as np

from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.snapshot import Floats


def predict_from_order(target: Floats, weight: Floats, default: Floats) -> Floats | None:
    """Return each task's local mean of `target` without its own value, or None if the order does not predict it.

    `target` has shape (outputs, tasks), and `weight` is 1 for an observed task and 0 for any other. The mean is shrunk
    toward `default`, of shape (outputs, 1). The bandwidth is the one with the least squared error.
    """
    rows = np.flatnonzero(weight)
    if len(rows) < 2:
        return None
    centred = (target - target[:, rows].mean(axis=1, keepdims=True)) * weight
    observed = centred[:, rows]
    covariance_norm = np.linalg.norm(observed @ observed.T) / len(rows)

    def compute_z_score(bandwidth: int) -> float:
        # Under a random order, the sum over pairs of kernel * product has mean 0 and this variance.
        variance = 2 * covariance_norm**2 * (weight @ _sum_neighbours(weight, bandwidth / 2))
        return float((centred * _sum_neighbours(centred, bandwidth)).sum() / np.sqrt(variance + 1e-12))

    if max(map(compute_z_score, HYPERPARAMS.order_bandwidths)) < HYPERPARAMS.order_min_z_score:
        return None

    def compute_local_mean(bandwidth: int) -> Floats:
        total = _sum_neighbours(target * weight, bandwidth) + HYPERPARAMS.order_prior_strength * default
        return total / (_sum_neighbours(weight, bandwidth) + HYPERPARAMS.order_prior_strength)

    return min(
        map(compute_local_mean, HYPERPARAMS.order_bandwidths), key=lambda mean: np.square(mean - target)[:, rows].sum()
    )


def _sum_neighbours(values: Floats, bandwidth: float) -> Floats:
    """Sum values[..., j] * exp(-|i - j| / bandwidth) over j != i, in linear time."""
    from scipy.signal import lfilter  # takes most of a second to import, and only a sorted import needs it

    decay = np.exp(-1 / bandwidth)
    before, after = (lfilter([0, decay], [1, -decay], series) for series in (values, values[..., ::-1]))
    return np.asarray(before + after[..., ::-1])
