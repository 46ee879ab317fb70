"""The significance test for a difficulty forecast."""

import numpy as np
from scipy.special import ndtr

from label_triage.snapshot import Floats

MIN_TASK_COUNT = 20  # tasks needed to fit or to evaluate a forecast
SIGNIFICANCE_LEVEL = 0.01  # one-sided; low, because the tested forecast is the best of several
MIN_AUC = 0.6  # on a large seed, a forecast can be significant and still too weak to justify expert costs


def evaluate_forecast(predicted: Floats, observed: Floats) -> tuple[float, bool]:
    """Return the AUC of `predicted` for the upper against the lower half of `observed`, and whether it is significant.

    Both arrays have shape (tasks,), and `observed` must not be constant. The test is the Mann-Whitney U test in its
    normal approximation, without tie correction.
    """
    thresholds = np.unique(observed)[:-1]
    imbalance = np.abs(np.searchsorted(np.sort(observed), thresholds, "right") - len(observed) / 2)
    is_hard = observed > thresholds[imbalance.argmin()]
    easy, hard = np.sort(predicted[~is_hard]), predicted[is_hard]
    pair_count = len(easy) * len(hard)
    auc = float((np.searchsorted(easy, hard, "left") + np.searchsorted(easy, hard, "right")).sum() / 2 / pair_count)
    standard_error = np.sqrt((len(observed) + 1) / 12 / pair_count)
    return auc, bool(ndtr((0.5 - auc) / standard_error) < SIGNIFICANCE_LEVEL and auc >= MIN_AUC)
