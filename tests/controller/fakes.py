"""A task cache that is fed Label Studio's JSON directly, on a manual clock."""

from dataclasses import fields
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

from label_triage.controller.context import Context
from label_triage.controller.task_cache import TaskCache
from label_triage.settings import Settings
from label_triage.studio.connection import Connection
from label_triage.studio.projects import Member, Project
from label_triage.studio.task_record import TaskRecord

CONFIG = (
    '<View><Text name="text" value="$text"/><Choices name="topic" toName="text">'
    '<Choice value="A"/><Choice value="B"/></Choices></View>'
)
MANAGER_ID, EXPERT_ID = 1, 9


class ClientWithNoBackup:
    def send_checked_request(self, *_, **__):
        return SimpleNamespace(json=lambda: {"results": [], "next": None})

    def get_path_prefix(self):
        return ""


def format_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class CachedProject:
    """Every change advances the clock by one second."""

    def __init__(self, **settings):
        values = dict.fromkeys((field.name for field in fields(Project)), "")
        project = Project(**values | {"id": 1, "label_config": CONFIG, "skip_queue": "REQUEUE_FOR_OTHERS"})
        connection = Connection(
            project=1, expert_project=2, settings=Settings(**settings), manager=MANAGER_ID, restore={}, config=0
        )
        members = {user_id: Member(user_id, f"{user_id}@example.com") for user_id in range(1, 10)}
        self.now, self.raw_tasks, self._ids = 1000.0, {}, count(1)
        context = Context(project, connection.copy_with(seeded=True), members)
        self.cache = TaskCache(ClientWithNoBackup(), context, lambda: self.now)
        self.state = self.cache.state

    def add_task(self, text="text", source_id=None):
        task_id, meta = next(self._ids), {"triage": {"source_task": source_id}} if source_id else {}
        self.raw_tasks[task_id] = {"id": task_id, "annotations": [], "is_copy": bool(source_id)}
        self.patch_task(task_id, data={"text": text}, meta=meta, overlap=1, is_labeled=False, total_annotations=0)
        return task_id

    def patch_task(self, task_id, is_own_write=False, **changes):
        self.now += 1
        raw = self.raw_tasks[task_id] = self.raw_tasks[task_id] | changes | {"updated_at": format_time(self.now)}
        self.cache.upsert_task(
            self.cache.expert if raw["is_copy"] else self.cache.crowd, raw, is_own_write=is_own_write
        )

    def add_annotation(self, task_id, user_id, label, **overrides):
        result = [{"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": [label]}}]
        timestamp = format_time(self.now + 1)
        annotation = {"id": next(self._ids), "result": result, "completed_by": user_id, "updated_by": user_id}
        annotation |= {"created_at": timestamp, "updated_at": timestamp, "import_id": None}
        annotation |= {"was_cancelled": False, "ground_truth": False} | overrides
        annotations = [*self.raw_tasks[task_id]["annotations"], annotation]
        self.patch_task(task_id, annotations=annotations, total_annotations=len(annotations))
        return annotation["id"]

    def add_prediction(self, task_id, version, label, score=None):
        result = [{"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": [label]}}]
        timestamp = format_time(self.now + 1)
        prediction = {"id": next(self._ids), "result": result, "model_version": version, "score": score}
        prediction |= {"created_at": timestamp, "updated_at": timestamp}
        self.patch_task(task_id, predictions=[*self.raw_tasks[task_id].get("predictions", ()), prediction])
        return prediction["id"]

    def set_decision(self, task_id, route, **values):
        task = self.state.tasks[task_id]
        defaults = {"seed": False, "requested_votes": 1, "reason": "", "history": task.history}
        votes_hash = self.state.compute_votes_hash(task) if route == "accepted" else None
        record = TaskRecord(task=task_id, route=route, votes_hash=votes_hash, **defaults | values)
        self.cache.set_desired_record(task, record)

    def get_vote_labels(self, task_id):
        return [vote.answer for vote in self.state.get_votes(self.state.tasks[task_id])]
