"""Labels with no human vote, under --min-votes 0: they are accepted only on the predictions that training has read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.snapshot import Decisions, Route, Snapshot

AWAITING_TRAINING = "Its predictions have changed, so it waits for the next training."


def compute_prediction_hashes(state: ProjectState, tasks: Iterable[Task]) -> dict[int, int]:
    """Return the hash of each task's voting predictions by task id, or nothing if every label needs a human vote."""
    if state.settings.min_votes:
        return {}
    return {task.id: digest for task in tasks if (digest := state.compute_predictions_hash(task))}


def defer_outdated_labels(
    state: ProjectState,
    tasks: Sequence[Task],
    snapshot: Snapshot,
    decisions: Decisions,
    trained_hashes: Mapping[int, int],
) -> Decisions:
    """Return `decisions` with every zero-vote acceptance deferred whose predictions differ from `trained_hashes`.

    A trained policy stores its evidence per task, so it would accept the label of a prediction that no longer exists.
    """
    if state.settings.min_votes:
        return decisions
    route, requested_votes, reasons = decisions.route.copy(), decisions.requested_votes.copy(), list(decisions.reason)
    is_model_label = (route == Route.ACCEPTED) & (snapshot.count_votes() == 0) & ~snapshot.is_audited
    for index in np.flatnonzero(is_model_label).tolist():
        task = tasks[index]
        is_current = state.compute_predictions_hash(task) == trained_hashes.get(task.id, 0)
        answers = [prediction.answer for prediction in state.get_model_votes(task)]
        if not (is_current or (answers and all(answer == decisions.label[index] for answer in answers))):
            route[index], requested_votes[index], reasons[index] = Route.CROWD, 0, AWAITING_TRAINING
    return replace(decisions, route=route, requested_votes=requested_votes, reason=reasons)
