"""Atomic file replacement: a reader sees either the old file or the complete new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from label_triage.errors import TriageError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` unless the block raises."""
    if path.exists() and not path.is_file():
        raise TriageError(f"{path} is not a file: give --out the name of one.")
    target = path.resolve()
    temp_path = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Labels and task text may be private, so preserve the permissions of an existing file.
        temp_path.touch(target.stat().st_mode & 0o777 | 0o600 if target.exists() else 0o666)
        yield temp_path
        temp_path.replace(target)
    except OSError as error:
        raise TriageError(f"Cannot write {path} ({error.strerror or error}): choose another --out.") from None
    finally:
        with suppress(OSError):
            temp_path.unlink()
