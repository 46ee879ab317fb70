"""Extraction of the task content that a labelling config displays."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from label_triage.content import Content, Medium
from label_triage.questions.config import (
    UNDEFINED_KEY,
    VARIABLE_PATTERN,
    Tag,
    TaskData,
    expand_repeaters,
    get_variable_value,
    resolve_template,
)

TRIAGE_FIELD_PREFIX = "triage_"  # prefix of the data fields that label-triage adds to a task
MAX_DATA_DEPTH = 8  # nesting levels of task data that are flattened into text or a table


def _iter_leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, str | float]]:
    """Yield (dotted path, value) for each string, boolean and finite number, except label-triage's fields."""
    if isinstance(value, bool):
        yield path, str(value).lower()
    elif isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value)):
        yield path, value
    elif isinstance(value, dict | list) and depth < MAX_DATA_DEPTH:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).startswith(TRIAGE_FIELD_PREFIX):
                yield from _iter_leaves(child, f"{path}.{key}" if path else str(key), depth + 1)


def _join_leaves(value: Any) -> str:
    return "\n".join(str(leaf) for _, leaf in _iter_leaves(value))


def _extract_urls(slot: str, medium: Medium, value: Any) -> Iterator[Content]:
    for url in value if isinstance(value, list) else [value]:
        if isinstance(url, str) and url.strip():
            yield Content(slot, medium, url=url.strip())


def _build_media_extractor(medium: Medium) -> Callable[[str, Tag, TaskData], Iterator[Content]]:
    return lambda slot, tag, data: _extract_urls(
        slot, medium, resolve_template(tag.get("valuelist") or tag.get("value"), data)
    )


def _extract_text(slot: str, tag: Tag, data: TaskData) -> Iterator[Content]:
    medium: Medium = "html" if tag.type == "hypertext" else "text"
    template = tag.get("value")
    if tag.get("valuetype") == "url":
        yield from _extract_urls(slot, medium, resolve_template(template, data))
        return
    values = {name[1:]: get_variable_value(name, data) for name in VARIABLE_PATTERN.findall(template)}
    leaves = list(_iter_leaves(data.get(UNDEFINED_KEY) if template == UNDEFINED_KEY else values))
    if numbers := {name: float(leaf) for name, leaf in leaves if not isinstance(leaf, str)}:
        yield Content(slot, "numbers", numbers)
    if any(isinstance(leaf, str) and leaf.strip() for _, leaf in leaves):
        yield Content(slot, medium, _join_leaves(resolve_template(template, data)))


def _extract_dialogue(slot: str, tag: Tag, data: TaskData) -> Iterator[Content]:
    value = resolve_template(tag.get("value"), data)
    author_key, text_key = ("role", "content") if tag.type == "chat" else ("author", "text")
    keys = {"author": tag.get("namekey", author_key), "text": tag.get("textkey", text_key)}
    if tag.get("valuetype") == "url":
        yield from (Content(slot, "dialogue", keys, content.url) for content in _extract_urls(slot, "dialogue", value))
    elif isinstance(value, list):
        turns = [
            {name: _join_leaves(turn.get(key)) for name, key in keys.items()}
            for turn in value
            if isinstance(turn, dict)
        ]
        if turns:
            yield Content(slot, "dialogue", turns)
    yield from _extract_urls(slot, "audio", resolve_template(tag.get("audiourl"), data))


def _extract_table(slot: str, tag: Tag, data: TaskData) -> Iterator[Content]:
    cells = dict(_iter_leaves(resolve_template(tag.get("value"), data)))
    if numbers := {name: float(cell) for name, cell in cells.items() if not isinstance(cell, str)}:
        yield Content(slot, "numbers", numbers)
    if texts := {name: cell for name, cell in cells.items() if isinstance(cell, str) and cell}:
        yield Content(slot, "table", texts)


def _extract_series(slot: str, tag: Tag, data: TaskData) -> Iterator[Content]:
    """For a series at a URL, the content's value gives the columns to read and the separator."""
    value = resolve_template(tag.get("value"), data) if tag.get("value") else data
    columns = [channel.get("column") for channel in tag.find_descendants("channel")]
    if isinstance(value, str):
        layout = {"columns": columns, "sep": tag.get("sep", ",")}
        yield from (Content(slot, "series", layout, content.url) for content in _extract_urls(slot, "series", value))
    elif isinstance(value, dict) and (channels := {c: value[c] for c in columns if isinstance(value.get(c), list)}):
        yield Content(slot, "series", channels)


def _extract_list(slot: str, tag: Tag, data: TaskData) -> Iterator[Content]:
    """Yield the text and HTML of a List's items, or of a Choices control's per-task options."""
    items = resolve_template(tag.get("value"), data)
    items = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    if text := _join_leaves([[item.get(key) for key in ("title", "body", "value")] for item in items]):
        yield Content(slot, "text", text)
    if html := _join_leaves([item.get("html") for item in items]):
        yield Content(slot, "html", html)


OBJECT_EXTRACTORS: dict[str, Callable[[str, Tag, TaskData], Iterator[Content]]] = {
    "text": _extract_text,
    "hypertext": _extract_text,
    "paragraphs": _extract_dialogue,
    "chat": _extract_dialogue,
    "image": _build_media_extractor("image"),
    "audio": _build_media_extractor("audio"),
    "audioplus": _build_media_extractor("audio"),
    "video": _build_media_extractor("video"),
    "pdf": _build_media_extractor("pdf"),
    "timeseries": _extract_series,
    "table": _extract_table,
    "list": _extract_list,
}
_EXTRACTORS = OBJECT_EXTRACTORS | {"header": _extract_text, "markdown": _extract_text, "choices": _extract_list}


class ContentExtractor:
    """Extracts content from task data for the tags of a config that display it."""

    def __init__(self, root: Tag) -> None:
        self._tags = [
            (tag, tuple(parent for parent in ancestors if parent.type == "repeater"))
            for tag, ancestors in root.iter_tags()
            if tag.type in _EXTRACTORS and (tag.type == "timeseries" or _find_variables(tag))
        ]
        fields = (name for tag, _ in self._tags if tag.type in OBJECT_EXTRACTORS for name in _find_variables(tag))
        self._first_field = next(fields, "$")[1:]

    def get_visible_data(self, data: Any) -> TaskData:
        """Return `data` as the editor receives it, without label-triage's fields."""
        if not isinstance(data, dict):
            return {}
        visible_data = {key: value for key, value in data.items() if not key.startswith(TRIAGE_FIELD_PREFIX)}
        if UNDEFINED_KEY in visible_data:
            visible_data.setdefault(self._first_field, visible_data[UNDEFINED_KEY])
        return visible_data

    def extract_contents(self, data: Any) -> list[Content]:
        """Return the displayed contents of `data`. A Repeater's clones share one slot, as do the images of a list."""
        visible_data = self.get_visible_data(data)
        return [
            content
            for index, (tag, repeaters) in enumerate(self._tags)
            for binding in expand_repeaters(repeaters, visible_data)
            for content in _EXTRACTORS[tag.type](
                tag.name or f"{tag.type}{index}", tag.clone_with_binding(binding) if binding else tag, visible_data
            )
        ]


def _find_variables(tag: Tag) -> list[str]:
    return VARIABLE_PATTERN.findall(tag.get("valuelist") or tag.get("value"))
