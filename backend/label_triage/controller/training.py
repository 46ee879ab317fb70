"""Training a live project's model, and storing it for the reconciler."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import version

from label_triage.content import Content
from label_triage.controller.context import Context
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.model_labels import compute_prediction_hashes
from label_triage.controller.snapshot_builder import build_snapshot
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import Store, TrainerStatus, TrainingStatus, load_status, save_status
from label_triage.controller.task import Task
from label_triage.features import Cache, extract_features
from label_triage.routing.engine import TrainedPolicy, fit
from label_triage.settings import Settings
from label_triage.studio.media import MediaFetcher

_MODEL_KEY = "Model"
_MODEL_LAYOUT = 2  # a header line, a line of prediction hashes, and the policy's archive


@dataclass(frozen=True)
class TrainedModel:
    """A model with the status of the training that produced it."""

    model: TrainedPolicy
    training: TrainingStatus
    prediction_hashes: dict[int, int] = field(default_factory=dict)  # from `compute_prediction_hashes`, at training


def load_trained_model(store: Store, config_hash: int, cached: TrainedModel | None = None) -> TrainedModel | None:
    """Return the latest model that was trained under `config_hash`, reusing `cached` if that is it."""
    training = load_status(store, TrainingStatus)
    if training is None or training.model_config_hash != config_hash:
        return cached if cached and cached.training.model_config_hash == config_hash else None
    if cached and cached.training == training:
        return cached
    header, _, data = (store.get(_MODEL_KEY) or b"").partition(b"\n")
    if header != _build_header(training):  # a newer one is being saved, and its status follows
        return cached if cached and cached.training.model_config_hash == config_hash else None
    hashes, _, archive = data.partition(b"\n")
    return TrainedModel(TrainedPolicy.from_bytes(archive), training, dict(json.loads(hashes)))


def get_contents(context: Context, tasks: Iterable[Task]) -> list[list[Content]]:
    """Return, for each task, what its features are computed from."""
    field_name = context.settings.embedding_field or ""
    return [
        context.schema.extract_contents(task.data)
        + ([Content(field_name, "vector", task.data[field_name])] if field_name in task.data else [])
        for task in tasks
    ]


def get_cache_namespace(context: Context) -> str:
    """Return the feature cache's namespace: a media path identifies a file only within one project."""
    return f"{context.project.id} {context.project.created_at}"


def train_model(
    state: ProjectState,
    media: MediaFetcher,
    cache: Cache,
    store: Store,
    report_status: Callable[[TrainerStatus], None] | None = None,
) -> TrainingStatus:
    """Compute features, fit the policy and store the model."""

    def publish_status(status: TrainerStatus) -> None:
        save_status(store, status)
        if report_status:
            report_status(status)

    def report_extraction(done: int, total: int) -> None:
        publish_status(TrainerStatus(time=time.time(), state="reading content", done=done, total=total))

    start_time, counters, config_hash = time.time(), ProjectCounters(state), state.context.model_config_hash
    tasks = [state.tasks[task] for task in sorted(state.tasks)]
    features = extract_features(
        get_contents(state.context, tasks), media, cache, report_extraction, get_cache_namespace(state.context)
    )
    if media.outage:  # a model trained without the content would route on less than it could know
        raise media.outage
    publish_status(TrainerStatus(time=time.time(), state="training"))
    previous = load_trained_model(store, config_hash)
    model = fit(
        build_snapshot(state, counters, tasks, start_time, include_model_votes=True),
        features,
        _deduct_sunk_cost(state.settings, counters.totals.sunk_cost),
        previous.model if previous else None,
        state.connection.rounds,
        state.iter_audit_units(),
    )
    notes = features.notes
    if features.read_errors:
        row, cause = next(iter(features.read_errors.items()))
        unreadable_count = len(features.read_errors)
        notes += (f"The content of {unreadable_count} tasks could not be read, so their votes alone route them. "
                  f"Task {tasks[row].id}, {cause.rstrip('.')}.",)  # fmt: skip
    training = TrainingStatus(
        time=time.time(),
        seconds=time.time() - start_time,
        model_config_hash=config_hash,
        training_data_hash=counters.counts.training_data_hash,
        summary=model.summary,
        unreadable=len(features.read_errors),
        notes=notes,
    )
    hashes = json.dumps(list(compute_prediction_hashes(state, tasks).items())).encode()
    store.put(_MODEL_KEY, b"\n".join([_build_header(training), hashes, model.to_bytes()]))
    save_status(store, training)
    publish_status(TrainerStatus(time=time.time(), state="idle"))
    return training


def _deduct_sunk_cost(settings: Settings, sunk_cost: float) -> Settings:
    """Return `settings` with the budget that is left for work that counts."""
    if settings.budget is None or not sunk_cost:
        return settings
    return settings.model_copy(update={"budget": max(settings.budget - sunk_cost, 1)})


def _build_header(training: TrainingStatus) -> bytes:
    """A model that another release or another training stored has another header, and is not loaded."""
    return f"{version('label-triage')} {_MODEL_LAYOUT} {training.time}".encode()
