"""A discrete-event simulation that routes a recorded dataset on the schedule of a live project."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from label_triage.audit import sampling
from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.records import AuditUnit, FrameMembership, Round, SampledLabel, judge_audit_unit
from label_triage.audit.results import Audit
from label_triage.errors import TriageError
from label_triage.features import Features
from label_triage.questions import Answer
from label_triage.replay import retraining
from label_triage.replay.dataset import Dataset
from label_triage.replay.result import ReplayResult, build_reference
from label_triage.routing import engine
from label_triage.routing.constraints import is_reversal
from label_triage.routing.seed_sample import compute_seed_cutoff, is_in_seed
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Decisions, Ints, Route, Snapshot, Totals, is_terminal

STARTED_TASK_COUNT = 5  # tasks at the head of the expert queue that an expert may have open
MIN_BATCH_SIZE = 16  # tasks served per step; between two trainings their order matters only under a limit
BATCH_DIVISOR = 3  # a batch has one task for this many votes until the next training


def run_replay(
    dataset: Dataset,
    features: Features | None,
    settings: Settings,
    expert_delay: float = 0,
    report_progress: Callable[[int, int], None] | None = None,
) -> ReplayResult:
    """Route `dataset`, revealing a vote or a gold label only when the policy requests it.

    `expert_delay` is the experts' latency as a fraction of the crowd's first pass over the tasks: at 1, no expert
    answers before that pass ends. `report_progress` receives the count of terminal tasks and the task count.
    """
    if not expert_delay >= 0:
        raise TriageError(f"--expert-delay cannot be {expert_delay}: expected a fraction of the first pass, 0 or more.")
    fraction, vote_count = engine.plan_seed_sample(settings, len(dataset), int(dataset.count_votes().max()))
    simulator = _Simulator(
        dataset, features, settings.with_changes(seed_fraction=fraction, votes=vote_count), expert_delay
    )
    while simulator.run_step():
        if report_progress:
            report_progress(int(is_terminal(simulator.route).sum()), len(dataset))
    return simulator.build_result()


class _Simulator:
    """The state that Label Studio would store, and the simulated annotators and experts. A task's id is index + 1."""

    def __init__(self, dataset: Dataset, features: Features | None, settings: Settings, expert_delay: float) -> None:
        self.dataset, self.features, self.settings, self.expert_delay = dataset, features, settings, expert_delay
        task_count = len(dataset)
        self.all_indices = np.arange(task_count)
        self.ground_truth = build_reference(dataset)
        self.recorded_vote_counts = dataset.count_votes()
        self.first_vote_row = np.cumsum(self.recorded_vote_counts) - self.recorded_vote_counts
        self.vote_time = np.zeros(len(dataset.votes.task))  # rank in the order of reveal
        task_ids = self.all_indices + 1
        self.is_seed = is_in_seed(
            settings.seed, task_ids, compute_seed_cutoff(settings.seed, task_ids, settings.seed_fraction or 0)
        )
        self.route = np.where(self.is_seed, Route.SEED, Route.CROWD)
        self.requested_votes = np.ones(task_count, np.int64)
        self.vote_counts, self.reversal_counts = np.zeros((2, task_count), np.int64)
        self.expert_answer = np.full(task_count, NO_ANSWER)
        self.is_audited, self.expert_started, self.expert_skipped = np.zeros((3, task_count), bool)
        self.expert_queue: dict[int, float] = {}  # task index -> earliest answer time, in FIFO order
        self.time = 0.0  # in first passes
        self.skip_count = 0  # experts' skips at the last training
        self.model: engine.TrainedPolicy | None = None
        self.rounds: list[Round] = []
        self.memberships: list[FrameMembership | None] = [None] * task_count
        self.labels: list[Answer | None] = [None] * task_count
        self.committed_labels = np.full(task_count, None, object)
        self.sampled_labels: dict[int, SampledLabel] = {}  # by task index
        self._update_routes(self.all_indices)

    def run_step(self) -> bool:
        """Simulate the next event. Return False if the project is finished."""
        needs_vote = np.minimum(self.requested_votes, self.recorded_vote_counts) > self.vote_counts
        if self.model is None:
            self._reveal_votes(np.flatnonzero(needs_vote & self.is_seed))
            self._train_model()
            return True
        vote_count, answer_count = int(self.vote_counts.sum()), int((self.expert_answer != NO_ANSWER).sum())
        max_votes, max_answers = retraining.count_until_training(self.model, vote_count, answer_count)
        if self._reveal_expert_answers(max_answers):
            return True
        is_idle = not needs_vote.any()
        if retraining.is_training_due(self.model, vote_count, answer_count, is_idle=is_idle) or (
            is_idle and not self.expert_queue and self._is_plan_outdated(self.model, vote_count, answer_count)
        ):
            self._train_model()
        elif not is_idle:
            indices = np.flatnonzero(needs_vote)
            indices = indices[np.argsort(~self.is_seed[indices], kind="stable")]
            self._reveal_votes(np.sort(indices[: max(max_votes // BATCH_DIVISOR, MIN_BATCH_SIZE)]))
        elif self.expert_queue:
            self.expert_delay = 0  # the clock counts first votes, so it stops after the first pass
            self.expert_queue = dict.fromkeys(self.expert_queue, self.time)
        else:
            return self._start_audit_round(is_trained=True)
        return True

    def _is_plan_outdated(self, model: engine.TrainedPolicy, vote_count: int, answer_count: int) -> bool:
        """A proof's next step depends on every answer and round, so the last few trigger a training too."""
        summary = model.summary
        if summary.proof is None:
            return False
        trained_on = summary.votes, summary.expert_answers, summary.proof.round_count, self.skip_count
        return trained_on != (vote_count, answer_count, len(self.rounds), int(self.expert_skipped.sum()))

    def _reveal_votes(self, indices: Ints) -> None:
        """Add votes to these tasks until none requests more, and route them after each."""
        self.time += int((self.vote_counts[indices] == 0).sum()) / len(self.dataset)
        while len(indices):
            rows = self.first_vote_row[indices] + self.vote_counts[indices]
            self.vote_time[rows] = self.vote_counts.sum() + np.arange(len(indices))
            self.vote_counts[indices] += 1
            self._update_routes(indices)
            max_votes = np.minimum(self.requested_votes[indices], self.recorded_vote_counts[indices])
            indices = indices[max_votes > self.vote_counts[indices]]

    def _reveal_expert_answers(self, max_count: int) -> bool:
        """Answer up to `max_count` due tasks in queue order. Return whether any was due."""
        indices = [index for index, time in self.expert_queue.items() if time <= self.time + 1e-9][: max(max_count, 0)]
        for index in indices:
            del self.expert_queue[index]
        self.expert_answer[indices] = self.ground_truth.answer_indices[indices]
        self.expert_skipped[indices] = self.expert_answer[indices] == NO_ANSWER
        return bool(indices)

    def _train_model(self) -> None:
        snapshot, units = self._build_snapshot(self.all_indices), self._iter_audit_units()
        self.model = engine.fit(snapshot, self.features, self.settings, self.model, self.rounds, units)
        self.skip_count = int(self.expert_skipped.sum())
        self._update_routes(self.all_indices)
        self._start_audit_round(is_trained=not self.model.has_deferred_tasks)

    def _compute_decisions(self, indices: Ints) -> Decisions:
        return engine.decide_routes(self._build_snapshot(indices), self.model, self.settings, self._compute_totals())

    def _update_routes(self, indices: Ints) -> None:
        self.expert_started[:] = False
        self.expert_started[list(islice(self.expert_queue, STARTED_TASK_COUNT))] = True
        decisions = self._compute_decisions(indices)
        previous_route, route = self.route[indices], decisions.route
        self.reversal_counts[indices] += is_reversal(previous_route, route)
        for index in indices[(previous_route == Route.EXPERT) & (route != Route.EXPERT)].tolist():
            self.expert_queue.pop(index, None)
        escalated = np.flatnonzero((previous_route != Route.EXPERT) & (route == Route.EXPERT))
        escalated = escalated[np.argsort(np.nan_to_num(decisions.confidence[escalated]), kind="stable")]
        self.expert_queue |= dict.fromkeys(indices[escalated].tolist(), self.time + self.expert_delay)
        self.route[indices], self.requested_votes[indices] = route, decisions.requested_votes
        if self.settings.audit:
            self._update_memberships(indices, decisions)

    def _update_memberships(self, indices: Ints, decisions: Decisions) -> None:
        rows = zip(indices.tolist(), decisions.label, decisions.route.tolist(), decisions.risk.tolist(), strict=True)
        for index, label, route, risk in rows:
            previous, is_accepted = self.memberships[index], route == Route.ACCEPTED
            if is_accepted != bool(previous and previous.left is None) or (is_accepted and label != self.labels[index]):
                self.memberships[index] = sampling.update_frame_membership(
                    previous, label, is_accepted, len(self.rounds), risk
                )
                self._update_commitment(index, label)
            self.labels[index] = label

    def _update_commitment(self, index: int, label: Answer | None) -> None:
        membership = self.memberships[index]
        self.committed_labels[index] = label if membership and membership.is_committed(len(self.rounds)) else None

    def _build_snapshot(self, indices: Ints) -> Snapshot:
        counts, votes = self.vote_counts[indices], self.dataset.votes
        task = np.repeat(np.arange(len(indices)), counts)
        rows = np.arange(len(task)) + (self.first_vote_row[indices] - (np.cumsum(counts) - counts))[task]
        return Snapshot(
            schema=self.dataset.schema,
            answers=self.ground_truth.answers,
            votes=replace(votes.select_rows(rows, task), time=self.vote_time[rows]),
            ids=indices + 1,
            is_seed=self.is_seed[indices],
            expert_answer=self.expert_answer[indices],
            is_audited=self.is_audited[indices],
            route=self.route[indices],
            requested_votes=self.requested_votes[indices],
            available_annotators=self.recorded_vote_counts[indices] - counts,
            expert_started=self.expert_started[indices],
            expert_skipped=self.expert_skipped[indices],
            reversal_counts=self.reversal_counts[indices],
            committed_labels=self.committed_labels[indices] if self.rounds else None,
            model_votes=self.dataset.model_votes,
        )

    def _compute_totals(self) -> Totals:
        return Totals(
            task_count=len(self.dataset),
            vote_count=int(np.maximum(self.requested_votes, self.vote_counts).sum()),
            escalated_count=int((self.route == Route.EXPERT).sum()),
            audited_count=len(self.sampled_labels),
        )

    def _start_audit_round(self, *, is_trained: bool) -> bool:
        """Sample an audit round if one is due. Return whether one was."""
        if not self.settings.audit:
            return False
        progress = sampling.Progress.from_totals(
            self._compute_totals(),
            self.settings,
            accepted_count=int((self.route == Route.ACCEPTED).sum()),
            unanswered_count=sum(index not in self.sampled_labels for index in self.expert_queue),
            awaited_count=int((np.minimum(self.requested_votes, self.recorded_vote_counts) > self.vote_counts).sum()),
            is_trained=is_trained,
        )
        schema, plan = self.dataset.schema, self.model.summary.proof if self.model else None
        rounds = sampling.plan_rounds(self.settings, schema, self.rounds, progress, self._iter_audit_units(), plan)
        if rounds is None:
            return False
        self.rounds = list(rounds)
        for index, label in enumerate(self.labels):
            self._update_commitment(index, label)
        for task_id, sampled_label in sampling.find_unrecorded_samples(schema, rounds, self._iter_audit_units()):
            self.sampled_labels[task_id - 1] = sampled_label
            self.is_audited[task_id - 1] = True
            self.expert_queue[task_id - 1] = self.time + self.expert_delay
        return True

    def _iter_audit_units(self) -> Iterator[AuditUnit]:
        rows = zip(self.labels, self.route.tolist(), self.expert_answer.tolist(), strict=True)
        for index, (label, route, answer_index) in enumerate(rows):
            answer = None if answer_index == NO_ANSWER else self.ground_truth.answers[answer_index]
            unit = AuditUnit(
                index + 1,
                label,
                self.memberships[index],
                self.sampled_labels.get(index),
                escalated=route == Route.EXPERT,
                answered=answer is not None,
                skipped=bool(self.expert_skipped[index]),
                unlabelable=label is None and bool(self.expert_skipped[index]),
                expert_label=answer,
            )
            yield judge_audit_unit(unit, self.dataset.schema, answer)

    def _evaluate_audit(self) -> Audit:
        return evaluate_audit(self.settings, self.rounds, self._iter_audit_units(), schema=self.dataset.schema)

    def build_result(self) -> ReplayResult:
        """Return the delivered labels and the work that they took."""
        decisions = self._compute_decisions(self.all_indices)
        rows = zip(decisions.label, self.expert_answer.tolist(), strict=True)
        return ReplayResult(
            dataset=self.dataset,
            settings=self.settings,
            reference=self.ground_truth,
            labels=[label if index == NO_ANSWER else self.ground_truth.answers[index] for label, index in rows],
            vote_counts=self.vote_counts,
            has_expert_answer=self.expert_answer != NO_ANSWER,
            routes=self.route,
            confidence=decisions.confidence,
            difficulty=decisions.difficulty,
            reversal_counts=self.reversal_counts,
            summary=self.model.summary if self.model else None,
            audit=self._evaluate_audit() if self.rounds or self.settings.requires_proof else None,
        )
