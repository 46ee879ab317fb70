"""Per-project status that the service persists between jobs. All of it can be recomputed."""

import os
import time
from pathlib import Path
from typing import Literal, Protocol, cast

from pydantic import BaseModel, ValidationError

from label_triage.llm.status import LlmStatus
from label_triage.routing.summary import Summary


class Store(Protocol):
    """One project's named values."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, value: bytes) -> None: ...


class DirectoryStore:
    """The Store of commands that run with no Redis."""

    def __init__(self, directory: Path, project: int) -> None:
        self._directory = directory / f"project-{project}"

    def get(self, name: str) -> bytes | None:
        try:
            return (self._directory / name).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, name: str, value: bytes) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        temp_path = self._directory / f"{name}.{os.getpid()}"
        temp_path.write_bytes(value)
        temp_path.replace(self._directory / name)


class TrainingStatus(BaseModel):
    """The last training that finished."""

    time: float
    seconds: float
    model_config_hash: int
    training_data_hash: int
    summary: Summary
    unreadable: int  # tasks whose content could not be read
    notes: tuple[str, ...]


class TrainerStatus(BaseModel):
    """The trainer's current state and progress."""

    time: float
    state: Literal["idle", "queued", "reading content", "training", "failed"]
    done: int = 0
    total: int = 0


class FailureStatus(BaseModel):
    """The last error."""

    time: float
    message: str


class ReconcileStatus(BaseModel):
    """The last reconciliation that succeeded."""

    time: float
    backlog: int  # tasks still to be written
    settled_data_hash: int | None = None  # the training data hash, if the active routes were trained on all of it
    is_held: bool = False  # its writes wait until another client has stopped editing tasks


class ServiceStatus(BaseModel):
    """Everything that the service has stored about its work on a project."""

    training: TrainingStatus | None = None
    activity: TrainerStatus | None = None
    failure: FailureStatus | None = None
    last_pass: ReconcileStatus | None = None
    llm: LlmStatus | None = None


type _Status = TrainingStatus | TrainerStatus | FailureStatus | ReconcileStatus | LlmStatus

# Separate from the class names, so that renaming a class does not lose what is stored.
_KEYS: dict[type[BaseModel], str] = {
    TrainingStatus: "TrainingStatus",
    TrainerStatus: "TrainerStatus",
    FailureStatus: "FailureStatus",
    ReconcileStatus: "ReconcileStatus",
    LlmStatus: "LlmStatus",
}


def load_status[Status: _Status](store: Store, status_type: type[Status]) -> Status | None:
    """Return the stored status of this type, or None if there is none or another release stored another schema."""
    try:
        return cast("Status", status_type.model_validate_json(store.get(_KEYS[status_type]) or b""))
    except ValidationError:
        return None


def save_status(store: Store, status: _Status) -> None:
    """Replace the stored status of the same type."""
    store.put(_KEYS[type(status)], status.model_dump_json().encode())


def save_failure(store: Store, message: str) -> None:
    """Store `message` as the project's last error."""
    save_status(store, FailureStatus(time=time.time(), message=message))


def read_service_status(*stores: Store) -> ServiceStatus:
    """Return the newest status of each type in any of `stores`."""

    def load_newest[Status: _Status](status_type: type[Status]) -> Status | None:
        statuses = filter(None, (load_status(store, status_type) for store in stores))
        return max(statuses, key=lambda status: status.time, default=None)

    return ServiceStatus(
        training=load_newest(TrainingStatus),
        activity=load_newest(TrainerStatus),
        failure=load_newest(FailureStatus),
        last_pass=load_newest(ReconcileStatus),
        llm=load_newest(LlmStatus),
    )
