"""Free text and transcripts."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from label_triage.questions.base import (
    MAX_COMPARED_ANSWERS,
    Answer,
    ParseContext,
    ScalarQuestion,
    Weights,
    find_medoid,
    has_majority,
    sum_weights_by_answer,
)

MAX_CHARACTERS = 500_000  # per answer; about nine hours of speech
MAX_CHARACTER_DIFF_LENGTH = 2_000  # characters; longer texts are compared by word, about 30 times faster
MIN_ALIGNMENT_SIMILARITY = 0.3  # word-level similarity to the medoid below which a text proposes no edits
LINE_SEPARATOR = "\x1e"  # joins the lines that one TextArea can submit

# scripts with no spaces between words
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff"
# A word, including its leading whitespace. In an unspaced script, each character is a word.
_WORD_PATTERN = re.compile(
    rf"{LINE_SEPARATOR}|[^\S{LINE_SEPARATOR}]*(?:[{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}]+)"
)


class Transcript(ScalarQuestion):
    """Free text. The answer is a string, or a list of strings if several lines were submitted."""

    title = "text"
    value_key = "text"
    tolerance = 0.05

    def parse_value(self, raw: Any, context: ParseContext) -> Answer | None:
        """Return the NFC-normalised, stripped, non-blank lines of `raw`, or None if there are none."""
        text = _join_lines(raw)
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"text has {len(text)} characters; the maximum is {MAX_CHARACTERS}")
        return _split_lines(unicodedata.normalize("NFC", text))

    def to_stored_value(self, answer: Answer) -> Any:
        """Return `answer` as a list of lines."""
        return [answer] if isinstance(answer, str) else answer

    def compute_agreement(self, a: Answer, b: Answer) -> float:
        """Return 1 - Levenshtein distance / length of the longer text, ignoring case and repeated whitespace."""
        if a == b:
            return 1.0
        a, b = (" ".join(_join_lines(answer).casefold().split()) for answer in (a, b))
        if max(len(a), len(b)) > MAX_CHARACTER_DIFF_LENGTH:
            a, b = _encode_words([_WORD_PATTERN.findall(a), _WORD_PATTERN.findall(b)])
        return Levenshtein.normalized_similarity(a, b, score_hint=0.9)

    def aggregate(self, answers: Sequence[Answer], weights: Weights) -> Answer:
        """Align each text with the medoid, and apply every word-level edit that has a weighted majority."""
        medoid = answers[find_medoid(answers, weights, self.compute_agreement)]
        distinct = sum_weights_by_answer(answers, weights)[:MAX_COMPARED_ANSWERS]
        if len(distinct) <= 2:
            return medoid
        texts = [
            _WORD_PATTERN.findall(" " + _join_lines(answer)) for answer in (medoid, *(answers[i] for i, _ in distinct))
        ]
        encoded_texts = _encode_words(texts)
        support: defaultdict[tuple[int, tuple[int, ...]], float] = defaultdict(float)
        replacements: dict[tuple[int, tuple[int, ...]], str] = {}
        for words, word_ids, (_, weight) in zip(texts[1:], encoded_texts[1:], distinct, strict=True):
            if Levenshtein.normalized_similarity(encoded_texts[0], word_ids, score_hint=0.9) < MIN_ALIGNMENT_SIMILARITY:
                continue
            for slot, start, end in _iter_edits(encoded_texts[0], word_ids):
                edit = slot, tuple(word_ids[start:end])
                support[edit] += weight
                replacements.setdefault(edit, "".join(words[start:end]))
        slots = [part for word in texts[0] for part in ("", word)] + [""]
        total_weight = sum(weight for _, weight in distinct)
        for edit, weight in support.items():
            if has_majority(weight, total_weight, on_tie=False):
                slots[edit[0]] = replacements[edit]
        return _split_lines("".join(slots)) or medoid

    def format_answer(self, answer: Answer) -> str:
        """Return the lines joined by newlines."""
        return "\n".join(self.to_stored_value(answer))


def _join_lines(answer: Answer) -> str:
    if not isinstance(answer, str | list):
        raise TypeError(f"expected a string or a list of strings, got {type(answer).__name__}")
    return answer if isinstance(answer, str) else LINE_SEPARATOR.join(answer)


def _split_lines(text: str) -> Answer | None:
    lines = [line.strip() for line in text.split(LINE_SEPARATOR) if line.strip()]
    return lines if len(lines) > 1 else next(iter(lines), None)


def _encode_words(texts: list[list[str]]) -> list[list[int]]:
    word_ids: dict[str, int] = {}
    return [[word_ids.setdefault(word.strip().casefold(), len(word_ids)) for word in words] for words in texts]


def _iter_edits(medoid: list[int], other: list[int]) -> Iterator[tuple[int, int, int]]:
    """Yield (slot, start, end) for each edit that puts `other[start:end]` in a slot of `medoid`.

    Slot 2i is the gap before word i, and slot 2i + 1 is word i.
    """
    for block in Levenshtein.opcodes(medoid, other, score_hint=len(medoid) // 10):
        if block.tag == "insert":
            yield 2 * block.src_start, block.dest_start, block.dest_end
        elif block.tag != "equal":
            for offset in range(block.src_end - block.src_start):
                start = block.dest_start + offset
                yield 2 * (block.src_start + offset) + 1, start, start + (block.tag == "replace")
