"""The dashboard's advice on reaching the targets."""

from typing import Literal, NamedTuple

from label_triage.reporting import progress
from label_triage.reporting.schemas import Overview

FORECAST_MARGIN = 0.005  # a smaller expected shortfall is within the model's error


class Advice(NamedTuple):
    """One message of the accuracy card."""

    level: Literal["", "warn", "bad"]  # its CSS class
    text: str
    links_to_costs: bool = False
    audit_size: int | None = None  # the value of --audit that it recommends


def list_advice(overview: Overview) -> list[Advice]:
    """Return the messages to show, which never contradict the phase or each other."""
    audit, settings = overview.audit, overview.settings
    if (
        audit.verdict == "proved"
        or not settings.targets
        or progress.is_proof_blocked(overview)
        or not overview.allows_blind_audit
    ):
        return []
    if audit.verdict == "refuted" and not settings.requires_proof:
        return [Advice("bad", f"The labels fall short of the target. {_describe_repair(overview)}")]
    advice = list(filter(None, [_warn_of_forecast(overview)]))
    if settings.requires_proof:
        text = "Experts check labels drawn at random, and answer doubtful ones, until the target is proved."
        return advice or [Advice("", text)]
    if audit.verdict == "not yet proved" and audit.proof:
        advice.append(_recommend_audit_size(overview, audit.proof))
    elif audit.verdict == "not yet proved" and audit.proof == 0 and not advice:
        advice.append(Advice("", "The answers already planned are likely to prove the target."))
    return advice


def describe_missing_curve(overview: Overview) -> str:
    """Return why there is no chart of cost against accuracy."""
    if overview.settings.policy == "paper":
        return "The paper policy has no prices to vary. The priced policy shows what each level of accuracy would cost."
    return "Once the seed is labelled, this shows what each level of accuracy would cost."


def _describe_repair(overview: Overview) -> str:
    if overview.settings.policy == "paper":
        return "The paper policy does not reopen labels: the priced policy does."
    return (
        "Empty the audit size in the settings (--audit default), and triage repairs the labels and proves the target."
    )


def _warn_of_forecast(overview: Overview) -> Advice | None:
    training, target = overview.service_status.training, overview.settings.target_accuracy
    expected = training.summary.expected if training else None
    if target is None or expected is None or expected.accuracy >= target - FORECAST_MARGIN:
        return None
    text = f"Under the present settings the model expects to end at about {expected.accuracy:.1%}, short of the target."
    return Advice("warn", text, links_to_costs=True)


def _recommend_audit_size(overview: Overview, answer_count: int) -> Advice:
    audit, settings = overview.audit, overview.settings
    allowed_errors = (1 - (settings.target_accuracy or 0)) * overview.task_count
    prefix = "The sample hints at a shortfall. " if audit.wrong * audit.crowd > allowed_errors * audit.checked else ""
    answers = f"{answer_count:,} more expert answer{'s' * (answer_count != 1)}{'' if audit.full else ' than planned'}"
    cost = settings.compute_cost(0, answer_count)
    text = f"{prefix}A proof would likely take {answers}, at a price of {cost:,.0f} in votes."
    return Advice("", text, audit_size=audit.proof_audit)
