"""Deciding a live project's tasks and milestones from the cache. Nothing here calls Label Studio."""

import math
from collections.abc import Iterable

from label_triage.audit import sampling
from label_triage.audit.estimation import evaluate_audit
from label_triage.audit.proof import Proof
from label_triage.audit.records import ProofRound
from label_triage.controller import availability
from label_triage.controller.context import hash_json
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.overlap import compute_extra_overlaps
from label_triage.controller.records import build_record, refresh_record, restore_superseded_record
from label_triage.controller.seed_sample import find_unfinished_seed_tasks, plan_seed_draw
from label_triage.controller.snapshot_builder import build_snapshot
from label_triage.controller.task import Task
from label_triage.controller.task_cache import TaskCache
from label_triage.controller.training import TrainedModel
from label_triage.routing.engine import decide_routes
from label_triage.studio.connection import UPGRADE_CHECKPOINT, Connection
from label_triage.studio.task_record import TaskRecord

MAX_CHECKPOINT_COUNT = 4  # so that a change of settings can be undone although the project settled under it


class Planner:
    """Computes each task's desired record, and the next change to the connection."""

    def __init__(self, cache: TaskCache) -> None:
        self.state = cache.state
        self.counters = ProjectCounters(self.state)
        self.trained: TrainedModel | None = None
        self._cache = cache
        self._applied_key: object = None  # what every task was last decided under
        self._roles_key = self._get_roles_key()
        self._no_round_key: object = None  # what no audit round was due on, since finding that out reads every task
        self._retrained_hash: int | None = None  # the training data at the last training that had nothing new
        self._drawn_round_count = 0
        self._verdict: tuple[object, bool] = (
            None,
            False,
        )  # the inputs of the last evaluation, and whether it was a proof

    @property
    def checkpoint(self) -> int:
        """A hash of everything that routes are decided from."""
        state = self.state
        inputs = [state.context.routing_config_hash, self.counters.counts.training_data_hash]
        # A round can call for repairs with no new answer: it may draw nothing, or lose its draws.
        return hash_json([*inputs, len(state.connection.rounds)] if state.settings.requires_proof else inputs)

    @property
    def is_frozen(self) -> bool:
        """Whether routes were final on these very settings, votes and answers.

        They then stay so, whatever a model that is trained anew after a restart, a reconnect or an upgrade proposes.
        """
        return not {self.checkpoint, UPGRADE_CHECKPOINT}.isdisjoint(self.state.connection.checkpoints)

    @property
    def is_proved(self) -> bool:
        """Whether the required proof is complete. Routes then stay as they are, even before the next training."""
        state, counts = self.state, self.counters.counts
        has_open_tasks = counts.accepted + counts.escalated + counts.skipped < counts.tasks
        if not state.settings.requires_proof or has_open_tasks or counts.unanswered or self.counters.unstarted_copy_ids:
            return False
        if self._verdict[0] != (key := (state.connection, counts, self._roles_key)):
            audit = evaluate_audit(
                state.settings, state.connection.rounds, state.iter_audit_units(), schema=state.schema
            )
            self._verdict = key, audit.verdict == "proved"
        return self._verdict[1]

    def update_decisions(self, changed_ids: Iterable[int], now: float) -> set[int]:
        """Decide the changed tasks, or all if the model or the settings have changed. Return the ids to diff."""
        state, context, task_ids = self.state, self.state.context, set(changed_ids)
        if self._roles_key != (roles_key := self._get_roles_key()):
            self._roles_key, self.counters = roles_key, ProjectCounters(state)
        else:
            self.counters.update(task_ids)
        model_time = self.trained and self.trained.training.time
        key = context.model_config_hash, roles_key, state.connection.seeded, model_time, context.project.skip_queue
        is_proved = self.is_proved
        if self._applied_key != (applied_key := (key, state.connection.departed, self.is_frozen, is_proved)):
            self._applied_key = applied_key
            task_ids |= state.tasks.keys() | state.copies.keys()
        tasks = [state.tasks[task_id] for task_id in sorted(task_ids) if task_id in state.tasks]
        self._decide_tasks([task for task in tasks if not task.is_newer_format], now, is_proved=is_proved)
        extra_overlaps = compute_extra_overlaps(state, self.counters, now)
        task_ids |= self._amend_records("extra_overlap", extra_overlaps.items())
        return task_ids | self._record_draws(tasks)

    def _record_draws(self, changed_tasks: list[Task]) -> set[int]:
        """Add each draw to its task's record, and return those ids. Repeating it finishes an interrupted draw."""
        state, rounds = self.state, self.state.connection.rounds
        if self._drawn_round_count != len(rounds):
            if self._cache.has_unread_tasks:
                return set()
            self._drawn_round_count = len(rounds)
            samples = sampling.find_unrecorded_samples(state.schema, rounds, state.iter_audit_units())
            return self._amend_records("audit", samples)
        if not any(isinstance(item, ProofRound) for item in rounds):
            return set()
        # A proof waits for every draw, including one whose label was not delivered when its round began.
        proof = Proof.from_rounds(state.schema, rounds, map(state.build_audit_unit, changed_tasks))
        return self._amend_records("audit", proof.iter_unrecorded_samples())

    def _get_roles_key(self) -> object:
        context = self.state.context
        team = context.listed_annotator_ids, context.lone_member_id, context.connection.lone_until
        roles = context.expert_ids, context.excluded_ids, context.removed_ids, context.connection.expert_terms, team
        return roles, context.settings.requires_proof  # the training data hash depends on both

    def _decide_tasks(self, tasks: list[Task], now: float, *, is_proved: bool) -> None:
        state, connection, is_frozen = self.state, self.state.connection, is_proved or self.is_frozen
        self._set_records((task, record) for task in tasks if (record := restore_superseded_record(state, task)))
        # After the seed, a lost or outdated model leaves every route as it is until the next training.
        can_decide = connection.seed is not None and (not connection.seeded or self.trained is not None)
        kept: list[Task] = []
        decided: list[Task] = []
        for task in tasks:
            is_kept = not can_decide or (is_frozen and self._is_final(task))
            (kept if is_kept else decided).append(task)
        self._set_records((task, refresh_record(state, task, task.decision)) for task in kept if task.decision)
        if decided:
            snapshot = build_snapshot(state, self.counters, decided, now)
            model = self.trained.model if self.trained and connection.seeded else None
            decisions = decide_routes(snapshot, model, state.settings, self.counters.totals)
            self._set_records(
                (task, build_record(state, task, snapshot, decisions, index)) for index, task in enumerate(decided)
            )

    def _is_final(self, task: Task) -> bool:
        """Return whether the task needs nothing more, or only the expert answer that has been requested."""
        if task.decision is None or not task.decision.is_terminal:
            return False
        is_requested = task.decision.route == "expert" and not self.state.is_skipped_by_experts(task)
        return self.state.get_final_label(task).source != "pending" or (is_requested and task.id in self.state.copies)

    def _set_records(self, pairs: Iterable[tuple[Task, TaskRecord]]) -> None:
        self.counters.update([task.id for task, record in pairs if self._cache.set_desired_record(task, record)])

    def _amend_records(self, name: str, values: Iterable[tuple[int, object]]) -> set[int]:
        tasks = [(self.state.tasks[task_id], value) for task_id, value in values]
        self._set_records(
            (task, task.decision.model_copy(update={name: value})) for task, value in tasks if task.decision
        )
        return {task.id for task, _ in tasks}

    def plan_milestone(self, now: float, *, are_results_written: bool) -> Connection | None:
        """Return the connection with its next change, or None if none is due.

        An audit round or a checkpoint describes what Label Studio holds, so it waits until `are_results_written`.
        """
        state, connection = self.state, self.state.connection
        if self._cache.has_unread_tasks:
            return None
        if UPGRADE_CHECKPOINT in connection.checkpoints:
            is_settled = all(map(self._is_final, state.tasks.values()))
            return connection.copy_with(checkpoints=(self.checkpoint,) if is_settled else ())
        if connection.member_ids != state.context.member_ids:
            return connection.copy_with(member_ids=state.context.member_ids)
        if seed_draw := plan_seed_draw(state, self.counters):
            return connection.copy_with(seed=seed_draw, seeded=False)
        if departures := availability.find_departures(self.counters, now, is_trained=self.trained is not None):
            return connection.copy_with(departed=connection.departed | departures)
        if connection.seed and not connection.seeded:
            return None if find_unfinished_seed_tasks(state, self.counters, now) else connection.copy_with(seeded=True)
        if not self.trained or not are_results_written or self._cache.is_relisting:
            return None
        progress = self._get_progress(self.trained, now)
        timeouts = progress.idle_hours >= sampling.IDLE_HOURS, progress.idle_hours >= state.settings.patience
        if (key := (connection, self.counters.counts, self.trained.training.time, timeouts)) != self._no_round_key:
            units, plan = state.iter_audit_units(), self.trained.model.summary.proof
            if rounds := sampling.plan_rounds(state.settings, state.schema, connection.rounds, progress, units, plan):
                return connection.copy_with(rounds=rounds)
            self._no_round_key = key
        if progress.is_trained and not progress.open_count and not self.is_frozen:
            return connection.copy_with(checkpoints=(*connection.checkpoints, self.checkpoint)[-MAX_CHECKPOINT_COUNT:])
        return None

    def _get_progress(self, trained: TrainedModel, now: float) -> sampling.Progress:
        counts = self.counters.counts
        is_trained, seed = (
            self._is_current(trained) and not trained.model.has_deferred_tasks,
            self.state.connection.seed,
        )
        initial_count = (
            sum(task_id <= seed.through for task_id in self.state.tasks) if is_trained and seed else math.inf
        )
        return sampling.Progress.from_totals(
            self.counters.totals,
            self.state.settings,
            accepted_count=counts.accepted,
            unanswered_count=counts.unanswered,
            awaited_count=len(self.counters.awaited_ids),
            initial_task_count=initial_count,
            is_trained=is_trained,
            idle_hours=(now - self.counters.last_activity_time) / 3600,
            skipped_count=counts.skipped,
        )

    def _is_current(self, trained: TrainedModel) -> bool:
        """Return whether the training saw every vote and answer and, under a proof, every round."""
        plan = trained.model.summary.proof
        has_all_rounds = plan is None or plan.round_count == len(self.state.connection.rounds)
        return has_all_rounds and trained.training.training_data_hash == self.counters.counts.training_data_hash

    def needs_training(self, now: float) -> bool:
        """Return whether a training is due."""
        if not self.state.connection.seeded or self._cache.has_unread_tasks or not self.state.tasks:
            return False
        data_hash = self.counters.counts.training_data_hash
        if self.trained is None or not self._is_current(self.trained):
            return True
        if not self.trained.model.has_deferred_tasks:
            return False
        if not self.counters.awaited_ids:
            return True
        # Tasks that the model defers must not wait for an annotator who has stopped.
        is_idle = now - self.counters.last_activity_time > availability.STALL_SECONDS
        if is_stalled := is_idle and self._retrained_hash != data_hash:
            self._retrained_hash = data_hash
        return is_stalled
