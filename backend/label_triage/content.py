"""The content of a task that the labelling config displays to annotators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Medium = Literal["text", "html", "dialogue", "image", "audio", "video", "pdf", "series", "table", "numbers", "vector"]

Fetcher = Callable[[str], bytes]
"""Returns the bytes at a URL, or raises TriageError. Must be thread-safe."""


@dataclass(frozen=True)
class Content:
    """One object of one task. Contents with the same `object_name` and `medium` share feature columns."""

    object_name: str  # the name of the object tag in the labelling config, or of the column in a dataset
    medium: Medium
    value: Any = None  # inline content as JSON or, with `url`, the options for parsing the file
    url: str | None = None  # the argument for a Fetcher; None for inline content
