"""Loads a dataset from a directory of tables, from data frames or from a Label Studio export."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from label_triage.errors import TriageError
from label_triage.questions import Answer, LabelSchema
from label_triage.replay.dataset import Dataset, index_answers, index_votes
from label_triage.replay.embeddings import add_embeddings
from label_triage.replay.exports import load_export
from label_triage.replay.media_files import LocalMediaFetcher
from label_triage.replay.parse_warnings import format_parse_warnings
from label_triage.replay.predictions import DEFAULT_MODEL_NAME, Prediction, format_prediction_notes, index_predictions
from label_triage.replay.tables import Table, extract_contents, parse_numeric_rows

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Dataset", "load_dataset", "load_dataset_from_frames"]

REQUIRED_ITEM_COLUMNS = ("item",)
REQUIRED_VOTE_COLUMNS = ("item", "label")
MAX_CLASSES = 1000

CellParser = Callable[[str, str], Answer | None]
"""Takes a label cell and its item's text. Returns None if the cell is not a valid answer."""


def load_dataset(
    path: Path,
    config_path: Path | None = None,
    tolerance: float | None = None,
    *,
    questions: Sequence[str] = (),
    embedding_field: str | None = None,
) -> Dataset:
    """Load a directory with items.csv and votes.csv, or a Label Studio JSON export and its optional config."""
    if not path.exists():
        raise TriageError(
            f"{path} does not exist. Expected a directory with items.csv and votes.csv, or a JSON export."
        )
    if not path.is_dir():
        return load_export(path, config_path, tolerance, questions, embedding_field)
    if config_path is not None:
        raise TriageError(
            f"A labelling config applies only to a JSON export, and {path} is a directory. Omit --config."
        )
    items = Table.from_file(_find_table_file(path, "items"), REQUIRED_ITEM_COLUMNS)
    votes = Table.from_file(_find_table_file(path, "votes"), REQUIRED_VOTE_COLUMNS)
    predictions = None
    if _list_table_files(path, "predictions"):
        predictions = Table.from_file(_find_table_file(path, "predictions"), REQUIRED_VOTE_COLUMNS)
    fetcher = LocalMediaFetcher(path)
    return _build_dataset(
        path.resolve().name, items, votes, predictions, fetcher, tolerance, questions, embedding_field
    )


def load_dataset_from_frames(
    items: pd.DataFrame,
    votes: pd.DataFrame,
    media_directory: Path | None = None,
    tolerance: float | None = None,
    *,
    questions: Sequence[str] = (),
    embedding_field: str | None = None,
    predictions: pd.DataFrame | None = None,
) -> Dataset:
    """Load frames with the columns of items.csv and votes.csv. `media_directory` defaults to the working directory."""
    item_table = Table.from_frame(items, "The items frame", REQUIRED_ITEM_COLUMNS)
    vote_table = Table.from_frame(votes, "The votes frame", REQUIRED_VOTE_COLUMNS)
    prediction_table = (
        None if predictions is None else Table.from_frame(predictions, "The predictions frame", REQUIRED_VOTE_COLUMNS)
    )
    fetcher = LocalMediaFetcher(media_directory or Path())
    return _build_dataset(
        "data frames", item_table, vote_table, prediction_table, fetcher, tolerance, questions, embedding_field
    )


def _list_table_files(directory: Path, stem: str) -> list[Path]:
    filenames = [f"{stem}{extension}{compression}" for extension in (".csv", ".tsv") for compression in ("", ".gz")]
    return sorted(path for path in directory.iterdir() if path.name.lower() in filenames)


def _find_table_file(directory: Path, stem: str) -> Path:
    paths = _list_table_files(directory, stem)
    if not paths:
        raise TriageError(f"{directory} has no {stem}.csv or {stem}.csv.gz.")
    if len(paths) > 1:
        raise TriageError(f"{directory} has both {paths[0].name} and {paths[1].name}. Keep only one of them.")
    return paths[0]


def _build_dataset(
    name: str,
    items: Table,
    votes: Table,
    prediction_table: Table | None,
    fetcher: LocalMediaFetcher,
    tolerance: float | None,
    questions: Sequence[str],
    embedding_field: str | None,
) -> Dataset:
    for table in items, votes:
        if not len(table):
            raise TriageError(f"{table.name} has no data rows.")
    item_indices = _resolve_item_indices(items, votes)
    labels, gold_cells = votes.columns["label"], items.columns.get("gold", [""] * len(items))
    if "" in labels:
        raise votes.build_row_error(labels.index(""), "the label is empty. Fill it in, or delete the row.")
    schema, parse_cell = _infer_schema(items, votes, tolerance)
    if unknown_questions := [question for question in questions if question not in schema.question_names]:
        raise TriageError(
            f"--questions names {unknown_questions[0]!r}, which is not a question; "
            f"{votes.name} has only {schema.question_names[0]}."
        )
    item_ids, texts = items.columns["item"], items.columns.get("text", [""] * len(items))
    warnings: list[tuple[str, str]] = []

    def parse_answer(table: Table, row_index: int, cell: str, item_index: int) -> Answer:
        if (answer := parse_cell(cell, texts[item_index])) is None:
            raise table.build_row_error(row_index, f"{cell[:60]!r} is not an answer of the same type as the others.")
        warnings.extend(
            (item_ids[item_index], warning) for warning in schema.find_cell_warnings(cell, texts[item_index])
        )
        return answer

    vote_answers = [parse_answer(votes, index, cell, item_indices[index]) for index, cell in enumerate(labels)]
    gold = [parse_answer(items, index, cell, index) if cell else None for index, cell in enumerate(gold_cells)]
    predictions = _parse_predictions(items, prediction_table, parse_cell) if prediction_table else []
    answers, answer_indices = index_answers(schema, [*vote_answers, *gold, *(row.answer for row in predictions)])
    annotator_names = list(map(_normalise_name, votes.columns.get("worker", [""] * len(votes))))
    annotators, unique_votes = index_votes(item_indices, annotator_names, answer_indices[: len(votes)])
    repeat_count = len(votes) - len(unique_votes.task)
    notes = [f"Ignored {repeat_count:,} rows that repeat a worker's vote on an item."] if repeat_count else []
    fields = {column: cells for column, cells in items.columns.items() if column not in ("item", "gold")}
    embedding_column = embedding_field and embedding_field.strip().casefold()  # as Table normalises column names
    contents = extract_contents(items, [column for column in fields if column != embedding_column])
    if embedding_column:
        rows = [dict(zip(fields, cells, strict=True)) for cells in zip(*fields.values(), strict=True)]
        add_embeddings(contents, rows, embedding_column, items.name)
    return Dataset(
        name=name,
        schema=schema,
        item_ids=item_ids,
        contents=contents,
        fetch=fetcher,
        namespace=fetcher.namespace,
        answers=answers,
        annotators=annotators,
        votes=unique_votes,
        gold=answer_indices[len(votes) : len(votes) + len(items)],
        notes=(*notes, *format_parse_warnings(warnings, "item"), *format_prediction_notes(predictions)),
        model_votes=index_predictions(predictions, answer_indices[len(votes) + len(items) :]),
    )


def _parse_predictions(items: Table, table: Table, parse_cell: CellParser) -> list[Prediction]:
    texts = items.columns.get("text", [""] * len(items))
    names = table.columns.get("model", [""] * len(table))
    scores = parse_numeric_rows(table, ["score"]) if "score" in table.columns else [(None,)] * len(table)
    rows = zip(_resolve_item_indices(items, table), names, table.columns["label"], scores, strict=True)
    return [
        Prediction(
            index,
            name or DEFAULT_MODEL_NAME,
            parse_cell(cell, texts[index]) if cell else None,
            math.nan if score is None else score,
        )
        for index, name, cell, (score,) in rows
    ]


def _normalise_name(name: str) -> str:
    """Return `name` in NFKC, case-folded, and without surrounding whitespace or a trailing full stop."""
    return re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", name).casefold().strip())


def _resolve_item_indices(items: Table, votes: Table) -> list[int]:
    """Return the row index in `items` of each vote's item. Normalised ids match too, if unambiguous."""
    index_by_id: dict[str, int] = {}
    for index, item_id in enumerate(items.columns["item"]):
        if not item_id:
            raise items.build_row_error(index, "the item id is empty. Fill it in, or delete the row.")
        if index_by_id.setdefault(item_id, index) != index:
            first_row = items.row_labels[index_by_id[item_id]]
            raise items.build_row_error(index, f"item {item_id[:60]!r} is also in row {first_row}. Keep only one.")
    index_by_normalised_id = {_normalise_name(item_id): index for item_id, index in index_by_id.items()}
    for index, item_id in enumerate(votes.columns["item"]):
        if item_id not in index_by_id:
            if len(index_by_normalised_id) < len(items) or _normalise_name(item_id) not in index_by_normalised_id:
                raise votes.build_row_error(
                    index, f"item {item_id[:60]!r} is not in {items.name}. Add it there, or delete the row."
                )
            index_by_id[item_id] = index_by_normalised_id[_normalise_name(item_id)]
    return [index_by_id[item_id] for item_id in votes.columns["item"]]


def _infer_schema(items: Table, votes: Table, tolerance: float | None) -> tuple[LabelSchema, CellParser]:
    """Return the schema of the labels (spans, multiple choice or single choice) and a parser for their cells."""
    cell_counts = Counter(votes.columns["label"] + items.columns.get("gold", []))
    del cell_counts[""]
    span_cell_count = sum(count for cell, count in cell_counts.items() if cell.replace(" ", "")[:2] in ("[]", "[["))
    if 2 * span_cell_count > cell_counts.total():
        schema = LabelSchema.from_span_labels(
            sorted({label for cell in cell_counts for label in _parse_span_labels(cell)}), tolerance
        )
        return schema, schema.parse_cell
    canonical_names = _find_canonical_names(
        (name.strip(), count) for cell, count in cell_counts.items() for name in cell.split("|")
    )
    classes = [canonical_names[key] for key in sorted(canonical_names)]
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise TriageError(f"{votes.name} has {len(classes):,} distinct labels; expected 2 to {MAX_CLASSES:,}.")
    is_multiple_choice = any("|" in cell for cell in cell_counts)
    schema = (
        LabelSchema.from_multiple_choice(classes, tolerance)
        if is_multiple_choice
        else LabelSchema.from_single_choice(classes)
    )

    @cache
    def parse_choices(cell: str) -> Answer | None:
        keys = [_normalise_name(name) for name in cell.split("|") if name.strip()]
        if not canonical_names.keys() >= set(keys) or (len(keys) != 1 and not is_multiple_choice):
            return None
        return schema.parse_cell("|".join(canonical_names[key] for key in keys))

    return schema, lambda cell, text: parse_choices(cell)


def _find_canonical_names(name_counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Map each normalised class name to its most frequent spelling."""
    totals: Counter[str] = Counter()
    for name, count in name_counts:
        totals[name] += count
    return {_normalise_name(name): name for name in sorted(totals, key=lambda name: (totals[name], name)) if name}


def _parse_span_labels(cell: str) -> list[str]:
    try:
        return [str(span[2]) for span in json.loads(cell)]
    except ValueError, TypeError, LookupError, RecursionError:
        return []  # the error is raised later, with its row, when the cell is parsed as an answer
