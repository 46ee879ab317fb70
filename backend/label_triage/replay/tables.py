"""Parses tables in the CSV dialects that spreadsheets write, and extracts content from their columns."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from bs4.dammit import UnicodeDammit

from label_triage.content import Content, Medium
from label_triage.errors import TriageError

if TYPE_CHECKING:
    import pandas as pd

MAX_FILE_BYTES = 2**30  # after decompression
MAX_HEADER_LINE = 20  # the header must be within this many lines of the start
COLUMN_ALIASES = {"task": "item", "annotator": "worker"}
TYPE_SAMPLE_SIZE = 200  # cells from which a column's medium is inferred
MIN_NUMERIC_FRACTION = 0.8  # of those cells, for a column to be numeric

FILE_EXTENSIONS: dict[Medium, tuple[str, ...]] = {
    "image": (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"),
    "audio": (".mp3", ".wav", ".flac", ".ogg", ".m4a"),
    "video": (".mp4", ".webm", ".mov"),
    "pdf": (".pdf",),
}
INLINE_MEDIA_BY_COLUMN: dict[str, Medium] = {"text": "text", "html": "html", "embedding": "vector"}
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
NUMBER_PATTERN = re.compile(r"[-+−]?[.,]?\d[\d.,\s'’]*(e[-+]?\d+)?%?")
GROUP_SEPARATOR_PATTERN = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3})")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # "1,500" is either 1500 or 1.5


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


@dataclass(frozen=True)
class Table:
    """Columns of stripped strings under case-folded names. Empty rows and unnamed columns are dropped."""

    name: str
    columns: dict[str, list[str]]
    row_labels: Sequence[object]  # for error messages: the row numbers in the file, or the data frame's index

    def __len__(self) -> int:
        return len(self.row_labels)

    def build_row_error(self, row_index: int, message: str) -> TriageError:
        """Return an error that prefixes `message` with the table's name and the label of the row at `row_index`."""
        return TriageError(f"{self.name}, row {self.row_labels[row_index]}: {message}")

    @classmethod
    def from_file(cls, path: Path, required_columns: Collection[str]) -> Self:
        """Read a CSV file. The header is the first line that has the `required_columns` under any delimiter."""
        csv.field_size_limit(MAX_FILE_BYTES)
        lines = io.StringIO(read_text(path), newline="").readlines()
        header_index, delimiter = _find_header(path, lines, required_columns)
        reader = csv.reader(islice(lines, header_index, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        header: list[str] = []
        rows: list[list[str]] = []
        row_numbers: list[int] = []
        row_number = header_index
        try:
            for row_number, cells in enumerate(reader, header_index + 1):
                if not header:
                    header = cells
                elif "".join(cells).strip():
                    if len(cells) != len(header):
                        cells = _resize_row(cells, len(header), f"{path}, row {row_number}")
                    rows.append(cells)
                    row_numbers.append(row_number)
        except csv.Error as error:
            raise TriageError(f"{path}, row {row_number + 1}: invalid quoting ({error}).") from None
        cells_by_column = [[cells[index].strip() for cells in rows] for index in range(len(header))]
        return cls(str(path), _build_columns(str(path), header, cells_by_column), row_numbers)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, required_columns: Collection[str]) -> Self:
        """Convert `frame`, which must have the `required_columns`. A named index becomes a column."""
        if frame.index.name is not None and frame.index.name not in frame.columns:
            frame = frame.reset_index()
        frame = frame.dropna(how="all")
        cells_by_column = [
            list(map(format_cell, column.astype(object).where(column.notna(), None))) for _, column in frame.items()
        ]
        columns = _build_columns(name, list(map(str, frame.columns)), cells_by_column)
        if missing_columns := [column for column in required_columns if column not in columns]:
            raise TriageError(f"{name} has no column named {missing_columns[0]}.")
        return cls(name, columns, list(frame.index))


def format_cell(value: object) -> str:
    """Return `value` as CSV cell text. 1.0 becomes "1", because pandas casts integer columns with NaN to float."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _normalise_header(header: Sequence[str]) -> list[str]:
    names = [name.strip().casefold() for name in header]
    return [name if COLUMN_ALIASES.get(name) in names else COLUMN_ALIASES.get(name, name) for name in names]


def _build_columns(
    table_name: str, header: Sequence[str], cells_by_column: Sequence[list[str]]
) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for name, cells in zip(_normalise_header(header), cells_by_column, strict=True):
        if name in columns:
            raise TriageError(f"{table_name} has two columns named {name}. Rename or delete one.")
        if name and not name.startswith("unnamed:"):
            columns[name] = cells
    return columns


def _find_header(path: Path, lines: Sequence[str], required_columns: Collection[str]) -> tuple[int, str]:
    """Return the header's line index and its delimiter."""
    for line_index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(required_columns) <= set(_normalise_header(cells)):
                return line_index, delimiter
    raise TriageError(f"{path} needs a header row that names the columns {' and '.join(required_columns)}.")


def _resize_row(cells: list[str], column_count: int, location: str) -> list[str]:
    """Pad or truncate `cells` to `column_count`. Some programs omit trailing empty cells, and some add them."""
    if "".join(cells[column_count:]).strip():
        raise TriageError(
            f"{location}: there are {len(cells)} cells for {column_count} columns. "
            "Quote any cell that contains the delimiter."
        )
    return (cells + [""] * column_count)[:column_count]


def extract_contents(table: Table, column_names: Sequence[str]) -> list[list[Content]]:
    """Return each row's contents: one per non-empty cell of `column_names`, and one for all numeric cells together."""
    contents: list[list[Content]] = [[] for _ in range(len(table))]
    media = {name: _infer_medium(name, table.columns[name]) for name in sorted(column_names)}
    for name, medium in media.items():
        is_file = medium in FILE_EXTENSIONS
        for row, cell in zip(contents, table.columns[name], strict=True):
            if cell and medium != "numbers":
                row.append(Content(name, medium, url=cell) if is_file else Content(name, medium, cell))
    if numeric_names := [name for name, medium in media.items() if medium == "numbers"]:
        for row, values in zip(contents, parse_numeric_rows(table, numeric_names), strict=True):
            if any(value is not None for value in values):
                row.append(Content("numbers", "numbers", dict(zip(numeric_names, values, strict=True))))
    return contents


def _infer_medium(column_name: str, cells: Sequence[str]) -> Medium:
    """Return the medium that `column_name` implies (text, text2, image...), or else the one that `cells` do."""
    stem = column_name.rstrip("0123456789_ ")
    if stem in INLINE_MEDIA_BY_COLUMN:
        return INLINE_MEDIA_BY_COLUMN[stem]
    sample = list(islice((cell.lower() for cell in cells if cell.lower() not in MISSING_VALUES), TYPE_SAMPLE_SIZE))
    for medium, extensions in FILE_EXTENSIONS.items():
        if stem == medium or (sample and all(cell.split("?")[0].endswith(extensions) for cell in sample)):
            return medium
    numeric_count = sum(NUMBER_PATTERN.fullmatch(cell) is not None for cell in sample)
    return "numbers" if numeric_count >= MIN_NUMERIC_FRACTION * len(sample) else "text"


def parse_numeric_rows(table: Table, column_names: Sequence[str]) -> list[tuple[float | None, ...]]:
    """Return one tuple per row, with None for a missing value. All columns share one decimal mark."""
    decimal_mark = _infer_decimal_mark(table, column_names)
    columns = [
        [_parse_number(table, name, index, decimal_mark) for index in range(len(table))] for name in column_names
    ]
    return list(zip(*columns, strict=True))


def _infer_decimal_mark(table: Table, column_names: Sequence[str]) -> str:
    """Return "." or ",", according to the first unambiguous cell."""
    comma_cells = [
        (index, cell) for name in column_names for index, cell in enumerate(table.columns[name]) if "," in cell
    ]
    if not comma_cells:
        return "."
    for cell in (cell for name in column_names for cell in table.columns[name]):
        if (marks := re.sub("[^.,]", "", cell)) and not AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
            is_repeated = marks.count(marks[-1]) > 1  # only a thousands separator can occur twice
            return {".": ",", ",": "."}[marks[-1]] if is_repeated else marks[-1]
    row_index, cell = comma_cells[0]
    raise table.build_row_error(
        row_index, f"the comma in {cell} could mark decimals or thousands. Save numbers in the format 1234.5."
    )


def _parse_number(table: Table, column_name: str, row_index: int, decimal_mark: str) -> float | None:
    cell = table.columns[column_name][row_index]
    if cell.lower() in MISSING_VALUES:
        return None
    is_percentage = cell[-1] == "%"
    try:
        if (
            decimal_mark == "."
            and not is_percentage
            and cell.isascii()
            and not (" " in cell or "," in cell or "'" in cell)
        ):
            return float(cell)
        thousands_mark = "," if decimal_mark == "." else "."
        ungrouped = re.sub(rf"(?<=\d)[{thousands_mark}](?=\d{{3}}(?!\d))", "", GROUP_SEPARATOR_PATTERN.sub("", cell))
        if decimal_mark == "," and "." in ungrouped:
            raise ValueError
        return float(ungrouped.replace("−", "-").replace(decimal_mark, ".").rstrip("% ")) / (
            100 if is_percentage else 1
        )
    except ValueError:
        raise table.build_row_error(
            row_index, f"{column_name} is {cell[:40]!r}, which is not a number like the rest of the column."
        ) from None
