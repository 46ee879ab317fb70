"""Which annotators are no longer waited for."""

from label_triage.controller.counters import ProjectCounters

STALL_SECONDS = 120.0  # after which an open task is taken to be stuck, and an annotator to have stopped
# An annotator has left after a silence of this many times the length of the labelling so far. A job of minutes then
# goes on within minutes, while a team that works on different days is waited for up to --patience.
DEPARTURE_FACTOR = 2.0


def find_blocking_annotators(counters: ProjectCounters) -> set[int]:
    """Return the annotators who alone can advance the project: the last one to work has run out of tasks."""
    state, times = counters.state, counters.last_annotation_times
    if not times or not counters.awaited_ids:
        return set()
    # A member who is not in --annotators may have stopped with tasks left, so a listed annotator takes precedence.
    last_annotator = max(times.keys() & state.context.listed_annotator_ids or times, key=times.__getitem__)
    tasks = map(state.tasks.__getitem__, counters.awaited_ids)
    blocking_ids: set[int] = set()
    annotator_ids = counters.annotator_ids
    for task in tasks:
        if last_annotator not in task.annotator_ids:
            return set()
        blocking_ids |= annotator_ids - task.annotator_ids
    return blocking_ids


def compute_departure_time(counters: ProjectCounters, annotator_id: int) -> float:
    """Return the time from which a blocking annotator counts as having left."""
    times = counters.last_annotation_times
    duration = max(times.values()) - counters.first_activity_time
    timeout = min(max(DEPARTURE_FACTOR * duration, STALL_SECONDS), counters.state.settings.patience * 3600)
    return times.get(annotator_id, counters.first_activity_time) + timeout


def find_departures(counters: ProjectCounters, now: float, *, is_trained: bool) -> dict[int, float]:
    """Return the annotators who have newly left, each with the time of their last annotation (0 if there is none).

    Optional annotators block only the seed tasks that stay open for them after the first training. They get no timeout
    unless waiting delays nobody, because the experts have tasks and have not begun.
    """
    are_experts_awaited = counters.counts.unanswered > 0 and not counters.reviewer_ids
    is_routing = is_trained and counters.state.connection.seeded
    expired_ids = counters.optional_annotator_ids if is_routing and not are_experts_awaited else set()
    return {
        annotator_id: counters.last_annotation_times.get(annotator_id, 0)
        for annotator_id in find_blocking_annotators(counters)
        if annotator_id in expired_ids or now >= compute_departure_time(counters, annotator_id)
    }
