"""The constants that plan a proof. They affect its cost, and never its validity."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hyperparameters:
    """Values marked "tuned" minimise the cost of a proof on the recorded datasets; the others are heuristic."""

    # The ratio of true to predicted errors
    error_ratio_prior_mean: float = 1.1  # at reference_risk
    reference_risk: float = 0.1
    log_ratio_prior_std: float = 0.3
    slope_prior_std: float = 0.25  # of the log ratio on the log risk
    residual_ratio_std: float = 0.1  # what no number of answers removes, since further votes change the labels
    accepted_error_share: float = 0.7  # of the allowed errors, which locates the labels that would be accepted

    # Levels. Once a level's allowance is used up, the next can raise the sampling rate, for earlier labels too.
    level_alpha_shares: tuple[float, ...] = (0.72, 0.14, 0.09, 0.05)  # tuned; one level costs the same on average
    level_growth: float = 1.5  # of the planned errors plus one

    auxiliary_alpha_weight: float = 0.1  # of the false positives behind a recall, against 1 for a target's own errors
    class_total_margin: float = 0.95  # of a class's projected size, which a new proof plans for
    restart_cost_share: float = 0.8  # of the remaining cost of the current proof, below which a new one replaces it
    max_planned_errors: int = 100  # drawn errors at the lowest level, which limits the time of a design


HYPERPARAMETERS = Hyperparameters()
