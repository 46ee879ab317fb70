"""ML backend and webhook registrations, through which Label Studio calls this service."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from label_triage.environment import Environment
from label_triage.studio.client import LabelStudioClient, NotFoundError

TITLE = "label-triage"
USER = "label-triage"  # the user name for the backend's basic authentication
SECRET_HEADER = "X-Triage-Secret"
PROJECT_HEADER = "X-Triage-Project"
VOTE_EVENTS = ("ANNOTATION_CREATED", "ANNOTATIONS_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_DELETED")
EVENTS = (*VOTE_EVENTS, "TASKS_CREATED", "TASKS_DELETED", "PROJECT_UPDATED")
# The model version that /setup reports instead of the signature while the project has no usable labelling config.
PENDING_VERSION = f"{TITLE} (waiting for a labelling config)"


@dataclass(frozen=True)
class ProjectModels:
    """A project's prediction versions and ML backends, as Label Studio has stored them."""

    versions: dict[str, datetime]  # the creation time of each version's latest prediction, newest first
    counts: dict[str, int]  # of predictions, by version; a null version is listed as the empty one, but not counted
    backend_titles: dict[int, str]  # by backend id
    has_pending_backend: bool  # one of the backends last reported PENDING_VERSION


def compute_signature(environment: Environment) -> str:
    """Return the model version that /setup reports. Label Studio stores it, so it identifies this service's backend."""
    return f"{TITLE} {environment.derive_secret('signature')[:8]}"


def is_own_version(version: str) -> bool:
    """Return whether predictions of `version` are this service's scores, under any API key or release."""
    return version.startswith(TITLE + " ")


def read_models(studio: LabelStudioClient, project: int) -> ProjectModels:
    """Return the models of `project`. Unlike `read_backends`, this triggers no request to a backend."""
    path, params = f"/api/projects/{project}/model-versions/", {"extended": "true", "include_live_models": "true"}
    body = studio.send_checked_request("list the project's models", "GET", path, params=params).json()
    backends = body["live"] or []
    versions: dict[str, datetime] = {}
    counts: dict[str, int] = {}
    for row in body["static"]:
        version = row["model_version"] or ""
        versions.setdefault(version, datetime.fromisoformat(row["latest"]))
        counts[version] = counts.get(version, 0) + row["count"]
    return ProjectModels(
        versions,
        counts,
        {backend["id"]: backend["title"] or "" for backend in backends},
        any(backend["model_version"] == PENDING_VERSION for backend in backends),
    )


def describe_deleted_backend(project: int) -> str:
    """Return the warning for a backend that was deleted from the Model page of `project`."""
    return (
        "The backend was deleted from the project's Model page. Tasks are still routed, but Start Training and "
        f"Retrieve Predictions do not reach it. Run `label-triage connect {project}` to add it again, "
        f"or `label-triage disconnect {project}` to stop triage."
    )


def read_backends(studio: LabelStudioClient, project: int) -> list[Any]:
    """Return the ML backends of `project`. Label Studio calls /health and /setup on each before it responds."""
    with studio.translate_errors("list the project's models"):
        return list(studio.sdk.ml.list(project=project))


def register_backend(studio: LabelStudioClient, project: int, url: str, existing: int | None) -> int:
    """Create the ML backend, or update the backend `existing` with the current password, and return its id.

    Label Studio first checks that `url` responds.
    """
    entry: dict[str, Any] = {"project": project, "url": url, "auth_method": "BASIC_AUTH", "basic_auth_user": USER}
    entry["basic_auth_pass"] = studio.environment.derive_secret("backend")
    with studio.translate_errors(f"connect to the backend at {url}"):
        if existing is None:
            return int(studio.sdk.ml.create(title=TITLE, **entry).id)
        return int(studio.sdk.ml.update(existing, **entry).id)


def remove_backend(studio: LabelStudioClient, project: int, backend: int | None) -> None:
    """Delete the ML backend `backend` from `project`, with the scores that Label Studio fetched from it."""
    with studio.translate_errors("remove the backend"):
        if backend in [entry.id for entry in read_backends(studio, project)]:
            studio.sdk.ml.delete(int(backend or 0))
    path = f"/api/projects/{project}/model-versions/"
    for version in studio.send_checked_request("list the project's predictions", "GET", path).json():
        if is_own_version(version or ""):
            studio.send_checked_request("delete the backend's scores", "DELETE", path, json={"model_version": version})


def read_webhooks(studio: LabelStudioClient, project: int, url: str | None) -> list[Any]:
    """Return this service's webhooks on `project`, including the one that Label Studio creates for a new backend."""
    with studio.translate_errors("list the project's webhooks"):
        webhooks = studio.sdk.webhooks.list(project=str(project))
    return [
        webhook
        for webhook in webhooks
        if webhook.project == project and (SECRET_HEADER in (webhook.headers or {}) or webhook.url == f"{url}/webhook")
    ]


def reconcile_webhook(studio: LabelStudioClient, project: int, crowd_project: int, url: str) -> None:
    """Ensure that `project` has exactly one webhook for this service.

    The webhook has no payload, since Label Studio sends it synchronously within the annotator's request.
    """
    desired: dict[str, Any] = {
        "url": f"{url}/webhook",
        "headers": {SECRET_HEADER: studio.environment.derive_secret("webhook"), PROJECT_HEADER: str(crowd_project)},
        "send_payload": False,
        "send_for_all_actions": False,
        "is_active": True,
    }
    webhooks = read_webhooks(studio, project, url)
    with (
        suppress(NotFoundError),
        studio.translate_errors(f"send webhooks to {url}"),
    ):  # another process may be reconciling the same webhooks
        for duplicate in webhooks[1:]:
            studio.sdk.webhooks.delete(duplicate.id)
        if not webhooks:
            studio.sdk.webhooks.create(project=project, actions=EVENTS, **desired)
        elif any(getattr(webhooks[0], key) != desired[key] for key in desired) or set(webhooks[0].actions) != set(
            EVENTS
        ):
            studio.sdk.webhooks.update(webhooks[0].id, actions=EVENTS, **desired)


def remove_webhooks(studio: LabelStudioClient, project: int, url: str | None) -> None:
    """Delete this service's webhooks from `project`."""
    for webhook in read_webhooks(studio, project, url):
        with studio.translate_errors("remove a webhook"):
            studio.sdk.webhooks.delete(webhook.id)
