"""Label Studio projects and users."""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from label_triage.studio.client import ClientError, LabelStudioClient, NotFoundError

SEQUENTIAL = "Sequential sampling"
PAGE_SIZE = 100  # Label Studio's maximum page size for projects


@dataclass(frozen=True)
class Project:
    """The project settings that triage reads. Requesting only these fields skips Label Studio's slow count queries."""

    id: int
    title: str
    description: str
    label_config: str
    created_at: str
    expert_instruction: str
    show_instruction: bool
    maximum_annotations: int
    overlap_cohort_percentage: int
    show_overlap_first: bool
    sampling: str
    skip_queue: str
    model_version: str
    show_collab_predictions: bool


@dataclass(frozen=True)
class Member:
    """A user account in the organisation."""

    id: int
    email: str

    @property
    def is_removed(self) -> bool:
        """Whether the member was removed from the organisation. Label Studio then lists the email as "Deleted"."""
        return self.email == "Deleted"

    def matches_any(self, names: tuple[str, ...]) -> bool:
        """Return whether `names`, emails and user ids as entered by the manager, includes this member."""
        return not {str(self.id), self.email.casefold()}.isdisjoint(name.casefold() for name in names)


_FIELDS = [field.name for field in fields(Project)]


def _parse_project(raw: dict[str, Any]) -> Project:
    values: dict[str, Any] = {name: "" if raw[name] is None else raw[name] for name in _FIELDS}
    return Project(**values)


def read_project(studio: LabelStudioClient, project: int) -> Project:
    """Return the settings of `project`. A raw request, since the SDK has no `include` parameter here."""
    try:
        path = f"/api/projects/{project}/"
        response = studio.send_checked_request(
            f"show project {project}", "GET", path, params={"include": ",".join(_FIELDS)}
        )
    except NotFoundError, ClientError:
        raise NotFoundError(
            f"Label Studio has no project {project} that this token can reach: "
            "use the number after /projects/ in the project's address."
        ) from None
    return _parse_project(response.json())


def update_project(studio: LabelStudioClient, project: int, **settings: Any) -> Project:
    """Apply `settings` to `project` and return the result."""
    path = f"/api/projects/{project}/"
    return _parse_project(studio.send_checked_request(f"change project {project}", "PATCH", path, json=settings).json())


def create_project(studio: LabelStudioClient, **settings: Any) -> Project:
    """Create a project with `settings`."""
    return _parse_project(
        studio.send_checked_request("create the expert project", "POST", "/api/projects/", json=settings).json()
    )


def delete_project(studio: LabelStudioClient, project_id: int) -> None:
    """Delete the project if it exists."""
    with suppress(NotFoundError):
        studio.send_checked_request(f"delete project {project_id}", "DELETE", f"/api/projects/{project_id}/")


def read_descriptions(studio: LabelStudioClient) -> dict[int, str]:
    """Return the descriptions of all projects, by project id."""
    descriptions: dict[int, str] = {}
    page, has_next_page = 1, True
    while has_next_page:
        params = {"include": "id,description", "page": page, "page_size": PAGE_SIZE}
        listing = studio.send_checked_request("list projects", "GET", "/api/projects/", params=params).json()
        descriptions |= {raw["id"]: raw["description"] or "" for raw in listing["results"]}
        page, has_next_page = page + 1, bool(listing["next"])
    return descriptions


def read_members(studio: LabelStudioClient) -> dict[int, Member]:
    """Return the organisation's members by user id."""
    with studio.translate_errors("list its users"):
        return {user.id: Member(user.id, user.email or "") for user in studio.sdk.users.list()}


def read_token_owner_id(studio: LabelStudioClient) -> int:
    """Return the id of the user who owns the API token."""
    with studio.translate_errors("name the token's owner"):
        return int(studio.sdk.users.whoami().id)
