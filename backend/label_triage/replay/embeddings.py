"""`--embedding-field` in a replay."""

from collections.abc import Mapping, Sequence
from typing import Any

from label_triage.content import Content
from label_triage.errors import TriageError

MAX_LISTED_FIELDS = 50


def add_embeddings(contents: list[list[Content]], rows: Sequence[Mapping[str, Any]], field: str, source: str) -> None:
    """Append each row's `field` to its item's `contents` as a vector. `source` names the dataset in errors."""
    fields = sorted({name for row in rows for name in row})
    if field not in fields:
        listed_fields = ", ".join(fields[:MAX_LISTED_FIELDS]) or "none"
        if len(fields) > MAX_LISTED_FIELDS:
            listed_fields += f" and {len(fields) - MAX_LISTED_FIELDS:,} more"
        raise TriageError(
            f"--embedding-field names {field!r}, which is not a content field; {source} has {listed_fields}."
        )
    for item_contents, row in zip(contents, rows, strict=True):
        if row.get(field) not in (None, ""):
            item_contents.append(Content(field, "vector", row[field]))
