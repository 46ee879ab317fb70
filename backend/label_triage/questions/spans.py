"""Spans of plain text, of HTML and of dialogue."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

from label_triage.questions.base import (
    PARSE_ERRORS,
    Entry,
    ParseContext,
    Weights,
    parse_index,
    parse_number,
    sum_weights_by_answer,
)
from label_triage.questions.config import TaskData, resolve_template
from label_triage.questions.segments import Interval
from label_triage.questions.shape import (
    CLIPPED_WARNING,
    NORMALIZED_WARNING,
    Coordinates,
    Geometry,
    OutOfBoundsError,
    clip_interval,
)

PARAGRAPH_STRIDE = 10**6  # characters; exceeds a paragraph's length, so one number orders (paragraph, offset)


class Span(Interval):
    """A half-open range of code points in a text. By default, only identical ranges match fully."""

    title = "spans"
    tolerance = 0.0
    full_match_overlap = 1.0
    min_match_overlap = 0.0

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the offsets and text. Offsets are normalised and clipped here, since the text depends on them."""
        start, end = _parse_offset(entry["value"]["start"]), _parse_offset(entry["value"]["end"])
        if start > end:
            context.warnings.add(NORMALIZED_WARNING)
            start, end = end, start
        quoted = _get_quoted_text(entry["value"])
        text = (
            None if self.target.get("valuetype") == "url" else resolve_template(self.target.get("value"), context.data)
        )
        if (
            isinstance(text, str)
            and quoted
            and start >= 0
            and not _matches_quoted_text(text[start:end], quoted["text"])
        ):
            context.warnings.add("span offsets that do not match the span's text")
            start, end = _convert_utf16_offsets(text, start, end, quoted["text"])
        clipped = clip_interval(start, end, 0, len(text) if isinstance(text, str) and text else math.inf)
        if clipped != (start, end):
            context.warnings.add(CLIPPED_WARNING)
            start, end = map(int, clipped)
        if isinstance(text, str):
            substring = text[start:end]
            start += len(substring) - len(substring.lstrip())  # surrounding whitespace is not part of the span
            end, quoted = start + len(substring.strip()), {"text": substring.strip()}
        if start >= end:
            raise ValueError(f"span is empty: start={start}, end={end}")
        return {"start": start, "end": end} | quoted

    def repair_entry(self, entry: Entry, data: TaskData) -> Entry | None:
        """Repair the offsets, but keep a per-region TextArea's `text`, which is an answer and not the span's text."""
        repaired = super().repair_entry(entry, data)
        if repaired and repaired is not entry and isinstance(answer := entry["value"].get("text"), list):
            repaired["value"]["text"] = answer
        return repaired

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (start, end, 0)."""
        return coordinates["start"], coordinates["end"], 0

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the weighted plurality of the ranges, or their medoid if it is tied."""
        (plurality_index, max_weight), *others = sum_weights_by_answer(coordinate_sets, weights)
        return (
            super().aggregate_coordinates(coordinate_sets, weights)
            if others and others[0][1] == max_weight
            else coordinate_sets[plurality_index]
        )


class ParagraphSpan(Span):
    """A range from an offset in one paragraph of a dialogue to an offset in the same or a later paragraph."""

    title = "spans of dialogue"

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the paragraph indices, the offsets and any quoted text."""
        value = entry["value"]
        return {
            name: parse_index(value[name]) for name in ("start", "end", "startOffset", "endOffset")
        } | _get_quoted_text(value)

    def swap_ends(self, interval: Coordinates) -> Coordinates:
        """Exchange both the paragraph indices and the offsets."""
        return super().swap_ends(interval) | _swap_offsets(interval)

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip the end to the dialogue, which is known only if `data` contains the paragraphs."""
        try:
            paragraphs = resolve_template(self.target.get("value"), data)
            last_index = min(coordinates["end"], len(paragraphs) - 1)
            last_text = paragraphs[last_index][self.target.get("textkey", "text")]
            length = len(last_text.encode("utf-16-le", "surrogatepass")) // 2  # the larger of the two offset units
        except PARSE_ERRORS:
            return coordinates
        if (coordinates["end"], coordinates["endOffset"]) <= (last_index, length):
            return coordinates
        if (coordinates["start"], coordinates["startOffset"]) >= (last_index, len(last_text)):
            raise OutOfBoundsError
        return coordinates | {"end": last_index, "endOffset": len(last_text)}

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry, with the paragraph indices as strings."""
        return {"value": coordinates | {"start": str(coordinates["start"]), "end": str(coordinates["end"])}}

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (start, end, 0), with each endpoint as paragraph index * PARAGRAPH_STRIDE + offset."""
        return (
            coordinates["start"] * PARAGRAPH_STRIDE + coordinates["startOffset"],
            coordinates["end"] * PARAGRAPH_STRIDE + coordinates["endOffset"],
            0,
        )


class HtmlSpan(Span):
    """A range of HTML, compared by `globalOffsets`, or within one element if the result has only XPaths."""

    title = "spans of HTML"

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the XPaths, the offsets and any quoted text."""
        value = entry["value"]
        coordinates = {endpoint: value.get(endpoint, "").strip() for endpoint in ("start", "end")}
        coordinates |= {name: parse_index(value.get(name, 0)) for name in ("startOffset", "endOffset")}
        if offsets := value.get("globalOffsets"):
            coordinates["globalOffsets"] = {endpoint: parse_index(offsets[endpoint]) for endpoint in ("start", "end")}
        elif not coordinates["start"]:
            raise ValueError("span has neither globalOffsets nor a start XPath")
        return coordinates | _get_quoted_text(value)

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Order the endpoints, unless they are in different elements and there are no `globalOffsets` to compare."""
        return (
            super().normalize_coordinates(coordinates)
            if "globalOffsets" in coordinates or coordinates["start"] == coordinates["end"]
            else coordinates
        )

    def swap_ends(self, interval: Coordinates) -> Coordinates:
        """Exchange the XPaths, the offsets and any `globalOffsets`."""
        swapped = super().swap_ends(interval) | _swap_offsets(interval)
        if "globalOffsets" in interval:
            swapped["globalOffsets"] = super().swap_ends(interval["globalOffsets"])
        return swapped

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (start, end, channel). Without `globalOffsets`, the channel is a hash of the XPaths."""
        if offsets := coordinates.get("globalOffsets"):
            return offsets["start"], offsets["end"], 0
        return (
            coordinates["startOffset"],
            coordinates["endOffset"],
            1 + zlib.crc32(ascii([coordinates["start"], coordinates["end"]]).encode()),
        )


def _parse_offset(raw: Any) -> int:
    """Like `parse_index`, but the offset may be negative."""
    if not isinstance(offset := parse_number(raw), int):
        raise ValueError(f"expected an integer offset, got {raw!r}")
    return offset


def _swap_offsets(span: Coordinates) -> Coordinates:
    return {"startOffset": span["endOffset"], "endOffset": span["startOffset"]}


def _get_quoted_text(value: dict[str, Any]) -> Coordinates:
    return {"text": value["text"]} if isinstance(value.get("text"), str) and value["text"] else {}


def _matches_quoted_text(substring: str, quoted: str) -> bool:
    """Compare ignoring whitespace. The editor escapes a line break in `quoted` as a backslash and an n."""
    return substring.replace("\\n", " ").split() == quoted.replace("\\n", " ").split()


def _convert_utf16_offsets(text: str, start: int, end: int, quoted: str) -> tuple[int, int]:
    """Convert UTF-16 offsets, which older editors stored, to code points if the range then matches `quoted`.

    The two units differ after a character outside the Basic Multilingual Plane, such as an emoji.
    """
    units = text.encode("utf-16-le", "surrogatepass")
    first, last = (len(units[: 2 * offset].decode("utf-16-le", "surrogatepass")) for offset in (start, end))
    return (first, last) if _matches_quoted_text(text[first:last], quoted) else (start, end)
