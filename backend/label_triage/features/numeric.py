"""Features of named numeric fields and of user-supplied embeddings."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.errors import TriageError
from label_triage.features.encoder import Encoder, Matrix

MAX_COLUMNS = 4096
MAX_Z_SCORE = 4  # standard deviations; clipping keeps one outlier from outweighing every other field
MAX_MAGNITUDE = 1e30  # larger values overflow in single precision, and count as missing

NamedValues = tuple[list[str], NDArray[np.float64]]


def parse_numbers(source: Any) -> NamedValues:
    """Return the names and the values of `source`, a dict of name to number or None."""
    if not isinstance(source, dict):
        raise TriageError("Numeric content must map names to numbers.")
    return list(source), _to_float_array(list(source.values()))


def parse_vector(source: Any) -> NDArray[np.float64]:
    """Return `source`, a non-empty list of finite numbers or its JSON text, as an array."""
    try:
        vector = _to_float_array(json.loads(source) if isinstance(source, str | bytes) else source)
    except ValueError, RecursionError:
        raise TriageError("The embedding is not a JSON list of numbers.") from None
    if not len(vector) or not np.isfinite(vector).all():
        raise TriageError("The embedding is empty or has a missing value.")
    return vector


def _to_float_array(values: Any) -> NDArray[np.float64]:
    try:
        array = np.array(values, "<f8")
    except TypeError, ValueError, OverflowError:
        raise TriageError("Numeric content has a value that is not a number.") from None
    if array.ndim != 1 or len(array) > MAX_COLUMNS:
        raise TriageError(f"Numeric content must be a flat list of at most {MAX_COLUMNS:,} numbers.")
    return np.where(np.abs(array) < MAX_MAGNITUDE, array, np.nan)


def _pack_numbers(named_values: NamedValues) -> bytes:
    names, values = named_values
    return _build_header(tuple(names)) + values.tobytes()


@lru_cache(maxsize=64)
def _build_header(names: tuple[str, ...]) -> bytes:
    return json.dumps(names).encode() + b"\n"


def _stack_numbers(encodings: Sequence[bytes]) -> Matrix:
    """Return clipped z-scores of the MAX_COLUMNS most frequent fields. A missing value is imputed with the mean."""
    rows_by_header: dict[bytes, list[int]] = {}
    for row, encoding in enumerate(encodings):
        rows_by_header.setdefault(encoding[: encoding.index(b"\n") + 1], []).append(row)
    name_counts: Counter[str] = Counter()
    for header, rows in rows_by_header.items():
        name_counts.update(dict.fromkeys(json.loads(header), len(rows)))
    names = sorted(name for name, _ in name_counts.most_common(MAX_COLUMNS))
    column_by_name = {name: index for index, name in enumerate(names)}
    table = np.full((len(encodings), len(names) + 1), np.nan)  # the last column receives the discarded fields
    for header, rows in rows_by_header.items():
        values = np.frombuffer(b"".join(encodings[row][len(header) :] for row in rows), "<f8")
        columns = np.array([column_by_name.get(name, -1) for name in json.loads(header)], np.int64)
        table[np.array(rows)[:, None], columns] = values.reshape(len(rows), len(columns))
    table = table[:, :-1]
    is_finite = np.isfinite(table)
    value_counts = np.maximum(is_finite.sum(axis=0), 1)
    mean = np.nansum(table, axis=0) / value_counts
    table = np.where(is_finite, table - mean, 0)
    std = np.sqrt((table**2).sum(axis=0) / value_counts)
    table /= np.where(std > 1e-12 * np.abs(mean), std, np.inf)  # do not amplify a constant field's rounding error
    return np.asarray(table.clip(-MAX_Z_SCORE, MAX_Z_SCORE), np.float32)


def _stack_vectors(encodings: Sequence[bytes]) -> Matrix:
    """Return the vectors unscaled. A vector whose length is not the most common one becomes a row of NaN."""
    byte_count = Counter(map(len, encodings)).most_common(1)[0][0]
    nan_row = np.full(byte_count // 4, np.nan, "<f4").tobytes()
    buffer = bytearray().join(encoding if len(encoding) == byte_count else nan_row for encoding in encodings)
    return np.frombuffer(buffer, "<f4").reshape(len(encodings), -1)


NUMBERS_ENCODER = Encoder("numbers", "1", _pack_numbers, _stack_numbers)
VECTOR_ENCODER = Encoder("vector", "1", lambda vector: bytes(vector.astype("<f4").tobytes()), _stack_vectors)
