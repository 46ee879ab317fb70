"""Label export, with one row per task. docs/export.md specifies the columns and the rules."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from label_triage.atomic_write import replace_atomically
from label_triage.controller.diagnostics import find_format_error
from label_triage.controller.state import ProjectState, Source
from label_triage.errors import TriageError
from label_triage.questions import LabelSchema
from label_triage.reporting.audit_columns import DRAWN_LABEL_COLUMN, Column, build_audit_columns
from label_triage.reporting.final_labels import LabeledTask, list_labeled_tasks
from label_triage.reporting.suspect_columns import SUSPECT_LABEL_COLUMN, build_suspect_columns


class _Export(NamedTuple):
    """A writer's input."""

    labeled_tasks: Sequence[LabeledTask]
    schema: LabelSchema
    trailing_columns: dict[str, Column]  # those of the suspected errors and of the audit


Row = dict[str, Any]
Writer = Callable[[_Export, Path], None]

RESERVED_COLUMNS = ("task", "label", "source", "confidence", "difficulty", "annotation_ids")
PROVENANCE_KEY = "triage_export"  # not `triage`: a re-imported task must not look as if it had been routed

_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER_PATTERN = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def export_labels(state: ProjectState, path: Path) -> Counter[Source]:
    """Write the labels to `path`, in the format of its suffix, and return the task count per source."""
    write = get_writer(path)
    if error := find_format_error(state):
        raise error
    labeled_tasks = list_labeled_tasks(state)
    with replace_atomically(path) as temp_path:
        write(
            _Export(labeled_tasks, state.schema, build_suspect_columns(state) | build_audit_columns(state)), temp_path
        )
    return Counter(labeled_task.source for labeled_task in labeled_tasks)


def get_writer(path: Path) -> Writer:
    """Return the writer for the suffix of `path`. Raises on an unknown suffix, so call it before a slow read."""
    if path.suffix.lower() not in WRITERS:
        raise TriageError(
            f"Cannot tell the format of {path.name}: end its name in .csv, .jsonl, .parquet, "
            "or .json for Label Studio's own format."
        )
    return WRITERS[path.suffix.lower()]


def _build_reserved_cells(labeled_task: LabeledTask, label: Any) -> Row:
    annotation_ids = [annotation.id for annotation in labeled_task.annotations]
    values = (
        labeled_task.task.id,
        label,
        labeled_task.source,
        labeled_task.confidence,
        labeled_task.difficulty,
        annotation_ids,
    )
    return dict(zip(RESERVED_COLUMNS, values, strict=True))


def _build_trailing_cells(export: _Export, task_id: int, format_label: Callable[[Any], Any]) -> Row:
    cells = {name: column.values.get(task_id, column.default) for name, column in export.trailing_columns.items()}
    for name in SUSPECT_LABEL_COLUMN, DRAWN_LABEL_COLUMN:
        if cells[name] is not None:
            cells[name] = format_label(cells[name])
    return cells


def _iter_user_fields(labeled_task: LabeledTask) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yield ((namespace, column name), value) for the task's data and meta fields."""
    yield from ((("data", name), value) for name, value in labeled_task.task.data.items())
    if isinstance(meta := labeled_task.task.meta, dict):
        yield from ((("meta", f"meta.{name}"), value) for name, value in meta.items())
    else:
        yield ("meta", "meta"), meta


def _build_table(export: _Export, format_label: Callable[[Any], Any]) -> tuple[list[str], Iterator[Row]]:
    """Return the columns and rows. A colliding field name is prefixed with `data.` or `meta.` until unique."""
    labeled_tasks, reserved_names = export.labeled_tasks, {*RESERVED_COLUMNS, *export.trailing_columns}
    fields = sorted(
        dict.fromkeys(field_key for labeled_task in labeled_tasks for field_key, _ in _iter_user_fields(labeled_task)),
        key=lambda field_key: field_key[0],
    )
    unprefixed_fields = {name: (namespace, name) for namespace, name in reversed(fields) if name not in reserved_names}
    used_names = {*reserved_names, *unprefixed_fields}
    column_names = {}
    for field in fields:
        namespace, name = field
        if unprefixed_fields.get(name) != field:
            while name in used_names:
                name = f"{namespace}.{name}"
            used_names.add(name)
        column_names[field] = name
    rows = (
        _build_reserved_cells(labeled_task, None if labeled_task.label is None else format_label(labeled_task.label))
        | {column_names[field]: value for field, value in _iter_user_fields(labeled_task)}
        | _build_trailing_cells(export, labeled_task.task.id, format_label)
        for labeled_task in labeled_tasks
    )
    return [*RESERVED_COLUMNS, *column_names.values(), *export.trailing_columns], rows


def _dump_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    # A lone surrogate has no UTF-8 encoding; its backslash escape is also a valid JSON escape.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(lines)


def _format_csv_cell(value: Any) -> str:
    """Format `value` as text, escaped against spreadsheet formula injection."""
    if not isinstance(value, str):
        return "" if value is None else _dump_json(value)
    return f"'{value}" if _FORMULA_PATTERN.match(value) and not _NUMBER_PATTERN.fullmatch(value) else value


def _write_csv(export: _Export, path: Path) -> None:
    columns, rows = _build_table(export, export.schema.format_answer)
    # Excel needs the byte order mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(map(_format_csv_cell, columns))
        writer.writerows([_format_csv_cell(row.get(column)) for column in columns] for row in rows)


def _write_json_lines(export: _Export, path: Path) -> None:
    _write_lines(path, (_dump_json(row) + "\n" for row in _build_table(export, lambda label: label)[1]))


def _write_parquet(export: _Export, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, lazy_rows = _build_table(export, export.schema.format_answer)
    rows = list(lazy_rows)
    types = [pa.int64(), pa.string(), pa.string(), pa.float64(), pa.float64(), pa.list_(pa.int64())]
    reserved_types = dict(zip(RESERVED_COLUMNS, types, strict=True))
    arrow_types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
    reserved_types |= {name: arrow_types[column.value_type] for name, column in export.trailing_columns.items()}

    def build_array(column: str) -> Any:
        values = [row.get(column) for row in rows]
        if _is_uniform(values):
            try:
                return pa.array(values, reserved_types.get(column))
            except pa.ArrowInvalid, OverflowError, UnicodeEncodeError:
                pass  # an integer wider than 64 bits or a lone surrogate: fall back to a string column
        return pa.array(
            [None if v is None else _escape_surrogates(v if isinstance(v, str) else _dump_json(v)) for v in values]
        )

    pq.write_table(
        pa.table([build_array(column) for column in columns], names=list(map(_escape_surrogates, columns))), path
    )


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_uniform(values: list[Any]) -> bool:
    """Return whether `values` are all strings, all numbers or all booleans, or flat lists of one such type."""
    non_null_values = [value for value in values if value is not None]
    if all(isinstance(value, list) for value in non_null_values):
        value_types = {type(item) for value in non_null_values for item in value}
    else:
        value_types = set(map(type, non_null_values))
    return value_types <= {int, float} or value_types in ({str}, {bool})


def _write_label_studio_json(export: _Export, path: Path) -> None:
    def build_task(labeled_task: LabeledTask) -> Row:
        meta, annotations = labeled_task.task.meta, []
        if isinstance(meta, dict):
            cells = {k: v for k, v in _build_reserved_cells(labeled_task, None).items() if k != "label"}
            meta = meta | {
                PROVENANCE_KEY: cells | _build_trailing_cells(export, labeled_task.task.id, lambda label: label)
            }
        if labeled_task.label is not None:
            result = (
                export.schema.build_result(labeled_task.label, labeled_task.task.data)
                if labeled_task.result is None
                else labeled_task.result
            )
            # Label Studio imports an annotation as ground truth unless `ground_truth` is false.
            annotations.append(
                {"id": labeled_task.task.id, "result": result, "ground_truth": labeled_task.source == "expert"}
            )
        return {"id": labeled_task.task.id, "data": labeled_task.task.data, "meta": meta, "annotations": annotations}

    def iter_lines() -> Iterator[str]:
        yield "["
        for index, labeled_task in enumerate(export.labeled_tasks):
            yield (",\n" if index else "\n") + _dump_json(build_task(labeled_task))
        yield "\n]\n"

    _write_lines(path, iter_lines())


WRITERS: dict[str, Writer] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".json": _write_label_studio_json,
}
