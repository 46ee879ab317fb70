"""The final label of each task."""

from typing import Any, NamedTuple

from label_triage.controller.state import ProjectState, Source
from label_triage.controller.task import Annotation, Task
from label_triage.questions import Answer


class LabeledTask(NamedTuple):
    """A task with its final label and that label's provenance."""

    task: Task
    source: Source
    label: Answer | None  # None if skipped or pending
    confidence: float | None  # the model's estimate; 1 for an expert's answer, which is assumed correct
    difficulty: float | None
    annotations: list[Annotation]  # the annotations from which the label is derived; none for a model's label
    result: list[Any] | None = None  # the expert's raw result, if known; includes questions that are not triaged


def list_labeled_tasks(state: ProjectState) -> list[LabeledTask]:
    """Return every task with its final label, in ascending id order."""
    return [_build_labeled_task(state, state.tasks[task]) for task in sorted(state.tasks)]


def _build_labeled_task(state: ProjectState, task: Task) -> LabeledTask:
    source, label, confidence, answer = state.get_final_label(task)
    difficulty = task.decision.difficulty if task.decision else None
    if answer is None:
        return LabeledTask(
            task, source, label, confidence, difficulty, state.get_votes(task) if source == "crowd" else []
        )
    result = None if answer.result is None else state.schema.repair_result(answer.result, task.data)
    return LabeledTask(task, source, label, confidence, difficulty, state.get_expert_answers(task), result)
