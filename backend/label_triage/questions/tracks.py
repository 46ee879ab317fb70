"""Video tracks: boxes interpolated between keyframes."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from label_triage.questions.base import Entry, ParseContext, parse_index, parse_number
from label_triage.questions.boxes import clip_box, normalize_box
from label_triage.questions.config import TaskData
from label_triage.questions.shape import Bounds, Coordinates, Geometry, OutOfBoundsError, Shape, parse_percent

MAX_KEYFRAMES = 100_000  # per track; an input limit
MAX_SAMPLED_FRAMES = 512  # frames at which two tracks are compared
_BOX_KEYS = ("x", "y", "width", "height")


class Track(Shape):
    """A box that moves through a video."""

    title = "video tracks"
    supports_aggregation = False
    is_overlap_expensive = True

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the keyframes sorted by frame, with `framesCount` and `duration` if present."""
        value = entry["value"]
        if not 0 < len(value["sequence"]) <= MAX_KEYFRAMES:
            raise ValueError(f"sequence must have 1 to {MAX_KEYFRAMES} keyframes")
        keyframes = {
            parse_index(keyframe["frame"]): {name: parse_percent(keyframe[name]) for name in _BOX_KEYS}
            | {"rotation": parse_percent(keyframe.get("rotation") or 0), "enabled": bool(keyframe.get("enabled", True))}
            | ({"time": parse_number(keyframe["time"])} if keyframe.get("time") is not None else {})
            for keyframe in value["sequence"]
        }
        coordinates: Coordinates = {"sequence": [{"frame": frame} | keyframes[frame] for frame in sorted(keyframes)]}
        return coordinates | {
            name: parse_number(value[name]) for name in ("framesCount", "duration") if value.get(name)
        }

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same track with a positive width and height in every keyframe."""
        return coordinates | {"sequence": [normalize_box(keyframe) for keyframe in coordinates["sequence"]]}

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip the box in every frame, interpolated ones included, and disable the track while it is out of bounds.

        A result does not give the video's aspect ratio, so a rotated track is only kept or dropped as a whole.
        """
        sequence, frame_count = coordinates["sequence"], coordinates.get("framesCount", math.inf)
        if all(_clip_keyframe(keyframe, frame_count) == keyframe for keyframe in sequence):
            return coordinates
        clipped: list[Coordinates] = []
        for keyframe in _split_at_borders(sequence, frame_count):
            if visible := _clip_keyframe(keyframe, frame_count):
                clipped.append(visible)
            elif clipped:
                clipped[-1] = clipped[-1] | {"enabled": False}
        if not clipped:
            raise OutOfBoundsError
        return (
            coordinates if any(keyframe["rotation"] for keyframe in sequence) else coordinates | {"sequence": clipped}
        )

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (rows, last frame, bounds). The rows are frame, enabled, left, top, right and bottom by keyframe."""
        keyframes = [
            (box["frame"], box["enabled"], box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])
            for box in coordinates["sequence"]
        ]
        frames, enabled, left, top, right, bottom = rows = tuple(zip(*keyframes, strict=True))
        last_frame = max(frames[-1], coordinates.get("framesCount", 0) if enabled[-1] else 0)
        return rows, last_frame, (min(left), min(top), max(right), max(bottom))

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return the bounding box of all keyframes."""
        box: Bounds = geometry[2]
        return box

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return the intersection over the union, each summed over sampled frames. Rotation is ignored."""
        first, last = float(min(a[0][0][0], b[0][0][0])), float(max(a[1], b[1]))
        frames = (
            np.arange(first, last + 1)
            if last - first < MAX_SAMPLED_FRAMES
            else np.linspace(first, last, MAX_SAMPLED_FRAMES).round()
        )
        edges_a, edges_b = _interpolate_edges(a, frames), _interpolate_edges(b, frames)
        intersection = _sum_areas(np.minimum(edges_a[2:], edges_b[2:]) - np.maximum(edges_a[:2], edges_b[:2]))
        union = _sum_areas(edges_a[2:] - edges_a[:2]) + _sum_areas(edges_b[2:] - edges_b[:2]) - intersection
        return min(1.0, intersection / union) if union > 0 else 0.0


def _clip_keyframe(keyframe: Coordinates, frame_count: float) -> Coordinates | None:
    """Return None if the keyframe is wholly out of bounds, in space or in time."""
    try:
        return clip_box(keyframe) if keyframe["frame"] <= frame_count else None
    except OutOfBoundsError:
        return None


def _split_at_borders(sequence: list[Coordinates], frame_count: float) -> Iterator[Coordinates]:
    """Yield the keyframes, with interpolated ones on both sides of each point at which an edge crosses a border.

    Between two of these, clipping and linear interpolation commute.
    """
    for start, end in pairwise(sequence):
        yield start
        if not start["enabled"]:
            continue
        duration = end["frame"] - start["frame"]
        crossings = [frame_count] if frame_count < end["frame"] else []
        for (first, last), border in product(zip(_get_edges(start), _get_edges(end), strict=True), (0, 100)):
            if first != last and min(first, last) <= border <= max(first, last):
                crossings.append(start["frame"] + duration * (border - first) / (last - first))
        frames = {frame for crossing in crossings for frame in range(math.ceil(crossing) - 1, math.floor(crossing) + 2)}
        for frame in sorted(frame for frame in frames if start["frame"] < frame < end["frame"]):
            yield _interpolate_keyframe(start, end, frame)
    yield sequence[-1]


def _get_edges(box: Coordinates) -> Bounds:
    return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]


def _interpolate_keyframe(start: Coordinates, end: Coordinates, frame: int) -> Coordinates:
    fraction = (frame - start["frame"]) / (end["frame"] - start["frame"])
    values = {
        name: value if name == "enabled" else parse_number(value + fraction * (end[name] - value), digits=4)
        for name, value in start.items()
        if name in end
    }
    return values | {"frame": frame}


def _interpolate_edges(geometry: Geometry, frames: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return left, top, right and bottom with shape (4, len(frames)), and zeros where the track is not visible."""
    rows = np.array(geometry[0], float)
    previous_indices = rows[0].searchsorted(frames, side="right") - 1
    is_visible = (
        (previous_indices >= 0)
        & (frames <= geometry[1])
        & ((rows[1][previous_indices] > 0) | (rows[0][previous_indices] == frames))
    )
    edges: NDArray[np.float64] = np.array([np.interp(frames, rows[0], edge) for edge in rows[2:]]) * is_visible
    return edges


def _sum_areas(sizes: NDArray[np.float64]) -> float:
    widths, heights = np.maximum(sizes, 0)
    return float(widths @ heights)
