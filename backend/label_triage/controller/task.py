"""A Label Studio task, parsed once."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from label_triage.controller.context import Context
from label_triage.questions import Answer, LabelSchema
from label_triage.studio.formats import is_newer_format
from label_triage.studio.predictions import is_model_version
from label_triage.studio.task_record import DATA_FIELDS, META_KEY, History, TaskRecord, parse_record
from label_triage.studio.tasks import JsonObject, parse_time

# Label Studio sets a new annotation's `created_at` and `updated_at` in two calls, so they differ slightly.
MIN_UPDATE_DELAY_SECONDS = 0.03

FieldValues = dict[str, str | float]
"""Values of DATA_FIELDS. A field that has no value is absent."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """Times are in seconds since the epoch, by Label Studio's clock."""

    id: int
    annotator: int
    answer: Answer | None  # None for a skip, and for a result that answers nothing
    is_skip: bool
    is_starred: bool  # "ground truth"
    time: float  # of the last save
    created_time: float = 0
    editor: int | None = None  # who updated it after it was submitted
    is_imported: bool = False
    source_id: int | None = None  # if triage created it: the id of the expert's annotation that it repeats
    warnings: tuple[str, ...] = ()  # such as an option that the config no longer has
    result: list[Any] | None = None  # kept only where it may be an expert's
    is_stale: bool = False  # made on content that has since been replaced
    is_expert_star: bool = False  # starred deliberately
    parent_prediction_id: int | None = None  # the prediction that the editor pre-filled it from
    lead_seconds: float | None = None  # time spent in the editor


@dataclass(frozen=True, slots=True)
class Prediction:
    """A model's stored answer. Times are as in Annotation."""

    id: int
    version: str  # may be empty
    answer: Answer | None  # None for a result that answers nothing
    score: float | None
    time: float  # of the last save
    created_time: float


@dataclass(slots=True)
class Task:
    """A task of the crowd's project, or a copy of one in the expert project. Only TaskCache mutates it."""

    id: int
    data: dict[str, Any]  # the user's own fields
    meta: Any  # the user's own too; a list has no key for a record
    annotations: tuple[Annotation, ...]  # oldest first, without `published`
    overlap: int
    is_labeled: bool
    total_annotations: int  # Label Studio's own counter
    has_draft: bool
    updated_time: float
    published: tuple[Annotation, ...] = ()  # experts' answers that triage has added to this task
    predictions: tuple[Prediction, ...] = ()  # oldest first, without triage's own; a copy has none
    postponed_count: int = 0  # drafts that keep a lock on it
    field_values: FieldValues | None = None
    history: History = History()  # noqa: RUF009  (frozen)
    stored_record: TaskRecord | None = None  # the latest that was committed, if it is for the current content
    desired_record: TaskRecord | None = None  # as planned, where that differs
    revision: int = 0  # of the latest committed record
    has_meta_key: bool = False  # `meta.triage` exists, whatever it holds
    is_meta_outdated: bool = False  # `meta.triage` was lost or reverted, and has to be written again
    is_newer_format: bool = False  # a newer release wrote `meta.triage`, so the task is left alone
    source_id: int | None = None  # of a copy: the original task

    @property
    def decision(self) -> TaskRecord | None:
        return self.desired_record or self.stored_record

    @property
    def annotator_ids(self) -> set[int]:
        """The users to whom the label stream will not serve this task again."""
        return {annotation.annotator for annotation in self.annotations}

    def matches_version(self, version: JsonObject) -> bool:
        """Return whether the task is as a short listing describes it."""
        listed = parse_time(version["updated_at"]), version["overlap"], version["is_labeled"]
        is_same = listed == (self.updated_time, self.overlap, self.is_labeled)
        return is_same and self.total_annotations == version["total_annotations"]


def parse_task(raw: JsonObject, context: Context, is_copy: bool = False) -> Task:
    """Return the task as `raw` alone describes it. `history.merge_history` adds what was observed earlier."""
    data = dict(raw["data"])
    field_values = {name: value for name in DATA_FIELDS if (value := data.pop(name, None)) is not None}
    meta, stored = raw["meta"] or {}, None
    if isinstance(meta, dict):
        meta = dict(meta)
        stored = meta.pop(META_KEY, None)
    is_newer = not is_copy and is_newer_format(stored) and stored.get("task", raw["id"]) == raw["id"]  # type: ignore[union-attr]
    record, revision = (None, 0) if is_copy or is_newer else parse_record(stored, raw["id"])
    annotations: list[Annotation] = []
    published: list[Annotation] = []
    for raw_annotation in sorted(raw["annotations"], key=lambda item: item["id"]):
        annotation = _parse_annotation(raw_annotation, context.schema, data, is_copy)
        # A user who updates a published answer makes it their own.
        is_published = annotation.source_id is not None and not (annotation.editor and annotation.is_starred)
        (published if is_published else annotations).append(annotation)
    return Task(
        id=raw["id"],
        data=data,
        meta=meta,
        annotations=tuple(annotations),
        overlap=raw["overlap"],
        is_labeled=raw["is_labeled"],
        total_annotations=raw["total_annotations"],
        has_draft=bool(raw.get("draft_exists")),
        updated_time=parse_time(raw["updated_at"]),
        published=tuple(published),
        predictions=() if is_copy else parse_predictions(raw.get("predictions", ()), context.schema, data),
        field_values=field_values or None,
        history=History(content=context.shown_fields.compute_hashes(data)),
        stored_record=record,
        revision=revision,
        has_meta_key=stored is not None,
        is_newer_format=is_newer,
        source_id=parse_source_id(stored) if is_copy else None,
    )


def parse_predictions(
    raw_predictions: Iterable[JsonObject], schema: LabelSchema, data: dict[str, Any]
) -> tuple[Prediction, ...]:
    """Return the models' predictions among `raw_predictions`, which belong to a task with `data`."""
    return tuple(
        Prediction(
            id=raw["id"],
            version=sys.intern(version),
            answer=schema.parse_result(raw["result"], data),
            score=_parse_finite_number(raw["score"]),
            time=parse_time(raw["updated_at"]),
            created_time=parse_time(raw["created_at"]),
        )
        for raw in sorted(raw_predictions, key=lambda item: item["id"])
        if is_model_version(version := raw["model_version"] or "")
    )


def _parse_finite_number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def parse_source_id(stored: Any) -> int | None:
    """Return the original task's id from a copy's `meta.triage`."""
    source_id = stored.get("source_task") if isinstance(stored, dict) else None
    return source_id if isinstance(source_id, int) else None


def _parse_annotation(raw: JsonObject, form: LabelSchema, data: dict[str, Any], is_copy: bool) -> Annotation:
    result = raw["result"] if isinstance(raw["result"], list) and not raw["was_cancelled"] else None
    annotator, import_id = raw["completed_by"], raw["import_id"] or 0
    time, created_time = parse_time(raw["updated_at"]), parse_time(raw["created_at"])
    editor = raw["updated_by"] if time - created_time > MIN_UPDATE_DELAY_SECONDS else None
    source_id = -import_id if import_id < 0 and not is_copy else None
    return Annotation(
        id=raw["id"],
        annotator=(annotator["id"] if isinstance(annotator, dict) else annotator) or 0,  # 0: a deleted account
        answer=None if result is None else form.parse_result(result, data),
        is_skip=raw["was_cancelled"],
        is_starred=raw["ground_truth"],
        time=time,
        created_time=created_time,
        editor=editor,
        is_imported=raw["updated_by"] is None,  # every other way to create an annotation sets it
        source_id=source_id,
        warnings=() if result is None else tuple(form.find_warnings(result, data)),
        result=result if is_copy or editor or source_id else None,
        parent_prediction_id=raw.get("parent_prediction"),
        lead_seconds=_parse_finite_number(raw.get("lead_time")),
    )
