"""Parses and validates the tasks of Label Studio JSON exports, and merges repeated ones."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from label_triage.errors import TriageError
from label_triage.replay.annotator_files import UPLOAD_PREFIX_PATTERN, resolve_annotator_names
from label_triage.replay.tables import format_cell

JsonObject = dict[str, Any]


def parse_json_records(path: Path, text: str) -> list[JsonObject]:
    """Return the objects in the JSON or JSON Lines `text` of `path`."""
    text = text.strip()
    try:
        is_json_lines = text.startswith("{") and text.partition("\n")[0].rstrip().endswith("}")
        parsed = [json.loads(line) for line in text.split("\n") if line.strip()] if is_json_lines else json.loads(text)
    except json.JSONDecodeError as error:
        raise TriageError(f"{path}, line {error.lineno}: invalid JSON ({error.msg}).") from None
    except RecursionError, ValueError:
        raise TriageError(f"{path} is not an export: its JSON is nested too deeply or has too long a number.") from None
    if not (records := as_list(parsed)):
        raise TriageError(f"{path} has no tasks.")
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise TriageError(f"{path}, entry {number}: expected a JSON object, a task or a vote.")
    return records


def merge_tasks(records_by_file: Mapping[Path, Sequence[JsonObject]], notes: list[str]) -> list[JsonObject]:
    """Return the distinct tasks of the files, with unique ids. Appends a note if any were merged.

    Tasks with equal data are one task if they have the same id or are in separate files. So are they in a file that
    has at most one annotation a task, where importing a task again was the way to get another vote.
    """
    rows = []
    for path, records in records_by_file.items():
        tasks = [_parse_task(task, number, f"{path}, entry {number}") for number, task in enumerate(records, 1)]
        has_overlap = any(len(task["annotations"]) > 1 for task in tasks)
        ids_by_content: dict[str, dict[str, int]] = {}
        for task in tasks:
            content = json.dumps(task["data"], sort_keys=True)
            content = UPLOAD_PREFIX_PATTERN.sub("", content) if len(records_by_file) > 1 else content
            copy_indices = ids_by_content.setdefault(content, {})
            copy_index = copy_indices.setdefault(task["id"], len(copy_indices) if has_overlap else 0)
            rows.append((path.name, f"{copy_index} {content}", task))
    if votes := [(file, key, annotation) for file, key, task in rows for annotation in task["annotations"]]:
        files, keys, annotations = zip(*votes, strict=True)
        names = resolve_annotator_names(files, keys, [annotation["completed_by"] for annotation in annotations])
        for annotation, name in zip(annotations, names, strict=True):
            annotation["completed_by"] = name
    merged: dict[str, JsonObject] = {}
    id_counts: Counter[str] = Counter()
    for _, key, task in rows:
        if key in merged:
            merged[key]["annotations"] += [
                each for each in task["annotations"] if each not in merged[key]["annotations"]
            ]
            merged[key]["predictions"] += task["predictions"]
        else:
            id_counts[task["id"]] += 1
            merged[key] = task | {"id": task["id"] + (f"-{count}" if (count := id_counts[task["id"]]) > 1 else "")}
    if len(merged) < len(rows):
        notes.append(f"Merged {len(rows):,} entries into {len(merged):,} tasks, because they repeat a task's data.")
    return list(merged.values())


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list of it."""
    return value if isinstance(value, list) else [value]


def _parse_task(task: JsonObject, default_id: int, location: str) -> JsonObject:
    """Return the task's id, data, predictions and submitted annotations, oldest first. `location` prefixes errors."""
    if not isinstance(task.get("data"), dict):
        raise TriageError(f'{location}: the key "data" is missing or is not an object. Export the tasks again.')
    annotations = []
    for annotation in as_list(task.get("annotations") or task.get("completions") or []):
        result = annotation.get("result") or [] if isinstance(annotation, dict) else None
        if not isinstance(result, list) or not all(isinstance(entry, dict) for entry in result):
            raise TriageError(f"{location}: an annotation has no list of results. Export from Label Studio as JSON.")
        if not annotation.get("was_cancelled") and not annotation.get("skipped"):
            annotations.append(annotation | {"result": result, "completed_by": _get_annotator_name(annotation)})
    if all(isinstance(annotation.get("created_at"), str) for annotation in annotations):
        annotations.sort(key=lambda annotation: annotation["created_at"])
    return {
        "id": format_cell(task.get("id", default_id)),
        "data": task["data"],
        "annotations": annotations,
        "predictions": as_list(task.get("predictions") or []),
    }


def _get_annotator_name(annotation: JsonObject) -> str:
    user = annotation.get("completed_by")
    return format_cell(user.get("id", user.get("email")) if isinstance(user, dict) else user)
