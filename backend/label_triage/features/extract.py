"""Fetches and encodes each content once, through the cache."""

import json
import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from label_triage.content import Content, Fetcher, Medium
from label_triage.errors import TriageError
from label_triage.features.cache import Cache
from label_triage.features.custom_encoder import load_custom_encoder
from label_triage.features.encoder import Encoder, ModelUnavailableError, Part
from label_triage.features.environment import FeatureEnvironment
from label_triage.features.registry import COMPOSITE_MEDIA, PRIMITIVE_MEDIA

ProgressCallback = Callable[[int, int], None]
"""Called with the completed count and the total count."""

BATCH_SIZE = 256  # contents per cache write, and so the maximum that an interruption loses
MIN_THREAD_COUNT = 8  # downloads are I/O-bound, so this many run concurrently even with fewer CPUs
PART_HEADER = struct.Struct("<HI")  # the sizes in bytes of a part's name and of its encoding


@dataclass(slots=True)
class ContentEntry:
    """The extraction state of one content of one task."""

    task_index: int
    content: Content
    digest: bytes | None = None  # of the inline value, or of the bytes at the URL
    records: dict[str, bytes] = field(default_factory=dict)  # by encoder name; see `unpack_record`
    error: str | None = None

    @property
    def parse_options(self) -> Any:
        """The options for parsing the file, which a content with a URL has as its `value`."""
        return None if self.content.url is None else self.content.value

    @property
    def is_cacheable(self) -> bool:
        """False for inline numbers and vectors, which are too cheap to encode to be worth caching."""
        return self.content.url is not None or self.content.medium not in ("numbers", "vector")


def unpack_record(record: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the encoding of each part in a cache record."""
    offset = 0
    while offset < len(record):
        name_size, encoding_size = PART_HEADER.unpack_from(record, offset)
        start = offset + PART_HEADER.size + name_size
        offset = start + encoding_size
        yield record[start - name_size : start].decode(), record[start:offset]


def _pack_record(parts: Sequence[tuple[str, bytes]]) -> bytes:
    return b"".join(PART_HEADER.pack(len(name.encode()), len(data)) + name.encode() + data for name, data in parts)


def _compute_digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=20).digest()


class Extraction:
    """The encodings of some tasks' contents. The constructor reads the cache, and `run` computes the misses."""

    def __init__(self, contents: Sequence[Sequence[Content]], cache: Cache, namespace: str | None) -> None:
        self.entries = [ContentEntry(index, content) for index, row in enumerate(contents) for content in row]
        self.notes: list[str] = []
        self._cache = cache
        self._namespace = namespace
        environment = FeatureEnvironment()
        self._encoders = {medium: handler.build_encoders(environment) for medium, handler in PRIMITIVE_MEDIA.items()}
        self._custom_encoder = load_custom_encoder(environment.encoder) if environment.encoder else None
        self._cpu_count = os.process_cpu_count() or 1
        self._cpu_semaphore = threading.Semaphore(self._cpu_count)
        self._resolve_digests()
        self._read_cache(self.entries)

    def get_encoders(self, medium: Medium) -> list[tuple[Medium, Encoder]]:
        """Return `(primitive medium, encoder)` for each encoder that a content of `medium` may need."""
        media = [medium] if medium in PRIMITIVE_MEDIA and not self._custom_encoder else list(PRIMITIVE_MEDIA)
        return [(primitive, encoder) for primitive in media for encoder in self._encoders[primitive]]

    def get_pending_entries(self) -> list[ContentEntry]:
        """Return the cacheable entries that still need a download or an encoding."""
        return [entry for entry in self.entries if entry.is_cacheable and self._get_missing_encoders(entry)]

    def run(self, fetch: Fetcher, progress: ProgressCallback | None) -> None:
        """Encode all missing records and cache them. A failure is stored in its entry's `error`."""
        for entry in self.entries:
            if not entry.is_cacheable:
                self._run_step(entry, self._encode_entry, entry.content.value)
        pending = self.get_pending_entries()
        with ThreadPoolExecutor(max(MIN_THREAD_COUNT, self._cpu_count)) as pool:
            for start in range(0, len(pending), BATCH_SIZE):
                batch = pending[start : start + BATCH_SIZE]
                # An encoder whose model failed to load has been removed since, which can complete some entries.
                incomplete = filter(self._get_missing_encoders, batch)
                list(pool.map(lambda entry: self._run_step(entry, self._fetch_and_encode, fetch), incomplete))
                self._write_cache(batch)
                if progress:
                    progress(start + len(batch), len(pending))

    def _get_missing_encoders(self, entry: ContentEntry) -> list[tuple[Medium, Encoder]]:
        encoders = self.get_encoders(entry.content.medium)
        return [(primitive, encoder) for primitive, encoder in encoders if encoder.name not in entry.records]

    def _resolve_digests(self) -> None:
        """Set the digest of each inline value, and of each URL whose digest is cached in the namespace."""
        remote_entries = [entry for entry in self.entries if entry.content.url is not None]
        if self._namespace is not None:
            digests = self._cache.get_many(list(map(self._compute_url_key, remote_entries)))
            for entry, digest in zip(remote_entries, digests, strict=True):
                entry.digest = digest
        for entry in self.entries:
            if entry.content.url is None and entry.is_cacheable:
                entry.digest = _compute_digest(b"value " + json.dumps(entry.content.value).encode())

    def _compute_url_key(self, entry: ContentEntry) -> bytes:
        return _compute_digest(f"address {self._namespace!a} {entry.content.url!a}".encode())

    def _compute_record_key(self, entry: ContentEntry, encoder: Encoder) -> bytes:
        medium = entry.content.medium
        pipeline = f"{COMPOSITE_MEDIA[medium].version} {entry.parse_options!a}" if medium in COMPOSITE_MEDIA else ""
        pipeline += self._custom_encoder.name if self._custom_encoder else ""
        return _compute_digest(f"{medium} {pipeline} {encoder.name} {encoder.version} {entry.digest!r}".encode())

    def _read_cache(self, entries: Sequence[ContentEntry]) -> None:
        missing = [
            (entry, encoder) for entry in entries if entry.digest for _, encoder in self._get_missing_encoders(entry)
        ]
        keys = [self._compute_record_key(entry, encoder) for entry, encoder in missing]
        for (entry, encoder), record in zip(missing, self._cache.get_many(keys) if keys else [], strict=True):
            if record is not None:
                entry.records[encoder.name] = record

    def _write_cache(self, entries: Sequence[ContentEntry]) -> None:
        values = {}
        for entry in entries:
            if entry.error or not entry.digest:
                continue
            if entry.content.url is not None and self._namespace is not None:
                values[self._compute_url_key(entry)] = entry.digest
            for _, encoder in self.get_encoders(entry.content.medium):
                values[self._compute_record_key(entry, encoder)] = entry.records[encoder.name]
        if values:
            self._cache.put_many(values)

    def _run_step(self, entry: ContentEntry, step: Callable[[ContentEntry, Any], None], argument: Any) -> None:
        try:
            step(entry, argument)
        except TriageError as error:
            entry.error = str(error)
        except Exception as error:  # decoders raise many types on corrupt files, and one task must not abort the rest
            entry.error = f"The {entry.content.medium} could not be decoded ({type(error).__name__})."

    def _fetch_and_encode(self, entry: ContentEntry, fetch: Fetcher) -> None:
        source = entry.content.value
        if entry.content.url is not None:
            source = fetch(entry.content.url)
            if (digest := _compute_digest(source)) != entry.digest:
                entry.digest, entry.records = digest, {}
                self._read_cache([entry])
        if self._get_missing_encoders(entry):
            with self._cpu_semaphore:
                self._encode_entry(entry, source)

    def _extract_parts(self, entry: ContentEntry, source: Any) -> Iterable[Part]:
        medium = entry.content.medium
        if (
            self._custom_encoder
            and entry.is_cacheable
            and (parts := self._custom_encoder.extract_parts(medium, source))
        ):
            return parts
        if medium in COMPOSITE_MEDIA:
            return COMPOSITE_MEDIA[medium].extract_parts(source, entry.parse_options)
        return [("", medium, source)]

    def _encode_entry(self, entry: ContentEntry, source: Any) -> None:
        parts = self._extract_parts(entry, source)
        decoded = [(name, medium, PRIMITIVE_MEDIA[medium].decode(value)) for name, medium, value in parts]
        for primitive, encoder in self._get_missing_encoders(entry):
            try:
                encoded = [(name, encoder.encode(value)) for name, medium, value in decoded if medium == primitive]
            except ModelUnavailableError as error:
                self._encoders[primitive] = [other for other in self._encoders[primitive] if other is not encoder]
                self.notes.append(str(error))
            else:
                entry.records[encoder.name] = _pack_record(encoded)
