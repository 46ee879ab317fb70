"""The cache of encoded content. Every entry can be recomputed."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import Protocol

from label_triage.errors import TriageError
from label_triage.features.environment import FeatureEnvironment

MAX_KEYS_PER_QUERY = 5000  # SQLite allows 32,766 variables
LOCK_TIMEOUT_SECONDS = 120


class Cache(Protocol):
    """A key-value store of bytes that may evict any key at any time."""

    def get_many(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        """Return the value of each key, or None for a cache miss."""

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        """Store `items`, overwriting existing values."""


class DiskCache:
    """A Cache in one SQLite file in `directory`, which defaults to LABEL_TRIAGE_CACHE or the user's cache directory.

    Each call opens its own connection, so the cache is safe across threads, forks and deletion of the file.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self.path = (directory or FeatureEnvironment().cache_directory.expanduser()) / "features.sqlite"

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value of each key, or None for a cache miss."""
        values: dict[bytes, bytes] = {}
        with self._open_database() as database:
            for batch in batched(keys, MAX_KEYS_PER_QUERY, strict=False):
                placeholders = ",".join("?" * len(batch))
                values.update(database.execute(f"SELECT key, value FROM entries WHERE key IN ({placeholders})", batch))
        return [values.get(key) for key in keys]

    def put_many(self, items: Mapping[bytes, bytes]) -> None:
        """Store `items` in one transaction, overwriting existing values."""
        with self._open_database() as database, database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", items.items())

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise TriageError(
                f"Cannot use the feature cache {self.path}: {error}. "
                "Delete the file, or set LABEL_TRIAGE_CACHE to a writable directory."
            ) from None
