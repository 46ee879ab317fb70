"""The operator's record of LLM replies and spent tokens, in SQLite. No member of Label Studio can edit it."""

import fcntl
import sqlite3
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

Outcome = Literal["answered", "refused", "malformed", "too long", "unreadable", "timed out", "failed"]

_TABLES = """
CREATE TABLE IF NOT EXISTS usage (ledger TEXT PRIMARY KEY, tokens INTEGER NOT NULL, is_local INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS entries (scope TEXT, task INTEGER, content TEXT, entry TEXT, PRIMARY KEY (scope, task, content));
"""  # noqa: E501


class LedgerEntry(BaseModel):
    """The outcome of the requests for one task with one content."""

    task: int
    content: str  # a hash of the fields that are shown
    outcome: Outcome
    result: list[Any] = []
    score: float | None = None
    is_stored: bool = False  # Label Studio has the prediction
    input_tokens: int = 0
    output_tokens: int = 0
    attempt_count: int = 0
    charged_failure_count: int = 0  # attempts that got no reply, but may have been charged
    error: str = ""  # the cause and the fix, if the endpoint failed in a way that may affect every task
    retry_time: float | None = None  # None if the outcome is final


class Ledger:
    """Thread-safe. Every change is committed before its method returns."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()
        database.executescript(_TABLES)
        if not self._execute("SELECT 1 FROM usage WHERE is_local"):
            self._execute("INSERT INTO usage VALUES (?, 0, 1)", uuid.uuid4().hex)

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock, self._database:
            return self._database.execute(statement, parameters).fetchall()

    def read_usage(self) -> dict[str, int]:
        """Return the tokens that each host has spent, as far as this ledger knows, by ledger id."""
        return dict(self._execute("SELECT ledger, tokens FROM usage"))

    def merge_usage(self, usage: Mapping[str, int]) -> None:
        """Take over the other hosts' counts in `usage`, so that the cap covers all hosts."""
        for ledger_id, tokens in usage.items():
            self._execute(
                "INSERT INTO usage VALUES (?, ?, 0) "
                "ON CONFLICT DO UPDATE SET tokens = max(tokens, excluded.tokens) WHERE NOT is_local",
                ledger_id,
                tokens,
            )

    def reserve_tokens(self, token_count: int, cap: int) -> bool:
        """Count `token_count` as spent and return True, unless the total would exceed `cap`."""
        statement = (
            "UPDATE usage SET tokens = tokens + ? WHERE is_local AND (SELECT sum(tokens) FROM usage) <= ? RETURNING 1"
        )
        return bool(self._execute(statement, token_count, cap - token_count))

    def release_tokens(self, token_count: int) -> None:
        """Subtract the unused part of a reservation. A negative `token_count` adds an overrun."""
        self._execute("UPDATE usage SET tokens = tokens - ? WHERE is_local", token_count)

    def read_entries(self, scope: str) -> dict[tuple[int, str], LedgerEntry]:
        """Return the entries of `scope`, which identifies a project and a model, by task id and content hash."""
        rows = self._execute("SELECT task, content, entry FROM entries WHERE scope = ?", scope)
        return {(task, content): LedgerEntry.model_validate_json(text) for task, content, text in rows}

    def write_entry(self, scope: str, entry: LedgerEntry) -> None:
        """Add or replace `entry`."""
        text = entry.model_dump_json(exclude_defaults=True)
        self._execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", scope, entry.task, entry.content, text)


@contextmanager
def open_ledger(directory: Path) -> Iterator[Ledger | None]:
    """Yield the ledger in `directory` for exclusive use, or None if another process has it open."""
    with (directory / "llm.lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
            return
        with closing(sqlite3.connect(directory / "llm.sqlite3", check_same_thread=False)) as database:
            yield Ledger(database)
