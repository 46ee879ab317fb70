"""Features of a table's text cells. Its numeric cells are a separate content."""

from collections.abc import Iterator
from typing import Any

from label_triage.features.encoder import Part


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield one text part. Each cell directly follows its name, so that bigrams distinguish "yes" in two columns."""
    yield "", "text", "\n".join(f"{name} {cell}" for name, cell in sorted(source.items()))
