"""Time intervals in audio, time series and video."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from label_triage.questions.base import (
    PARSE_ERRORS,
    Entry,
    ParseContext,
    Weights,
    compute_weighted_median,
    find_median_indices,
    parse_index,
    parse_number,
)
from label_triage.questions.config import TaskData, resolve_template
from label_triage.questions.shape import Bounds, Coordinates, Geometry, OutOfBoundsError, Shape, clip_interval

FIRST_FRAME = 1  # Label Studio numbers video frames from 1


class Interval(Shape):
    """A region on one axis. Its geometry is (start, end, channel)."""

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same interval with start <= end."""
        start, end, _ = self.to_geometry(coordinates)
        return coordinates if start <= end else self.swap_ends(coordinates)

    def swap_ends(self, interval: Coordinates) -> Coordinates:
        """Return `interval` with its start and end exchanged."""
        return interval | {"start": interval["end"], "end": interval["start"]}

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return a box of zero height, with the channel as its y coordinate."""
        start, end, channel = geometry
        return start, channel, end, channel

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return the IoU, which is 1 for equal instants and 0 across channels."""
        if a == b:
            return 1.0
        intersection = min(a[1], b[1]) - max(a[0], b[0])
        return intersection / (max(a[1], b[1]) - min(a[0], b[0])) if intersection > 0 and a[2] == b[2] else 0.0


class AudioSegment(Interval):
    """An interval of one audio channel, in seconds."""

    title = "audio segments"

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the endpoints rounded to milliseconds, the channel and, if known, the recording's `length`."""
        value = entry["value"]
        start, end = (parse_number(value[endpoint], digits=3) for endpoint in ("start", "end"))
        coordinates = {"start": start, "end": end, "channel": parse_index(value.get("channel") or 0)}
        return coordinates | (
            {"length": parse_number(length, digits=3)} if (length := entry.get("original_length")) else {}
        )

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip the segment to [0, `length`]."""
        duration = coordinates["length"] if coordinates.get("length", 0) > 0 else math.inf
        start, end = clip_interval(coordinates["start"], coordinates["end"], 0, duration)
        return coordinates | {"start": start, "end": end}

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry, with `length` as `original_length`."""
        entry = {"value": {name: coordinates[name] for name in ("start", "end", "channel")}}
        return entry | ({"original_length": coordinates["length"]} if "length" in coordinates else {})

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (start, end, channel)."""
        return coordinates["start"], coordinates["end"], coordinates["channel"]

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the weighted median of each endpoint."""
        ends = {
            endpoint: compute_weighted_median([coordinates[endpoint] for coordinates in coordinate_sets], weights)
            for endpoint in ("start", "end")
        }
        return coordinate_sets[0] | {endpoint: parse_number(seconds, digits=3) for endpoint, seconds in ends.items()}


class SeriesSegment(Interval):
    """An interval of a time series. Its endpoints are numbers, or strings if the object has a `timeFormat`."""

    title = "time series segments"

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the endpoints, leaving formatted times as strings."""
        ends = [entry["value"][endpoint] for endpoint in ("start", "end")]
        has_time_format = bool(self.target.get("timeformat"))
        start, end = (time if has_time_format and isinstance(time, str) else parse_number(time) for time in ends)
        return {"start": start, "end": end}

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip to the series' time range, which is known only if `data` contains the series, sorted by time."""
        try:
            times = resolve_template(self.target.get("value"), data)[self.target.get("timecolumn")]
            extent = self.normalize_coordinates(
                self.parse_coordinates({"value": {"start": times[0], "end": times[-1]}}, ParseContext(data))
            )
        except PARSE_ERRORS:
            return coordinates
        (start, end, _), (lower, upper, _) = self.to_geometry(coordinates), self.to_geometry(extent)
        clipped_start, clipped_end = clip_interval(start, end, lower, upper)
        return {
            "start": (coordinates if clipped_start == start else extent)["start"],
            "end": (coordinates if clipped_end == end else extent)["end"],
        }

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry, with `instant` set if the endpoints are equal."""
        return {"value": coordinates | {"instant": coordinates["start"] == coordinates["end"]}}

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (start, end, 0), with formatted times converted to timestamps."""
        return self._parse_time(coordinates["start"]), self._parse_time(coordinates["end"]), 0

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the lower weighted median start and the upper weighted median end, both submitted values."""
        starts, ends, _ = zip(*map(self.to_geometry, coordinate_sets), strict=True)
        return {
            "start": coordinate_sets[find_median_indices(starts, weights)[0]]["start"],
            "end": coordinate_sets[find_median_indices(ends, weights)[1]]["end"],
        }

    def _parse_time(self, time: Any) -> float:
        if not isinstance(time, str):
            return float(time)
        time_format = self.target.get("timeformat")
        if time_format in ("%Q", "%s"):
            return parse_number(time)
        for d3_directive, python_directive in (("%-", "%"), ("%_", "%"), ("%L", "%f"), ("%e", "%d"), ("%Z", "%z")):
            time_format = time_format.replace(d3_directive, python_directive)
        try:
            parsed_time = datetime.strptime(time, time_format)
        except re.error as error:  # the format repeats a directive
            raise ValueError(f"invalid timeFormat {time_format!r}") from error
        return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()


class FrameSegment(SeriesSegment):
    """An interval of video frames, inclusive at both ends."""

    title = "video segments"

    def split_entry(self, entry: Entry) -> list[Entry]:
        """Return one entry for each of the `ranges` in `entry`."""
        return [{"value": frames} for frames in entry["value"]["ranges"]]

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """A result does not give the video's frame count, so only the start is bounded."""
        if coordinates["end"] < FIRST_FRAME:
            raise OutOfBoundsError
        return coordinates | {"start": max(coordinates["start"], FIRST_FRAME)}

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same interval with start <= end."""
        return coordinates if coordinates["start"] <= coordinates["end"] else self.swap_ends(coordinates)

    def repair_entry(self, entry: Entry, data: TaskData) -> Entry | None:
        """Repair each range in `entry`. Return None if all of them are out of bounds."""
        context = ParseContext(data)
        try:
            ranges = [
                frames
                for range_entry in self.split_entry(entry)
                if (frames := self.parse_and_repair(range_entry, context))
            ]
        except PARSE_ERRORS:
            return entry
        if not context.warnings:
            return entry
        return entry | {"value": entry["value"] | {"ranges": ranges}} if ranges else None

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry with one range."""
        return {"value": {"ranges": [dict(coordinates)]}}

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return the half-open interval (start, end + 1, 0)."""
        return coordinates["start"], coordinates["end"] + 1, 0
