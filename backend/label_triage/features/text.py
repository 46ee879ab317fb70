"""Text features: sentence embeddings if a model is available, and hashed n-grams in any language."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from itertools import pairwise
from math import log1p
from typing import Any

import numpy as np

from label_triage.errors import TriageError
from label_triage.features.encoder import Encoder, Matrix, compute_unit_differences, normalise_rows, unpack_vectors
from label_triage.features.environment import FeatureEnvironment
from label_triage.features.hub import LazyModel
from label_triage.features.sentence import SentenceModel

MAX_CHARACTERS = 5_000_000
MAX_PASSAGES = 8  # a longer text is subsampled to this many evenly spaced passages
MAX_PASSAGE_CHARACTERS = 1000  # about 256 tokens, the input length that the default models were designed for

HASH_BUCKET_COUNT = 2**20
MAX_NGRAM_COLUMNS = 512
MAX_NGRAMS_PER_TEXT = 600
# In scripts without spaces (Thai to Myanmar, Khmer, kana, Han), each character is a token.
UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
TOKEN_PATTERN = re.compile(rf"(?:(?![{UNSPACED_SCRIPTS}])[\w\u0300-\u036f\u0900-\u0dff])+|\S")


def decode_text(source: Any, max_characters: int | None = MAX_CHARACTERS) -> str:
    """Return `source` as a string. Bytes are decoded by their byte order mark, or as UTF-8 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if isinstance(source, bytes):
        source = UnicodeDammit(source, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = str(source)
    if max_characters and len(text) > max_characters:
        raise TriageError(f"The text has {len(text):,} characters, which exceeds the limit of {max_characters:,}.")
    return text


def extract_passages(source: Any) -> list[str]:
    """Split the text `source` into passages of equal length, and return up to MAX_PASSAGES evenly spaced ones."""
    text = " ".join(decode_text(source).encode(errors="replace").decode().split())  # JSON allows lone surrogates
    passage_count = max(1, -(-len(text) // MAX_PASSAGE_CHARACTERS))
    passage_length = -(-len(text) // passage_count)
    starts = np.linspace(0, passage_count - 1, min(passage_count, MAX_PASSAGES)).round().astype(int) * passage_length
    return [text[start : start + passage_length] for start in starts]


def build_encoders(environment: FeatureEnvironment) -> list[Encoder]:
    """Return the sentence encoder, unless `environment.text_model` is `none`, and the n-gram encoder."""
    ngram_encoder = Encoder("ngrams", "1", _hash_ngrams, _stack_ngrams, weight=0.5, compare=_compute_ngram_overlap)
    if environment.text_model.lower() == "none":
        return [ngram_encoder]
    model = LazyModel(lambda: SentenceModel(environment.text_model))
    sentence_encoder = Encoder(
        "sentence",
        f"1 {environment.text_model}",
        lambda passages: model.get().encode(passages),
        unpack_vectors,
        compare=compute_unit_differences,
    )
    return [sentence_encoder, ngram_encoder]


def _hash_ngrams(passages: list[str]) -> bytes:
    """Return the hash buckets, as uint32, of the distinct unigrams, five-character prefixes and bigrams."""
    tokens = TOKEN_PATTERN.findall(unicodedata.normalize("NFKC", " ".join(passages)).casefold())
    prefixes = [token[:5] + "-" for token in tokens if len(token) > 4]
    ngrams = list(dict.fromkeys([*tokens, *prefixes, *map(" ".join, pairwise(tokens))]))[:MAX_NGRAMS_PER_TEXT]
    return np.array([zlib.crc32(ngram.encode()) % HASH_BUCKET_COUNT for ngram in ngrams], "<u4").tobytes()


def _stack_ngrams(encodings: Sequence[bytes]) -> Matrix:
    """Return IDF-weighted n-grams, reduced to MAX_NGRAM_COLUMNS by signed feature hashing, in rows of unit norm."""
    document_counts = np.bincount(np.frombuffer(b"".join(encodings), "<u4"), minlength=HASH_BUCKET_COUNT)
    # An n-gram that occurs in only one text relates no two texts, and would add noise to the column it collides with.
    vocabulary = np.flatnonzero(document_counts > 1)
    vocabulary = vocabulary[np.argsort(-document_counts[vocabulary], kind="stable")]
    columns, weights = np.zeros(HASH_BUCKET_COUNT, np.int64), np.zeros(HASH_BUCKET_COUNT)
    columns[vocabulary] = np.arange(len(vocabulary)) % MAX_NGRAM_COLUMNS  # the most frequent n-grams do not collide
    weights[vocabulary] = np.log((len(encodings) + 1) / document_counts[vocabulary]) * np.where(vocabulary % 2, 1, -1)
    matrix = np.zeros((len(encodings), min(MAX_NGRAM_COLUMNS, max(len(vocabulary), 1))), np.float32)
    for row, encoding in zip(matrix, encodings, strict=True):
        buckets = np.frombuffer(encoding, "<u4")
        row[:] = np.bincount(columns[buckets], weights[buckets], len(row))
    return normalise_rows(matrix)


def _compute_ngram_overlap(first: Sequence[bytes], second: Sequence[bytes]) -> Matrix:
    """Return, per pair of texts, the fraction of each one's n-grams in the other and each one's log n-gram count."""
    rows = np.empty((len(first), 4))
    for row, pair in zip(rows, zip(first, second, strict=True), strict=True):
        a, b = (set(memoryview(encoding).cast("I")) for encoding in pair)
        row[:] = len(a & b) / max(len(a), 1), len(a & b) / max(len(b), 1), log1p(len(a)), log1p(len(b))
    return np.asarray(rows / np.maximum(rows.std(axis=0), 0.01), np.float32)
