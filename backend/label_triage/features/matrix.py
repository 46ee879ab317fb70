"""Assembles the encodings of a project's contents into one feature matrix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from label_triage.content import Content, Fetcher
from label_triage.features.cache import Cache
from label_triage.features.encoder import Encoder, Matrix
from label_triage.features.extract import Extraction, ProgressCallback, unpack_record

MAX_COMPARED_OBJECTS = 3  # with more objects, the pairwise blocks would dominate the matrix

BlockKey = tuple[str, str]
"""An object name and an encoder name."""

EncodingGroups = dict[BlockKey, tuple[list[int], list[bytes]]]
"""The task indices of each block, in ascending order, and the corresponding encodings."""


@dataclass(frozen=True)
class FeatureBlock:
    """The columns of one encoder for one object, or for a pair of objects named like "text~text2"."""

    object_name: str
    encoder: str
    columns: slice


@dataclass(frozen=True)
class Features:
    """A matrix of shape (tasks, features) with centred columns and a mean squared row norm of 1.

    Missing or unreadable content is imputed with zero, the column mean. The scaling depends on the set of tasks, so a
    model fitted to one matrix does not apply to another.
    """

    matrix: Matrix
    blocks: tuple[FeatureBlock, ...] = ()
    read_errors: Mapping[int, str] = field(default_factory=dict)  # row index -> why some of its content is missing
    notes: tuple[str, ...] = ()  # for the user, such as a model that could not be loaded
    contents: Sequence[Sequence[Content]] = ()  # the input, for the span tagger, which needs the raw text

    @cached_property
    def embedding_cache(self) -> dict[str, list[Matrix]]:
        """Embeddings derived from `matrix`, by the name of the module that computes them. Trainings share them."""
        return {}


def extract_features(
    contents: Sequence[Sequence[Content]],
    fetch: Fetcher,
    cache: Cache,
    progress: ProgressCallback | None = None,
    namespace: str | None = None,
) -> Features:
    """Return the features of `contents`, which has one sequence per task.

    Within a `namespace`, the content at a URL is assumed to be immutable and is fetched once. Without one, it is
    fetched on every call, and only its encoding is cached.
    """
    extraction = Extraction(contents, cache, namespace)
    extraction.run(fetch, progress)
    read_errors = {
        entry.task_index: f"{entry.content.object_name}: {entry.error}" for entry in extraction.entries if entry.error
    }
    groups, encoders = _group_encodings(extraction)
    blocks = _build_pairwise_blocks(groups, encoders, len(contents))
    for object_name, encoder_name in sorted(groups):
        task_indices, encodings = groups.pop((object_name, encoder_name))
        rows = encoders[encoder_name].stack(encodings)
        is_invalid = np.isnan(rows[:, :1]).any(axis=1)
        for index in np.flatnonzero(is_invalid):
            read_errors[task_indices[index]] = f"{object_name}: The vector's length differs from that of other tasks."
        valid_rows = rows[~is_invalid] if is_invalid.any() else rows
        block = _pool_by_task(valid_rows, np.array(task_indices)[~is_invalid], len(contents))
        if _scale_block(block, encoders[encoder_name].weight):
            blocks[object_name, encoder_name] = block
    layout, matrix = _concatenate_blocks(blocks, len(contents))
    _scale_block(matrix, 1)
    return Features(matrix, layout, read_errors, tuple(dict.fromkeys(extraction.notes)), contents)


def find_uncached_tasks(contents: Sequence[Sequence[Content]], cache: Cache, namespace: str) -> list[int]:
    """Return the indices of the tasks with a cache miss. Unreadable content is never cached, so it always misses."""
    return sorted({entry.task_index for entry in Extraction(contents, cache, namespace).get_pending_entries()})


def warm_cache(contents: Sequence[Sequence[Content]], fetch: Fetcher, cache: Cache, namespace: str) -> None:
    """Encode `contents` into `cache`, so that workers can share the slow part of `extract_features`."""
    Extraction(contents, cache, namespace).run(fetch, None)


def _group_encodings(extraction: Extraction) -> tuple[EncodingGroups, dict[str, Encoder]]:
    """Return the encodings by block, and the encoders by name. Removes the records from `extraction` to save memory."""
    groups: EncodingGroups = defaultdict(lambda: ([], []))
    encoders = {}
    for entry in extraction.entries:
        for _, encoder in [] if entry.error else extraction.get_encoders(entry.content.medium):
            encoders[encoder.name] = encoder
            for part_name, encoding in unpack_record(entry.records.pop(encoder.name)):
                object_name = f"{entry.content.object_name}.{part_name}" if part_name else entry.content.object_name
                task_indices, encodings = groups[object_name, encoder.name]
                task_indices.append(entry.task_index)
                encodings.append(encoding)
    return groups, encoders


def _build_pairwise_blocks(
    groups: EncodingGroups, encoders: dict[str, Encoder], task_count: int
) -> dict[BlockKey, Matrix]:
    """Return a block for each pair of objects with the same encoder. Many questions ask how such a pair relates."""
    blocks = {}
    for encoder_name, encoder in sorted(encoders.items()):
        object_names = sorted(object_name for object_name, name in groups if name == encoder_name)
        if encoder.compare is None or not 2 <= len(object_names) <= MAX_COMPARED_OBJECTS:
            continue
        for pair in combinations(object_names, 2):
            first, second = (dict(zip(*groups[object_name, encoder_name], strict=True)) for object_name in pair)
            if indices := [index for index in first if index in second]:
                rows = encoder.compare([first[index] for index in indices], [second[index] for index in indices])
                block = _pool_by_task(rows, np.array(indices), task_count)
                if _scale_block(block, encoder.weight / (len(object_names) - 1)):
                    blocks["~".join(pair), encoder_name] = block
    return blocks


def _pool_by_task(rows: Matrix, task_indices: np.ndarray, task_count: int) -> Matrix:
    """Return the centred mean of each task's `rows`, or zeros for a task with none. `task_indices` must be sorted."""
    unique_indices, starts, row_counts = np.unique(task_indices, return_index=True, return_counts=True)
    if len(unique_indices) < len(task_indices):
        rows = np.add.reduceat(rows, starts)
        rows /= row_counts[:, None]
    rows -= rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    if len(unique_indices) == task_count:
        return rows
    block = np.zeros((task_count, rows.shape[1]), np.float32)
    block[unique_indices] = rows
    return block


def _scale_block(block: Matrix, weight: float) -> bool:
    """Scale the centred `block` in place to a mean squared row norm of `weight`. Return False if it is all zero."""
    sum_of_squares = float(np.einsum("ij,ij->", block, block, dtype=np.float64))
    if sum_of_squares > 0:
        block *= np.sqrt(weight * len(block) / sum_of_squares)
    return sum_of_squares > 0


def _concatenate_blocks(blocks: dict[BlockKey, Matrix], task_count: int) -> tuple[tuple[FeatureBlock, ...], Matrix]:
    """Return the column layout and the matrix. Empties `blocks` to save memory."""
    matrix = np.empty((task_count, sum(block.shape[1] for block in blocks.values())), np.float32)
    layout, start = [], 0
    for key in list(blocks):
        block = blocks.pop(key)
        layout.append(FeatureBlock(*key, slice(start, start := start + block.shape[1])))
        matrix[:, layout[-1].columns] = block
    return tuple(layout), matrix
