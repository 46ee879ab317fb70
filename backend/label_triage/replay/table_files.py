"""Reads tables from xlsx workbooks and from the CSV dialects that spreadsheets write."""

import csv
import gzip
import io
import statistics
import zipfile
import zlib
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from bs4.dammit import UnicodeDammit

from label_triage.errors import TriageError
from label_triage.replay.tables import Table, format_cell, normalise_header

MAX_FILE_BYTES = 2**30  # after decompression
HEADER_SAMPLE_SIZE = 40  # the header must be within this many rows of the start
DELIMITERS = ",;\t|"
SPARE_COLUMN_COUNT = 8  # some programs end rows with more delimiters than the header has


def read_text(path: Path) -> str:
    """Return the text of a plain or gzipped file, decoded by its byte order mark, or as UTF-8 or Windows-1252."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise TriageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise TriageError(f"{path} exceeds the limit of {MAX_FILE_BYTES // 2**20:,} MB. Replay a subset of it.")
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise TriageError(f"{path} is not plain text. Save it as UTF-8.")
    return text


def read_workbook(path: Path, required_columns: Collection[str] = ()) -> list[Table]:
    """Return one table for each sheet that has a header."""
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (OSError, ValueError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise TriageError(f"Cannot read {path} as a workbook: {error}. Save it as xlsx or CSV.") from None
    tables = []
    for sheet_name, sheet in sheets.items():
        cells = sheet.fillna("").map(format_cell)
        header_index = _find_header(cells.head(HEADER_SAMPLE_SIZE).to_numpy().tolist(), required_columns)
        if header_index is not None:
            name = f"{path}, sheet {sheet_name}" if len(sheets) > 1 else str(path)
            tables.append(_build_table(name, cells.iloc[header_index:], required_columns))
    if not tables:
        raise _build_header_error(path, required_columns)
    return tables


def parse_csv(path: Path, text: str, required_columns: Collection[str] = ()) -> Table:
    """Parse the `text` of `path`, with the delimiter that splits the header and the most rows below it."""
    csv.field_size_limit(MAX_FILE_BYTES)
    layouts = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = list(islice(reader, HEADER_SAMPLE_SIZE))
        if (header_index := _find_header(rows, required_columns)) is not None:
            # An unsplit row counts double, so that a title that contains another delimiter cannot win.
            score = sum(1 if len(row) > 1 else -2 for row in rows[header_index:] if "".join(row).strip())
            layouts.append((score, -header_index, len(rows[header_index]), max(map(len, rows)), delimiter))
    if not layouts:
        raise _build_header_error(path, required_columns)
    _, negated_index, width, max_width, delimiter = max(layouts, key=lambda layout: layout[:3])
    header_index = -negated_index
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            names=range(max_width + SPARE_COLUMN_COUNT),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise TriageError(f"{path} has an unclosed quote or an unquoted delimiter ({cause}).") from None
    cells = cells.iloc[header_index:].fillna("").map(str.strip)
    if (has_excess := cells.iloc[:, width:].ne("").any(axis=1)).any():
        index = cells.index[has_excess][0]
        raise TriageError(
            f"{path}, row {index + 1}: there are {_count_cells(list(cells.loc[index]))} cells for {width} columns. "
            "Quote any cell that contains the delimiter."
        )
    return _build_table(str(path), cells.iloc[:, :width], required_columns)


def _count_cells(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return max((index for index, cell in enumerate(row, 1) if cell.strip()), default=0)


def _find_header(rows: Sequence[Sequence[str]], required_columns: Collection[str]) -> int | None:
    """Return the index of the first row with the `required_columns` or, if there are none, of a typical length."""
    if required_columns:
        return next((i for i, row in enumerate(rows) if set(required_columns) <= set(normalise_header(row))), None)
    lengths = list(map(_count_cells, rows))
    min_length = max(statistics.median_high([length for length in lengths if length > 1] or [0]), 2)
    is_header = (
        len(row) >= min_length and sum(bool(cell.strip()) for cell in row) > max(min_length / 2, min_length - 3, 1)
        for row in rows
    )
    return next((index for index, is_match in enumerate(is_header) if is_match), None)


def _build_table(name: str, cells: pd.DataFrame, required_columns: Collection[str]) -> Table:
    """Return the table of `cells`, whose first row is the header and whose index counts the file's rows from 0."""
    header, rows = list(cells.iloc[0]), cells.iloc[1:]
    rows = rows[rows.ne("").any(axis=1) & rows.ne(header).any(axis=1)]  # concatenated files repeat the header
    header = normalise_header(header) if required_columns else header
    return Table.from_columns(name, header, [column.tolist() for _, column in rows.items()], list(rows.index + 1))


def _build_header_error(path: Path, required_columns: Collection[str]) -> TriageError:
    expected = f"the columns {' and '.join(required_columns)}" if required_columns else "at least two columns"
    return TriageError(f"{path} needs a header row that names {expected}.")
