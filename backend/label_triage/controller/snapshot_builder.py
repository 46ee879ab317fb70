"""From live tasks to a policy's snapshot."""

import heapq
import json
from collections.abc import Sequence

import numpy as np

from label_triage.controller.counters import ProjectCounters
from label_triage.controller.seed_sample import compute_seed_mask
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.questions import Answer
from label_triage.snapshot import NO_ANSWER, ModelVotes, Route, Snapshot, Votes


class _AnswerEncoder:
    """Gives each distinct answer an index."""

    def __init__(self, classes: Sequence[str] | None) -> None:
        self.answers: list[Answer] = list(classes or ())
        self._indices = {(True, name): index for index, name in enumerate(self.answers)}

    def encode(self, answer: Answer) -> int:
        key = (True, answer) if isinstance(answer, str) else (False, json.dumps(answer))
        if key not in self._indices:
            self._indices[key] = len(self.answers)
            self.answers.append(answer)
        return self._indices[key]


def _build_model_votes(state: ProjectState, tasks: Sequence[Task], encoder: _AnswerEncoder) -> ModelVotes | None:
    rows = [(task.id, prediction) for task in tasks for prediction in state.get_model_votes(task)]
    if not rows:
        return None
    model_indices = {name: index for index, name in enumerate(sorted({prediction.version for _, prediction in rows}))}
    return ModelVotes(
        names=tuple(model_indices),
        task_ids=np.array([task_id for task_id, _ in rows], np.int64),
        model=np.array([model_indices[prediction.version] for _, prediction in rows], np.int64),
        answer=np.array([encoder.encode(prediction.answer) for _, prediction in rows], np.int64),
        score=np.array([prediction.score for _, prediction in rows], np.float64),  # None becomes NaN
    )


def build_snapshot(
    state: ProjectState,
    counters: ProjectCounters,
    tasks: Sequence[Task],
    now: float,
    *,
    include_model_votes: bool = False,
) -> Snapshot:
    """Return the snapshot of `tasks`, which are in order of id. Only training needs `include_model_votes`."""
    ids = np.array([task.id for task in tasks], np.int64)
    is_seed, encoder = compute_seed_mask(state.connection, ids), _AnswerEncoder(state.schema.classes)
    # Label Studio does not report which copies an expert has open, but it serves them in order of id.
    expert_count = len(state.context.expert_ids or state.context.members)
    open_copy_ids = set(heapq.nsmallest(expert_count, counters.unstarted_copy_ids))
    timeout_seconds, active_ids = state.settings.patience * 3600, counters.active_annotator_ids
    times, seed_annotator_ids = counters.last_annotation_times, active_ids | counters.optional_annotator_ids
    recent_ids = {user_id for user_id in active_ids if now - times.get(user_id, now) < timeout_seconds}
    vote_rows, vote_times, lead_seconds, task_rows = [], [], [], []
    for index, task in enumerate(tasks):
        votes = state.get_votes(task)
        for vote in votes:
            answer_index, prefill = encoder.encode(vote.answer), state.get_prefill(task, vote)
            prefill_index = NO_ANSWER if prefill is None else encoder.encode(prefill)
            vote_rows.append((index, vote.annotator, answer_index, prefill_index))
            vote_times.append(vote.time)
            lead_seconds.append(vote.lead_seconds)
        decision, answer = task.decision, state.get_expert_answer(task)
        route, requested_votes = (
            (Route[decision.route.upper()], decision.requested_votes) if decision else (Route.CROWD, 1)
        )
        if is_seed[index] and route == Route.CROWD and not (decision and decision.seed):
            route = Route.SEED
        elif route == Route.SEED and not is_seed[index]:
            route, requested_votes = Route.CROWD, 1
        # A seed task stays open for annotators who begin late.
        annotator_ids = seed_annotator_ids if route == Route.SEED else active_ids
        # After a holiday everyone has been silent, so silence counts only against a task that has waited as long.
        if now - task.updated_time > timeout_seconds:
            annotator_ids = recent_ids
        is_expert_started = any(
            copy.annotations or copy.has_draft or (copy.id in open_copy_ids and route == Route.EXPERT)
            for copy in state.get_copies(task)
        )
        has_only_votes = len(votes) == len(task.annotations)
        task_rows.append(
            (
                encoder.encode(answer.answer) if answer else NO_ANSWER,
                bool(decision and decision.audit),
                route,
                requested_votes,
                len(annotator_ids - task.annotator_ids) if task.annotations else max(len(annotator_ids), 1),
                is_expert_started,
                state.is_skipped_by_experts(task),
                decision.reversals if decision else 0,
                bool(decision and decision.spot_check),
                0 if has_only_votes else state.count_paid_work(task).vote_count - len(votes),
            )
        )
    columns = np.array(task_rows, np.int64).reshape(-1, 10).T
    expert, audited, routes, requested, available, started, skipped, reversals, spot_checked, uncounted = columns
    vote_tasks, annotators, answers, prefills = np.array(vote_rows, np.int64).reshape(-1, 4).T
    return Snapshot(
        schema=state.schema,
        answers=encoder.answers,
        votes=Votes(
            vote_tasks,
            annotators,
            answers,
            np.array(vote_times, np.float64),
            prefill=prefills if (prefills != NO_ANSWER).any() else None,
            lead_seconds=np.array(lead_seconds, np.float64),  # None becomes NaN
        ),
        ids=ids,
        is_seed=is_seed,
        expert_answer=expert,
        is_audited=audited > 0,
        route=routes,
        requested_votes=requested,
        available_annotators=available,
        expert_started=started > 0,
        expert_skipped=skipped > 0,
        reversal_counts=reversals,
        spot_checked=spot_checked > 0,
        uncounted_votes=uncounted,
        committed_labels=np.fromiter(map(state.get_committed_label, tasks), object, len(tasks)),
        model_votes=_build_model_votes(state, tasks, encoder) if include_model_votes else None,
    )
