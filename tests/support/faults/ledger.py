"""The expected state of a project, recorded from user actions, and the assertions on its final state."""

from collections import Counter, defaultdict
from typing import Any

from tests.support.accounts import Json
from tests.support.job import Job

TRIAGE_FIELDS = ("triage_route", "triage_difficulty", "triage_label", "triage_source", "triage_suspicion")


def strip_triage_fields(task: Json) -> tuple[Json, Json]:
    """Return the data and meta of `task` without the keys that triage writes."""
    data = {name: value for name, value in task["data"].items() if name not in TRIAGE_FIELDS}
    return data, {name: value for name, value in (task["meta"] or {}).items() if name != "triage"}


def is_published(annotation: Json) -> bool:
    """Return whether triage added `annotation`, as a copy of an expert's answer."""
    return (annotation["import_id"] or 0) < 0


class Ledger:
    """Records user actions only, so that it cannot share a bug with the code under test."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.tasks = {task["id"]: strip_triage_fields(task) for task in job.manager.list_tasks(job.project)}
        self.annotations: dict[int, tuple[int, Json]] = {}  # task and result, in either project
        self.draws: dict[int, Json] = {}  # as first seen
        self.unblinded_ids: set[int] = set()  # tasks with an expert answer that was not given blind

    def record_annotation(self, annotation: Json) -> None:
        if not is_published(annotation):
            self.annotations[annotation["id"]] = annotation["task"], annotation["result"]

    def record_draws(self, tasks: list[Json]) -> None:
        for task in tasks:
            record = (task["meta"] or {}).get("triage", {})
            if record.get("audit") and record["task"] == task["id"]:
                self.draws.setdefault(task["id"], record["audit"])

    def remove_task(self, task: int) -> None:
        """Record that a user deleted `task`."""
        self.tasks.pop(task, None)
        self.draws.pop(task, None)
        self.annotations = {key: entry for key, entry in self.annotations.items() if entry[0] != task}

    def assert_final_state(self, status: Any) -> None:
        """Assert that the project is finished and consistent. `status` is the output of `status --json`."""
        manager = self.job.manager
        tasks, expert_tasks = manager.list_tasks(self.job.project), manager.list_tasks(status["expert_project"])
        assert {task["id"]: strip_triage_fields(task) for task in tasks} == self.tasks, "the user's data has changed"
        annotations = (annotation for task in tasks + expert_tasks for annotation in task["annotations"])
        stored = {a["id"]: (a["task"], a["result"]) for a in annotations if not is_published(a)}
        assert stored == self.annotations, "an annotation is lost or edited"
        assert status["phase"] == "finished", status

        copies = defaultdict(list)
        for copy in expert_tasks:
            assert set(copy["meta"]["triage"]) == {"source_task"} and not set(TRIAGE_FIELDS) & set(copy["data"]), copy
            copies[copy["meta"]["triage"]["source_task"]].append(copy)
        for task in tasks:
            _check_task(task, copies.pop(task["id"], []))
        assert all(copy["annotations"] for orphans in copies.values() for copy in orphans), "a copy has no original"
        assert Counter(task["data"]["triage_route"] for task in tasks) == +Counter(status["counts"])

        draws = {task["id"]: task["meta"]["triage"]["audit"] for task in tasks if "audit" in task["meta"]["triage"]}
        assert self.draws.items() <= draws.items(), "a draw has changed after experts could see it"
        assert len(draws.keys() - self.unblinded_ids) <= status["audit"]["checked"] <= len(draws), status["audit"]


def _check_task(task: Json, copies: list[Json]) -> None:
    record, route = task["meta"]["triage"], task["data"]["triage_route"]
    assert (record["task"], record["route"]) == (task["id"], route), task
    source, submitted = task["data"].get("triage_source"), [a for a in task["annotations"] if not a["was_cancelled"]]
    if source == "skipped":
        assert task["annotations"] and not task["data"]["triage_label"], f"skipped by nobody: {task}"
        return
    assert route in ("accepted", "expert") and task["is_labeled"], f"stuck: {task}"
    assert all(copy["annotations"] for copy in copies), f"a needless copy: {task} {copies}"
    assert task["data"].get("triage_label") and submitted, f"labelled with nothing behind it: {task}"
    if route == "expert" or "audit" in record:
        assert source == "expert" or (route == "accepted" and copies), f"no expert answer: {task} {copies}"
    if source == "expert" and any(not a["was_cancelled"] for copy in copies for a in copy["annotations"]):
        assert sum(a["ground_truth"] for a in submitted) == 1, f"the expert's answer is not on the task: {task}"
