"""Reconciliations that a command runs by itself, with no server and no Redis."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from label_triage.controller.context_loader import read_context
from label_triage.controller.diagnostics import find_format_error
from label_triage.controller.llm_labeler import Coordinator, label_tasks, skip_coordination
from label_triage.controller.reconciler import Reconciler, ReconcileResult
from label_triage.controller.status_store import DirectoryStore, TrainerStatus, save_failure
from label_triage.controller.task_cache import TaskCache
from label_triage.controller.training import train_model
from label_triage.errors import TriageError
from label_triage.features import DiskCache
from label_triage.llm.status import LlmStatus
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import Connection
from label_triage.studio.media import MediaFetcher

ProgressCallback = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is (0 if that is not known)."""

MAX_TRAINING_COUNT = 30  # the priced policy can take several to send its last tasks to the experts
# After so long, `connect` leaves low-priority writes to the service, or to `sync`.
WRITE_SECONDS_WITH_SERVICE = 3.0
WRITE_SECONDS_WITHOUT_SERVICE = 30.0


def _load_reconciler(
    studio: LabelStudioClient, connection: Connection, directory: Path, report_progress: ProgressCallback
) -> Reconciler:
    cache = TaskCache(studio, read_context(studio, connection, repair=True))
    reconciler = Reconciler(cache, DirectoryStore(directory, connection.project))
    cache.load(lambda task_count: report_progress("Reading tasks", task_count, 0))
    reconciler.observe(full_resync=True)
    return reconciler


def _write_backlog(
    reconciler: Reconciler, report_progress: ProgressCallback, is_expired: Callable[[], bool] = lambda: False
) -> ReconcileResult:
    """Write everything or, once `is_expired`, only what is urgent."""
    total = 0

    def should_stop() -> bool:
        nonlocal total
        total = max(total, reconciler.backlog)
        report_progress("Writing tasks", total - reconciler.backlog, total)
        return is_expired() and not reconciler.is_urgent

    result = reconciler.write(should_stop)
    while result.is_urgent or (result.backlog and not is_expired()):
        time.sleep(result.retry_seconds or 0)
        result = reconciler.reconcile(False, should_stop)
    reconciler.save_backup()
    return result


def start_project(
    studio: LabelStudioClient, connection: Connection, report_progress: ProgressCallback
) -> tuple[Reconciler, ReconcileResult]:
    """Draw the seed and put it at the head of the stream. Training is the service's job."""
    with TemporaryDirectory() as empty_directory:  # a model left by `sync` must not compete with the service's
        reconciler = _load_reconciler(studio, connection, Path(empty_directory), report_progress)
        deadline = time.monotonic() + (
            WRITE_SECONDS_WITH_SERVICE if connection.backend else WRITE_SECONDS_WITHOUT_SERVICE
        )
        return reconciler, _write_backlog(reconciler, report_progress, lambda: time.monotonic() > deadline)


def _label_with_llm(
    studio: LabelStudioClient,
    reconciler: Reconciler,
    report_progress: ProgressCallback,
    coordinate: Coordinator,
    *,
    ignore_backoff: bool,
) -> LlmStatus | None:
    def report_status(status: LlmStatus) -> None:
        report_progress("Asking the LLM", status.answered, status.answered + status.remaining)

    status = label_tasks(
        studio,
        reconciler.state,
        reconciler.store,
        coordinate,
        ignore_backoff=ignore_backoff,
        report_status=report_status,
    )
    if status and status.answered:
        reconciler.observe(full_resync=True)  # an import of predictions changes no task's `updated_at`
    return status


def sync_project(
    studio: LabelStudioClient,
    connection: Connection,
    report_progress: ProgressCallback,
    coordinate: Coordinator = skip_coordination,
) -> Reconciler:
    """Run one whole reconciliation, training and the LLM's requests included."""

    def report_trainer_status(status: TrainerStatus) -> None:
        report_progress(status.state.capitalize(), status.done, status.total)

    try:
        reconciler = _load_reconciler(studio, connection, studio.environment.directory, report_progress)
        llm_status = _label_with_llm(studio, reconciler, report_progress, coordinate, ignore_backoff=True)
        for training_index in range(MAX_TRAINING_COUNT):
            if not reconciler.needs_training:
                break
            train_model(
                reconciler.state,
                MediaFetcher(studio, connection.project),
                DiskCache(),
                reconciler.store,
                report_trainer_status,
            )
            reconciler.observe(full_resync=False)
            # The new estimate may pass the trial. A failing endpoint is tried again only once.
            if llm_status and (llm_status.state in ("waiting", "stopped") or training_index == 0):
                llm_status = _label_with_llm(studio, reconciler, report_progress, coordinate, ignore_backoff=False)
        _write_backlog(reconciler, report_progress)
        if format_error := find_format_error(reconciler.state):
            reconciler.error = str(format_error)
    except TriageError as error:
        save_failure(DirectoryStore(studio.environment.directory, connection.project), str(error))
        raise
    return reconciler
