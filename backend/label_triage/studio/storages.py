"""Cloud URIs and protected URLs resolve only through their own project, so the expert project needs the same access.

Uploads and local files need no storage: Label Studio serves them to every member.
"""

import base64
from datetime import UTC, datetime, timedelta

import httpx

from label_triage.studio.client import ClientError, LabelStudioClient, ServerError
from label_triage.studio.tasks import JsonObject

_SETTINGS_BY_TYPE = {  # the first setting of each storage type names the bucket
    "s3": ("bucket", "prefix", "region_name", "s3_endpoint", "aws_sse_kms_key_id"),
    "gcs": ("bucket", "prefix", "google_project_id"),
    "azure": ("container", "prefix"),
}
_PRESIGN_SETTINGS = ("presign", "presign_ttl")
_SCHEMES = {"s3": "s3", "gcs": "gs", "azure": "azure-blob"}
_LOGIN_FIELDS = ("task_data_login", "task_data_password")
# Prevents Sync from importing the whole bucket into the expert project. It also identifies triage's copies.
_MATCH_NOTHING = r"(?!)"

_TIMESTAMP_PARAMETERS = ("X-Amz-Date", "X-Goog-Date", "Expires", "se")  # of a presigned URL; resolution is 1 s
_SESSION_TOKEN_PARAMETER = "x-amz-security-token"
MAX_SIGNING_ATTEMPTS = 4  # to get both projects' URLs signed within the same second
MAX_UNVERIFIED_AGE = timedelta(minutes=5)  # of a copy whose credentials cannot be compared with the original's


def reconcile_storages(studio: LabelStudioClient, project: int, expert_project: int) -> None:
    """Give `expert_project` the task data login and the source storages of `project`, with current credentials."""
    login = read_task_data_login(studio, project)
    if login != read_task_data_login(studio, expert_project):
        body = dict(zip(_LOGIN_FIELDS, login or (None, None), strict=True))
        studio.send_checked_request(
            "set the expert project's task_data_login", "PATCH", f"/api/projects/{expert_project}/", json=body
        )

    originals, expert_storages = (
        _list_storages_by_bucket(studio, project),
        _list_storages_by_bucket(studio, expert_project),
    )
    errors = []
    for bucket in sorted(originals.keys() | expert_storages.keys()):
        storages = expert_storages.get(bucket, [])
        copies = [storage for storage in storages if storage["regex_filter"] == _MATCH_NOTHING]
        try:
            # Label Studio resolves a URI through the first storage for its bucket, regardless of the prefix.
            if bucket in originals and copies == storages:  # a storage that the manager added takes precedence
                original = originals[bucket][0]
                if copies and _is_current(studio, original, copies[0]):
                    del copies[0]
                else:
                    _create_copy(studio, original, expert_project)
            for copy in copies:
                studio.send_checked_request(
                    "delete an outdated storage", "DELETE", f"/api/storages/{copy['type']}/{copy['id']}"
                )
        except (
            ClientError,
            ServerError,
        ) as error:  # an unreachable bucket causes HTTP 500, which must not stop routing
            errors.append(str(error))
    if errors:
        raise ClientError(" ".join(errors))


def read_task_data_login(studio: LabelStudioClient, project: int) -> tuple[str, str] | None:
    """Return the project's `(task_data_login, task_data_password)`. Label Studio uses them only if both are set."""
    params = {"include": ",".join(_LOGIN_FIELDS)}
    raw = studio.send_checked_request(
        f"show project {project}", "GET", f"/api/projects/{project}/", params=params
    ).json()
    login, password = map(raw.get, _LOGIN_FIELDS)
    return (login, password) if login and password else None


def build_resolve_path(project: int, cloud_uri: str) -> str:
    """Return the path at which Label Studio serves `cloud_uri`, or redirects to a presigned URL for it."""
    return f"/projects/{project}/resolve/?fileuri={base64.urlsafe_b64encode(cloud_uri.encode()).decode()}"


def _get_bucket_uri(storage: JsonObject) -> str:
    return f"{_SCHEMES[storage['type']]}://{storage[_SETTINGS_BY_TYPE[storage['type']][0]]}"


def _get_settings(storage: JsonObject) -> JsonObject:
    names = (*_PRESIGN_SETTINGS, *_SETTINGS_BY_TYPE[storage["type"]])
    return {name: storage[name] for name in names if storage.get(name) not in (None, "")}


def _list_storages_by_bucket(studio: LabelStudioClient, project: int) -> dict[str, list[JsonObject]]:
    storages: dict[str, list[JsonObject]] = {}
    for storage in studio.send_checked_request(
        "list source storages", "GET", "/api/storages/", params={"project": project}
    ).json():
        if storage["type"] in _SETTINGS_BY_TYPE:
            storages.setdefault(_get_bucket_uri(storage), []).append(storage)
    return storages


def _create_copy(studio: LabelStudioClient, original: JsonObject, expert_project: int) -> None:
    """Copy `original` to `expert_project`. Given its id, Label Studio copies the credentials, but only on creation."""
    body = _get_settings(original) | {"id": original["id"], "title": original["title"], "project": expert_project}
    body |= {"regex_filter": _MATCH_NOTHING, "use_blob_urls": True}
    action = f"give the expert project the source storage {_get_bucket_uri(original)}"
    studio.send_checked_request(action, "POST", f"/api/storages/{original['type']}/", json=body)


def _is_current(studio: LabelStudioClient, original: JsonObject, copy: JsonObject) -> bool:
    if _get_settings(original) != _get_settings(copy):
        return False
    if original["presign"] and (is_equal := _compare_credentials(studio, original, copy)) is not None:
        return is_equal
    return datetime.now(UTC) - datetime.fromisoformat(copy["created_at"]) < MAX_UNVERIFIED_AGE


def _compare_credentials(studio: LabelStudioClient, original: JsonObject, copy: JsonObject) -> bool | None:
    """Return whether two storages with equal settings have equal credentials, or None if that cannot be determined.

    The API reveals neither credentials nor a modification time. Signing is deterministic, so two URLs presigned for
    one object in the same second are equal exactly if the credentials are.
    """
    for _ in range(MAX_SIGNING_ATTEMPTS):
        original_url, copy_url = _presign_probe(studio, original), _presign_probe(studio, copy)
        if original_url is None or copy_url is None:
            return None
        if original_url == copy_url:
            return True
        if all(original_url.params.get(name) == copy_url.params.get(name) for name in _TIMESTAMP_PARAMETERS):
            # With an IAM role, each of Label Studio's processes has temporary credentials of its own.
            is_temporary = all(_SESSION_TOKEN_PARAMETER in str(url).lower() for url in (original_url, copy_url))
            return None if is_temporary else False
    return None


def _presign_probe(studio: LabelStudioClient, storage: JsonObject) -> httpx.URL | None:
    """Return a presigned URL for an object that need not exist. The URL is never requested."""
    with studio.translate_errors("presign a URL"):
        response = studio.send("GET", build_resolve_path(storage["project"], f"{_get_bucket_uri(storage)}/probe"))
    return httpx.URL(response.headers["location"]) if response.status_code == httpx.codes.SEE_OTHER else None
