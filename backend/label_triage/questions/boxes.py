"""Axis-aligned and rotated boxes, and ellipses."""

import cmath
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import shapely

from label_triage.questions.base import Entry, ParseContext, Weights, compute_weighted_median
from label_triage.questions.config import TaskData
from label_triage.questions.polygons import AreaShape, compute_area_iou
from label_triage.questions.shape import (
    Bounds,
    Coordinates,
    Geometry,
    OutOfBoundsError,
    clip_interval,
    get_aspect_ratio,
    is_in_image,
    parse_percent,
)

_UNIT_SQUARE = (0, 1, 1 + 1j, 1j)
_UNIT_CIRCLE = tuple(cmath.rect(1, math.tau * step / 32) for step in range(32))
_IMAGE_AREA = shapely.box(0, 0, 100, 100)
MIN_ROTATED_TRIM = 0.01  # percent of a box's side; a smaller trim is rounding error from an earlier one


class Box(AreaShape):
    """A box rotated by `rotation` degrees about its first corner (x, y)."""

    title = "boxes"
    coordinate_names = ("x", "y", "width", "height", "rotation")
    is_overlap_expensive = False  # most boxes are axis-aligned

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the box's coordinates. Raises ValueError if its area is zero."""
        coordinates = super().parse_coordinates(entry, context)
        _require_area(coordinates, coordinates["width"], coordinates["height"])
        return coordinates

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same box with a positive width and height."""
        return normalize_box(coordinates)

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip the box to the image; see `clip_box`."""
        return clip_box(coordinates)

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return the bounds of an axis-aligned box, or the shapely polygon of a rotated one."""
        if coordinates["rotation"]:
            return _build_polygon(coordinates, _UNIT_SQUARE, coordinates["width"], coordinates["height"])
        return (
            coordinates["x"],
            coordinates["y"],
            coordinates["x"] + coordinates["width"],
            coordinates["y"] + coordinates["height"],
        )

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return the axis-aligned bounding box."""
        return geometry if isinstance(geometry, tuple) else super().get_bounds(geometry)

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return the IoU, without calling shapely if both boxes are axis-aligned."""
        if isinstance(a, tuple) and isinstance(b, tuple):
            width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
            if width <= 0 or height <= 0:
                return 0.0
            areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
            return float(width * height / (areas - width * height))
        return compute_area_iou(*(shapely.box(*box) if isinstance(box, tuple) else box for box in (a, b)))

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the weighted median of each edge, in the reference frame of the weighted median angle.

        Angles are compared modulo 90°, because a quarter turn with width and height swapped gives the same box.
        """
        reference = next((box for box in coordinate_sets if "size" in box), coordinate_sets[0])
        aspect_ratio = get_aspect_ratio(reference)
        angle_offsets = [(box["rotation"] - reference["rotation"] + 45) % 90 - 45 for box in coordinate_sets]
        rotation = reference["rotation"] + compute_weighted_median(angle_offsets, weights)
        rotor = cmath.rect(1, math.radians(rotation))
        edges = []
        for box, angle_offset in zip(coordinate_sets, angle_offsets, strict=True):
            half_size = complex(box["width"], box["height"] * aspect_ratio) / 2
            centre = complex(box["x"], box["y"] * aspect_ratio) + half_size * cmath.rect(
                1, math.radians(box["rotation"])
            )
            if round((box["rotation"] - reference["rotation"] - angle_offset) / 90) % 2:
                half_size = complex(half_size.imag, half_size.real)
            low, high = centre / rotor - half_size, centre / rotor + half_size
            edges.append((low.real, low.imag, high.real, high.imag))
        left, top, right, bottom = (compute_weighted_median(edge, weights) for edge in zip(*edges, strict=True))
        corner = complex(left, top) * rotor
        aggregated = (
            corner.real,
            corner.imag / aspect_ratio,
            right - left,
            (bottom - top) / aspect_ratio,
            rotation % 360,
        )
        try:
            return reference | dict(zip(self.coordinate_names, map(parse_percent, aggregated), strict=True))
        except ValueError:  # the answers have grossly inconsistent image sizes
            return reference


class Ellipse(AreaShape):
    """An ellipse centred on (x, y)."""

    title = "ellipses"
    coordinate_names = ("x", "y", "radiusX", "radiusY", "rotation")
    supports_aggregation = False

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the ellipse's coordinates. Raises ValueError if a radius is zero."""
        ellipse = super().parse_coordinates(entry, context)
        _require_area(ellipse, ellipse["radiusX"], ellipse["radiusY"])
        return ellipse

    def normalize_coordinates(self, coordinates: Coordinates) -> Coordinates:
        """Return the same ellipse with positive radii."""
        return coordinates | {"radiusX": abs(coordinates["radiusX"]), "radiusY": abs(coordinates["radiusY"])}

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Keep a partly out-of-bounds ellipse unchanged, because no smaller ellipse covers the same pixels."""
        if (
            not is_in_image(coordinates["x"], coordinates["y"])
            and not self.to_geometry(coordinates).intersection(_IMAGE_AREA).area
        ):
            raise OutOfBoundsError
        return coordinates

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return a shapely polygon that approximates the ellipse."""
        return _build_polygon(coordinates, _UNIT_CIRCLE, coordinates["radiusX"], coordinates["radiusY"])


def normalize_box(box: Coordinates) -> Coordinates:
    """Return the same box with a positive width and height. (x, y) moves along the box's own, rotated axes."""
    if box["width"] >= 0 and box["height"] >= 0:
        return box
    return _crop_box(box, *sorted((0, box["width"])), *sorted((0, box["height"])))


def clip_box(box: Coordinates) -> Coordinates:
    """Return the smallest box at the same angle that covers the part of `box` inside the image.

    That is the exact intersection at multiples of 90°. At other angles a corner may remain out of bounds.
    """
    x, y, width, height = box["x"], box["y"], box["width"], box["height"]
    if not box["rotation"]:
        left, right = clip_interval(x, round(x + width, 4), 0, 100)
        top, bottom = clip_interval(y, round(y + height, 4), 0, 100)
        return box | {"x": left, "y": top, "width": parse_percent(right - left), "height": parse_percent(bottom - top)}
    polygon = _build_polygon(box, _UNIT_SQUARE, width, height)
    if _IMAGE_AREA.covers(polygon):
        return box
    visible = shapely.get_coordinates(polygon.intersection(_IMAGE_AREA)) - (x, y)
    if not len(visible):
        raise OutOfBoundsError
    local = (visible[:, 0] + 1j * visible[:, 1] * get_aspect_ratio(box)) / cmath.rect(1, math.radians(box["rotation"]))
    local_x, local_y = local.real, local.imag / get_aspect_ratio(box)
    if max(width - np.ptp(local_x), height - np.ptp(local_y)) < MIN_ROTATED_TRIM:
        return box
    if min(np.ptp(local_x), np.ptp(local_y)) < MIN_ROTATED_TRIM:  # the box only touches the border
        raise OutOfBoundsError
    return _crop_box(box, local_x.min(), local_x.max(), local_y.min(), local_y.max())


def _crop_box(box: Coordinates, left: float, right: float, top: float, bottom: float) -> Coordinates:
    """Crop `box` to edges given as offsets from (x, y) along its rotated axes, in the units of its size."""
    offset = complex(left, top * get_aspect_ratio(box)) * cmath.rect(1, math.radians(box["rotation"]))
    return box | {
        "x": parse_percent(box["x"] + offset.real),
        "y": parse_percent(box["y"] + offset.imag / get_aspect_ratio(box)),
        "width": parse_percent(right - left),
        "height": parse_percent(bottom - top),
    }


def _require_area(region: Coordinates, width: float, height: float) -> None:
    if not width or not height:
        if not is_in_image(region["x"], region["y"]):
            raise OutOfBoundsError
        raise ValueError(f"region has zero area: width={width}, height={height}")


@lru_cache(maxsize=1024)  # aggregation compares every region with every other
def _transform_polygon(
    unit_vertices: tuple[complex, ...], corner: complex, size: complex, rotation: float, aspect_ratio: float
) -> Geometry:
    """Scale `unit_vertices` by `size`, then rotate them about `corner` in pixel space, which preserves angles."""
    points = np.array(unit_vertices)
    points = (points.real * size.real + 1j * points.imag * size.imag * aspect_ratio) * cmath.rect(
        1, math.radians(rotation)
    )
    vertices = np.column_stack([corner.real + points.real, corner.imag + points.imag / aspect_ratio])
    return shapely.convex_hull(shapely.linestrings(vertices))


def _build_polygon(
    coordinates: Coordinates, unit_vertices: tuple[complex, ...], width: float, height: float
) -> Geometry:
    return _transform_polygon(
        unit_vertices,
        complex(coordinates["x"], coordinates["y"]),
        complex(width, height),
        coordinates["rotation"],
        get_aspect_ratio(coordinates),
    )
