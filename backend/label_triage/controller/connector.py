"""Starting triage on a project, and changing its settings."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from label_triage.controller import context_loader, project_config
from label_triage.controller.context import Context, hash_json
from label_triage.controller.counters import find_annotator_ids
from label_triage.errors import TriageError
from label_triage.llm.prompt import PromptBuilder
from label_triage.questions import LabelSchema
from label_triage.questions.class_targets import resolve_class_targets
from label_triage.settings import Settings
from label_triage.studio import hooks
from label_triage.studio import tasks as api
from label_triage.studio.client import ClientError, LabelStudioClient, NotFoundError
from label_triage.studio.connection import (
    Connection,
    ExpertTerm,
    find_connection,
    parse_connection,
    update_connection,
    write_backup_connection,
)
from label_triage.studio.predictions import LLM_VERSION_PREFIX, count_model_predictions
from label_triage.studio.projects import (
    Member,
    Project,
    read_members,
    read_project,
    read_token_owner_id,
    update_project,
)

_CONNECT_FIELDS = ("settings", "member_ids", "expert_terms", "departed", "backend", "backend_url", "backend_title")
PRIVATE_ADDRESS_FIX = "start Label Studio with ML_BLOCK_LOCAL_IP=false and SSRF_PROTECTION_ENABLED=false"


@dataclass(frozen=True)
class ConnectionPlan:
    """What `connect` would do."""

    context: Context  # with the connection as it will be
    previous: Connection | None  # None if the project is not connected yet
    task_count: int
    annotator_count: int
    has_annotations: bool
    is_resumed: bool  # an earlier connection is taken up again
    expert_changes: dict[str, Any] = field(default_factory=dict)  # to an expert project that exists already
    prediction_counts: dict[str, int] = field(default_factory=dict)  # by model version, whether or not it votes


def plan_connection(
    studio: LabelStudioClient, project_id: int, changes: dict[str, Any], expert_project: int | None = None
) -> ConnectionPlan:
    """Validate `changes` to the settings and return what connecting would do. Nothing is written."""
    project, members = read_project(studio, project_id), read_members(studio)
    if held_connection := parse_connection(project.description, project.id):
        raise TriageError(
            f"Project {project.id} is the expert project of project {held_connection.project}: connect that one."
        )
    existing = find_connection(studio, project.id)
    previous = existing if existing and existing.connected else None
    current = previous.settings if previous else existing.settings.with_changes(paused=None) if existing else Settings()
    settings = validate_settings(current, changes, project, members)
    prediction_counts = count_model_predictions(hooks.read_models(studio, project.id))
    validate_models(current, settings, prediction_counts)
    if (
        previous
        and expert_project not in (None, previous.expert_project)
        and _has_project(studio, previous.expert_project)
    ):
        raise TriageError(
            f"Project {project.id} already sends its hard tasks to project {previous.expert_project}: "
            "disconnect it before giving it another expert project."
        )
    connection = _apply_settings(studio, Context(project, existing, members), settings) if existing else None
    if connection is None or not connection.connected:
        connection = _build_connection(studio, project, settings, connection)
    expert_project = expert_project or (
        existing.expert_project if existing and _has_project(studio, existing.expert_project) else 0
    )
    context = Context(project, connection.copy_with(expert_project=expert_project), members, "" in prediction_counts)
    is_new = expert_project and not (previous and previous.expert_project == expert_project)
    manager_task_count = api.count_tasks(
        studio, project.id, ("annotators", "contains", "List", connection.manager)
    ).total
    annotator_ids = find_annotator_ids(context, [connection.manager] if manager_task_count else [])
    expert_changes = _compute_adoption_changes(studio, context, read_project(studio, expert_project)) if is_new else {}
    counts = api.count_tasks(studio, project.id)
    return ConnectionPlan(
        context,
        previous,
        counts.total,
        len(annotator_ids),
        counts.annotation_count > 0,
        bool(existing and not previous),
        expert_changes,
        prediction_counts,
    )


def _apply_settings(studio: LabelStudioClient, context: Context, settings: Settings) -> Connection:
    """Return the connection with `settings`. Experts who are replaced keep the answers that they have given."""
    previous, changed = context.connection, replace(context, connection=context.connection.copy_with(settings=settings))
    connection = changed.connection.copy_with(member_ids=changed.member_ids)
    if newly_listed_ids := changed.listed_annotator_ids - context.listed_annotator_ids:
        departed = {user_id: time for user_id, time in previous.departed.items() if user_id not in newly_listed_ids}
        connection = connection.copy_with(departed=departed)
    if (bool(settings.experts), changed.expert_ids) == (bool(previous.settings.experts), context.expert_ids):
        return connection
    project_ids = [
        project_id for project_id in (connection.project, connection.expert_project) if _has_project(studio, project_id)
    ]
    term = ExpertTerm(
        experts=tuple(sorted(context.expert_ids)) if previous.settings.experts else None,
        since=connection.expert_terms[-1].until if connection.expert_terms else 0,
        until=max(api.read_last_update_time(studio, project_id) for project_id in project_ids),
    )
    return connection.copy_with(expert_terms=(*connection.expert_terms, term))


def validate_settings(
    settings: Settings, changes: dict[str, Any], project: Project, members: dict[int, Member]
) -> Settings:
    """Return `settings` with `changes`, or raise TriageError if they do not suit the project."""
    previous, settings = settings, settings.with_changes(**changes)
    settings = resolve_class_targets(
        settings, LabelSchema.parse(project.label_config, settings.questions, settings.tolerance)
    )
    if settings.llm and {"llm", "questions"} & changes.keys():  # raises TriageError if an LLM cannot answer
        PromptBuilder(project.label_config, "", LabelSchema.parse(project.label_config, settings.questions))
    for flag in {"experts", "annotators", "excluded"} & changes.keys():
        for name in set(getattr(settings, flag)) - set(getattr(previous, flag)):
            if not any(member.matches_any((name,)) for member in members.values()):
                raise TriageError(f"--{flag} names {name!r}, who has no account here: invite them, or correct it.")
    _validate_roles(settings, members)
    return settings


def validate_models(previous: Settings, settings: Settings, versions: Collection[str]) -> None:
    """Raise TriageError if --models newly names a version that is neither in `versions` nor that of --llm."""
    for name in settings.models:
        is_llm = settings.llm is not None and name == LLM_VERSION_PREFIX + settings.llm
        if name not in versions and name not in previous.models and not is_llm:
            listing = ", ".join(map(repr, sorted(versions)))
            fix = f"its versions are {listing}" if versions else "import predictions first"
            raise TriageError(f"--models names {name!r}, but the project has no prediction of that version: {fix}.")


def _validate_roles(settings: Settings, members: dict[int, Member]) -> None:
    """Raise TriageError if a member is in both --annotators and --experts, unless the two lists name nobody else."""
    annotators, experts = (
        {member for member in members.values() if member.matches_any(names)}
        for names in (settings.annotators, settings.experts)
    )
    if (shared := annotators & experts) and len(annotators | experts) > 1:
        raise TriageError(
            f"--annotators and --experts both name {min(member.email for member in shared)!r}: remove them from one. "
            "Only a person who works alone can be in both."
        )


def _has_project(studio: LabelStudioClient, project: int) -> bool:
    with suppress(NotFoundError):
        return bool(read_project(studio, project))
    return False


def _build_connection(
    studio: LabelStudioClient, project: Project, settings: Settings, existing: Connection | None
) -> Connection:
    restore = {name: getattr(project, name) for name in project_config.RESTORED_SETTINGS}
    overlaps: dict[int, list[int]] = {}
    if existing and existing.restore:  # an interrupted disconnect: the current settings are still triage's
        restore, overlaps = existing.restore, existing.overlaps
    elif project.overlap_cohort_percentage == 100:  # otherwise Label Studio assigns the overlaps itself
        condition = api.build_other_overlap_condition(project.maximum_annotations)
        for version in api.iter_tasks(lambda after: api.read_versions(studio, project.id, after, condition)):
            overlaps.setdefault(version["overlap"], []).append(version["id"])
    if existing:  # its seed, audit and records still describe the tasks
        return existing.copy_with(connected=True, restore=restore, overlaps=overlaps, webhooks=False)
    return Connection(
        project=project.id,
        expert_project=0,
        settings=settings,
        manager=read_token_owner_id(studio),
        restore=restore,
        overlaps=overlaps,
        config=hash_json(project.label_config),
    )


def _compute_adoption_changes(studio: LabelStudioClient, context: Context, expert: Project) -> dict[str, Any]:
    """Return what must change in the existing project `expert` for it to be the expert project."""
    project, held_connection = context.project, parse_connection(expert.description, expert.id)
    if (
        expert.id == project.id
        or (held_connection and held_connection.project != project.id)
        or _is_connected(studio, expert.id)
    ):
        raise TriageError(f"Project {expert.id} is in use by triage already: give --expert-project another, or none.")
    with suppress(TriageError):
        expert_form = LabelSchema.parse(expert.label_config, context.settings.questions, context.settings.tolerance)
        if (expert_form.classes, expert_form.describe_questions()) == (
            context.schema.classes,
            context.schema.describe_questions(),
        ):
            return {}
    if api.count_tasks(studio, expert.id).total and not held_connection:
        raise TriageError(
            f"Project {expert.id} asks other questions than project {project.id}: "
            "give it the same labelling config, or leave out --expert-project."
        )
    return {"label_config": project.label_config, "expert_instruction": project.expert_instruction}


def _is_connected(studio: LabelStudioClient, project: int) -> bool:
    connection = find_connection(studio, project)
    return bool(connection and connection.connected)


def connect_project(
    studio: LabelStudioClient, plan: ConnectionPlan, backend_url: str, require_backend: bool
) -> tuple[Connection, list[str]]:
    """Store the connection and register the backend and webhooks. Return it, with notes on what was refused.

    With `require_backend`, a backend that does not answer raises TriageError before anything has changed.
    """
    project, connection = plan.context.project, plan.context.connection
    notes: list[str] = []
    backend = find_own_backend(studio, project.id, backend_url, connection.backend)
    if backend is None or backend.url != backend_url or not backend.basic_auth_pass_is_set or backend.error_message:
        try:
            connection = connection.copy_with(
                backend=hooks.register_backend(studio, project.id, backend_url, backend and backend.id)
            )
        except ClientError as error:
            notes.append(_describe_registration_failure(error, backend_url, require_backend))
    else:
        connection = connection.copy_with(backend=backend.id)
    connection = connection.copy_with(backend_url=backend_url if connection.backend else None)
    if backend and backend.title:
        connection = connection.copy_with(backend_title=backend.title)
    # Label Studio selects a project's first backend by itself, so that value is not the manager's to restore.
    if connection.restore.get("model_version") == connection.backend_title:
        connection = connection.copy_with(restore=connection.restore | {"model_version": ""})
    if not connection.expert_project:
        connection = context_loader.create_expert_project(studio, project, connection)
    else:
        if plan.expert_changes:
            update_project(studio, connection.expert_project, **plan.expert_changes)
        planned = connection
        changed_fields = {name: getattr(connection, name) for name in _CONNECT_FIELDS}
        connection = update_connection(
            studio, connection, lambda stored: stored.copy_with(**changed_fields) if stored.connected else planned
        )
        write_backup_connection(studio, connection)
        context_loader.delete_duplicate_expert_projects(studio, connection)
    has_webhooks = bool(connection.backend_url)
    try:
        project_config.write_webhooks(studio, connection)
    except ClientError as error:
        has_webhooks = False
        fix = (
            PRIVATE_ADDRESS_FIX
            if _is_private_address_error(error)
            else "give --backend-url a host name with a dot in it"
        )
        notes.append(f"Webhooks are off, so only the service's timer notices votes. To turn them on, {fix}.")
    return update_connection(studio, connection, lambda stored: stored.copy_with(webhooks=has_webhooks)), notes


def find_own_backend(
    studio: LabelStudioClient, project: int, url: str | None = None, backend_id: int | None = None
) -> Any:
    """Return this service's entry on the project's Model page, or None."""
    signature = hooks.compute_signature(studio.environment)
    entries = hooks.read_backends(studio, project)
    return next(
        (entry for entry in entries if entry.id == backend_id or entry.model_version == signature or entry.url == url),
        None,
    )


def _is_private_address_error(error: ClientError) -> bool:
    return "network address" in str(error)


def _describe_registration_failure(error: ClientError, url: str, require_backend: bool) -> str:
    if _is_private_address_error(error):
        return (
            f"Label Studio refuses private addresses such as {url}, so webhooks are off and only the service's timer "
            f"notices votes. To turn them on, {PRIVATE_ADDRESS_FIX}, and connect again."
        )
    if require_backend:
        raise TriageError(
            f"Label Studio finds no label-triage backend at {url}: start `label-triage serve` with the same API key, "
            "and give --backend-url its address as Label Studio sees it."
        )
    return (
        f"No backend answers at {url}, so webhooks are off. Start `label-triage serve` and connect again, "
        "or run `label-triage sync` whenever tasks should be routed."
    )


def change_settings(studio: LabelStudioClient, connection: Connection, changes: dict[str, Any]) -> Connection:
    """Validate and store `changes` to the settings of a connected project."""
    project, members = read_project(studio, connection.project), read_members(studio)

    def apply_changes(stored: Connection) -> Connection:
        settings = validate_settings(stored.settings, changes, project, members)
        if settings.models != stored.settings.models:
            validate_models(stored.settings, settings, count_model_predictions(hooks.read_models(studio, project.id)))
        return _apply_settings(studio, Context(project, stored, members), settings)

    return update_connection(studio, connection, apply_changes)
