"""Reshapes vote tables of any layout to one row for each vote."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from label_triage.errors import TriageError
from label_triage.replay.annotator_files import UPLOAD_PREFIX_PATTERN, resolve_annotator_names
from label_triage.replay.columns import (
    INPUT_PREFIXES,
    ColumnChoices,
    ColumnRoles,
    infer_roles,
    is_label_studio_table,
    list_names,
)
from label_triage.replay.tables import Table

STATUS_COLUMNS = ("assignmentstatus", "assignment:status")  # MTurk, Toloka
UNPAID_STATUSES = ("rejected", "skipped", "expired")
MISSING_LABELS = ("", "n/a", "#n/a", "nan", "null", "-")
LEAD_TIME_COLUMNS = ("lead_time", "worktimeinseconds")
# The keys of a Label Studio result value that identify the type of its control, besides those that end in "labels".
RESULT_TYPES = ("choices", "rating", "taxonomy", "number", "datetime", "text")


@dataclass(frozen=True)
class VoteTable:
    """One or more files, and the roles of their columns. The index is (table name, row number)."""

    source: str
    frame: pd.DataFrame
    roles: ColumnRoles
    item_ids: pd.Series
    annotators: pd.Series  # of each row; unused if the table is wide
    notes: tuple[str, ...]

    @classmethod
    def from_tables(cls, tables: Sequence[Table], choices: ColumnChoices, source: str) -> Self:
        """Concatenate `tables`, drop unpaid assignments, and infer the layout."""
        frames = {table.name: pd.DataFrame(table.columns, list(table.row_labels), dtype=str) for table in tables}
        frame, notes = pd.concat(frames).fillna(""), []
        for name in frame.columns.intersection(list(STATUS_COLUMNS)):
            if (is_unpaid := frame[name].str.casefold().isin(UNPAID_STATUSES)).any():
                notes.append(f"Ignored {is_unpaid.sum():,} rows of rejected, skipped or expired assignments.")
                frame = frame[~is_unpaid]
        if is_label_studio_table(frame):
            frame = frame[frame["annotation_id"] != ""]  # a task with no annotation has a row too
        if frame.empty:
            raise TriageError(f"{source} has no data rows{' besides unpaid assignments' if notes else ''}.")
        frame = _merge_checkbox_columns(frame)
        if len(tables) > 1:
            frame = frame.replace(UPLOAD_PREFIX_PATTERN, "", regex=True)
        files = pd.Series(frame.index.get_level_values(0), frame.index)
        roles = infer_roles(frame, choices, source, files)
        if roles.is_wide and (len(roles.items) != 1 or frame[roles.items[0]].duplicated().any()):
            item_ids = pd.Series(range(1, len(frame) + 1), frame.index).astype(str)
        elif len(roles.items) == 1:
            item_ids = frame[roles.items[0]]
        else:
            item_ids = (frame.groupby(roles.items, sort=False).ngroup() + 1).astype(str)
        workers = frame[roles.worker] if roles.worker else pd.Series("", frame.index)
        file_names = [Path(name).name for name in files]
        annotators = pd.Series(resolve_annotator_names(file_names, list(item_ids), list(workers)), frame.index)
        description = {
            "item": roles.items,
            "annotators" if roles.is_wide else "label": roles.labels,
            "worker": [roles.worker or ""] if annotators.eq(workers).all() else ["the file name"],
            "gold": [roles.gold or ""],
            "content": roles.contents,
        }
        listed_roles = "; ".join(f"{role}: {list_names(names)}" for role, names in description.items() if any(names))
        notes.append(f"Columns read as {listed_roles}. If that is wrong, pass --column.")
        return cls(source, frame, roles, item_ids, annotators, tuple(notes))

    @property
    def has_result_cells(self) -> bool:
        """Whether the answers need a labelling config: Label Studio's JSON values, or several questions."""
        labels = self.roles.labels
        return is_label_studio_table(self.frame) and (
            len(labels) > 1 or bool(self.frame[labels[0]].str.match(r'\[?\s*\{\s*"').any())
        )

    def build_tables(self) -> tuple[Table, Table]:
        """Return the equivalents of items.csv and votes.csv. An empty label is no vote."""
        frame, roles = self.frame, self.roles
        if roles.is_wide:
            columns = [
                pd.DataFrame({"item": self.item_ids, "worker": name, "label": frame[name]}) for name in roles.labels
            ]
            votes = pd.concat(columns)
        else:
            votes = pd.DataFrame({"item": self.item_ids, "worker": self.annotators, "label": frame[roles.labels[0]]})
            for name in frame.columns.intersection(list(LEAD_TIME_COLUMNS)):
                votes["lead_time"] = frame[name]
        votes = votes[~votes.label.str.casefold().isin(MISSING_LABELS)]
        is_used = self.item_ids.isin(votes.item).to_numpy()
        fields = self._select_fields()[is_used].replace("", None).groupby(self.item_ids[is_used].to_numpy(), sort=False)
        if (
            roles.gold
            and (is_conflict := fields["gold"].transform(lambda cells: cells.str.casefold().nunique()) > 1).any()
        ):
            name, row_number = is_conflict.index[is_conflict][0]
            raise TriageError(f"{name}, row {row_number}: the rows of this item differ in {roles.gold}. Correct them.")
        items = fields.first().fillna("").rename_axis("item").reset_index()
        items.index = self.item_ids[is_used].drop_duplicates().index
        return self._build_table(items), self._build_table(votes)

    def build_tasks(self, control_names: Mapping[str, str]) -> list[dict[str, Any]]:
        """Return the rows of a Label Studio table as validated tasks. `control_names` restores the case of columns."""
        tasks: dict[str, dict[str, Any]] = {}
        fields = self._select_fields().to_dict("index").values()
        rows = zip(self.item_ids, self.annotators, self.frame.to_dict("records"), fields, strict=True)
        for item_id, annotator, row, data in rows:
            task = tasks.setdefault(item_id, {"id": item_id, "data": data, "annotations": [], "predictions": []})
            cells = {control_names.get(name, name): row[name] for name in self.roles.labels}
            result = [entry for name, cell in cells.items() for entry in _parse_result_cell(name, cell)]
            task["annotations"].append({"completed_by": annotator, "result": result, "lead_time": row.get("lead_time")})
        return list(tasks.values())

    def _select_fields(self) -> pd.DataFrame:
        """Return the content and gold columns, under their names in items.csv."""
        names = {
            name: name[len("input.") :] if name.startswith(INPUT_PREFIXES) else name for name in self.roles.contents
        }
        names = {name: "content" if field in ("item", "gold") else field for name, field in names.items()}
        names |= {self.roles.gold: "gold"} if self.roles.gold else {}
        return self.frame[list(names)].rename(columns=names)

    def _build_table(self, frame: pd.DataFrame) -> Table:
        row_labels = [row if name == self.source else f"{row} of {Path(name).name}" for name, row in frame.index]
        return Table(self.source, {str(name): cells.tolist() for name, cells in frame.items()}, row_labels)


def _merge_checkbox_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace MTurk's true/false columns `answer.QUESTION.OPTION` with one column of options joined by `|`."""
    options_by_question: dict[str, dict[str, str]] = {}
    for name in frame.columns:
        question, _, option = name.rpartition(".")
        if name.startswith("answer.") and frame[name].str.casefold().isin(["true", "false", ""]).all():
            if option == "on":  # a radio button or checkbox with no value
                question, _, option = question.rpartition(".")
            options_by_question.setdefault(question, {})[name] = option
    for question, options in options_by_question.items():
        if question and len(options) > 1:
            rows = frame[list(options)].map(str.casefold).eq("true").to_numpy()
            labels = ["|".join(compress(options.values(), row)) for row in rows]
            frame = frame.drop(columns=list(options)).assign(**{f"{question}.label": labels})
    return frame


def _parse_result_cell(control_name: str, cell: str) -> list[dict[str, Any]]:
    """Return the result entries that Label Studio flattened to `cell`."""
    values: list[Any] = [{"choices": [cell]}] if cell else []
    with suppress(ValueError, RecursionError):
        parsed = json.loads(cell)
        candidates = parsed if isinstance(parsed, list) else [parsed]
        values = candidates if all(isinstance(value, dict) for value in candidates) else values
    entries = []
    for value in values:
        result_types = [key for key in value if key.endswith("labels")] + [key for key in RESULT_TYPES if key in value]
        size = {key: value[key] for key in ("original_width", "original_height") if key in value}
        result_type = next(iter(result_types), "unknown")
        object_name = "image" if size or "x" in value or "points" in value else "text"
        entries.append({"from_name": control_name, "to_name": object_name, "type": result_type, "value": value} | size)
    return entries
