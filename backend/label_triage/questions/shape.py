"""The interface for region geometry, and the matching of regions between two answers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import shapely

from label_triage.questions.base import PARSE_ERRORS, Entry, ParseContext, Weights, find_medoid, parse_number
from label_triage.questions.config import Tag, TaskData

Coordinates = dict[str, Any]  # a region's location and size, as JSON
Geometry = Any  # a shape-specific representation of Coordinates, used to compute overlap
Bounds = tuple[float, float, float, float]  # min x, min y, max x, max y
ScoredPair = tuple[int, int, float]  # an index into each of two region lists, and the pair's score

MAX_BRUTE_FORCE_PAIRS = 400  # pairs; up to this count, testing all is faster than building a spatial index
MAX_NEIGHBORS = 16  # nearest intersecting regions tested per region; bounds the cost of stacked regions
MAX_ABS_PERCENT = 1e7  # percent of the image; a larger coordinate is out of bounds

NORMALIZED_WARNING = "a region of negative size, which was normalised"
CLIPPED_WARNING = "a partly out-of-bounds region, which was clipped"
DROPPED_WARNING = "a wholly out-of-bounds region, which was dropped"
REPAIR_WARNINGS = frozenset({NORMALIZED_WARNING, CLIPPED_WARNING, DROPPED_WARNING})


class OutOfBoundsError(ValueError):
    """No part of a region lies within its image, recording or text."""


class Shape(ABC):
    """Parses, repairs, compares and aggregates the coordinates of one type of region."""

    title: str
    tolerance = 0.1
    full_match_overlap = 0.75  # overlap from which a pair counts fully; allows for manual imprecision
    min_match_overlap = 0.25  # regions with at most this overlap are different objects
    supports_aggregation = True  # if False, the whole question is aggregated by its medoid
    is_overlap_expensive = False  # whether computing an overlap is much slower than comparing bounds

    def __init__(self, target: Tag) -> None:
        self.target = target

    def split_entry(self, entry: Entry) -> list[Entry]:
        """Split `entry` into one entry per region."""
        return [entry]

    @abstractmethod
    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the coordinates in `entry`. May raise any of PARSE_ERRORS."""

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same region with no negative size."""
        return coordinates

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Return the part of a normalised region that is within its object's bounds, or raise OutOfBoundsError."""
        return coordinates

    def parse_and_repair(self, entry: Entry, context: ParseContext) -> Coordinates | None:
        """Parse, normalise and clip a region, adding a warning to `context` for each repair.

        Returns None if the region is wholly out of bounds.
        """
        try:
            original = self.parse_coordinates(entry, context)
            normalized = self.normalize_coordinates(original)
            clipped = self.clip_coordinates(normalized, context.data)
        except OutOfBoundsError:
            context.warnings.add(DROPPED_WARNING)
            return None
        if normalized != original:
            context.warnings.add(NORMALIZED_WARNING)
        if clipped != normalized:
            context.warnings.add(CLIPPED_WARNING)
        return clipped

    def repair_entry(self, entry: Entry, data: TaskData) -> Entry | None:
        """Return `entry` with repaired coordinates, unchanged if malformed, or None if wholly out of bounds."""
        context = ParseContext(data)
        try:
            coordinates = self.parse_and_repair(entry, context)
        except PARSE_ERRORS:
            return entry
        if coordinates is None:
            return None
        if not context.warnings & REPAIR_WARNINGS:
            return entry
        return entry | {"value": entry["value"] | self.serialize_coordinates(coordinates)["value"]}

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry: its `value` and any sibling keys, such as `original_width`."""
        return {"value": dict(coordinates)}

    @abstractmethod
    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Convert `coordinates` to the representation that `get_bounds` and `compute_overlap` take."""

    @abstractmethod
    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return a bounding box of `geometry`. Geometries with disjoint bounding boxes must have zero overlap."""

    @abstractmethod
    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return a similarity in [0, 1]: intersection over union (IoU) for geometries that have an extent."""

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the consensus of several annotators' coordinates for one object.

        The default is the weighted medoid.
        """
        return coordinate_sets[
            find_medoid(
                coordinate_sets, weights, lambda a, b: self.compute_overlap(self.to_geometry(a), self.to_geometry(b))
            )
        ]

    def find_overlapping_pairs(self, a: Sequence[Geometry], b: Sequence[Geometry]) -> list[ScoredPair]:
        """Return (index in `a`, index in `b`, overlap) for each pair whose overlap exceeds `min_match_overlap`."""
        return [
            (i, j, overlap)
            for i, j in self._iter_nearby_pairs(a, b)
            if (overlap := self.compute_overlap(a[i], b[j])) > self.min_match_overlap
        ]

    def _iter_nearby_pairs(self, a: Sequence[Geometry], b: Sequence[Geometry]) -> Iterator[tuple[int, int]]:
        if len(a) * len(b) <= MAX_BRUTE_FORCE_PAIRS:
            all_pairs = product(range(len(a)), range(len(b)))
            if self.is_overlap_expensive:
                boxes_a, boxes_b = list(map(self.get_bounds, a)), list(map(self.get_bounds, b))
                yield from ((i, j) for i, j in all_pairs if _bounds_intersect(boxes_a[i], boxes_b[j]))
            else:
                yield from all_pairs
            return
        bounds_a, bounds_b = (
            np.array([self.get_bounds(geometry) for geometry in geometries], dtype=float) for geometries in (a, b)
        )
        tree = shapely.STRtree(shapely.box(*bounds_b.T))
        for i, box in enumerate(shapely.box(*bounds_a.T)):
            neighbors = tree.query(box)
            if len(neighbors) > MAX_NEIGHBORS:
                distances = np.abs(bounds_b[neighbors] - bounds_a[i]).sum(axis=1)
                neighbors = neighbors[distances.argsort(kind="stable")[:MAX_NEIGHBORS]]
            yield from ((i, j) for j in neighbors.tolist())


class ImageShape(Shape):
    """A shape in percent of the image's width and height. Its coordinates include `size`, in pixels, if known."""

    coordinate_names: tuple[str, ...]

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the values named in `coordinate_names`, with `rotation` in [0, 360), and the image size."""
        value = {"rotation": 0} | entry["value"]
        coordinates = {name: parse_percent(value[name]) for name in self.coordinate_names}
        if "rotation" in coordinates:
            coordinates["rotation"] = parse_percent(coordinates["rotation"] % 360) % 360
        return coordinates | parse_image_size(entry)

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry, with `size` as `original_width` and `original_height`."""
        entry: Entry = {"value": {name: value for name, value in coordinates.items() if name != "size"}}
        if "size" in coordinates:
            width, height = coordinates["size"]
            entry |= {"original_width": width, "original_height": height, "image_rotation": 0}
        return entry


def _bounds_intersect(a: Bounds, b: Bounds) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def parse_percent(raw: Any) -> float:
    """Return `raw` rounded to four decimals. Raises OutOfBoundsError if its magnitude exceeds MAX_ABS_PERCENT."""
    if abs(value := parse_number(raw, digits=4)) > MAX_ABS_PERCENT:
        raise OutOfBoundsError
    return value


def is_in_image(x: float, y: float) -> bool:
    """Return whether (`x`, `y`), in percent, is inside the image or on its border."""
    return 0 <= x <= 100 and 0 <= y <= 100


def clip_interval(start: float, end: float, lower: float, upper: float) -> tuple[float, float]:
    """Return the part of [start, end] in [lower, upper]. Raises OutOfBoundsError if clipping leaves no length."""
    if lower <= start and end <= upper:
        return start, end
    if end <= lower or start >= upper:
        raise OutOfBoundsError
    return max(start, lower), min(end, upper)


def parse_image_size(entry: Entry) -> Coordinates:
    """Return `{"size": [width, height]}` in pixels, or an empty dict if `entry` has no valid image size."""
    try:
        size = [parse_number(entry["original_width"], digits=0), parse_number(entry["original_height"], digits=0)]
    except PARSE_ERRORS:
        return {}
    return {"size": size} if min(size) > 0 and max(size) < 2**31 else {}


def get_aspect_ratio(coordinates: Coordinates) -> float:
    """Return the image's height / width, or 1 if unknown. It converts y to the unit of x for angles and distances."""
    width, height = coordinates.get("size", (1, 1))
    return float(height / width)


def find_best_matching(pairs: list[ScoredPair]) -> list[ScoredPair]:
    """Return the maximum-weight bipartite matching: the `pairs` with the highest total score that repeat no index."""
    if len(pairs) < 2 or len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs}) == len(pairs):
        return pairs
    from scipy.optimize import linear_sum_assignment  # slow to import, and most matchings have no conflict

    row_counts, column_counts = Counter(i for i, _, _ in pairs), Counter(j for _, j, _ in pairs)
    isolated_pairs = [pair for pair in pairs if row_counts[pair[0]] == column_counts[pair[1]] == 1]
    conflicting_pairs = np.array([pair for pair in pairs if row_counts[pair[0]] + column_counts[pair[1]] > 2])
    (row_ids, i), (column_ids, j) = (
        np.unique(conflicting_pairs[:, column].astype(int), return_inverse=True) for column in (0, 1)
    )
    scores = np.zeros((len(row_ids), len(column_ids)))
    scores[i, j] = conflicting_pairs[:, 2]
    assignment = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    return isolated_pairs + [
        (int(row_ids[i]), int(column_ids[j]), float(scores[i, j])) for i, j in assignment if scores[i, j]
    ]
