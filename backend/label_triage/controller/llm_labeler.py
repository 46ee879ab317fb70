"""Selecting the tasks that the LLM labels, and storing its answers as predictions.

A reply is committed to the ledger on arrival, and a task is read from Label Studio before its request and again before
its prediction is stored. So a run can be killed or repeated without buying or storing an answer twice.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import batched
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from label_triage.controller.history import is_stale
from label_triage.controller.seed_sample import compute_seed_mask
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import Store, TrainingStatus, load_status, save_status
from label_triage.errors import TriageError
from label_triage.llm.ledger import Ledger, LedgerEntry, open_ledger
from label_triage.llm.prompt import PromptBuilder
from label_triage.llm.status import MISSING_URL_MESSAGE, LlmState, LlmStatus
from label_triage.llm.trial import Verdict, evaluate_trial
from label_triage.studio import llm_predictions as api
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher
from label_triage.studio.predictions import LLM_VERSION_PREFIX
from label_triage.studio.tasks import JsonObject, parse_time

if TYPE_CHECKING:
    from label_triage.llm.requester import Requester

Coordinator = Callable[[Ledger], AbstractContextManager[bool]]
"""Excludes other hosts and shares the ledger's token count with them. It yields False if another host is labelling."""

CONCURRENCY = 4  # requests
BATCH_SIZE = 100  # tasks per import, which makes Label Studio recount the predictions of the whole project
MAX_CONSECUTIVE_ERRORS = 8  # requests without a reply, after which the endpoint is presumed to be down


def skip_coordination(ledger: Ledger) -> AbstractContextManager[bool]:
    """The Coordinator of a host with no Redis."""
    return nullcontext(True)


def label_tasks(
    studio: LabelStudioClient,
    state: ProjectState,
    store: Store,
    coordinate: Coordinator = skip_coordination,
    *,
    max_seconds: float = math.inf,
    ignore_backoff: bool = False,
    report_status: Callable[[LlmStatus], None] = lambda _: None,
) -> LlmStatus | None:
    """Label the tasks that are due, and save and return the status.

    Returns None if --llm is not set or another process is labelling. No request starts after `max_seconds`.
    """
    if not (model := state.settings.llm):
        return None

    def publish_status(status: LlmStatus) -> LlmStatus:
        save_status(store, status)
        report_status(status)
        return status

    project = state.context.project
    try:
        if not studio.environment.llm_url:
            raise TriageError(MISSING_URL_MESSAGE)
        builder = PromptBuilder(project.label_config, project.expert_instruction, state.schema)
    except TriageError as error:
        return publish_status(LlmStatus(time=time.time(), model=model, state="disabled", reason=str(error)))
    with open_ledger(studio.environment.directory) as ledger:
        if ledger is None:
            return None
        with coordinate(ledger) as is_exclusive:
            if not is_exclusive:
                return None
            run = _LabelingRun(studio, state, model, ledger, load_status(store, TrainingStatus), max_seconds)
            return publish_status(run.label_due_tasks(builder, ignore_backoff, publish_status))


def _join_hashes(hashes: dict[str, str]) -> str:
    return " ".join(sorted(hashes.values()))


class _LabelingRun:
    def __init__(
        self,
        studio: LabelStudioClient,
        state: ProjectState,
        model: str,
        ledger: Ledger,
        training: TrainingStatus | None,
        max_seconds: float,
    ) -> None:
        self._studio, self._state, self._model, self._ledger, self._training = studio, state, model, ledger, training
        self._project, self._version = state.connection.project, LLM_VERSION_PREFIX + model
        self._scope = f"{self._project} {state.context.project.created_at} {model}"
        self._entries = ledger.read_entries(self._scope)
        self._contents = {task.id: _join_hashes(task.history.content) for task in state.tasks.values()}
        ids = np.array(sorted(state.tasks), np.int64)
        is_seed = compute_seed_mask(state.connection, ids)
        self._seed_ids: list[int] = ids[is_seed].tolist()
        # In id order, as the label stream serves them. An answer for a settled task would save nothing.
        self._open_ids = [
            task_id
            for task_id in ids[~is_seed].tolist()
            if state.get_final_label(state.tasks[task_id]).source == "pending"
        ]
        self._deadline = time.monotonic() + max_seconds
        self._error_count, self._last_error, self._is_capped = 0, "", False

    def _get_entry(self, task_id: int) -> LedgerEntry | None:
        return self._entries.get((task_id, self._contents[task_id]))

    def _write_entry(self, entry: LedgerEntry) -> None:
        self._ledger.write_entry(self._scope, entry)
        self._entries[entry.task, entry.content] = entry

    def _list_due_ids(self, ids: Sequence[int], now: float) -> list[int]:
        """Return those of `ids` that need a request. Tasks that have failed come last, so they block no others."""
        attempt_counts = {
            task_id: entry.attempt_count if entry else 0
            for task_id in ids
            if (entry := self._get_entry(task_id)) is None or (entry.retry_time and entry.retry_time <= now)
        }
        return sorted(attempt_counts, key=attempt_counts.__getitem__)

    def _is_interrupted(self) -> bool:
        return self._is_capped or self._error_count >= MAX_CONSECUTIVE_ERRORS or time.monotonic() > self._deadline

    def label_due_tasks(
        self, builder: PromptBuilder, ignore_backoff: bool, publish_status: Callable[[LlmStatus], object]
    ) -> LlmStatus:
        from label_triage.llm.endpoint import Endpoint
        from label_triage.llm.requester import Requester

        self._restore_predictions()
        if self._state.settings.paused:
            return self._build_status("waiting", "The project is paused.")
        environment, now = self._studio.environment, math.inf if ignore_backoff else time.time()
        with closing(Endpoint(environment)) as endpoint:
            fetch = MediaFetcher(self._studio, self._project)
            requester = Requester(endpoint, self._model, builder, fetch, self._ledger, environment.llm_token_cap)

            def label_batches(ids: Sequence[int], reason: str) -> None:
                for batch in batched(self._list_due_ids(ids, now), BATCH_SIZE, strict=False):
                    if self._is_interrupted():
                        return
                    publish_status(self._build_status("labelling", reason))
                    self._label_batch(requester, batch)

            label_batches(self._seed_ids, reason := "It is being tried on the seed.")
            if not self._list_due_ids(self._seed_ids, 0):
                verdict = self._evaluate_trial()
                reason = verdict.reason
                if verdict.is_worthwhile:
                    label_batches(self._open_ids, reason)
            else:
                verdict = Verdict(None, reason)
        return self._build_final_status(verdict)

    def _build_final_status(self, verdict: Verdict) -> LlmStatus:
        ids = [*self._seed_ids, *self._open_ids] if verdict.is_worthwhile else self._seed_ids
        if self._is_capped:
            return self._build_status("capped", "The next request could exceed LABEL_TRIAGE_LLM_TOKEN_CAP.")
        if self._error_count:
            return self._build_status("failing", self._last_error)
        if self._list_due_ids(ids, 0):
            return self._build_status("labelling", verdict.reason)
        if not self._seed_ids:
            return self._build_status("waiting", "It starts once the seed is drawn.")
        seed_entries = list(filter(None, map(self._get_entry, self._seed_ids)))
        errors = [entry.error for entry in seed_entries if entry.error and entry.retry_time]
        if errors and not any(entry.outcome == "answered" for entry in seed_entries):
            return self._build_status("failing", errors[-1])
        states: dict[bool | None, LlmState] = {True: "done", False: "stopped", None: "waiting"}
        return self._build_status(states[verdict.is_worthwhile], verdict.reason)

    def _evaluate_trial(self) -> Verdict:
        entries = list(filter(None, map(self._get_entry, self._seed_ids)))
        token_counts = [entry.input_tokens + entry.output_tokens for entry in entries if entry.input_tokens]
        training, summary = self._training, None
        if training and training.model_config_hash == self._state.context.model_config_hash:
            summary = next((model for model in training.summary.models if model.name == self._version), None)
        return evaluate_trial(
            summary,
            sum(entry.outcome == "answered" for entry in entries),
            fmean(token_counts) if token_counts else self._estimate_tokens_per_task(),
            len(self._state.tasks),
            self._studio.environment.llm_token_price,
        )

    def _estimate_tokens_per_task(self) -> float:
        """Return the mean over later requests, if another host has labelled the seed. It is 0 before the first."""
        return fmean([e.input_tokens + e.output_tokens for e in self._entries.values() if e.input_tokens] or [0])

    def _read_predictions(self, ids: Sequence[int]) -> dict[int, JsonObject | None]:
        """Return the latest prediction for each task's current content, or None.

        A task that has been deleted, or edited since the state was read, is omitted until a later run.
        """
        predictions = {}
        for raw in api.read_predicted_tasks(self._studio, self._project, self._version, ids) if ids else ():
            task = self._state.tasks[raw["id"]]
            if self._state.context.shown_fields.compute_hashes(raw["data"]) == task.history.content:
                current = (
                    p for p in raw["predictions"][::-1] if not is_stale(parse_time(p["created_at"]), task.history)
                )
                predictions[task.id] = next(current, None)
        return predictions

    def _label_batch(self, requester: Requester, ids: Sequence[int]) -> None:
        unanswered_ids, predictions = [], self._read_predictions(ids)
        for task_id in filter(predictions.__contains__, ids):
            if prediction := predictions[task_id]:  # bought by another host, or before the ledger was lost
                entry = LedgerEntry(task=task_id, content=self._contents[task_id], outcome="answered", is_stored=True)
                self._write_entry(entry.model_copy(update={name: prediction[name] for name in ("result", "score")}))
            else:
                unanswered_ids.append(task_id)

        def request_answer(task_id: int) -> LedgerEntry | None:
            empty_entry = LedgerEntry(task=task_id, content=self._contents[task_id], outcome="failed")
            attempt = requester.request_answer(self._state.tasks[task_id].data, self._get_entry(task_id) or empty_entry)
            if attempt:
                self._write_entry(attempt)
            return attempt

        with ThreadPoolExecutor(CONCURRENCY) as pool:
            for group in batched(unanswered_ids, CONCURRENCY, strict=False):
                if self._is_interrupted():
                    break
                for task_id, attempt in zip(group, list(pool.map(request_answer, group)), strict=True):
                    # The group's other reservations are released by now, so the cap may allow this request.
                    self._count_attempt(attempt or request_answer(task_id))
        self._store_predictions(unanswered_ids)

    def _count_attempt(self, attempt: LedgerEntry | None) -> None:
        if attempt is None:
            self._is_capped = True
        elif attempt.error:
            self._error_count, self._last_error = self._error_count + 1, attempt.error
        elif attempt.retry_time is None:
            self._error_count = 0

    def _store_predictions(self, ids: Sequence[int]) -> None:
        """Import the ledger's answers for `ids` that Label Studio lacks."""
        answers = {entry.task: entry for entry in map(self._get_entry, ids) if entry and entry.outcome == "answered"}
        predictions = self._read_predictions(list(answers))
        if missing := [answers[task_id] for task_id, prediction in predictions.items() if prediction is None]:
            version = {"model_version": self._version}
            rows = [version | entry.model_dump(include={"task", "result", "score"}) for entry in missing]
            api.import_predictions(self._studio, self._project, rows)
            predictions = self._read_predictions(list(answers))
        for task_id, prediction in predictions.items():
            changes = {"is_stored": True} if prediction else {"is_stored": False, "outcome": "malformed"}
            if (entry := answers[task_id].model_copy(update=changes)) != answers[task_id]:
                self._write_entry(entry)

    def _restore_predictions(self) -> None:
        """Store the answers that an interrupted run has left in the ledger, and those that a user has deleted."""
        answers = [entry for entry in map(self._get_entry, self._contents) if entry and entry.outcome == "answered"]
        stored_count = sum(entry.is_stored for entry in answers)
        has_deletions = (
            stored_count and api.count_predictions(self._studio, self._project, self._version) < stored_count
        )
        ids = [entry.task for entry in answers if has_deletions or not entry.is_stored]
        for batch in batched(ids, BATCH_SIZE, strict=False):
            self._store_predictions(batch)

    def _build_status(self, llm_state: LlmState, reason: str) -> LlmStatus:
        environment = self._studio.environment
        outcomes = Counter[str](entry.outcome for entry in map(self._get_entry, self._contents) if entry)
        input_tokens = sum(entry.input_tokens for entry in self._entries.values())
        output_tokens = sum(entry.output_tokens for entry in self._entries.values())
        return LlmStatus(
            time=time.time(),
            model=self._model,
            state=llm_state,
            reason=reason,
            answered=outcomes.pop("answered", 0),
            remaining=len(self._list_due_ids([*self._seed_ids, *self._open_ids], 0)),
            unanswered=dict(outcomes),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost=(input_tokens + output_tokens) * environment.llm_token_price,
            cap_used=sum(self._ledger.read_usage().values()),
            cap=environment.llm_token_cap,
        )
