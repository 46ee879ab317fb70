"""Deciding, from the seed, whether the LLM's answers save more than they cost."""

from typing import NamedTuple

from label_triage.routing.summary import ModelSummary

MIN_TRAINED_FRACTION = 0.8  # of the seed's answers, that a training must have seen before its estimate is used


class Verdict(NamedTuple):
    """The result of the trial."""

    is_worthwhile: bool | None  # None while it is unknown
    reason: str


def evaluate_trial(
    summary: ModelSummary | None, seed_answer_count: int, tokens_per_task: float, task_count: int, token_price: float
) -> Verdict:
    """Compare the saving in `summary` with the price, in votes, of answering all `task_count` tasks."""
    if not seed_answer_count:
        return Verdict(False, "It has answered no seed task, so its saving cannot be estimated.")
    if summary is None or summary.task_count < MIN_TRAINED_FRACTION * seed_answer_count:
        return Verdict(None, "It continues if a training on the completed seed shows that it saves more than it costs.")
    if summary.saving is None:
        return Verdict(None, "The last training could not estimate its saving, so it labels the seed only.")
    cost = tokens_per_task * task_count * token_price
    comparison = (
        f"on all {task_count:,} tasks it would save about {max(summary.saving, 0):,.1f} votes and cost {cost:,.1f}, "
        f"at {tokens_per_task:,.0f} tokens a task."
    )
    if summary.saving > cost:
        return Verdict(True, f"It earns its price: {comparison}")
    return Verdict(False, f"It does not earn its price: {comparison}")
