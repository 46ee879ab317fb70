"""The part of Label Studio that a schedule uses, in memory, for running hundreds of schedules in minutes.

It follows the source of Label Studio 1.23. The same schedules run on the real server, which keeps it honest.
"""

import json
import operator
import re
from datetime import UTC, datetime
from email.utils import formatdate
from itertools import count
from typing import Any

import httpx

Json = Any
TABLES = ("projects", "tasks", "annotations", "views", "labels", "drafts")
PROJECT = {"description": "", "expert_instruction": "", "show_instruction": False, "model_version": ""}
PROJECT |= {"maximum_annotations": 1, "overlap_cohort_percentage": 100, "show_overlap_first": False}
PROJECT |= {"sampling": "Sequential sampling", "skip_queue": "REQUEUE_FOR_OTHERS", "show_collab_predictions": True}


def _get_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _matches_filter(task: Json, item: Json) -> bool:
    name, value = item["filter"].rpartition(":")[2], item["value"]
    if name == "annotators":
        return value in [annotation["completed_by"] for annotation in task["annotations"]]
    if name.startswith("data."):
        return name.removeprefix("data.") in task["data"]
    return {"greater": operator.gt, "equal": operator.eq, "not_equal": operator.ne}[item["operator"]](task[name], value)


class FakeLabelStudio(httpx.BaseTransport):
    """A token is its user's id."""

    def __init__(self, users: int) -> None:
        self.users = [{"id": number, "email": f"user{number}@example.com"} for number in range(1, users + 1)]
        self.tables: dict[str, dict[int, Json]] = {name: {} for name in TABLES}
        self.projects, self.tasks, self.annotations, self.views, self.labels, self.drafts = self.tables.values()
        self.locks: set[tuple[int, int]] = set()  # task and user
        self._ids = count(1)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        user, body = int(request.headers["authorization"].split()[1]), json.loads(request.read() or "null")
        path = request.url.path.removeprefix("/api/").removeprefix("dm/").strip("/")
        table, number = re.match(r"([\w-]+)/?(\d*)", path).groups()
        try:
            row = self.tables[table][int(number)] if number else None
            route = f"{request.method} {re.sub(r'[0-9]+', 'N', path)}"
            status, answer = self._route_request(route, table, row, dict(request.url.params), body, user)
        except KeyError:
            status, answer = 404, {"detail": "Not found."}
        return httpx.Response(status, json=answer, headers={"Date": formatdate(usegmt=True)})

    def _route_request(self, route: str, table: str, row: Json, query: Json, body: Json, user: int) -> tuple[int, Json]:
        project = int(query.get("project", 0))
        match route:
            case "GET users":
                return 200, self.users
            case "GET current-user/whoami":
                return 200, self.users[user - 1]
            case "GET ml" | "GET webhooks" | "GET storages":
                return 200, []
            case "POST ml":
                return 400, {"detail": "Can't connect to ML backend."}
            case "GET projects":
                return 200, {"results": list(self.projects.values()), "next": None}
            case "POST projects":
                return 201, self._insert_row(table, PROJECT | body | {"created_at": _get_timestamp()})
            case "GET projects/N":
                return 200, row
            case "PATCH projects/N":
                self._change_overlap(row, body.get("maximum_annotations", row["maximum_annotations"]))
                return 200, row.update(body) or row
            case "POST projects/N/import":
                for task in body:
                    fields = {"project": row["id"], "data": task.get("data", task), "meta": task.get("meta", {})}
                    self._touch_task(self._insert_row("tasks", fields | {"overlap": row["maximum_annotations"]}))
                return 201, {}
            case "GET views":
                return 200, [view for view in self.views.values() if view["project"] == project]
            case "POST views":
                return 201, self._insert_row(table, body)
            case "PATCH views/N":
                return 200, row.update(body) or row
            case "GET labels":
                return 200, {"results": list(self.labels.values()), "next": None}
            case "POST labels":
                existing = [label for label in self.labels.values() if label["title"] == body[0]["title"]]
                return 201, existing or [self._insert_row(table, body[0] | {"description": None, "links": []})]
            case "GET labels/N" | "PATCH labels/N":
                return 200, row.update(body or {}) or row
            case "GET projects/N/model-versions":
                return 200, {"static": [], "live": None} if query.get("extended") else []
            case "GET tasks/N/drafts":
                return 200, self._get_drafts(row)
            case "POST tasks/N/drafts":
                return 201, self._insert_row("drafts", body | {"task": row["id"], "user": user})
            case "GET tasks":
                return 200, self._query_tasks(
                    self.projects[project], json.loads(query.get("query", "{}")), query["page_size"]
                )
            case "PATCH tasks/N":
                return 200, row.update(body, updated_at=_get_timestamp()) or self._serialize_task(row)
            case "POST tasks/N/annotations":
                if "unique_id" in body and body["unique_id"] in [a.get("unique_id") for a in self.annotations.values()]:
                    return 409, {}
                self.locks.discard((row["id"], user))
                for draft in [draft for draft in self._get_drafts(row) if draft["user"] == user]:
                    self._delete_row("drafts", draft)
                fields = {"task": row["id"], "completed_by": user, "ground_truth": False, "was_cancelled": False}
                fields |= {"import_id": None, "created_at": _get_timestamp()}
                return 201, self._save_annotation(self._insert_row("annotations", fields), body, user)
            case "PATCH annotations/N":
                return 200, self._save_annotation(row, body, user)
            case "POST actions" if query["id"] == "next_task":
                return 200, self._select_next_task(self.projects[project], user)
            case "POST actions":
                for task in self.tasks.keys() & body["selectedItems"]["included"]:
                    self.tasks[task]["data"] |= {body["value_name"]: body["value"]}
                return 200, {}
            case _ if route.startswith("DELETE"):
                return 200, self._delete_row(table, row)
        raise NotImplementedError(route)

    def _insert_row(self, table: str, row: Json) -> Json:
        row["id"] = next(self._ids)
        return self.tables[table].setdefault(row["id"], row)

    def _save_annotation(self, annotation: Json, changes: Json, user: int) -> Json:
        task = self.tasks[annotation["task"]]
        for other in self._serialize_task(task)["annotations"] if changes.get("ground_truth") else ():
            other["ground_truth"] = False
        annotation.update(changes, updated_at=_get_timestamp(), updated_by=user)
        self._touch_task(task)
        return annotation

    def _get_drafts(self, task: Json) -> list[Json]:
        return [draft for draft in self.drafts.values() if draft["task"] == task["id"]]

    def _delete_row(self, table: str, row: Json) -> Json:
        del self.tables[table][row["id"]]
        for child, key in {"projects": [("tasks", "project")], "tasks": [("annotations", "task")]}.get(table, []):
            for child_row in [child_row for child_row in self.tables[child].values() if child_row[key] == row["id"]]:
                self._delete_row(child, child_row)
        if table == "annotations" and row["task"] in self.tasks:
            self._touch_task(self.tasks[row["task"]])
        return {}

    def _list_votes(self, task: Json) -> list[Json]:
        return [a for a in self.annotations.values() if a["task"] == task["id"] and not a["was_cancelled"]]

    def _update_task_counts(self, task: Json) -> None:
        votes = self._list_votes(task)
        task.update(total_annotations=len(votes), is_labeled=len({a["completed_by"] for a in votes}) >= task["overlap"])

    def _touch_task(self, task: Json) -> None:
        self._update_task_counts(task)
        task["updated_at"] = _get_timestamp()

    def _serialize_task(self, task: Json) -> Json:
        annotations = [a for a in self.annotations.values() if a["task"] == task["id"]]
        return task | {"annotations": annotations, "draft_exists": bool(self._get_drafts(task))}

    def _list_project_tasks(self, project: Json) -> list[Json]:
        return [self._serialize_task(task) for task in self.tasks.values() if task["project"] == project["id"]]

    def _change_overlap(self, project: Json, overlap: int) -> None:
        if overlap != project["maximum_annotations"]:
            tasks = [self.tasks[task["id"]] for task in self._list_project_tasks(project)]
            for task in [task for task in tasks if task["overlap"] > 1 and overlap > 1] or tasks:
                task["overlap"] = overlap
                self._update_task_counts(task)

    def _query_tasks(self, project: Json, query: Json, size: str) -> Json:
        tasks = self._list_project_tasks(project)
        if "selectedItems" in query:
            tasks = [task for task in tasks if task["id"] in query["selectedItems"]["included"]]
        filters = query.get("filters", {"conjunction": "and", "items": []})
        combine = any if filters["conjunction"] == "or" else all
        tasks = [task for task in tasks if combine(_matches_filter(task, item) for item in filters["items"])]
        if query.get("ordering"):
            tasks.sort(key=lambda task: task["updated_at"], reverse=True)
        votes = sum(len(self._list_votes(task)) for task in tasks)
        return {"tasks": tasks[: int(size)], "total": len(tasks), "total_annotations": votes}

    def _select_next_task(self, project: Json, user: int) -> Json:
        tasks = [
            t for t in self._list_project_tasks(project) if user not in [a["completed_by"] for a in t["annotations"]]
        ]
        tasks = [task for task in tasks if not task["is_labeled"]]
        postponed = [task for task in tasks if user in [draft["user"] for draft in self._get_drafts(task)]]
        tasks = [task for task in tasks if task not in postponed]
        if project["show_overlap_first"]:
            tasks = [task for task in tasks if task["overlap"] > 1] or [t for t in tasks if t["overlap"] == 1]
        for task in tasks + postponed:
            other_lock_count = sum(locked_task == task["id"] and holder != user for locked_task, holder in self.locks)
            if other_lock_count + sum(not vote["ground_truth"] for vote in self._list_votes(task)) < task["overlap"]:
                self.locks.add((task["id"], user))
                return task
        raise KeyError("no task is left")
