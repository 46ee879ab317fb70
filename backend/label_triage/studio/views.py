"""The Data Manager views that list the tasks of each route, and the suspected label errors."""

from contextlib import suppress
from typing import Any

from label_triage.studio.client import LabelStudioClient, NotFoundError
from label_triage.studio.task_record import DIFFICULTY_FIELD, LABEL_FIELD, ROUTE_FIELD, SOURCE_FIELD, SUSPICION_FIELD
from label_triage.studio.tasks import JsonObject, build_filter

VIEWS = {"Seed": "seed", "Crowd": "crowd", "Accepted": "accepted", "Hard": "expert"}
SUSPECTS_VIEW = "Suspected errors"
FORMAT_1_BACKUP_KEY = "triage"  # the key under which format 1 stored a copy of the project's settings; it is only read
_COLUMNS = [f"tasks:data.{ROUTE_FIELD}", f"tasks:data.{DIFFICULTY_FIELD}"]
_SUSPICION_COLUMN = f"tasks:data.{SUSPICION_FIELD}"
_RESULT_COLUMNS = [_SUSPICION_COLUMN, f"tasks:data.{LABEL_FIELD}", f"tasks:data.{SOURCE_FIELD}"]
# The triage columns that each view hides in its table. The other views show all of them.
_HIDDEN_IN_TABLE = {"Default": _COLUMNS + _RESULT_COLUMNS, "Seed": _RESULT_COLUMNS, "Crowd": _RESULT_COLUMNS}
_HIDDEN_IN_TABLE |= {"Accepted": [_SUSPICION_COLUMN], "Hard": [_SUSPICION_COLUMN], SUSPECTS_VIEW: _COLUMNS[1:]}
_HIDDEN_BUILTIN_COLUMNS = (
    "inner_id completed_at cancelled_annotations total_predictions annotations_results annotations_ids "
    "predictions_score predictions_model_versions predictions_results file_upload storage_filename "
    "created_at updated_at updated_by avg_lead_time draft_exists"
)


def read_views(studio: LabelStudioClient, project: int) -> list[Any]:
    """Return the Data Manager views of `project`."""
    with studio.translate_errors("list the project's views"):
        return list(studio.sdk.views.list(project=project))


def _get_filters(data: JsonObject) -> list[JsonObject]:
    return list((data.get("filters") or {}).get("items") or [])


def _get_hidden_columns(data: JsonObject, mode: str) -> list[str]:
    """Return the columns hidden in `mode`: "explore" is the table, and "labeling" the list beside an open task."""
    return list((data.get("hiddenColumns") or {}).get(mode) or [])


def _has_managed_layout(data: JsonObject) -> bool:
    """Return whether the view was created here or duplicated from one that was.

    The Data Manager drops unknown keys when it saves a view, so only column settings can identify one.
    """
    return _COLUMNS[0] in _get_hidden_columns(data, "labeling") or _COLUMNS[1] in (data.get("columnsDisplayType") or {})


def _is_managed(data: JsonObject) -> bool:
    filters = _get_filters(data)
    if data.get("title") == "Default":  # managed until the manager changes its filters or columns
        expected = set(_build_hidden_columns("Default")["hiddenColumns"]["explore"]).difference(_RESULT_COLUMNS)
        return not filters and set(_get_hidden_columns(data, "explore")).difference(_RESULT_COLUMNS) == expected
    if data.get("title") == SUSPECTS_VIEW:
        return any(item.get("filter") == f"filter:{_SUSPICION_COLUMN}" for item in filters) or _has_managed_layout(data)
    has_route_filter = any(item.get("filter") == f"filter:{_COLUMNS[0]}" for item in filters)
    return data.get("title") in VIEWS and (has_route_filter or FORMAT_1_BACKUP_KEY in data or _has_managed_layout(data))


def _build_hidden_columns(title: str) -> JsonObject:
    """Return the `hiddenColumns` of the view `title`. Annotators see `labeling`, so it hides all triage columns."""
    hidden = [f"tasks:{name}" for name in _HIDDEN_BUILTIN_COLUMNS.split()]
    explore, labeling = hidden + _HIDDEN_IN_TABLE.get(title, []), hidden + _COLUMNS + _RESULT_COLUMNS
    return {"hiddenColumns": {"explore": explore, "labeling": labeling}}


def _build_route_filter(title: str) -> JsonObject:
    return build_filter((f"data.{ROUTE_FIELD}", "equal", "String", VIEWS[title]))


def _build_suspects_view() -> JsonObject:
    """Return the `data` of SUSPECTS_VIEW. Its filter is not repaired, so that a manager can raise the threshold."""
    return {
        "title": SUSPECTS_VIEW,
        "type": "list",
        **_build_hidden_columns(SUSPECTS_VIEW),
        **build_filter((f"data.{SUSPICION_FIELD}", "greater", "Number", 0)),
        "columnsDisplayType": {_SUSPICION_COLUMN: "Number"},
        "ordering": [f"-{_SUSPICION_COLUMN}"],
    }


def _compute_repairs(data: JsonObject) -> JsonObject:
    """Return the keys of a view's `data` that must be replaced. Ordering, widths and other columns are kept."""
    repairs: JsonObject = {}
    title, is_managed = data.get("title", ""), _is_managed(data)
    if is_managed and title in VIEWS:
        expected = _build_route_filter(title)
        # The Data Manager rewrites a filter's `type`, which does not change what it matches.
        if [item | {"type": "String"} for item in _get_filters(data)] != _get_filters(expected):
            repairs |= expected
    explore, labeling = _get_hidden_columns(data, "explore"), _get_hidden_columns(data, "labeling")
    exposed = [column for column in _COLUMNS + _RESULT_COLUMNS if column not in labeling]
    if exposed and (is_managed or _has_managed_layout(data)):
        explore += [column for column in _HIDDEN_IN_TABLE.get(title, []) if column in exposed and column not in explore]
        repairs["hiddenColumns"] = {"explore": explore, "labeling": labeling + exposed}
    return repairs


def reconcile_views(studio: LabelStudioClient, project: int, *, has_suspects: bool) -> None:
    """Create the missing views, and repair the filters and the `labeling` columns of the existing ones.

    SUSPECTS_VIEW is created only if `has_suspects`, since its column does not exist until a task has the field.
    """
    views = sorted(read_views(studio, project), key=lambda view: view.id)
    views_by_title: dict[str, Any] = {}
    # If a concurrent process has deleted a view, the remaining work is deferred to the next reconciliation.
    with suppress(NotFoundError), studio.translate_errors("create the project's views"):
        if not views:  # otherwise the project would open on a filtered view
            studio.sdk.views.create(
                project=project, data={"title": "Default", "type": "list", **_build_hidden_columns("Default")}
            )
        for view in views:
            data = view.data or {}
            if _is_managed(data) and views_by_title.setdefault(data["title"], view) is not view:
                studio.sdk.views.delete(str(view.id))  # a duplicate from concurrent creation
            elif repairs := _compute_repairs(data):
                studio.sdk.views.update(str(view.id), project=project, data=data | repairs)
        for title, route in VIEWS.items():
            if title not in views_by_title:
                data = {"title": title, "type": "list", **_build_hidden_columns(title), **_build_route_filter(title)}
                data["columnsDisplayType"] = {_COLUMNS[1]: "Number"}
                data["ordering"] = [f"-{_COLUMNS[1]}"] if route == "expert" else []
                studio.sdk.views.create(project=project, data=data)
        if has_suspects and SUSPECTS_VIEW not in views_by_title:
            studio.sdk.views.create(project=project, data=_build_suspects_view())


def read_format_1_backups(studio: LabelStudioClient, project: int) -> list[str]:
    """Return the connection JSON that format 1 stored in the views of `project`."""
    return [
        view.data[FORMAT_1_BACKUP_KEY]
        for view in read_views(studio, project)
        if isinstance((view.data or {}).get(FORMAT_1_BACKUP_KEY), str)
    ]


def remove_views(studio: LabelStudioClient, project: int) -> None:
    """Delete the views that `reconcile_views` manages."""
    for view in read_views(studio, project):
        if _is_managed(view.data or {}):
            with suppress(NotFoundError), studio.translate_errors("remove a view"):
                studio.sdk.views.delete(str(view.id))
