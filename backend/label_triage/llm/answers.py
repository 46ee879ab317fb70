"""Parsing a model's reply into a prediction's result and score."""

import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from label_triage.llm.prompt import Prompt
from label_triage.questions.base import PARSE_ERRORS, Entry

# Group 1 matches a key. The other alternatives match what the model decides: a string, a number, or a list's end.
_JSON_TOKEN_PATTERN = re.compile(rb'("(?:[^"\\]|\\.)*+"\s*:)|"((?:[^"\\]|\\.)*+")|([\d.]+|\])')


class Token(NamedTuple):
    """One generated token."""

    text: bytes
    log_probability: float


class ParsedReply(NamedTuple):
    """A well-formed answer."""

    result: list[Entry]
    score: float | None


def parse_reply(prompt: Prompt, text: str, tokens: Sequence[Token]) -> ParsedReply | None:
    """Return the answer in `text`, or None if it is malformed. Reasoning, prose and code fences are ignored."""
    text = text.rpartition("</think>")[2]
    try:
        start = text.index("{")
        values, end = json.JSONDecoder().raw_decode(text, start)
        result = [
            entry for name, question in prompt.questions.items() for entry in question.build_entries(values[name])
        ]
    except (*PARSE_ERRORS, RecursionError):
        return None
    return ParsedReply(result, compute_score(text[start:end], tokens))


def compute_score(answer_json: str, tokens: Sequence[Token]) -> float | None:
    """Return the joint probability of the values in `answer_json`, or None if `tokens` do not contain it.

    Keys and punctuation are excluded: a grammar may force them, and they then have arbitrary probabilities.
    """
    answer = answer_json.encode(errors="replace")
    if (offset := b"".join(token.text for token in tokens).rfind(answer)) < 0:
        return None
    value_indices = {
        offset + index
        for match in _JSON_TOKEN_PATTERN.finditer(answer)
        if match.lastindex and match.lastindex > 1
        for index in range(*match.span(match.lastindex))
    }
    log_probability, start = 0.0, 0
    for token in tokens:
        if not value_indices.isdisjoint(range(start, start + len(token.text))):
            log_probability += token.log_probability
        start += len(token.text)
    return None if math.isnan(log_probability) else math.exp(min(log_probability, 0))
