"""Drawing a live project's seed, and determining when it is complete."""

import math

import numpy as np

from label_triage.controller import availability
from label_triage.controller.context import hash_json
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.routing.seed_sample import compute_seed_cutoff, is_in_seed, plan_seed_sample
from label_triage.snapshot import Bools, Ints
from label_triage.studio.connection import Connection, SeedDraw

MIN_FULL_VOTE_COUNT = 3  # fewer votes were chosen for lack of annotators, so more annotators raise the count


def plan_seed_draw(state: ProjectState, counters: ProjectCounters) -> SeedDraw | None:
    """Return a draw if there is none, the settings ask for another, or the project has outgrown an unfinished one.

    Every draw ranks the tasks alike, so a new one keeps as much of the last as its size allows.
    """
    connection, settings = state.connection, state.connection.settings
    if not state.tasks:
        return None
    fraction, vote_count = plan_seed_sample(settings, len(state.tasks), len(counters.annotator_ids))
    settings_hash = hash_json([settings.policy, settings.seed_fraction, settings.votes, settings.seed])
    if connection.seed and connection.seed.asked == settings_hash:
        is_outgrown = fraction < connection.seed.fraction / 2 or connection.seed.votes < min(
            vote_count, MIN_FULL_VOTE_COUNT
        )
        if connection.seeded or not is_outgrown:
            return None
    ids = np.fromiter(state.tasks, np.int64)
    cutoff = compute_seed_cutoff(settings.seed, ids, fraction)
    return SeedDraw(fraction=fraction, votes=vote_count, cut=cutoff, through=int(ids.max()), asked=settings_hash)


def compute_seed_mask(connection: Connection, ids: Ints) -> Bools:
    """Return which of the task `ids` are in the seed."""
    if connection.seed is None:
        return np.zeros(len(ids), bool)
    first, later = (
        is_in_seed(connection.settings.seed, ids, cutoff) for cutoff in (connection.seed.cut, connection.seed.fraction)
    )
    return np.where(ids <= connection.seed.through, first, later)


def find_unfinished_seed_tasks(state: ProjectState, counters: ProjectCounters, now: float) -> list[Task]:
    """Return the seed tasks that the first training waits for.

    It does not wait for a task that every annotator has seen, nor for a stalled one that has most of its annotations
    and that everyone at work has seen. Nor does it wait for optional annotators, except for a task that lacks most of
    its annotations, for up to --patience, while `_expects_more_annotators`.
    """
    annotator_ids, stall_seconds, unfinished = counters.annotator_ids, availability.STALL_SECONDS, []
    working_ids = {user_id for user_id, time in counters.last_annotation_times.items() if now - time < stall_seconds}
    working_ids &= annotator_ids
    required_ids = annotator_ids - counters.optional_annotator_ids
    optional_timeout_seconds = state.settings.patience * 3600 if _expects_more_annotators(counters) else -math.inf
    for task in map(state.tasks.__getitem__, counters.started_ids):
        if task.decision and task.decision.route == "seed":
            seen_ids = task.annotator_ids
            is_stalled = now - max((annotation.time for annotation in task.annotations), default=now) >= stall_seconds
            has_majority = 2 * len(seen_ids) > task.decision.requested_votes
            is_exhausted = bool(seen_ids) and annotator_ids <= seen_ids
            awaits_optional = not has_majority and now - task.updated_time < optional_timeout_seconds
            is_complete = bool(required_ids) and required_ids <= seen_ids and not awaits_optional
            if not (is_exhausted or is_complete or (is_stalled and has_majority and working_ids <= seen_ids)):
                unfinished.append(task)
    return unfinished


def _expects_more_annotators(counters: ProjectCounters) -> bool:
    """Return whether an optional annotator is likely to begin, and the active ones have other tasks meanwhile.

    While no expert is known, one member who has not voted is presumed to be the reviewer.
    """
    is_expert_known = counters.state.settings.experts or counters.reviewer_ids
    presumed_reviewer_count = 0 if is_expert_known else 1
    has_candidates = len(counters.optional_annotator_ids) > presumed_reviewer_count
    return has_candidates and not availability.find_blocking_annotators(counters)
