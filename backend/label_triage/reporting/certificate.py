"""The certificate's data: the labels' digest, the sample's errors, and each bound's formula."""

import hashlib
import json
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from label_triage.audit.results import Claim, ErrorBound
from label_triage.reporting.final_labels import LabeledTask

ALPHA_DIGITS = 6  # significant digits


class Calculation(NamedTuple):
    """One error bound, in a form that a reader can check."""

    title: str
    bound: ErrorBound
    inputs: list[tuple[str, str]]  # description and value
    formula: str


def compute_labels_digest(labeled_tasks: Sequence[LabeledTask]) -> str:
    """Return the SHA-256 of the [task id, label] pairs as JSON. docs/export.md reproduces it from an export."""
    pairs = [[labeled.task.id, labeled.label] for labeled in labeled_tasks if labeled.label is not None]
    return hashlib.sha256(json.dumps(pairs, sort_keys=True).encode()).hexdigest()


def list_calculations(claim: Claim) -> list[Calculation]:
    """Return the calculation of each of the claim's bounds."""
    return [
        Calculation(format_error_name(bound), bound, _list_inputs(bound), _format_bound_formula(bound))
        for bound in claim.bounds
    ]


def format_error_name(bound: ErrorBound) -> str:
    """Return the name of the errors that `bound` counts."""
    if bound.class_name is None:
        return "Wrong labels"
    return f"False {'negatives' if bound.metric == 'recall' else 'positives'} of {bound.class_name}"


def format_claim_formula(claim: Claim) -> str:
    """Return the expression that gives `claim.lower` from its bounds."""
    correct_text = f"{claim.total} − {min(claim.bounds[-1].max_errors, claim.total)}"
    if claim.metric == "recall":
        return f"({correct_text}) / ({correct_text} + {claim.bounds[0].max_errors})"
    return f"({correct_text}) / {claim.total}"


def _format_alpha(alpha: float) -> str:
    """Round up: a negative binomial's alpha is a tail probability, and any lower value gives the next quantile."""
    return f"{Context(ALPHA_DIGITS, ROUND_CEILING).create_decimal(f'{alpha:.12g}').normalize():f}"


def _list_inputs(bound: ErrorBound) -> list[tuple[str, str]]:
    uncovered = ("Possible errors that no sample covers, all counted", f"{bound.uncovered:,}")
    if bound.method == "census":
        return [(uncovered[0], f"{bound.covered + bound.uncovered:,}")]
    optional_inputs = {
        "Labels that the sample was drawn from": bound.population,
        "Probability that a label is drawn": bound.sampling_rate,
        "Most errors counted in one task": bound.scale,
        "The martingale’s parameter λ": bound.tilt,
    }
    return [
        *((name, str(value)) for name, value in optional_inputs.items() if value is not None),
        ("Labels drawn", f"{bound.sample_size:,}"),
        ("Errors in them", f"{bound.sample_errors:,}"),
        *([("Errors that experts have corrected", f"{bound.corrected_errors:,}")] if bound.population else []),
        ("Tail probability α", _format_alpha(bound.alpha)),
        ("Possible errors that the sample covers", f"{bound.covered:,}"),
        uncovered,
    ]


def _format_bound_formula(bound: ErrorBound) -> str:
    """Return a Python expression for `bound.max_errors`, with names from `math` and `scipy.stats`."""
    alpha, rate, error_count = _format_alpha(bound.alpha), bound.sampling_rate, bound.sample_errors
    match bound.method:
        case "census":
            return str(bound.max_errors)
        case "negative binomial":
            limit = f"nbinom.isf({alpha}, {error_count} + 1, {rate})"
        case "martingale":
            factor = f"(1 - (1 - {rate}) * exp({bound.tilt})) / {rate}"
            limit = f"floor(-({bound.scale} * log({alpha}) + {error_count} * log({factor})) / {bound.tilt})"
        case "hypergeometric":
            probability = (
                f"hypergeom.cdf({error_count}, {bound.population}, range({bound.population} + 1), {bound.sample_size})"
            )
            limit = f"sum({probability} > {alpha}) - 1 - {bound.corrected_errors}"
            limit = limit if bound.scale is None else f"({limit}) * {bound.scale}"
    return f"min({bound.covered}, {limit}) + {bound.uncovered}"
