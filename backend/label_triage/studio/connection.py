"""A project's connection, stored as one line in its expert project's description and in the backup."""

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer

from label_triage.audit.records import FixedRound, Round
from label_triage.errors import TriageError
from label_triage.settings import Settings
from label_triage.studio.backup import Backup
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.formats import FORMAT, NewerFormatError, is_newer_format
from label_triage.studio.hooks import TITLE
from label_triage.studio.projects import read_descriptions, read_project, update_project
from label_triage.studio.views import read_format_1_backups

UPGRADE_CHECKPOINT = -1  # placeholder for the checkpoint of a format-1 project until its tasks have been read
_BACKUP_NAME = "connection"
_LINE_PREFIX = "label-triage settings (change them with the connect command): "
_LINE_PATTERN = re.compile(rf"\s*{re.escape(_LINE_PREFIX)}(\{{.*\}})")


class NotConnectedError(TriageError):
    """The project has no active connection."""

    def __init__(self, project: int) -> None:
        super().__init__(f"Project {project} is not connected: run `label-triage connect {project}`.")


class SeedDraw(BaseModel):
    """The parameters that determine whether any given task is in the seed sample."""

    model_config = ConfigDict(frozen=True)

    fraction: float
    votes: int
    cut: float  # threshold that selects exactly round(γ·n) tasks with id <= `through`; later ones use `fraction`
    through: int
    asked: int  # a hash of the settings under which the sample was drawn


class ExpertTerm(BaseModel):
    """An earlier value of --experts. Times are by Label Studio's clock."""

    model_config = ConfigDict(frozen=True)

    experts: tuple[int, ...] | None  # user ids; None if there was no list
    since: float
    until: float


class Connection(BaseModel):
    """The association between a project and its expert project."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    project: int
    expert_project: int  # 0 until the new project's id is known
    connected: bool = True
    settings: Settings
    manager: int  # id of the user who connected the project; not counted as an annotator until they vote
    restore: dict[str, Any]  # the original project settings, for `disconnect`; empty once they are restored
    overlaps: dict[int, list[int]] = {}  # ids of the tasks that originally had a custom overlap, by overlap
    config: int  # a hash of the labelling config that was copied to the expert project
    seed: SeedDraw | None = None  # None until there are tasks
    seeded: bool = False  # whether the seed sample is complete
    backend_url: str | None = None
    backend: int | None = None  # the id of this service's ML backend on the project's Model page
    backend_title: str = TITLE  # the ML backend's title, chosen by the manager if added on the Model page
    webhooks: bool = False  # whether Label Studio accepted the webhooks
    rounds: tuple[Round, ...] = ()  # audit rounds
    member_ids: dict[str, int] = {}  # user id by name in the settings; Label Studio hides a removed member's email
    expert_terms: tuple[ExpertTerm, ...] = ()  # oldest first
    # By user id, the time until which a lone member's answers on their own votes stand; None while they are alone.
    lone_until: dict[int, float | None] = Field(default={}, exclude_if=lambda value: not value)
    departed: dict[int, float] = {}  # time of the last annotation, by id of an annotator who is no longer awaited
    checkpoints: tuple[int, ...] = ()  # hashes of the settings and training data under which every route was final

    @field_serializer("settings")
    def _serialize_explicit_settings(self, settings: Settings) -> dict[str, Any]:
        return settings.model_dump(mode="json", exclude_unset=True)

    def copy_with(self, **changes: Any) -> Connection:
        """Return a copy with `changes` applied, without validation."""
        return self.model_copy(update=changes)

    def to_json(self) -> str:
        """Return the stored form, with sorted keys."""
        return json.dumps(self.model_dump(mode="json", exclude_none=True), sort_keys=True)

    def embed_in_description(self, description: str) -> str:
        """Return `description` with its connection line replaced by this connection, and all other text preserved."""
        return f"{_LINE_PATTERN.sub('', description).rstrip()}\n\n{_LINE_PREFIX}{self.to_json()}".lstrip()


def _parse_json(text: str) -> Connection | None:
    """Return the connection in `text`, migrated to FORMAT, or None if it is invalid."""
    try:
        stored = json.loads(text)
    except ValueError, RecursionError:
        return None
    if is_newer_format(stored):
        raise NewerFormatError(f"The connection of project {stored.get('project')}", stored.get("project"))
    try:
        connection = Connection.model_validate(stored)
    except ValidationError:
        return None
    return _migrate_connection(connection)


def _migrate_connection(connection: Connection) -> Connection:
    """Return `connection` in FORMAT."""
    if connection.format == 1 and not connection.connected:
        # In format 1, `disconnect` deleted the task records, so the seed and the rounds no longer describe any task.
        connection = connection.copy_with(seed=None, seeded=False, rounds=())
    elif connection.format == 1:
        connection = connection.copy_with(checkpoints=(UPGRADE_CHECKPOINT,))
    return _migrate_format_2(connection) if connection.format < FORMAT else connection


def _migrate_format_2(connection: Connection) -> Connection:
    """Store the alpha that formats 1 and 2 derived from each round's index, and keep a drawn audit at its size.

    A target with the default audit now requires a proof, which would reopen a project that had finished.
    """
    rounds: list[FixedRound] = []
    for item in connection.rounds:
        if isinstance(item, FixedRound):
            count = sum(earlier.full == item.full for earlier in rounds)
            alpha, upper_alpha = _compute_format_2_alphas(item.full, count)
            rounds.append(item.model_copy(update={"alpha": alpha, "upper_alpha": upper_alpha}))
    settings = connection.settings
    # A project that spent its budget may have finished with no full round.
    may_have_finished = settings.budget is not None and bool(set(connection.checkpoints) - {UPGRADE_CHECKPOINT})
    if settings.requires_proof and (may_have_finished or any(item.full for item in rounds)):
        settings = settings.with_changes(audit=max((item.allowance for item in rounds), default=settings.audit))
    return connection.copy_with(format=FORMAT, rounds=tuple(rounds), settings=settings)


def _compute_format_2_alphas(is_full: bool, earlier_count: int) -> tuple[float, float]:
    """Return the alphas of the lower and the upper bound of a round that follows `earlier_count` of its type."""
    if is_full and not earlier_count:
        return 0.036, 0.02
    index = earlier_count if is_full else earlier_count + 1
    lower_total, upper_total = (0.013, 0.01) if is_full else (0.001, 0.02)
    return lower_total / (index * (index + 1)), upper_total / (index * (index + 1))


def parse_connection(description: str, owner_project_id: int) -> Connection | None:
    """Return the connection in `description`, or None if it names another expert project, as in a duplicate."""
    match = _LINE_PATTERN.search(description)
    connection = _parse_json(match[1]) if match else None
    return (
        connection.copy_with(expert_project=owner_project_id)
        if connection and connection.expert_project in (0, owner_project_id)
        else None
    )


def find_unclaimed_expert_projects(studio: LabelStudioClient, project_id: int) -> list[int]:
    """Return the projects that were created as the expert project of `project_id` and never given their own id."""
    unclaimed_ids = []
    for owner_project_id, description in read_descriptions(studio).items():
        with suppress(NewerFormatError):
            if (connection := parse_connection(description, 0)) and connection.project == project_id:
                unclaimed_ids.append(owner_project_id)
    return sorted(unclaimed_ids)


def read_connections(studio: LabelStudioClient, required_project: int | None = None) -> dict[int, Connection]:
    """Return all connections by crowd project id. Among duplicates, the oldest connected one takes precedence.

    A connection in a newer format is skipped, or raises NewerFormatError if it belongs to `required_project`.
    """
    descriptions, connections = read_descriptions(studio), []
    for owner_project_id, description in descriptions.items():
        try:
            stored = _parse_json(match[1]) if (match := _LINE_PATTERN.search(description)) else None
        except NewerFormatError as error:
            if required_project is not None and error.project_id == required_project:
                raise
            continue
        if stored and stored.expert_project in (0, owner_project_id):
            connection = stored.copy_with(expert_project=owner_project_id)
            connections.append((stored.connected, stored.expert_project != 0, -owner_project_id, connection))
    ordered = (connection for *_, connection in sorted(connections, key=lambda row: row[:3]))
    return {connection.project: connection for connection in ordered if connection.project in descriptions}


def _read_backup_document(studio: LabelStudioClient, project: int) -> Connection | None:
    backup = Backup(studio, project)
    document = backup.list_documents().get(_BACKUP_NAME)
    return _parse_json(json.dumps(backup.read(document))) if document else None


def read_backup_connection(studio: LabelStudioClient, project: int) -> Connection | None:
    """Return the connection of `project` from the backup, or None.

    This is the fallback for a deleted expert project or connection line. Format 1 stored it in the project's views.
    """
    if connection := _read_backup_document(studio, project):
        return connection
    return next(
        (
            connection
            for connection in map(_parse_json, read_format_1_backups(studio, project))
            if connection and connection.project == project
        ),
        None,
    )


def find_connection(studio: LabelStudioClient, project: int) -> Connection | None:
    """Return the connection of `project` from a description or the backup, or None."""
    return read_connections(studio, project).get(project) or read_backup_connection(studio, project)


def require_connection(studio: LabelStudioClient, project: int, *, allow_disconnected: bool = False) -> Connection:
    """Return the connection of `project`, or raise NotConnectedError."""
    read_project(studio, project)
    connection = find_connection(studio, project)
    if connection is None or not (connection.connected or allow_disconnected):
        raise NotConnectedError(project)
    return connection


def update_connection(
    studio: LabelStudioClient, connection: Connection, change: Callable[[Connection], Connection]
) -> Connection:
    """Re-read the connection, apply `change` and store the result, so that other processes' recent writes are kept."""
    description = read_project(studio, connection.expert_project).description
    stored = parse_connection(description, connection.expert_project) or _read_backup_document(
        studio, connection.project
    )
    updated = change(stored if stored and stored.expert_project == connection.expert_project else connection)
    if updated.embed_in_description(description) != description:
        write_backup_connection(studio, updated)  # written first, so that the backup contains every audit round
        update_project(studio, connection.expert_project, description=updated.embed_in_description(description))
    return updated


def write_backup_connection(studio: LabelStudioClient, connection: Connection) -> None:
    """Store `connection` in the backup, unless it is there already."""
    backup, text = Backup(studio, connection.project), connection.to_json()
    existing, version = backup.list_documents().get(_BACKUP_NAME), str(zlib.crc32(text.encode()))
    if existing is None or existing.version != version:
        backup.write(_BACKUP_NAME, json.loads(text), version, existing, connection.expert_project or connection.project)
