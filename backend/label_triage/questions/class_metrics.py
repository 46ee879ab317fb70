"""Recall and precision by class, and their text table."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from pydantic import BaseModel, ConfigDict

from label_triage.questions.base import Answer
from label_triage.questions.class_counts import count_matches, count_members_by_class, get_class_names
from label_triage.questions.schema import LabelSchema

MAX_TEXT_ROWS = 10  # classes with a target are listed even beyond this
MAX_NAME_WIDTH = 30  # characters


class ClassMetrics(BaseModel):
    """The recall and precision of one class. Field names are a public interface."""

    model_config = ConfigDict(frozen=True)

    class_name: str
    delivered: int  # members of the class in the labels
    recall: float | None  # None if the references have no member, or there is no estimate
    precision: float | None  # None if the labels have no member, or there is no estimate


def measure_class_metrics(schema: LabelSchema, pairs: Iterable[tuple[Answer | None, Answer]]) -> list[ClassMetrics]:
    """Return the metrics of every class, in config order, over (label, reference) `pairs`."""
    delivered, expected, matched = Counter[str](), Counter[str](), Counter[str]()
    for label, reference in pairs:
        members = count_members_by_class(schema, label)
        delivered.update(members)
        expected.update(count_members_by_class(schema, reference))
        matched.update({name: count_matches(schema, label, reference, name) for name in members})
    return [
        ClassMetrics(
            class_name=name,
            delivered=delivered[name],
            recall=matched[name] / expected[name] if expected[name] else None,
            precision=matched[name] / delivered[name] if delivered[name] else None,
        )
        for name in get_class_names(schema)
    ]


def select_classes(metrics: Sequence[ClassMetrics], targeted: Collection[str | None], limit: int) -> list[ClassMetrics]:
    """Return the `targeted` classes, and up to `limit` in all with the lowest recall or precision, in order."""

    def get_sort_key(row: ClassMetrics) -> tuple[bool, float, int]:
        lowest = min((value for value in (row.recall, row.precision) if value is not None), default=2)
        return row.class_name not in targeted, lowest, -row.delivered

    ranked = sorted(metrics, key=get_sort_key)
    selected = {row.class_name for row in ranked[:limit]} | set(targeted)
    return [row for row in metrics if row.class_name in selected]


def format_class_table(metrics: Sequence[ClassMetrics], targeted: Collection[str | None]) -> Iterator[str]:
    """Yield a header and one line for each selected class."""
    rows = select_classes(metrics, targeted, MAX_TEXT_ROWS)
    names = [" ".join(row.class_name.split()) for row in rows]
    names = [name if len(name) <= MAX_NAME_WIDTH else name[: MAX_NAME_WIDTH - 1] + "…" for name in names]
    width = max(map(len, ["class", *names]))
    yield f"{'class':{width}}  delivered  recall  precision"
    for name, row in zip(names, rows, strict=True):
        recall, precision = ("-" if value is None else f"{value:.1%}" for value in (row.recall, row.precision))
        yield f"{name:{width}}  {row.delivered:9,}  {recall:>6}  {precision:>9}"
    if omitted_count := len(metrics) - len(rows):
        yield f"and {omitted_count:,} more, with no lower value; --json lists every class"
