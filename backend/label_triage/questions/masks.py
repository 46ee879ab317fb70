"""Brush masks, compared as pixel runs without decoding them to bitmaps."""

import base64
from functools import lru_cache

import numpy as np

from label_triage.questions.base import Entry, ParseContext
from label_triage.questions.shape import Bounds, Coordinates, Geometry, ImageShape, parse_image_size

MAX_RLE_BYTES = 4_000_000  # a detailed mask on a 50-megapixel image takes about a tenth of this


class Mask(ImageShape):
    """A brush mask. The `rle` coordinate is Label Studio's run-length encoding, in base64."""

    title = "masks"
    supports_aggregation = False

    def parse_coordinates(self, entry: Entry, context: ParseContext) -> Coordinates:
        """Return the encoded mask and the image size. Raises ValueError if the mask is malformed or empty."""
        encoded = entry["value"]["rle"]
        if not isinstance(encoded, list) or len(encoded) > MAX_RLE_BYTES:
            raise ValueError(f"rle must be a list of at most {MAX_RLE_BYTES} bytes")
        coordinates = {"rle": base64.b64encode(bytes(encoded)).decode()} | parse_image_size(entry)
        if not len(self.to_geometry(coordinates)[0]):
            raise ValueError("rle has no foreground pixels")
        return coordinates

    def serialize_coordinates(self, coordinates: Coordinates) -> Entry:
        """Return a partial entry, with `rle` as a list of bytes."""
        return super().serialize_coordinates(
            coordinates | {"format": "rle", "rle": list(base64.b64decode(coordinates["rle"]))}
        )

    def to_geometry(self, coordinates: Coordinates) -> Geometry:
        """Return two arrays: the pixel indices at which runs start and end, and the cumulative area at each."""
        return _decode_runs(coordinates["rle"])

    def get_bounds(self, geometry: Geometry) -> Bounds:
        """Return the range of flattened pixel indices, as a box of zero height."""
        return geometry[0][0], 0, geometry[0][-1], 0

    def compute_overlap(self, a: Geometry, b: Geometry) -> float:
        """Return the IoU of the foreground pixels."""
        cumulative_area = np.interp(a[0], *b)
        intersection = (cumulative_area[1::2] - cumulative_area[::2]).sum()
        return float(intersection / (a[1][-1] + b[1][-1] - intersection))


@lru_cache(maxsize=256)
def _decode_runs(rle: str) -> Geometry:
    """Return (run boundaries, cumulative area) from encoded RGBA values, of which every fourth is a pixel's alpha.

    Header: the value count (32 bits), the value width - 1 (5 bits), and four length widths - 1 (4 bits each).

    Block: a repeat flag (1 bit), the index of a length width (2 bits), the length - 1, and then one value to repeat if
    the flag is set, or otherwise `length` values.
    """
    encoded = base64.b64decode(rle)
    bits = format(int.from_bytes(encoded), f"0{8 * len(encoded)}b")
    value_count, value_width = int(bits[:32], 2), int(bits[32:37], 2) + 1
    length_widths = {format(i, "02b"): int(bits[37 + 4 * i : 41 + 4 * i], 2) + 1 for i in range(4)}
    edges: list[int] = []
    bit_offset, decoded_count, is_foreground = 53, 0, False
    while decoded_count < value_count:
        values_offset = bit_offset + 3 + length_widths[bits[bit_offset + 1 : bit_offset + 3]]
        length = int(bits[bit_offset + 3 : values_offset], 2) + 1
        is_repeat = bits[bit_offset] == "1"
        bit_offset = values_offset + (value_width if is_repeat else value_width * length)
        if bit_offset > len(bits):
            raise ValueError(f"rle is truncated: a block ends at bit {bit_offset} of {len(bits)}")
        first_alpha = 3 - decoded_count % 4
        for offset in range(first_alpha, min(length, first_alpha + 1) if is_repeat else length, 4):
            start = values_offset if is_repeat else values_offset + offset * value_width
            if ("1" in bits[start : start + value_width]) != is_foreground:
                edges.append((decoded_count + offset) // 4)
                is_foreground = not is_foreground
        decoded_count += length
    boundaries = np.array(edges + [decoded_count // 4] * is_foreground, dtype=float)
    lengths = np.diff(boundaries, prepend=0)
    lengths[::2] = 0
    return boundaries, lengths.cumsum()
