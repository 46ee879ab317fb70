"""A project with a simulated model's predictions, and simulated annotators who may submit them unread."""

import random
from collections.abc import Collection, Sequence

from tests.support.accounts import Account, Json
from tests.support.live_project import CLASSES, LiveProject, build_result


def build_opaque_tasks(task_count: int, rng: random.Random) -> list[Json]:
    """Return tasks whose text says nothing about their gold label, which is in a field that is not shown."""
    return [{"text": f"Ticket {number}", "gold": rng.choice(CLASSES)} for number in range(task_count)]


def get_hidden_label(task: Json) -> str:
    """Return the gold label of a task from `build_opaque_tasks`."""
    return str(task["data"]["gold"])


def import_predictions(project: LiveProject, version: str, labels: dict[int, str]) -> None:
    """Store `labels`, by task id, through the bulk import, which moves no task's `updated_at`."""
    rows = [{"task": id_, "model_version": version, "result": build_result(label)} for id_, label in labels.items()]
    project.manager.request_json("POST", f"/api/projects/{project.id}/import/predictions", rows)


def enable_prefills(project: LiveProject, version: str) -> None:
    """Select `version` for "Use predictions to prelabel tasks"."""
    settings = {"model_version": version, "show_collab_predictions": True}
    project.manager.request_json("PATCH", f"/api/projects/{project.id}/", settings)


def draw_label(task: Json, accuracy: float, rng: random.Random) -> str:
    """Return the task's gold label with probability `accuracy`, and otherwise the other class."""
    return CLASSES[CLASSES.index(get_hidden_label(task)) - (rng.random() >= accuracy)]


def annotate_prefilled_stream(
    project: LiveProject, annotators: Sequence[Account], copiers: Collection[Account], rng: random.Random
) -> int:
    """Let `annotators` take turns until none is served, and return the vote count. Honest ones are 92% right."""
    vote_count, is_served = 0, True
    while is_served:
        is_served = False
        for annotator in annotators:
            if task := annotator.fetch_next_task(project.id):
                (prefill,) = task["predictions"]
                is_copy = annotator in copiers
                annotation = {
                    "result": prefill["result"] if is_copy else build_result(draw_label(task, 0.92, rng)),
                    "parent_prediction": prefill["id"],
                    "lead_time": rng.uniform(0.5, 1.5) if is_copy else rng.uniform(4, 12),
                }
                annotator.request_json("POST", f"/api/tasks/{task['id']}/annotations/", annotation)
                vote_count, is_served = vote_count + 1, True
    return vote_count
