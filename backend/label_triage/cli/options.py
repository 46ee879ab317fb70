"""CLI options generated from the Settings fields, shared by `connect` and `replay`."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from label_triage.errors import TriageError
from label_triage.settings import CLASS_TARGET_FIELDS, LIVE_ONLY_FIELDS, ClassTargetEdits, Settings, format_flag

Command = Callable[..., None]
ProjectId = Annotated[int, typer.Argument(min=1, max=2**31, help="Project ID: the number after /projects/ in its URL.")]

MAIN_PANEL = "Targets, team and budget (the value 'default' resets a setting)"
MAIN_FIELDS = ("target_accuracy", *CLASS_TARGET_FIELDS, "experts", "annotators", "budget", "expert_cost")
OTHER_PANEL = "Other settings"
PAPER_PANEL = "The paper's parameters"
PAPER_FIELDS = ("bound", "kernel", "seed_fraction", "eta", "alpha", "beta")


def add_settings_options(live: bool) -> Callable[[Command], Command]:
    """Return a decorator that adds one option per setting, including LIVE_ONLY_FIELDS only if `live` is true.

    The command receives the supplied options as `changes`, in the format of `Settings.with_changes`.
    """
    other_names = [name for name in Settings.model_fields if name not in (*MAIN_FIELDS, *PAPER_FIELDS)]
    fields = {
        name: Settings.model_fields[name]
        for name in (*MAIN_FIELDS, *other_names, *PAPER_FIELDS)
        if live or name not in LIVE_ONLY_FIELDS
    }

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            raw_values = {name: arguments.pop(name) for name in fields}
            changes = {
                name: _parse_class_targets(name, value)
                if isinstance(value, list)
                else _parse_value(fields[name], value)
                for name, value in raw_values.items()
                if value is not None
            }
            command(changes=changes, **arguments)

        command_parameters = [
            parameter
            for parameter in inspect.signature(command, eval_str=True).parameters.values()
            if parameter.name != "changes"
        ]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in command_parameters] + [
            _build_option(*item) for item in fields.items()
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate_command


def _build_option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Return the option for `field`. Values stay strings, so that only Settings validates them."""
    choices = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
    value_type: Any = bool | None if field.annotation is bool else str | None
    metavar = "|".join(choices) or ("LIST" if field.default == () else "VALUE")
    if name in CLASS_TARGET_FIELDS:
        value_type, metavar = list[str] | None, "CLASS=VALUE"
    option = typer.Option(
        help=field.description,
        metavar=metavar,
        show_default=str(field.default) if field.default not in (None, (), {}) and name != "audit" else False,
        rich_help_panel=MAIN_PANEL if name in MAIN_FIELDS else PAPER_PANEL if name in PAPER_FIELDS else OTHER_PANEL,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type, option]
    )


def _parse_value(field: FieldInfo, raw_value: str | bool) -> Any:
    if raw_value == "default":
        return None
    if field.default == () and isinstance(raw_value, str):
        return tuple(part.strip() for part in raw_value.split(",") if part.strip())
    return raw_value


def _parse_class_targets(field_name: str, arguments: list[str]) -> ClassTargetEdits | dict[str, str]:
    """Return edits to the stored targets or, if `arguments` include "default", the targets that replace them."""
    values: dict[str, str | float | None] = {}
    for argument in arguments:
        class_name, _, value = argument.rpartition("=")  # a class name may contain "="
        if argument == "default":
            values.clear()
        elif class_name and value.strip():
            values.pop(class_name, None)
            values[class_name] = None if value.strip() == "default" else value.strip()
        else:
            flag = format_flag(field_name)
            raise TriageError(f"{flag} cannot be {argument!r}: expected CLASS=VALUE, such as {flag} spam=0.95.")
    if "default" in arguments:
        return {class_name: str(value) for class_name, value in values.items() if value is not None}
    return ClassTargetEdits(values)
