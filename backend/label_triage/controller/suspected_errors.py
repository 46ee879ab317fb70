"""Which tasks' original labels are probably wrong. docs/models.md states the rule."""

from typing import NamedTuple

from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.questions import Answer

MIN_SUSPICION = 0.2  # an original label with a lower probability of error is not listed


class SuspectedError(NamedTuple):
    """An original label with its estimated probability of being wrong."""

    original_label: Answer
    suspicion: float


def get_original_label(state: ProjectState, task: Task) -> Answer | None:
    """Return the first vote, or else the first voting prediction, which under --min-votes 0 may precede a vote."""
    vote = next(iter(state.get_votes(task)), None)
    if vote and (state.settings.min_votes or vote.is_imported):
        return vote.answer
    prediction = next(iter(state.get_model_votes(task)), None)
    if prediction and (vote is None or prediction.created_time < vote.created_time):
        return prediction.answer
    return vote.answer if vote else None


def find_suspected_error(state: ProjectState, task: Task) -> SuspectedError | None:
    """Return the suspected error of a task that is labelled or escalated; a task in the label stream has none.

    It depends only on the task's record and annotations, so it changes together with other fields that are written.
    """
    _, label, confidence, _ = state.get_final_label(task)
    if label is None and task.decision and task.decision.route == "expert":
        label, confidence = task.decision.label, task.decision.confidence
    if label is None or (original := get_original_label(state, task)) is None:
        return None
    if original == label or state.schema.is_correct(original, label):
        suspicion = 0.0 if confidence is None else 1 - confidence
    else:  # a lower bound, since the original label is at most as probable as `label` and as all others together
        suspicion = 0.5 if confidence is None else max(confidence, 1 - confidence)
    suspicion = round(suspicion, 3)
    return SuspectedError(original, suspicion) if suspicion >= MIN_SUSPICION else None
