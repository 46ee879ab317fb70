"""A transient progress bar, shown on stderr if it is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback that takes (title, completed count, total count or 0 if unknown)."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task("Starting", total=None)
        yield lambda title, done, total: progress.update(
            task_id, description=title, completed=done, total=total or None
        )
