"""Video features: a sample of frames as images, the duration, and the variation between those frames."""

from collections.abc import Iterator
from itertools import islice
from math import log1p
from typing import Any

import numpy as np

from label_triage.errors import TriageError
from label_triage.features import streams
from label_triage.features.encoder import Part
from label_triage.features.image import MAX_SIDE_PIXELS

FRAME_POSITIONS = (1 / 6, 3 / 6, 5 / 6)  # fractions of the duration
MAX_PIXELS_PER_SEEK = 60_000_000  # decoded from a keyframe to a sampled frame; about one second of full HD


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield an image part for each sampled frame of the video file `source`, and one numeric part."""
    with streams.open_stream(source, "video") as (container, stream):
        duration, start_seconds = streams.get_duration_seconds(container), (container.start_time or 0) / 1e6
        max_frames = max(MAX_PIXELS_PER_SEEK // max(stream.cctx.width * stream.cctx.height, 10_000), 1)
        frames = [
            _find_frame(islice(streams.decode_frames(container, stream, offset), max_frames), start_seconds + offset)
            for offset in sorted({position * duration for position in FRAME_POSITIONS})
        ]
        images = [_convert_to_image(frame) for frame in frames if frame is not None]
    if not images:
        raise TriageError("The file has no decodable video frames.")
    for image in images:
        yield "", "image", image
    thumbnails = np.array([image.convert("L").resize((32, 32)) for image in images], float)
    # The part name and the field names are stored in cache records.
    yield "course", "numbers", {"length": log1p(duration), "change": log1p(thumbnails.std(axis=0).mean())}


def _find_frame(frames: Iterator[Any], time_seconds: float) -> Any:
    """Return the first of `frames` at or after `time_seconds`, or else the last one, or None if there are none."""
    frame = None
    for frame in frames:
        if (frame.time or 0) >= time_seconds:
            break
    return frame


def _convert_to_image(frame: Any) -> Any:
    """Return `frame` downscaled and rotated for display. Phones store frames in the sensor's orientation."""
    scale = min(MAX_SIDE_PIXELS / max(frame.width, frame.height), 1)
    image = frame.to_image(width=max(int(frame.width * scale), 1), height=max(int(frame.height * scale), 1))
    return image.rotate(frame.rotation, expand=True)
