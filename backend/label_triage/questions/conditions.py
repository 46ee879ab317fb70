"""Visibility conditions: questions that are displayed only after a particular choice."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from label_triage.questions.config import Tag
from label_triage.questions.options import OptionTree


@dataclass(frozen=True)
class Condition:
    """One `visibleWhen` attribute, on a control or on an ancestor View."""

    controls: tuple[str, ...]
    options: frozenset[str]  # values and aliases; empty if any option satisfies the condition
    requires_selection: bool

    def is_satisfied(self, selections: Mapping[str, Any]) -> bool:
        """Evaluate the condition. `selections` maps each answered choice control to its answer or stored value."""
        names = {name for control in self.controls for name in _iter_option_names(selections.get(control))}
        return bool(names & self.options if self.options else names) == self.requires_selection


def parse_conditions(tags: tuple[Tag, ...], choice_controls: Mapping[str, Tag]) -> tuple[Condition, ...]:
    """Return the conditions on a control. `tags` are its ancestors followed by the control itself.

    Conditions on the selected region are ignored, because they hide no answer.
    """
    conditions = []
    for tag in tags:
        visible_when, choice_values = tag.get("visiblewhen"), tag.get("whenchoicevalue")
        if visible_when in ("choice-selected", "choice-unselected") or (choice_values and not visible_when):
            control_name = tag.get("whentagname")
            controls = (
                (control_name,) if control_name else tuple(name for name in choice_controls if name != tags[-1].name)
            )
            options = {value for value in choice_values.split(",") if value}
            options |= {
                OptionTree(choice_controls[control]).get_stored_name(value)
                for control in controls
                if control in choice_controls
                for value in options
            }
            conditions.append(Condition(controls, frozenset(options), visible_when != "choice-unselected"))
    return tuple(conditions)


def _iter_option_names(selections: Any) -> Iterator[str]:
    if isinstance(selections, dict):
        selections = [
            option for answer in selections.values() for option in (answer if isinstance(answer, list) else [answer])
        ]
    for option in selections if isinstance(selections, list) else [selections]:
        name = option[-1] if isinstance(option, list) and option else option
        if isinstance(name, str):
            yield name
