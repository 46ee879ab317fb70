"""Infers the role of each column of a vote table, from its name and its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from label_triage.errors import TriageError
from label_triage.replay.annotator_files import UPLOAD_PREFIX_PATTERN
from label_triage.replay.tables import FILE_EXTENSIONS

ROLES = ("item", "worker", "label", "gold")
MEDIA_EXTENSIONS = tuple(extension for extensions in FILE_EXTENSIONS.values() for extension in extensions)
MAX_LISTED_COLUMNS = 40
MAX_DISTINCT_FRACTION = 0.7  # of a categorical column's non-empty cells
MAX_EDITED_FRACTION = 0.25  # of the items, on whose rows a content column may be spelt differently
MIN_SHARED_FRACTION = 0.6  # of an annotator's cells, whose values another annotator's column also has

# The patterns match a name without its punctuation. Those of one role are in order of preference.
PERSON = "worker|annotator|rater|coder|labell?er|judge|performer|reviewer|participant|turker"
ITEM_PATTERNS = ("item(id)?", "(assignment)?taskid|hitid|unitid", "id", "task", "(?!annot|assign).+(?<!val)ids?")
WORKER_PATTERNS = (f"(amt|assignment)?({PERSON})(ids?|name|email)?|completedby", "user(id|name)?")
LABEL_PATTERNS = ("label", "labels|answer|response|annotation|rating|choice|vote|judge?ment")
GOLD_PATTERNS = ("(input)?(gold(en)?|groundtruth|truth|true|correct|expert)(standard)?(label|answer|class)?",)
ANNOTATOR_COLUMN_PATTERN = re.compile(rf".*({PERSON}).+|(label|annotation|ann|vote|rating|a|r)\d+")
AGGREGATE_PATTERN = re.compile(r".*(majority|consensus|final|adjudicat|agree|aggregat).*")
METADATA_PATTERN = re.compile(
    r"(amt)?(annotation|assignment)ids?|(created|updated)(at|by)|leadtime|history|comments?|notes?|timestamp"
)
ANSWER_PREFIXES, INPUT_PREFIXES, GOLD_PREFIX = ("answer.", "output:"), ("input.", "input:"), "golden:"  # MTurk, Toloka


@dataclass(frozen=True)
class ColumnChoices:
    """The columns that `--column` assigns to each role, case-folded as `Table` does."""

    names_by_role: Mapping[str, Sequence[str]]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> ColumnChoices:
        """Parse `ROLE=NAME` arguments."""
        names_by_role: dict[str, list[str]] = {}
        for argument in arguments:
            role, _, name = (part.strip() for part in argument.casefold().partition("="))
            if role not in ROLES or not name:
                raise TriageError(
                    f"--column cannot be {argument!r}: expected ROLE=NAME with one of {', '.join(ROLES)}."
                )
            if role in ("worker", "gold") and role in names_by_role:
                raise TriageError(f"--column names two {role} columns. Keep only one.")
            names_by_role.setdefault(role, []).append(name)
        return cls(names_by_role)

    def find_columns(self, role: str, frame: pd.DataFrame, source: str) -> list[str]:
        """Return the columns chosen for `role`, which must be in `frame`."""
        names = list(self.names_by_role.get(role, ()))
        if unknown_names := [name for name in names if name not in frame]:
            columns = list_names(list(frame.columns))
            raise TriageError(f"--column names {unknown_names[0]!r}, which is not a column; {source} has {columns}.")
        return names


@dataclass(frozen=True)
class ColumnRoles:
    """The layout of a vote table."""

    items: list[str]  # the columns that together identify an item; empty if each row is an item
    worker: str | None
    labels: list[str]  # one for each annotator if `is_wide`, and otherwise one for each question
    gold: str | None
    contents: list[str]
    is_wide: bool


def list_names(names: Sequence[str]) -> str:
    """Return at most MAX_LISTED_COLUMNS of `names`, for a message."""
    suffix = f" and {len(names) - MAX_LISTED_COLUMNS:,} more" if len(names) > MAX_LISTED_COLUMNS else ""
    return ", ".join(name[:80] for name in names[:MAX_LISTED_COLUMNS]) + suffix


def is_label_studio_table(frame: pd.DataFrame) -> bool:
    """Return whether `frame` has the columns of Label Studio's CSV and JSON-MIN exports."""
    return "annotation_id" in frame and "annotator" in frame


def infer_roles(frame: pd.DataFrame, choices: ColumnChoices, source: str, file_indices: pd.Series) -> ColumnRoles:
    """Return the roles of the columns of `frame`, or raise TriageError if they are ambiguous.

    `file_indices` gives the file of each row.
    """
    items, workers, labels, golds = (choices.find_columns(role, frame, source) for role in ROLES)
    is_platform = any(name.startswith(ANSWER_PREFIXES + INPUT_PREFIXES) for name in frame.columns)
    names = [
        name for name in frame.columns if name not in (*items, *workers, *labels, *golds) and frame[name].ne("").any()
    ]
    names = [name for name in names if not METADATA_PATTERN.fullmatch(_strip_punctuation(name))]
    golds = golds or _match_names(names, GOLD_PATTERNS)
    names = [name for name in names if name not in golds and not AGGREGATE_PATTERN.fullmatch(_strip_punctuation(name))]
    personal_names = [
        name
        for name in names
        if ANNOTATOR_COLUMN_PATTERN.fullmatch(_strip_punctuation(name)) and not _match_names([name], WORKER_PATTERNS)
    ]
    named_annotators = _find_named_annotator_columns(frame, personal_names)
    is_wide_by_name = not is_platform and len(labels or named_annotators) > 1
    workers = workers or _match_names(names, WORKER_PATTERNS[:1] if is_wide_by_name else WORKER_PATTERNS)
    names = [name for name in names if name not in workers]
    has_several_files = file_indices.nunique() > 1
    is_label_studio = is_label_studio_table(frame)
    id_patterns = ("id",) if is_label_studio else ITEM_PATTERNS[:2] if is_platform else ITEM_PATTERNS
    id_names = _match_names(names, id_patterns)
    names = [name for name in names if name not in id_names and not re.search(r"[\W_]ids?$", name)]
    inputs = [
        name for name in (frame.columns if is_platform else ()) if name.startswith(INPUT_PREFIXES) and name not in golds
    ]
    if not items and not (has_several_files and is_label_studio):  # Label Studio's ids differ between projects
        items = id_names or inputs

    is_wide = False
    if not workers and not is_platform and len(labels) != 1:
        if not labels and (is_wide_by_name or not _match_names(names, LABEL_PATTERNS[:1])):
            labels = named_annotators or ([] if has_several_files else _find_annotator_columns(frame, names))
        is_wide = bool(labels)
    if not items and not is_wide:
        items = _find_key_columns(frame, [name for name in names if name not in _match_names(names, LABEL_PATTERNS)])
        items = _find_shared_columns(frame, items, file_indices) if has_several_files else items
    if not is_wide and len(items) > 1 and items == id_names:
        raise _build_ambiguity_error(frame, source, "item", items)
    if not is_wide and not items:
        raise _build_ambiguity_error(frame, source, "item", [])

    varying = [] if is_wide else _find_varying_columns(frame, items, names)
    candidates = [name for name in names if name not in (*items, *inputs) and not name.startswith(GOLD_PREFIX)]
    labels = labels or _find_label_columns(frame, items, candidates, varying, source)
    if len(labels) > 1 and not is_wide and not is_label_studio:
        raise TriageError(f"{source} has one row for each vote, so only one of {list_names(labels)} can be the label.")
    golds = golds or [name for name in [GOLD_PREFIX + labels[0].removeprefix("output:")] if name in frame]
    for role, candidates in ("worker", workers), ("gold", golds):
        if len(candidates) > 1:
            raise _build_ambiguity_error(frame, source, role, candidates)
    key_contents = [name for name in items if name not in names and not _match_names([name], ITEM_PATTERNS)]
    contents = [
        name
        for name in dict.fromkeys([*names, *key_contents])
        if name not in (*labels, *varying, *personal_names) and (name in inputs or not is_platform)
    ]
    return ColumnRoles(items, next(iter(workers), None), labels, next(iter(golds), None), contents, is_wide)


def _strip_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", name)


def _match_names(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the `names` that match the first of `patterns` that any matches."""
    matches = ([name for name in names if re.fullmatch(pattern, _strip_punctuation(name))] for pattern in patterns)
    return next(filter(None, matches), [])


def _get_values(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame[name][frame[name] != ""].str.casefold()


def _is_categorical(frame: pd.DataFrame, name: str) -> bool:
    values = _get_values(frame, name)
    return values.nunique() <= max(MAX_DISTINCT_FRACTION * len(values), 2)


def _is_result_column(frame: pd.DataFrame, name: str) -> bool:
    """Return whether the column has Label Studio's JSON for regions, ratings or several choices."""
    return bool(frame[name].str.contains(r'^[\[{].*"(?:\w*labels|choices|rating|taxonomy|number)":').any())


def _find_annotator_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the categorical columns among `names` whose values mostly occur in another of them too.

    Return none if those form several groups with separate values, such as labels and confidence ratings.
    """
    values = {name: _get_values(frame, name) for name in names if _is_categorical(frame, name)}
    column_counts = pd.Series([value for column in values.values() for value in column.unique()]).value_counts()
    shared_values = column_counts.index[column_counts > 1]
    columns = [name for name, column in values.items() if column.isin(shared_values).mean() >= MIN_SHARED_FRACTION]
    value_sets = [set(values[name]) for name in columns]
    largest_set = max(value_sets, key=len, default=set())
    return columns if len(columns) > 1 and all(value_set & largest_set for value_set in value_sets) else []


def _find_named_annotator_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Like `_find_annotator_columns`, but include the columns whose name differs from one of those only in a number."""
    templates = {name: re.sub(r"\d+", "", name) for name in names}
    if len(names) > 1 and len(set(templates.values())) == 1:
        return list(names)
    matched_templates = {templates[name] for name in _find_annotator_columns(frame, names)}
    return [name for name in names if templates[name] in matched_templates]


def _find_key_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the columns that can identify an item that has no id: those with the most distinct values."""
    counts = frame[[name for name in names if not _is_result_column(frame, name)]].nunique()
    return list(counts.index[counts > max(counts.max() / 2, 1)]) if len(counts) else []


def _find_shared_columns(frame: pd.DataFrame, names: Sequence[str], file_indices: pd.Series) -> list[str]:
    """Return the `names` whose values recur across files, or all of them if the files have no item in common."""
    return [name for name in names if (file_indices.groupby(frame[name]).nunique() > 1).sum() > 1] or list(names)


def _find_varying_columns(frame: pd.DataFrame, items: list[str], names: Sequence[str]) -> list[str]:
    """Return the columns that differ between the rows of one item, which therefore describe the vote."""
    names = [name for name in names if name not in items]
    cells = frame[names].replace(UPLOAD_PREFIX_PATTERN, "", regex=True).replace("", None)
    groups = cells.groupby([frame[name].to_numpy() for name in items])
    fraction = groups.nunique().gt(1).mean()
    is_unique = cells.nunique() > max(MAX_DISTINCT_FRACTION * groups.ngroups, 2)
    return [name for name in names if fraction[name] > (MAX_EDITED_FRACTION if is_unique[name] else 0)]


def _find_answer_columns(frame: pd.DataFrame, names: Sequence[str], varying: Sequence[str]) -> list[str]:
    """Return the columns whose prefix or cells show that they hold answers, in a table with one row for each vote."""
    if answers := [name for name in names if name.startswith(ANSWER_PREFIXES)]:
        answers = [name for name in answers if not re.search("comment|feedback", name)] or answers
        return [name for name in answers if _is_categorical(frame, name)] or answers
    changing = [name for name in names if name in varying and _is_categorical(frame, name)]
    if is_label_studio_table(frame):
        return [name for name in names if name in changing or _is_result_column(frame, name)]
    return _match_names(names, LABEL_PATTERNS) or changing


def _find_label_columns(
    frame: pd.DataFrame, items: list[str], names: Sequence[str], varying: Sequence[str], source: str
) -> list[str]:
    """Return the label columns among `names`, or raise TriageError. Only Label Studio's tables may have several."""
    names = [name for name in names if not frame[name].str.casefold().str.endswith(MEDIA_EXTENSIONS).any()]
    if (labels := _find_answer_columns(frame, names, varying)) and is_label_studio_table(frame):
        return labels
    item_rows = frame.drop_duplicates(items)
    labels = labels or _match_names(names, LABEL_PATTERNS)
    labels = labels or [name for name in names if _is_categorical(item_rows, name) and item_rows[name].nunique() > 1]
    if len(labels) != 1:
        raise _build_ambiguity_error(frame, source, "label", labels)
    return labels


def _build_ambiguity_error(frame: pd.DataFrame, source: str, role: str, candidates: Sequence[str]) -> TriageError:
    found = (
        f"it could be {list_names(candidates)}" if candidates else f"the columns are {list_names(list(frame.columns))}"
    )
    hint = " If each annotator has a column, repeat it for each." if role == "label" else ""
    return TriageError(f"Cannot tell which column of {source} is the {role}: {found}. Pass --column {role}=NAME.{hint}")
