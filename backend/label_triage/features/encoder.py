"""The encoder interface, and the vector operations that encoders share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.content import Medium

Matrix = NDArray[np.float32]
Part = tuple[str, Medium, Any]
"""A name, a primitive medium, and the input of its `decode`. A task's parts with one name and medium are averaged."""

PCA_BATCH_ROWS = 2000  # the maximum number of rows that PCA is fitted on, and that are projected at a time


class ModelUnavailableError(Exception):
    """An encoder's pretrained model cannot be loaded. The message is shown to the user as a note."""


@dataclass(frozen=True)
class Encoder:
    """Maps one medium to feature columns in two steps: `encode` per part, which is cached, and `stack` per project."""

    name: str  # part of the cache key
    version: str  # part of the cache key; change it whenever the output of `encode` changes
    encode: Callable[[Any], bytes]  # takes the output of the medium's `decode`; must be thread-safe
    stack: Callable[[Sequence[bytes]], Matrix]  # returns one row per encoding
    weight: float = 1.0  # the block's mean squared row norm, relative to other blocks
    compare: Callable[[Sequence[bytes], Sequence[bytes]], Matrix] | None = None  # pairwise features of two objects


def pack_vector(vector: NDArray[Any]) -> bytes:
    """Return `vector` scaled to unit norm, as little-endian float16."""
    return bytes((vector / max(float(np.linalg.norm(vector)), 1e-12)).astype("<f2").tobytes())


def unpack_vectors(encodings: Sequence[bytes]) -> Matrix:
    """Return a matrix with one row per output of `pack_vector`."""
    return np.frombuffer(b"".join(encodings), "<f2").reshape(len(encodings), -1).astype(np.float32)


def normalise_rows(matrix: Matrix) -> Matrix:
    """Scale each row of `matrix` to unit norm in place, and return it."""
    matrix /= np.maximum(np.sqrt(np.einsum("ij,ij->i", matrix, matrix)), 1e-12)[:, None]
    return matrix


def compute_pca_projection(encodings: Sequence[bytes], component_count: int) -> Matrix:
    """Unpack `encodings` and project them onto up to `component_count` principal components of an even subsample."""
    sample = unpack_vectors(encodings[:: -(-len(encodings) // PCA_BATCH_ROWS)])
    mean = sample.mean(axis=0)
    sample -= mean
    components = np.linalg.eigh(sample.T @ sample)[1][:, : -min(component_count, len(sample)) - 1 : -1].copy()
    batches = batched(encodings, PCA_BATCH_ROWS, strict=False)
    return np.vstack([(unpack_vectors(batch) - mean) @ components for batch in batches])


def compute_unit_differences(first: Sequence[bytes], second: Sequence[bytes]) -> Matrix:
    """Return `first - second` with rows of unit norm: for near duplicates, only the direction is informative."""
    return normalise_rows(unpack_vectors(first) - unpack_vectors(second))
