"""Keeping both projects' settings, views and webhooks as triage needs them, whatever has been done to them."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from label_triage.controller.context import Context, hash_json
from label_triage.studio import hooks
from label_triage.studio import tasks as api
from label_triage.studio.client import ClientError, LabelStudioClient
from label_triage.studio.connection import Connection, update_connection
from label_triage.studio.predictions import LLM_VERSION_PREFIX, REVIEW_VERSION
from label_triage.studio.projects import SEQUENTIAL, Project, read_project, update_project
from label_triage.studio.storages import reconcile_storages
from label_triage.studio.views import reconcile_views

# One vote a task needs no write, now or after later imports; further votes are asked for task by task.
SINGLE_VOTE_SETTINGS = {"maximum_annotations": 1, "overlap_cohort_percentage": 100}
# "Use predictions to prelabel tasks". While the manager's value is overridden, the connection's `restore` holds it.
PRELABELING = "show_collab_predictions"
RESTORED_SETTINGS = (*SINGLE_VOTE_SETTINGS, "sampling", "show_overlap_first", "model_version", PRELABELING)
MAX_IMPORT_DURATION = timedelta(minutes=5)  # from an import's creation of its tasks to that of their predictions


def compute_project_changes(context: Context) -> dict[str, Any]:
    """Return the settings of the crowd's project that differ from what triage needs."""
    project, connection = context.project, context.connection
    desired: dict[str, Any] = SINGLE_VOTE_SETTINGS | {"sampling": SEQUENTIAL}
    # It can tell an annotator that no tasks are left, so it is on only while reconciliations keep that from happening.
    desired["show_overlap_first"] = not connection.seeded and not connection.settings.paused
    if project.model_version == connection.backend_title:  # or each "next" would wait for three calls to this service
        desired["model_version"] = connection.restore.get("model_version", "")
    if not context.is_user_version(desired.get("model_version", project.model_version)):
        desired[PRELABELING] = False  # with no model of the manager's own, it would show only our score
    elif connection.restore.get(PRELABELING):
        desired[PRELABELING] = True
    return {name: value for name, value in desired.items() if getattr(project, name) != value}


def _apply_changes(studio: LabelStudioClient, project: int, changes: dict[str, Any]) -> Project:
    """Apply `changes`, with an empty `model_version` if the requested one has lost its predictions or its backend."""
    try:
        return update_project(studio, project, **changes)
    except ClientError:
        if not changes.get("model_version"):
            raise
        return update_project(studio, project, **changes | {"model_version": ""})


def reconcile_project(studio: LabelStudioClient, context: Context) -> Context:
    """Set the crowd's project as triage needs it."""
    project, connection = context.project, context.connection
    if project.model_version.startswith(LLM_VERSION_PREFIX):  # the label stream would pre-fill the LLM's answers
        project = _apply_changes(studio, project.id, {"model_version": ""})
    if hooks.is_own_version(project.model_version):
        project = _select_model_version(studio, project, hooks.read_models(studio, project.id))
    if changes := compute_project_changes(replace(context, project=project)):
        user_values = {name: getattr(project, name) for name in changes if name in (*SINGLE_VOTE_SETTINGS, "sampling")}
        if changes.get(PRELABELING) is False:
            user_values[PRELABELING] = True
        if not user_values.items() <= connection.restore.items():  # the manager's later choice is the one to restore
            connection = update_connection(
                studio, connection, lambda stored: stored.copy_with(restore=stored.restore | user_values)
            )
        project = _apply_changes(studio, project.id, changes)
    if (
        project.show_collab_predictions
        and PRELABELING in connection.restore
        and context.is_user_version(project.model_version)
    ):
        connection = update_connection(studio, connection, _release_prelabeling)
    connection = _record_lone_member(studio, connection, context.lone_member_id)
    return (
        context
        if (project, connection) == (context.project, context.connection)
        else replace(context, project=project, connection=connection)
    )


def _record_lone_member(studio: LabelStudioClient, connection: Connection, lone_member_id: int | None) -> Connection:
    """Update `lone_until`, so that a lone member's expert answers still stand after a second member has joined."""
    recorded_id = next((user_id for user_id, end_time in connection.lone_until.items() if end_time is None), None)
    if recorded_id == lone_member_id:
        return connection
    changes: dict[int, float | None] = {} if lone_member_id is None else {lone_member_id: None}
    if recorded_id is not None:
        changes[recorded_id] = api.read_last_update_time(studio, connection.expert_project)
    return update_connection(
        studio, connection, lambda stored: stored.copy_with(lone_until=stored.lone_until | changes)
    )


def _release_prelabeling(connection: Connection) -> Connection:
    """Drop the saved value, so that nothing turns prelabeling on again after the manager has turned it off."""
    return connection.copy_with(
        restore={name: value for name, value in connection.restore.items() if name != PRELABELING}
    )


def _select_model_version(studio: LabelStudioClient, project: Project, models: hooks.ProjectModels) -> Project:
    """Select our scores for the Prediction score column, for as long as the project has no other predictions.

    That column shows only the project's `model_version`. An import of pre-annotated tasks sets it only if it is
    empty, so if ours was selected at the time, the imported version is selected here.
    """
    if project.model_version and not hooks.is_own_version(project.model_version):
        return project
    versions = {name: time for name, time in models.versions.items() if not name.startswith(LLM_VERSION_PREFIX)}
    models = replace(models, versions=versions)
    user_versions = [version for version in models.versions if not hooks.is_own_version(version)]
    if not user_versions:
        selected = next(iter(models.versions), "")
    elif project.model_version:
        candidates = (version for version in user_versions if version and not version.startswith(LLM_VERSION_PREFIX))
        selected = next(
            (version for version in candidates if _was_imported_with_tasks(studio, project, models, version)), ""
        )
    else:
        return project
    if selected == project.model_version:
        return project
    return _apply_changes(studio, project.id, {"model_version": selected})


def _was_imported_with_tasks(
    studio: LabelStudioClient, project: Project, models: hooks.ProjectModels, version: str
) -> bool:
    """Predictions that are added to existing tasks stay hidden until the manager selects them, as without triage."""
    earliest = models.versions[version] - MAX_IMPORT_DURATION
    earliest = max(earliest, models.versions.get(project.model_version, earliest))
    is_recent = ("created_at", *api.build_updated_since_condition(earliest.timestamp())[1:])
    return (
        api.count_tasks(
            studio, project.id, is_recent, ("predictions_model_versions", "contains", "List", [version])
        ).total
        > 0
    )


def reconcile_backend(studio: LabelStudioClient, connection: Connection) -> None:
    """Follow what was done to the backend in Label Studio, which sends no event for any of it.

    A deleted backend leaves the connection with a `backend_url` and no `backend`. It is not added again unasked.
    """
    if connection.backend is None:
        return
    models = hooks.read_models(studio, connection.project)
    title = models.backend_titles.get(connection.backend)
    if title is None:
        update_connection(
            studio,
            connection,
            lambda stored: stored.copy_with(backend=None) if stored.backend == connection.backend else stored,
        )
        reconcile_webhooks(studio, connection)
        return
    if title and title != connection.backend_title:
        update_connection(
            studio,
            connection,
            lambda stored: stored.copy_with(backend_title=title) if stored.backend == connection.backend else stored,
        )
    if any(map(hooks.is_own_version, models.versions)):
        _select_model_version(studio, read_project(studio, connection.project), models)


def reconcile_expert_project(studio: LabelStudioClient, context: Context) -> Context:
    """Pass a changed config on to the experts, and let them see the crowd's answer if they are to correct it."""
    project, connection = context.project, context.connection
    if (
        connection.settings.expert_review
        and (expert := read_project(studio, connection.expert_project)).model_version == ""
    ):
        with suppress(ClientError):  # Label Studio takes a version only once a task has a prediction of it
            update_project(studio, expert.id, show_collab_predictions=True, model_version=REVIEW_VERSION)
    if connection.config == (config := hash_json(project.label_config)):
        return context
    instruction = project.expert_instruction
    update_project(studio, connection.expert_project, label_config=project.label_config, expert_instruction=instruction)
    return replace(
        context, connection=update_connection(studio, connection, lambda stored: stored.copy_with(config=config))
    )


def reconcile_resources(studio: LabelStudioClient, connection: Connection, *, has_suspects: bool) -> None:
    """Repair the views, the expert project's storages and the connection's record of the backend."""
    reconcile_views(studio, connection.project, has_suspects=has_suspects)
    reconcile_storages(studio, connection.project, connection.expert_project)
    reconcile_backend(studio, connection)


def write_webhooks(studio: LabelStudioClient, connection: Connection) -> None:
    """Give both projects triage's webhook, or raise ClientError if Label Studio refuses it."""
    if connection.backend_url:
        for project in connection.project, connection.expert_project:
            hooks.reconcile_webhook(studio, project, connection.project, connection.backend_url)


def reconcile_webhooks(studio: LabelStudioClient, connection: Connection) -> None:
    """Repair the webhooks, and store in the connection whether Label Studio accepts them."""
    has_webhooks = bool(connection.backend_url)
    try:
        write_webhooks(studio, connection)
    except ClientError:
        has_webhooks = False
    if has_webhooks != connection.webhooks:
        update_connection(
            studio,
            connection,
            lambda stored: (
                stored.copy_with(webhooks=has_webhooks) if stored.backend_url == connection.backend_url else stored
            ),
        )


def restore_project(studio: LabelStudioClient, connection: Connection) -> Project:
    """Remove the backend and the webhooks from the crowd's project, and restore its saved settings."""
    # First, since deleting our scores deselects a user's ML backend too.
    project = read_project(studio, connection.project)
    if hooks.is_own_version(project.model_version):
        project = _select_model_version(studio, project, hooks.read_models(studio, project.id))
    versions = project.model_version, connection.restore.get("model_version", "")
    selected = next(filter(Context(project, connection, {}).is_user_version, versions), "")
    hooks.remove_backend(studio, connection.project, connection.backend)
    hooks.remove_webhooks(studio, connection.project, connection.backend_url)
    changes = {name: value for name, value in connection.restore.items() if getattr(project, name) != value}
    # Always sent, since Label Studio may have set it to null, which `Project` does not tell from an empty string.
    return _apply_changes(studio, connection.project, changes | {"model_version": selected})
