"""Parsing of a labelling config into a tree of tags, and resolution of its `$variables` against task data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lxml import etree

from label_triage.errors import TriageError

TaskData = Mapping[str, Any]
Binding = tuple[tuple[str, int], ...]  # each enclosing Repeater's index flag, with its index

MAX_CONFIG_BYTES = 10_000_000  # a taxonomy of 100,000 entries takes about half of this
MAX_DEPTH = 64  # nesting levels of tags or options; bounds recursion
MAX_REPEATS = 2_000  # Repeater clones of one tag in one task; an input limit

UNDEFINED_KEY = "$undefined$"  # the data key of files that were uploaded before the project had a config
VARIABLE_PATTERN = re.compile(r"\$\w(?:[\w\[\].{}]*[\w\]}])?")


@dataclass(frozen=True, eq=False)
class Tag:
    """An XML element. `type` and the attribute names are lower case, because the editor ignores their case."""

    type: str
    original_name: str
    attributes: Mapping[str, str]
    children: tuple[Tag, ...]

    def get(self, attribute: str, default: str = "") -> str:
        """Return the value of the lower-case `attribute`, or `default` if it is absent."""
        return self.attributes.get(attribute, default)

    def get_flag(self, attribute: str) -> bool:
        """Return whether the boolean `attribute` is "true"."""
        return self.get(attribute).lower() == "true"

    @property
    def name(self) -> str:
        """The `name` attribute, or an empty string."""
        return self.get("name")

    def iter_tags(self, ancestors: tuple[Tag, ...] = ()) -> Iterator[tuple[Tag, tuple[Tag, ...]]]:
        """Yield (tag, ancestors) for this tag and its descendants in document order, skipping Choice and Label tags."""
        yield self, ancestors
        for child in self.children:
            if child.type not in ("choice", "label"):
                yield from child.iter_tags((*ancestors, self))

    def find_descendants(self, *types: str) -> Iterator[Tag]:
        """Yield the outermost descendants whose type is in `types`."""
        for child in self.children:
            if child.type in types:
                yield child
            else:
                yield from child.find_descendants(*types)

    def clone_with_binding(self, binding: Binding) -> Tag:
        """Return a Repeater's clone of this tag, with the indices in `binding` substituted into every attribute."""
        attributes = {key: substitute_indices(value, binding) for key, value in self.attributes.items()}
        return Tag(
            self.type,
            self.original_name,
            attributes,
            tuple(child.clone_with_binding(binding) for child in self.children),
        )


def parse_config(config: str) -> Tag:
    """Return the root tag of `config`, or raise TriageError. No entity is expanded and no URL is fetched."""
    source = config.strip().encode(errors="replace")
    if len(source) > MAX_CONFIG_BYTES:
        raise TriageError(
            f"The labelling config is over {MAX_CONFIG_BYTES // 10**6} MB; move long option lists into tasks."
        )
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, remove_comments=True)
    try:
        root = etree.fromstring(source, parser)
    except etree.XMLSyntaxError as error:
        raise TriageError(f"The labelling config is not valid XML ({error.msg}); correct it in Label Studio.") from None
    if getattr(root.getroottree().docinfo, "doctype", ""):
        raise TriageError("The labelling config has a DOCTYPE, which is not supported; remove it.")
    return _build_tag(root, 1)


def _build_tag(element: etree._Element, depth: int) -> Tag:
    if depth > MAX_DEPTH:
        raise TriageError(f"The labelling config nests tags more than {MAX_DEPTH} deep; flatten it.")
    attributes = {str(key).lower(): str(value) for key, value in element.attrib.items()}
    children = tuple(_build_tag(child, depth + 1) for child in element if isinstance(child.tag, str))
    if not children and (inner_text := (element.text or "").strip()):
        attributes.setdefault("value", inner_text)
    return Tag(element.tag.lower(), element.tag, attributes, children)


def get_variable_value(variable: str, data: TaskData) -> Any:
    """Return the value in `data` of a `variable` such as `$a`, `$a.b` or `$items[0].url`, or None if it is absent."""
    if variable[1:] in data:
        return data[variable[1:]]
    value: Any = data
    for segment in re.findall(r"[^.\[\]]+", variable[1:]):
        if isinstance(value, Mapping):
            value = value.get(segment)
        elif isinstance(value, list) and segment.isdecimal() and len(segment) < 10 and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return None
    return value


def resolve_template(template: str, data: TaskData) -> Any:
    """Return the raw JSON value if `template` is a single variable, and otherwise the interpolated string."""
    if template == UNDEFINED_KEY:
        return data.get(UNDEFINED_KEY)
    if VARIABLE_PATTERN.fullmatch(template):
        return get_variable_value(template, data)
    return VARIABLE_PATTERN.sub(lambda match: _format_inline(get_variable_value(match[0], data)), template)


def _format_inline(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(str(part) for part in value if isinstance(part, str | int | float))
    return str(value) if isinstance(value, str | int | float) else ""


def get_index_flag(repeater: Tag) -> str:
    """Return the placeholder that `repeater` replaces with each clone's index."""
    return repeater.get("indexflag") or "{{idx}}"


def substitute_indices(template: str, binding: Binding) -> str:
    """Return `template` with each index flag in `binding` replaced by its index."""
    for flag, index in binding:
        template = template.replace(flag, str(index))
    return template


def expand_repeaters(repeaters: tuple[Tag, ...], data: TaskData) -> list[Binding]:
    """Return one binding per clone that the nested `repeaters` create, or one empty binding if there is no Repeater."""
    expanded: list[Binding] = [()]
    for repeater in repeaters:
        inner_bindings: list[Binding] = []
        for outer_binding in expanded:
            items = resolve_template(substitute_indices(repeater.get("on"), outer_binding), data)
            clone_count = min(len(items), MAX_REPEATS - len(inner_bindings)) if isinstance(items, list) else 0
            inner_bindings += [(*outer_binding, (get_index_flag(repeater), index)) for index in range(clone_count)]
        expanded = inner_bindings
    return expanded
