"""Opens audio and video with FFmpeg, restricted so that it reads only the given bytes and no file or URL."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

from label_triage.errors import TriageError

if TYPE_CHECKING:
    from av.container import InputContainer

# The containers that browsers play. Playlists, manifests and scripts are excluded: they reference other files and URLs.
FORMATS = ("aac", "aiff", "avi", "flac", "matroska", "mov", "mp3", "ogg", "wav")
MAX_FRAME_PIXELS = 40_000_000  # an 8K frame has 33 million
MAX_PACKETS_PER_SEEK = 20_000


class MissingExtraError(TriageError):
    """The optional dependencies that decode `medium` are not installed."""

    def __init__(self, medium: str) -> None:
        super().__init__(f"Decoding {medium} requires the extra `media`: pip install 'label-triage[media]'.")


@contextmanager
def open_stream(data: bytes, medium: str) -> Iterator[tuple[InputContainer, Any]]:
    """Yield the container in `data` and its first stream of `medium`, which is "audio" or "video"."""
    try:
        import av
    except ImportError:
        raise MissingExtraError(medium) from None
    limits = {"max_pixels": str(MAX_FRAME_PIXELS)}
    options = {"format_whitelist": ",".join(FORMATS), "protocol_whitelist": "none"} | limits
    try:
        with av.open(io.BytesIO(data), "r", options=options) as container:
            stream: Any = next(iter(getattr(container.streams, medium)), None)
            if stream is None or stream.cctx is None:
                raise TriageError(f"The file has no decodable {medium} stream.")
            stream.cctx.options, stream.cctx.thread_count = limits, 1
            yield container, stream
    except av.FFmpegError, OSError:
        raise TriageError(f"The file is corrupt, or is not {medium} in one of {', '.join(FORMATS)}.") from None


def get_duration_seconds(container: InputContainer) -> float:
    """Return the duration in the container's metadata, or 0 if it has none, as in recordings made by a browser."""
    return max(container.duration or 0, 0) / 1e6


def decode_frames(container: InputContainer, stream: Any, start_seconds: float) -> Iterator[Any]:
    """Yield the frames from the last keyframe before `start_seconds`. Corrupt packets are skipped, as in players."""
    import av

    if start_seconds:
        container.seek(int(start_seconds * 1e6) + (container.start_time or 0))
    for packet in islice(container.demux(stream), MAX_PACKETS_PER_SEEK):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            continue
