"""Polygons, and the IoU of shapely geometries."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from label_triage.questions.base import Entry, ParseContext, Weights, has_majority, sum_weights_by_answer
from label_triage.questions.config import TaskData
from label_triage.questions.shape import (
    Bounds,
    Coordinates,
    Geometry,
    ImageShape,
    OutOfBoundsError,
    is_in_image,
    parse_image_size,
    parse_percent,
)

MAX_POINTS = 20_000  # vertices per polygon; an input limit
MAX_SELF_INTERSECTING_POINTS = 200  # vertices kept, because `make_valid` can take quadratic time
MAX_OVERLAID_POLYGONS = 7  # distinct polygons used in one aggregation, by descending weight
SIMPLIFY_TOLERANCE = 0.05  # percent of the image


class AreaShape(ImageShape):
    """A shape whose geometry is a shapely polygon or multipolygon."""

    is_overlap_expensive = True

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return the bounding box, which is all zeros for an empty geometry."""
        box: Bounds = geometry.bounds
        return (0, 0, 0, 0) if math.isnan(box[0]) else box  # an empty geometry has NaN bounds

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return the IoU."""
        return compute_area_iou(a, b)


class Polygon(AreaShape):
    """A closed polygon on an image."""

    title = "polygons"

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the vertices and the image size."""
        points = entry["value"]["points"]
        if not 3 <= len(points) <= MAX_POINTS:
            raise ValueError(f"a polygon needs 3 to {MAX_POINTS} points, got {len(points)}")
        return {"points": [[parse_percent(x), parse_percent(y)] for x, y in points]} | parse_image_size(entry)

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Clip by Sutherland-Hodgman, which unlike shapely keeps a polygon that the border splits as one ring."""
        points = coordinates["points"]
        if all(is_in_image(x, y) for x, y in points):
            return coordinates
        for axis in 0, 1:
            points = _clip_to_half_plane(_clip_to_half_plane(points, axis, 0, 1), axis, 100, -1)
        if len(points) > MAX_POINTS:
            raise ValueError(f"more than {MAX_POINTS} points after clipping")
        clipped = coordinates | {"points": [[parse_percent(x), parse_percent(y)] for x, y in points]}
        if len(points) < 3 or not self.to_geometry(clipped).area:
            raise OutOfBoundsError
        return clipped

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry for a closed polygon."""
        entry = super().serialize_coordinates(coordinates)
        entry["value"]["closed"] = True
        return entry

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return a valid shapely geometry. A self-intersecting polygon is subsampled and repaired."""
        points = np.array(coordinates["points"], dtype=float)
        if (polygon := shapely.polygons(points)).is_valid:
            return polygon
        subsampled = shapely.polygons(points[:: len(points) // MAX_SELF_INTERSECTING_POINTS + 1])
        return shapely.make_valid(subsampled, method="structure", keep_collapsed=False)

    def aggregate_coordinates(self, coordinate_sets: Sequence[Coordinates], weights: Weights) -> Coordinates:
        """Return the exterior of the largest connected area that a weighted majority of the polygons covers."""
        distinct = sum_weights_by_answer(coordinate_sets, weights)[:MAX_OVERLAID_POLYGONS]
        plurality = coordinate_sets[distinct[0][0]]
        geometries = [self.to_geometry(coordinate_sets[index]) for index, _ in distinct]
        if len(distinct) <= 2 or any(geometry.is_empty for geometry in geometries):
            return plurality
        edges = shapely.union_all(shapely.boundary(geometries))
        faces = shapely.get_parts(shapely.polygonize([edges]))
        interior_points = shapely.get_coordinates(shapely.point_on_surface(faces))
        shapely.prepare(geometries)
        is_covered = np.array([shapely.contains_xy(geometry, interior_points) for geometry in geometries])
        distinct_weights = np.array([weight for _, weight in distinct])
        is_kept = [
            has_majority(weight, distinct_weights.sum(), on_tie)
            for weight, on_tie in zip(distinct_weights @ is_covered, is_covered[0], strict=True)
        ]
        if not any(is_kept):
            return super().aggregate_coordinates(coordinate_sets, weights)
        largest_part = max(shapely.get_parts(shapely.union_all(faces[is_kept])), key=shapely.area)
        vertices = shapely.Polygon(largest_part.exterior).simplify(SIMPLIFY_TOLERANCE).normalize().exterior.coords[:-1]
        return plurality | {
            "points": [[parse_percent(x), parse_percent(y)] for x, y in vertices[:: len(vertices) // MAX_POINTS + 1]]
        }


def _clip_to_half_plane(points: list[list[float]], axis: int, border: float, sign: int) -> list[list[float]]:
    """Return the part of a ring where `sign * (point[axis] - border) >= 0`."""
    clipped = []
    for start, end in zip(points, points[1:] + points[:1], strict=True):
        start_distance, end_distance = sign * (start[axis] - border), sign * (end[axis] - border)
        if start_distance >= 0:
            clipped.append(start)
        if start_distance * end_distance < 0:
            fraction = start_distance / (start_distance - end_distance)
            clipped.append([a + fraction * (b - a) for a, b in zip(start, end, strict=True)])
    return clipped


def compute_area_iou(a: Geometry, b: Geometry) -> float:
    """Return the intersection over union of two shapely geometries."""
    intersection, area_a, area_b = shapely.area([shapely.intersection(a, b), a, b]).tolist()
    return min(1.0, float(intersection / (area_a + area_b - intersection))) if intersection > 0 else 0.0
