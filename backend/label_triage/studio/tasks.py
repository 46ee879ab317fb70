"""Reading and writing tasks."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from itertools import batched
from typing import Any

from label_studio_sdk.core.api_error import ApiError

from label_triage.studio.client import LabelStudioClient, NotFoundError
from label_triage.studio.task_record import DATA_FIELDS

JsonObject = dict[str, Any]

PAGE_SIZE = 500  # about 0.5 s of server time; larger pages are no faster per task
VERSION_PAGE_SIZE = 900  # on SQLite, Label Studio fails to list a thousand uploaded files at once
MAX_IDS_PER_READ = 300  # keeps the URL under the 4 kB limit of common proxies
MAX_IDS_PER_WRITE = 500  # on SQLite, a write blocks annotators for its whole duration
_VERSION_FIELDS = "id,updated_at,overlap,is_labeled,total_annotations"
# `include` also filters the keys inside annotations, so the annotation keys are listed too.
_TASK_FIELDS = _VERSION_FIELDS + ",data,meta,draft_exists,annotations,result,completed_by,was_cancelled,ground_truth"
_TASK_FIELDS += ",created_at,updated_by,import_id,parent_prediction,lead_time"
_ALL_FIELDS = _TASK_FIELDS + ",predictions"  # about three times slower for a task that has any
RECENT_PAGE_SIZE = 20  # tasks; enough to detect that another client is editing
UNDEFINED_FIELD = "$undefined$"  # holds a file uploaded before the config existed; listings show it under another name

Condition = tuple[str, str, str, Any]  # field, operator, type, value


@dataclass(frozen=True)
class Page:
    """One page of a task listing."""

    tasks: list[JsonObject]  # in ascending id order
    total: int  # the number of matching tasks on this and later pages
    annotation_count: int  # annotations on those `total` tasks, excluding skips
    time: float | None  # lower bound of the response's start time, by Label Studio's clock; None with no Date header

    @property
    def is_last(self) -> bool:
        """Whether no matching task follows this page."""
        return len(self.tasks) >= self.total


def _list_tasks(studio: LabelStudioClient, project: int, query: JsonObject, fields: str, size: int) -> Page:
    # A raw request, since the SDK lists tasks 2.2 times slower.
    # `resolve_uri=false` returns storage URIs instead of expiring URLs, since this data may be written back.
    params = {"project": project, "include": fields, "resolve_uri": "false", "page_size": size}
    if fields in (_TASK_FIELDS, _ALL_FIELDS):
        params["fields"] = "all"
    params["query"] = json.dumps(query, separators=(",", ":"))
    response = studio.send_checked_request(f"list the tasks of project {project}", "GET", "/api/tasks/", params=params)
    body = response.json()
    date = response.headers.get("date")
    start_time = (parsedate_to_datetime(date) - response.elapsed).timestamp() if date else None
    return Page(body["tasks"], body["total"], body["total_annotations"], start_time)


def parse_time(timestamp: str) -> float:
    """Return one of Label Studio's timestamps in seconds since the epoch."""
    return datetime.fromisoformat(timestamp).timestamp()


def build_filter(*conditions: Condition, conjunction: str = "and") -> JsonObject:
    """Return the Data Manager filter that combines `conditions` with `conjunction`."""
    items = [
        {"filter": f"filter:tasks:{field}", "operator": operator, "type": value_type, "value": value}
        for field, operator, value_type, value in conditions
    ]
    return {"filters": {"conjunction": conjunction, "items": items}} if items else {}


def build_updated_since_condition(time: float) -> Condition:
    """Match tasks updated after `time`, in seconds since the epoch."""
    return "updated_at", "greater", "Datetime", datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def build_other_overlap_condition(overlap: int) -> Condition:
    """Match tasks whose overlap differs from `overlap`."""
    return "overlap", "not_equal", "Number", overlap


def _build_id_conditions(after: int) -> list[Condition]:
    """Match ids above `after`. Keyset pagination skips no task when others are created or deleted concurrently."""
    return [("id", "greater", "Number", after)] if after else []


def read_page(studio: LabelStudioClient, project: int, after: int, *, include_predictions: bool = True) -> Page:
    """Return one page of complete tasks with an id above `after`."""
    fields = _ALL_FIELDS if include_predictions else _TASK_FIELDS
    return _list_tasks(studio, project, build_filter(*_build_id_conditions(after)), fields, PAGE_SIZE)


def read_versions(studio: LabelStudioClient, project: int, after: int, *conditions: Condition) -> Page:
    """Like `read_page`, but return only the fields that detect a change, which is several times faster."""
    return _list_tasks(
        studio, project, build_filter(*_build_id_conditions(after), *conditions), _VERSION_FIELDS, VERSION_PAGE_SIZE
    )


def iter_tasks(read: Callable[[int], Page]) -> Iterator[JsonObject]:
    """Yield all tasks of a listing. `read` returns the page that follows a given task id."""
    page = read(0)
    yield from page.tasks
    while page.tasks and not page.is_last:
        page = read(page.tasks[-1]["id"])
        yield from page.tasks


def read_tasks(studio: LabelStudioClient, project: int, ids: Sequence[int]) -> list[JsonObject]:
    """Return the existing tasks among `ids`. Uses the listing, since the task detail endpoint triggers a prediction."""

    def read_batch_page(batch: Sequence[int], after: int) -> Page:
        query = _build_selection(batch) | build_filter(*_build_id_conditions(after))
        return _list_tasks(studio, project, query, _ALL_FIELDS, PAGE_SIZE)

    batches = batched(ids, MAX_IDS_PER_READ, strict=False)
    return [task for batch in batches for task in iter_tasks(partial(read_batch_page, batch))]


def read_task_and_recent_changes(studio: LabelStudioClient, project: int, task_id: int, since: float) -> Page:
    """Return, in one request, the task `task_id` and the tasks that were updated after `since`."""
    query = build_filter(("id", "equal", "Number", task_id), build_updated_since_condition(since), conjunction="or")
    return _list_tasks(studio, project, query, _ALL_FIELDS, RECENT_PAGE_SIZE)


def read_last_update_time(studio: LabelStudioClient, project: int) -> float:
    """Return when a task of `project` was last changed or annotated, or 0 if it has no task."""
    latest = _list_tasks(studio, project, {"ordering": ["-tasks:updated_at"]}, _VERSION_FIELDS, 1).tasks
    return parse_time(latest[0]["updated_at"]) if latest else 0.0


def list_task_ids(studio: LabelStudioClient, project: int, *conditions: Condition) -> set[int]:
    """Return the ids of the tasks that match all `conditions`."""
    return {version["id"] for version in iter_tasks(lambda after: read_versions(studio, project, after, *conditions))}


def list_drafted_task_ids(studio: LabelStudioClient, project: int) -> set[int]:
    """Return the tasks that have a draft. Saving or postponing one does not change the task's `updated_at`."""
    return list_task_ids(studio, project, ("draft_exists", "equal", "Boolean", True))


def count_postponed_drafts(studio: LabelStudioClient, task_id: int) -> int:
    """Return the number of postponed drafts of the task."""
    drafts = studio.send_checked_request(
        f"list the drafts of task {task_id}", "GET", f"/api/tasks/{task_id}/drafts"
    ).json()
    return sum(draft["was_postponed"] for draft in drafts)


def count_tasks(studio: LabelStudioClient, project: int, *conditions: Condition) -> Page:
    """Return a page of at most one task, whose totals cover all tasks that match `conditions`."""
    return _list_tasks(studio, project, build_filter(*conditions), "id", 1)


def patch_task(studio: LabelStudioClient, task: int, changes: JsonObject) -> JsonObject:
    """Replace the top-level fields of `task` that are in `changes`, and return the updated task."""
    patched: JsonObject = studio.send_checked_request(
        f"change task {task}", "PATCH", f"/api/tasks/{task}/", json=changes
    ).json()
    return patched


class DataPatcher:
    """Prepares `data` for a PATCH, which would otherwise store UNDEFINED_FIELD under the name that listings show."""

    _HAS_UNDEFINED_FIELD: Condition = (f"data.{UNDEFINED_FIELD}", "empty", "Unknown", False)

    def __init__(self, studio: LabelStudioClient, project: int) -> None:
        self._studio, self._project = studio, project
        self._task_ids: set[int] = set()
        self._max_checked_id = 0

    def load(self, max_task_id: int) -> None:
        """Find which of the tasks up to `max_task_id` have the field."""
        if max_task_id > self._max_checked_id:
            conditions = self._HAS_UNDEFINED_FIELD, *_build_id_conditions(self._max_checked_id)
            self._task_ids |= list_task_ids(self._studio, self._project, *conditions)
            self._max_checked_id = max_task_id

    def restore_field_name(self, task_id: int, patch: JsonObject, first_variable: str) -> JsonObject:
        """Return `patch` with the stored field name. `first_variable` is the first one in the labelling config."""
        if "data" not in patch or task_id not in self._task_ids:
            return patch
        names = [name for name in patch["data"] if name not in DATA_FIELDS]
        shown_name = names[0] if len(names) == 1 else first_variable
        data = {UNDEFINED_FIELD if name == shown_name else name: value for name, value in patch["data"].items()}
        return patch | {"data": data}


def create_annotation(studio: LabelStudioClient, task_id: int, annotation: JsonObject) -> None:
    """Add `annotation`. Label Studio rejects a duplicate `unique_id`, so this is idempotent."""
    path = f"/api/tasks/{task_id}/annotations/"
    with studio.translate_errors(f"annotate task {task_id}"):
        response = studio.send("POST", path, json=annotation)
        if not response.is_success and response.status_code != HTTPStatus.CONFLICT:
            raise ApiError(status_code=response.status_code, body=response.json() if response.is_client_error else None)


def delete_annotation(studio: LabelStudioClient, annotation_id: int) -> None:
    """Delete the annotation if it exists."""
    with suppress(NotFoundError):
        studio.send_checked_request(
            f"delete annotation {annotation_id}", "DELETE", f"/api/annotations/{annotation_id}/"
        )


def set_field(studio: LabelStudioClient, project: int, ids: Sequence[int], name: str, value: str | float) -> None:
    """Set `data[name]` to `value` on at most MAX_IDS_PER_WRITE tasks. Label Studio marks this action experimental."""
    # A raw request, since the SDK has no parameter for the value.
    body = _build_selection(ids) | {"value_name": name, "value_type": "String" if isinstance(value, str) else "Number"}
    params = {"id": "add_data_field", "project": project}
    studio.send_checked_request(
        "set a field in bulk", "POST", "/api/dm/actions", params=params, json=body | {"value": value}
    )


def import_tasks(studio: LabelStudioClient, project: int, tasks: Sequence[JsonObject]) -> None:
    """Add `tasks` to `project`. Not idempotent."""
    studio.send_checked_request(
        f"add tasks to project {project}", "POST", f"/api/projects/{project}/import", json=tasks
    )


def delete_task(studio: LabelStudioClient, task: int) -> None:
    """Delete the task if it exists."""
    with suppress(NotFoundError):
        studio.send_checked_request(f"delete task {task}", "DELETE", f"/api/tasks/{task}/")


def _build_selection(ids: Sequence[int]) -> JsonObject:
    if not ids:  # Label Studio interprets an empty selection as all tasks
        raise ValueError("no task is selected")
    return {"selectedItems": {"all": False, "included": list(ids)}}
