"""HTML rendering. Pages have no scripts or external resources, and user text is escaped."""

import base64
import hashlib
import math
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from label_triage.atomic_write import replace_atomically
from label_triage.audit.claim_text import format_lower_bound, format_metric_name, format_target
from label_triage.reporting import advice, certificate, charts, model_text, progress
from label_triage.reporting.schemas import Overview


def render_template(template: str, **values: Any) -> str:
    """Render `template` with `values` as its context."""
    return _create_environment().get_template(template).render(values)


def write_report(overview: Overview, path: Path, *, certificate_only: bool = False) -> None:
    """Save the dashboard, without its controls, and the certificate as one file."""
    template = "certificate.html" if certificate_only else "overview.html"
    with replace_atomically(path) as temp_path:
        temp_path.write_text(render_template(template, overview=overview), encoding="utf-8")


@cache
def build_content_security_policy() -> str:
    """Return a policy that allows only the inline stylesheet, data: images and same-origin forms."""
    digest = base64.b64encode(hashlib.sha256(_read_stylesheet().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; form-action 'self'; base-uri 'none'"


@cache
def _read_stylesheet() -> str:
    return files(__package__).joinpath("templates/style.css").read_text(encoding="utf-8")


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # A page renders controls only if its context has a session's CSRF `token`.
    environment.globals.update(
        style=_read_stylesheet(),
        policy=build_content_security_policy(),
        advice=advice,
        certificate=certificate,
        charts=charts,
        model_text=model_text,
        progress=progress,
        token=None,
    )
    environment.filters.update(
        number=lambda value: f"{value:,.0f}",
        count=_format_count,
        percent=_format_percent,
        # Round bounds outward so that they stay valid.
        lower_bound=lambda fraction: "100%" if fraction == 1 else format_lower_bound(fraction),
        upper_bound=lambda fraction: _format_percent(math.ceil(round(fraction * 1000, 6)) / 1000),
        exact_percent=format_target,
        metric_name=format_metric_name,
        timestamp=lambda time: f"{datetime.fromtimestamp(time, UTC):%d %b %Y, %H:%M} UTC".lstrip("0"),
    )
    return environment


def _format_count(value: float, noun: str) -> str:
    return f"{value:,.0f} {noun}{'' if round(value) == 1 else 's'}"


def _format_percent(fraction: float, digits: int = 1) -> str:
    return (
        "100%"
        if fraction == 1
        else f"{min(fraction, 1 - 10 ** -(digits + 2)) if fraction < 1 else fraction:.{digits}%}"
    )
