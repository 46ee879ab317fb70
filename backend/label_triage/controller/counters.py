"""Counts over a whole project, updated task by task so that a vote costs the same in a project of any size."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from label_triage.controller.context import Context, hash_json
from label_triage.controller.state import ProjectState
from label_triage.controller.task import Task
from label_triage.snapshot import Totals


class Counts(NamedTuple):
    """Of one task, or summed over all."""

    tasks: int = 0
    accepted: int = 0
    escalated: int = 0
    skipped: int = 0  # by everyone
    audited: int = 0
    unanswered: int = 0  # escalated tasks that wait for an expert
    ordered_votes: int = 0  # cast and counting, or requested
    uncounted_votes: int = 0  # paid for, and no longer counting
    extra_expert_answers: int = 0  # paid for, beyond one on each escalated or audited task
    training_data_hash: int = 0


class ProjectCounters:
    """Aggregates of a ProjectState. The caller passes the ids of changed tasks to `update`."""

    def __init__(self, state: ProjectState) -> None:
        self.state = state
        self.counts = Counts()
        self.awaited_ids: set[int] = set()  # tasks on which a vote is awaited
        self.started_ids: set[int] = set()  # of those, the ones that are in the seed or have an annotation
        self.postponed_ids: set[int] = set()  # of those, the ones that a postponed draft keeps locked
        self.unstarted_copy_ids: set[int] = set()
        self.last_annotation_times: dict[int, float] = {}  # by annotator
        self.reviewer_ids: set[int] = set()  # users who have annotated in the expert project
        self.first_activity_time = math.inf
        self.last_activity_time = 0.0  # by anyone, in either project
        self._counts_by_task: dict[int, Counts] = {}
        self._unstarted_copy_ids_by_task: dict[int, list[int]] = {}
        self.update(state.tasks)

    @property
    def totals(self) -> Totals:
        counts = self.counts
        sunk_cost = self.state.settings.compute_cost(counts.uncounted_votes, counts.extra_expert_answers)
        return Totals(counts.tasks, counts.ordered_votes, counts.escalated, counts.audited, sunk_cost)

    @property
    def departed_ids(self) -> set[int]:
        """The annotators who were found to have left, and have not annotated since."""
        times = self.last_annotation_times
        return {user_id for user_id, time in self.state.connection.departed.items() if times.get(user_id, 0) <= time}

    @property
    def annotator_ids(self) -> set[int]:
        """Everyone who may be expected to vote."""
        return find_annotator_ids(self.state.context, self.last_annotation_times, self.reviewer_ids) - self.departed_ids

    @property
    def active_annotator_ids(self) -> set[int]:
        """Of `annotator_ids`, those who have annotated in this project; all of them until one has, or if listed."""
        if self.state.settings.annotators or not self.last_annotation_times:
            return self.annotator_ids
        return self.last_annotation_times.keys() - self.departed_ids

    @property
    def optional_annotator_ids(self) -> set[int]:
        """Of `annotator_ids`, those who are not active and may never vote. An explicit --votes makes all required."""
        return set() if self.state.connection.settings.votes else self.annotator_ids - self.active_annotator_ids

    def update(self, task_ids: Iterable[int]) -> None:
        """Count these tasks again. Deleted ones are taken out."""
        deltas = Counter[Counts]()
        for task_id in task_ids:
            deltas[self._counts_by_task.pop(task_id, Counts())] -= 1
            self.awaited_ids.discard(task_id)
            self.started_ids.discard(task_id)
            self.postponed_ids.discard(task_id)
            self.unstarted_copy_ids.difference_update(self._unstarted_copy_ids_by_task.pop(task_id, ()))
            if task := self.state.tasks.get(task_id):
                self._record_activity(task)
                self._counts_by_task[task_id] = self._count_task(task)
                deltas[self._counts_by_task[task_id]] += 1
        sums = (sum(counts[index] * factor for counts, factor in deltas.items()) for index in range(len(self.counts)))
        self.counts = Counts(*(total + delta for total, delta in zip(self.counts, sums, strict=True)))

    def _record_activity(self, task: Task) -> None:
        state, times = self.state, self.last_annotation_times
        for annotation in task.annotations:
            self.last_activity_time = max(self.last_activity_time, annotation.time)
            user_id, time = annotation.annotator, annotation.created_time
            if user_id not in state.context.non_annotator_ids and not state.is_anonymous(task, annotation):
                times[user_id] = max(times.get(user_id, 0), time)
                self.first_activity_time = min(self.first_activity_time, time)
        for copy in state.get_copies(task):
            self.last_activity_time = max(
                [self.last_activity_time, *(annotation.time for annotation in copy.annotations)]
            )
            self.reviewer_ids |= copy.annotator_ids
            if not copy.annotations:
                self.unstarted_copy_ids.add(copy.id)
                self._unstarted_copy_ids_by_task.setdefault(task.id, []).append(copy.id)

    def _count_task(self, task: Task) -> Counts:
        state, decision = self.state, task.decision
        votes, answer, paid = state.get_votes(task), state.get_expert_answer(task), state.count_paid_work(task)
        route, requested_votes = (decision.route, decision.requested_votes) if decision else ("crowd", 1)
        if requested_votes > len(votes) and not (decision and decision.is_terminal):
            self.awaited_ids.add(task.id)
            if route == "seed" or task.annotations:
                self.started_ids.add(task.id)
            if task.postponed_count:
                self.postponed_ids.add(task.id)
        is_audited, is_skipped_by_experts = bool(decision and decision.audit), state.is_skipped_by_experts(task)
        embedding = task.data.get(state.settings.embedding_field or "")
        evidence = [[(vote.annotator, vote.answer) for vote in votes], answer and answer.answer, is_skipped_by_experts]
        if is_audited and answer and state.settings.requires_proof:  # the repairs depend on the blind answer
            evidence.append(state.build_audit_unit(task).blind_answer)
        return Counts(
            tasks=1,
            accepted=route == "accepted",
            escalated=route == "expert",
            skipped=bool(decision and decision.skipped),
            audited=is_audited,
            unanswered=route == "expert" and answer is None and not is_skipped_by_experts,
            ordered_votes=max(requested_votes, len(votes)),
            uncounted_votes=paid.vote_count - len(votes),
            extra_expert_answers=max(paid.expert_answer_count - (route == "expert" or is_audited), 0),
            training_data_hash=hash_json([task.id, task.history.content, embedding, *evidence]),
        )


def find_annotator_ids(context: Context, voter_ids: Iterable[int], reviewer_ids: Iterable[int] = ()) -> set[int]:
    """Return the members who may be expected to vote: those in --annotators, if it is set.

    Otherwise the manager and `reviewer_ids` are included only once in `voter_ids`, or the manager if nobody else is.
    """
    if context.settings.annotators:
        return set(context.listed_annotator_ids - context.non_annotator_ids)
    manager = context.connection.manager
    annotator_ids = (context.members.keys() - {manager, *reviewer_ids} | set(voter_ids)) - context.non_annotator_ids
    return annotator_ids or {manager} - context.non_annotator_ids
