"""The options of a control: static ones from the config, and dynamic ones from task data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from label_triage.questions.base import ParseContext
from label_triage.questions.config import MAX_DEPTH, VARIABLE_PATTERN, Tag, TaskData, resolve_template

OptionPath = tuple[str, ...]


@dataclass
class _Node:
    stored_name: str = ""  # the name that results store: the alias if there is one, otherwise the value
    children: dict[str, _Node] = field(default_factory=dict)  # by alias and by value

    def add_children(self, options: Iterable[tuple[Any, Any, _Node]]) -> _Node:
        for value, alias, node in options:
            node.stored_name = str(value if alias in (None, "") else alias)
            self.children.setdefault(str(value), node)
            self.children[node.stored_name] = node  # an alias takes precedence over another option's value
        return self


class OptionTree:
    """Maps the alias or value in a result to the canonical name that the editor stores."""

    def __init__(self, control: Tag) -> None:
        self._control = control
        self._static_root = _build_tree_from_tags(control, None)
        self.is_per_task = bool(control.get("value")) or any(
            _is_variable(option.get("value")) for option in control.find_descendants("choice", "label")
        )
        self.names = tuple(dict.fromkeys(node.stored_name for node in self._static_root.children.values()))

    def __bool__(self) -> bool:
        return bool(self.names or self.is_per_task or self._control.get("apiurl"))

    def get_stored_name(self, name: str) -> str:
        """Return the stored name of the shallowest option whose alias or value is `name`, or else `name`."""
        level = [self._static_root]
        while level:
            for node in level:
                if name in node.children:
                    return node.children[name].stored_name
            level = list({id(child): child for node in level for child in node.children.values()}.values())
        return name

    def parse_paths(self, raw: Any, context: ParseContext) -> list[OptionPath] | None:
        """Return the sorted root-to-option paths of the selections in `raw`.

        An unknown option adds a warning to `context`. Returns None if every selection is unknown.
        """
        selections = [raw] if isinstance(raw, str) else raw
        if not isinstance(selections, list):
            raise TypeError(f"expected a list of options, got {type(raw).__name__}")
        root = self._get_tree(context.data)
        paths = [
            _resolve_path(root, selection if isinstance(selection, list) else [selection]) for selection in selections
        ]
        if not all(paths):
            context.warnings.add(f"an option that {self._control.name} does not offer")
        valid_paths = sorted({path for path in paths if path})
        return valid_paths if valid_paths or not selections else None

    def list_paths(self, data: TaskData) -> dict[OptionPath, OptionPath]:
        """Return the stored path of each option of the task `data` by its displayed path, in config order."""
        return dict(_iter_paths(self._get_tree(data) or _Node(), (), ()))

    def _get_tree(self, data: TaskData) -> _Node | None:
        """Return the task's option tree, or None if it is unavailable, in which case every option is accepted."""
        if self._control.get("apiurl"):
            return None
        if not self.is_per_task:
            return self._static_root
        root = _build_tree_from_tags(self._control, data)
        if template := self._control.get("value"):
            raw_options = resolve_template(template, data)
            if not isinstance(raw_options, list):
                return None
            _add_options_from_data(root, raw_options, 1)
        return root


def _iter_paths(parent: _Node, displayed: OptionPath, stored: OptionPath) -> Iterator[tuple[OptionPath, OptionPath]]:
    seen_names = set()
    for name, node in parent.children.items():  # an option's value precedes its alias
        if node.stored_name not in seen_names:
            seen_names.add(node.stored_name)
            paths = (*displayed, name or node.stored_name), (*stored, node.stored_name)
            yield paths
            yield from _iter_paths(node, *paths)


def _is_variable(value: str) -> bool:
    """Return whether `value` contains a variable. A price such as $5 is literal text."""
    return any(not variable[1].isdigit() for variable in VARIABLE_PATTERN.findall(value))


def _build_tree_from_tags(parent: Tag, data: TaskData | None) -> _Node:
    def resolve_value(option: Tag) -> Any:
        template = option.get("value")
        return resolve_template(template, data) if data is not None and _is_variable(template) else template

    options = (tag for tag in parent.find_descendants("choice", "label") if tag.get("value") or tag.get("alias"))
    return _Node().add_children(
        (resolve_value(tag), tag.get("alias"), _build_tree_from_tags(tag, data)) for tag in options
    )


def _add_options_from_data(parent: _Node, raw_options: Any, depth: int) -> _Node:
    if not isinstance(raw_options, list) or depth > MAX_DEPTH:
        return parent
    options = (option if isinstance(option, dict) else {"value": option} for option in raw_options)
    return parent.add_children(
        (option.get("value"), option.get("alias"), _add_options_from_data(_Node(), option.get("children"), depth + 1))
        for option in options
    )


def _resolve_path(node: _Node | None, segments: list[Any]) -> OptionPath:
    if len(segments) > MAX_DEPTH or not all(isinstance(segment, str | int | float) for segment in segments):
        return ()
    if node is None:
        return tuple(map(str, segments))
    path = []
    for segment in map(str, segments):
        if segment not in node.children:
            return ()
        node = node.children[segment]
        path.append(node.stored_name)
    return tuple(path)
