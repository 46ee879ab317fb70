"""Claims as text, for `status`, `replay` and the dashboard."""

import math

from label_triage.audit.results import Audit, Claim


def get_reportable_bound(audit: Audit, claim: Claim | None = None) -> float | None:
    """Return the lower bound of `claim`, or of the accuracy, or None if it merely counts every crowd label as wrong."""
    claim = claim or next(iter(audit.claims), None)
    if claim is None or claim.lower is None:
        return None
    is_sampled = audit.checked and claim.bounds[0].method != "census"
    return claim.lower if is_sampled or claim.verdict == "proved" or claim.lower >= (claim.target or 1) else None


def format_lower_bound(value: float, digits: int = 1) -> str:
    """Return `value` as a percentage with `digits` decimals, rounded down so that it remains a lower bound."""
    scale = 10 ** (digits + 2)
    return f"{math.floor(value * scale + 1e-9) / scale:.{digits}%}"


def format_target(value: float) -> str:
    """Return `value` as a percentage, with as many decimals as it has."""
    return f"{value * 100:.10g}%"


def format_metric_name(claim: Claim) -> str:
    """Return the metric as users read it, such as "recall of spam"."""
    return claim.metric if claim.class_name is None else f"{claim.metric} of {claim.class_name}"


def format_claim(audit: Audit, claim: Claim) -> str:
    """Return the bound and the verdict of `claim` as one line."""
    lower = get_reportable_bound(audit, claim)
    bound_text = "has no bound yet" if lower is None else f"at least {format_lower_bound(lower)}"
    verdict_suffix = "" if claim.target is None else f"; the target of {format_target(claim.target)} is {claim.verdict}"
    return f"{format_metric_name(claim)} {bound_text}{verdict_suffix}"
