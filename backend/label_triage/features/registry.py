"""The registry of media. To add a medium, write a module with `extract_parts` and list it in COMPOSITE_MEDIA."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from label_triage.content import Medium
from label_triage.features import audio, dialogue, image, markup, numeric, pdf, series, table, text, video
from label_triage.features.encoder import Encoder, Part
from label_triage.features.environment import FeatureEnvironment


@dataclass(frozen=True)
class PrimitiveMedium:
    """A medium that has encoders."""

    decode: Callable[[Any], Any]
    build_encoders: Callable[[FeatureEnvironment], list[Encoder]]


@dataclass(frozen=True)
class CompositeMedium:
    """A medium that is decomposed into parts of primitive media."""

    version: str  # part of the cache key; change it whenever the output of `extract_parts` changes
    extract_parts: Callable[[Any, Any], Iterable[Part]]  # takes (inline value, None) or (file bytes, parse options)


PRIMITIVE_MEDIA: dict[Medium, PrimitiveMedium] = {
    "text": PrimitiveMedium(text.extract_passages, text.build_encoders),
    "image": PrimitiveMedium(image.decode_image, image.build_encoders),
    "numbers": PrimitiveMedium(numeric.parse_numbers, lambda _: [numeric.NUMBERS_ENCODER]),
    "vector": PrimitiveMedium(numeric.parse_vector, lambda _: [numeric.VECTOR_ENCODER]),
}

COMPOSITE_MEDIA: dict[Medium, CompositeMedium] = {
    "html": CompositeMedium("1", markup.extract_parts),
    "dialogue": CompositeMedium("1", dialogue.extract_parts),
    "table": CompositeMedium("1", table.extract_parts),
    "series": CompositeMedium("1", series.extract_parts),
    "audio": CompositeMedium("1", audio.extract_parts),
    "video": CompositeMedium("1", video.extract_parts),
    "pdf": CompositeMedium("1", pdf.extract_parts),
}
