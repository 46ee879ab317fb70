"""Key points."""

import math

from label_triage.questions.base import Entry
from label_triage.questions.config import TaskData
from label_triage.questions.shape import (
    Bounds,
    Coordinates,
    Geometry,
    ImageShape,
    OutOfBoundsError,
    get_aspect_ratio,
    is_in_image,
)

ZERO_OVERLAP_DISTANCE = 10  # percent of the image's diagonal
MARKER_WIDTH = 0.5  # the `width` of a serialized point, which only sets the size of its marker in the editor


class KeyPoint(ImageShape):
    """A point on an image."""

    title = "key points"
    coordinate_names = ("x", "y")
    supports_aggregation = False

    def clip_coordinates(self, coordinates: Coordinates, data: TaskData) -> Coordinates:
        """Return `coordinates`, or raise OutOfBoundsError if the point is outside the image."""
        if not is_in_image(coordinates["x"], coordinates["y"]):
            raise OutOfBoundsError
        return coordinates

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry with the default marker width."""
        return super().serialize_coordinates(coordinates | {"width": MARKER_WIDTH})

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return (x, y) in percent of the image's diagonal."""
        diagonal = math.hypot(1, get_aspect_ratio(coordinates))
        return coordinates["x"] / diagonal, coordinates["y"] * get_aspect_ratio(coordinates) / diagonal

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return a square of side ZERO_OVERLAP_DISTANCE centred on the point."""
        x, y = geometry
        return (
            x - ZERO_OVERLAP_DISTANCE / 2,
            y - ZERO_OVERLAP_DISTANCE / 2,
            x + ZERO_OVERLAP_DISTANCE / 2,
            y + ZERO_OVERLAP_DISTANCE / 2,
        )

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return 1 - distance / ZERO_OVERLAP_DISTANCE, clipped at 0."""
        return max(0.0, 1 - math.dist(a, b) / ZERO_OVERLAP_DISTANCE)
