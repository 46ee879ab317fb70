"""The retraining schedule of a replay. A live project retrains at least as often."""

import math

from label_triage.routing.engine import TrainedPolicy

GROWTH_RATE = 0.35  # relative increase in votes, or in expert answers, between two trainings
MIN_NEW_VOTES = 50  # between two trainings
MIN_NEW_ANSWERS = 20  # expert answers between two trainings
IDLE_GROWTH_RATE = 0.02  # replaces GROWTH_RATE when no vote is pending; less growth would change almost nothing


def count_until_training(model: TrainedPolicy, vote_count: int, answer_count: int) -> tuple[int, int]:
    """Return the further votes, and the further expert answers, either of which makes a training due."""
    summary = model.summary
    return (
        summary.votes + max(MIN_NEW_VOTES, math.ceil(GROWTH_RATE * summary.votes)) - vote_count,
        summary.expert_answers + max(MIN_NEW_ANSWERS, math.ceil(GROWTH_RATE * summary.expert_answers)) - answer_count,
    )


def is_training_due(model: TrainedPolicy, vote_count: int, answer_count: int, *, is_idle: bool) -> bool:
    """Return whether to retrain at these project totals. `is_idle` means that no vote is pending."""
    summary, factor = model.summary, 1 + IDLE_GROWTH_RATE
    has_grown = vote_count > factor * summary.votes or answer_count > factor * summary.expert_answers
    is_scheduled = min(count_until_training(model, vote_count, answer_count)) <= 0
    return is_scheduled or (is_idle and (model.has_deferred_tasks or has_grown))
