"""Conversion between Settings and the dashboard's settings form."""

import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from label_triage.errors import TriageError
from label_triage.settings import CLASS_TARGET_FIELDS, Settings

MAX_LISTED_CLASSES = 8  # in a help text

# (label, help text) of the commonly used settings. Other fields use their name and CLI help text.
_MAIN_FIELDS = {
    "target_accuracy": (
        "Target accuracy (%)",
        "Triage delivers and proves this share of right labels, at the lowest cost.",
    ),
    "target_recall": ("Target recall (%)", "The share of a class to find. One CLASS=95 a line."),
    "target_precision": (
        "Target precision (%)",
        "The share of a class’s labels that must be right. One CLASS=90 a line.",
    ),
    "audit": (
        "Audit size",
        "Leave it empty, and a target gets the blind checks that prove it. "
        "A number fixes their count, which may prove less; 0 turns the audit off.",
    ),
    "budget": ("Budget", "The most to spend in all, in votes."),
    "expert_cost": ("Price of an expert’s answer", "In votes: 10 means that it costs as much as ten crowd votes."),
    "error_cost": ("Price of a wrong label", "In votes. Higher buys more care. A target accuracy takes its place."),
    "crowd_share": ("Crowd’s share (%)", "The share of tasks to leave with the crowd, which caps the experts’ load."),
    "experts": ("Experts", "Emails, with commas between. With none, anyone who did not vote on a task is one."),
}
_PERCENT_FIELDS = ("target_accuracy", "crowd_share")
_EDITABLE_FIELDS = [
    *_MAIN_FIELDS,
    *(name for name in Settings.model_fields if name not in (*_MAIN_FIELDS, "paused", "excluded")),
]


@dataclass(frozen=True)
class FormField:
    """One input of the settings form."""

    name: str
    label: str
    help: str
    main: bool
    choices: tuple[str, ...]
    is_multiline: bool
    default: str
    initial_value: str  # when the form was opened
    value: str


def build_fields(settings: Settings, class_names: Sequence[str], submitted: Mapping[str, str]) -> list[FormField]:
    """Return the form's fields, keeping `submitted` values. `audit` is empty unless it was set."""
    values = dict(settings) | ({} if "audit" in settings.model_fields_set else {"audit": None})
    defaults = dict(Settings()) | {"audit": "automatic"}
    form_fields = []
    for name in _EDITABLE_FIELDS:
        if name in CLASS_TARGET_FIELDS and not class_names and not values[name]:
            continue
        field_info = Settings.model_fields[name]
        label, text = _MAIN_FIELDS.get(name, (name.replace("_", " ").capitalize(), field_info.description or ""))
        if name in CLASS_TARGET_FIELDS:
            suffix = "…" if len(class_names) > MAX_LISTED_CLASSES else "."
            text += f" Classes: {', '.join(class_names[:MAX_LISTED_CLASSES])}{suffix}"
        choices = (
            typing.get_args(field_info.annotation) if typing.get_origin(field_info.annotation) is typing.Literal else ()
        )
        initial_value = submitted.get(f"was.{name}", _format_value(name, values[name]))
        choices = ("no", "yes") if field_info.annotation is bool else choices
        form_fields.append(
            FormField(
                name,
                label,
                text,
                name in _MAIN_FIELDS,
                choices,
                name in CLASS_TARGET_FIELDS,
                _format_value(name, defaults[name]),
                initial_value,
                submitted.get(name, initial_value),
            )
        )
    return form_fields


def parse_changes(submitted: Mapping[str, str]) -> dict[str, Any]:
    """Return only the edited fields, so that a stale form does not revert a concurrent change."""
    edited_names = [
        name
        for name in _EDITABLE_FIELDS
        if name in submitted and _is_edited(submitted[name], submitted.get(f"was.{name}"))
    ]
    return {name: _parse_value(name, submitted[name].strip()) for name in edited_names}


def _is_edited(text: str, initial_text: str | None) -> bool:
    return initial_text is None or text.splitlines() != initial_text.splitlines()  # browsers submit CRLF


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{class_name}={target * 100:.12g}" for class_name, target in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ", ".join(value)
    if isinstance(value, float):
        return f"{value * 100 if name in _PERCENT_FIELDS else value:.12g}"
    return "" if value is None else str(value)


def _parse_value(name: str, text: str) -> Any:
    default = Settings.model_fields[name].default
    if not text:
        return None
    if default == ():
        return tuple(filter(None, map(str.strip, text.split(","))))
    if name in CLASS_TARGET_FIELDS:
        return dict(_parse_class_target(name, line) for line in text.splitlines() if line.strip())
    return _parse_percent(name, text) if name in _PERCENT_FIELDS else text


def _parse_class_target(name: str, line: str) -> tuple[str, float]:
    class_name, _, text = line.rpartition("=")
    if not class_name.strip():
        raise TriageError(f"{_MAIN_FIELDS[name][0]} cannot be {line!r}: give CLASS=PERCENT, such as spam=95.")
    return class_name.strip(), _parse_percent(name, text.strip())


def _parse_percent(name: str, text: str) -> float:
    is_target = name.startswith("target_")
    with suppress(ValueError):
        percent = float(text.removesuffix("%").replace(",", "."))
        # Excludes 0.95, which is intended as 95% but would silently set 0.95%.
        if 1 <= percent < 100 or (percent in (0, 100) and not is_target):
            return round(percent / 100, 12)
    limit_text = "below 100" if is_target else "up to 100"
    raise TriageError(f"{_MAIN_FIELDS[name][0]} cannot be {text!r}: give a percentage {limit_text}, such as 95.")
