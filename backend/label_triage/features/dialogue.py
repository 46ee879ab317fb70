"""Dialogue features: the full transcript and, separately, the last turn, which most questions refer to."""

import json
from collections.abc import Iterator
from math import log1p
from typing import Any

from label_triage.errors import TriageError
from label_triage.features.encoder import Part


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield the transcript, the last turn and the size. `parse_options` maps "author" and "text" to a file's keys."""
    keys = parse_options or {"author": "author", "text": "text"}
    try:
        raw_turns = json.loads(source) if isinstance(source, bytes) else source
        turns = [(str(turn.get(keys["author"], "")), str(turn[keys["text"]])) for turn in raw_turns]
        last_text = turns[-1][1]
    except AttributeError, LookupError, RecursionError, TypeError, ValueError:
        raise TriageError(f"The dialogue is not a JSON list of turns with the key {keys['text']!r}.") from None
    yield "", "text", "\n".join(f"{author}: {text}" for author, text in turns)
    yield "last", "text", last_text
    yield "size", "numbers", {"turns": log1p(len(turns)), "authors": len({author for author, _ in turns})}
