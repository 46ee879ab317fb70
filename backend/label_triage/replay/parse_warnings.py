"""Notes that list the tasks whose annotations were repaired or partly discarded."""

from collections import defaultdict
from collections.abc import Iterable

MAX_LISTED_IDS = 20


def format_parse_warnings(warnings: Iterable[tuple[str, str]], noun: str) -> list[str]:
    """Return one note for each distinct warning among the `(id, warning)` pairs. `noun` is "task" or "item"."""
    ids_by_warning: defaultdict[str, list[str]] = defaultdict(list)
    for task_id, warning in dict.fromkeys(warnings):
        ids_by_warning[warning].append(task_id)
    notes = []
    for warning, ids in sorted(ids_by_warning.items()):
        listed_ids = ", ".join(task_id[:60] for task_id in ids[:MAX_LISTED_IDS])
        if len(ids) > MAX_LISTED_IDS:
            listed_ids += f" and {len(ids) - MAX_LISTED_IDS:,} more"
        notes.append(f"Annotations with {warning}: {noun}{'s' * (len(ids) > 1)} {listed_ids}.")
    return notes
