"""Hashes of the task data that a labelling config shows. They are stored, so their definition must not change."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from label_triage.questions.config import (
    VARIABLE_PATTERN,
    Tag,
    TaskData,
    expand_repeaters,
    get_variable_value,
    parse_config,
    substitute_indices,
)

ContentHashes = dict[str, str]
"""By the config's variable, without its `$`."""

_SIGNED_URL = re.compile(r"(https?://[^\s?]+)\?(?:\S*&)?(?:x-amz-signature|x-goog-signature|signature|sig)=\S*", re.I)


class ShownFields:
    """The variables of a config. Hashing each separately lets the config change without invalidating any vote."""

    def __init__(self, config: str) -> None:
        self._repeaters: dict[str, tuple[Tag, ...]] = {}
        for tag, ancestors in parse_config(config).iter_tags():
            if tag.type == "repeater":
                continue
            variables = [variable for value in tag.attributes.values() for variable in VARIABLE_PATTERN.findall(value)]
            if tag.type == "timeseries" and not tag.get("value"):  # its channels are top-level fields
                variables += [f"${channel.get('column')}" for channel in tag.find_descendants("channel")]
            repeaters = tuple(ancestor for ancestor in ancestors if ancestor.type == "repeater")
            self._repeaters |= dict.fromkeys(variables, repeaters)

    @property
    def first_variable(self) -> str:
        return next(iter(self._repeaters), "$")[1:]

    def compute_hashes(self, data: TaskData) -> ContentHashes:
        """Return the hash of each variable's value in `data`."""
        return {
            variable[1:]: _hash_value(
                [
                    get_variable_value(substitute_indices(variable, binding), data)
                    for binding in expand_repeaters(repeaters, data)
                ]
            )
            for variable, repeaters in self._repeaters.items()
        }


def is_same_content(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Return whether the hashes agree on every variable that both have."""
    return first == second or all(second.get(name, value) == value for name, value in first.items())


def _hash_value(value: Any) -> str:
    text = json.dumps(_normalize_value(value), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _normalize_value(value: Any) -> Any:
    """Remove differences that show the same content: a renewed URL signature, and 1.0 for 1."""
    match value:
        case str() if signed := _SIGNED_URL.fullmatch(value):
            return signed[1]
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_normalize_value(item) for item in value]
        case dict():
            return {key: _normalize_value(item) for key, item in value.items()}
    return value
