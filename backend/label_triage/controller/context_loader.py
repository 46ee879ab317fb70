"""Reading a project's context, and creating its expert project."""

from dataclasses import replace

from label_triage.controller.context import Context, hash_json
from label_triage.studio.client import LabelStudioClient, NotFoundError, ServerError
from label_triage.studio.connection import (
    Connection,
    NotConnectedError,
    find_unclaimed_expert_projects,
    parse_connection,
    read_connections,
    update_connection,
)
from label_triage.studio.hooks import read_models
from label_triage.studio.projects import Project, create_project, delete_project, read_members, read_project
from label_triage.studio.tasks import count_tasks

MAX_TITLE_LENGTH = 50  # Label Studio's limit
EXPERT_SUFFIX = " (experts)"


def read_context(
    studio: LabelStudioClient,
    connection: Connection,
    repair: bool,
    previous: Context | None = None,
    *,
    allow_disconnected: bool = False,
) -> Context:
    """Return the current context. The members and prediction versions are those of `previous`, if it is given.

    With `repair`, a deleted expert project is created again, and a lost connection is written back.
    """
    project = read_project(studio, connection.project)
    try:
        description = read_project(studio, connection.expert_project).description
    except NotFoundError:
        if not connection.connected and allow_disconnected:
            return Context(project, connection.copy_with(expert_project=0), read_members(studio))
        if not repair:
            raise NotFoundError(
                f"The expert project of project {connection.project} has been deleted: "
                f"run `label-triage sync {connection.project}` to make it again."
            ) from None
        connection = read_connections(studio, connection.project).get(connection.project) or create_expert_project(
            studio, project, connection
        )
    else:
        stored = parse_connection(description, connection.expert_project)
        connection = stored or (
            update_connection(studio, connection, lambda current: current) if repair else connection
        )
    if not connection.connected and not allow_disconnected:
        raise NotConnectedError(connection.project)
    if previous and previous.project.model_version == project.model_version:
        return replace(previous, project=project, connection=connection)
    context = Context(project, connection, previous.members if previous else read_members(studio))
    if context.is_user_version(project.model_version):
        return context
    return replace(context, has_unversioned_predictions="" in read_models(studio, project.id).versions)


def create_expert_project(studio: LabelStudioClient, project: Project, connection: Connection) -> Connection:
    """Create exactly one, although Label Studio may repeat or half-finish a creation under "database is locked"."""
    connection = connection.copy_with(expert_project=0, config=hash_json(project.label_config))
    try:
        created_id = create_project(
            studio,
            title=project.title[: MAX_TITLE_LENGTH - len(EXPERT_SUFFIX)] + EXPERT_SUFFIX,
            description=connection.embed_in_description(
                f"Tasks from project {project.id} that need an expert's answer."
            ),
            label_config=project.label_config,
            expert_instruction=project.expert_instruction,
            show_instruction=project.show_instruction,
        ).id
    except ServerError:
        if not (unclaimed_ids := find_unclaimed_expert_projects(studio, project.id)):
            raise
        created_id = unclaimed_ids[-1]
    connection = update_connection(studio, connection.copy_with(expert_project=created_id), lambda current: current)
    delete_duplicate_expert_projects(studio, connection)
    return connection


def delete_duplicate_expert_projects(studio: LabelStudioClient, connection: Connection) -> None:
    """Delete the empty projects that were created for `connection` and never used."""
    for duplicate_id in find_unclaimed_expert_projects(studio, connection.project):
        if duplicate_id != connection.expert_project and not count_tasks(studio, duplicate_id).total:
            delete_project(studio, duplicate_id)
