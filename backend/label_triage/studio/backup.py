"""A backup of a project's state, stored in Label Studio but unaffected by edits to tasks, descriptions and views.

Each document is one of the organisation's custom labels (`/api/labels`): a JSON value under a unique title. A label
that is linked to no project is shown on no page and sent to no annotator's browser.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from label_triage.studio.client import LabelStudioClient, NotFoundError
from label_triage.studio.projects import read_descriptions

_TITLE_PATTERN = re.compile(r"label-triage backup of project (\d+): (.+)")


class Document(NamedTuple):
    """An entry of the backup's index."""

    label_id: int
    version: str  # changes with the document's value


class Backup:
    """The named JSON documents of one project."""

    def __init__(self, studio: LabelStudioClient, project_id: int) -> None:
        self._studio, self._project_id = studio, project_id

    def list_documents(self) -> dict[str, Document]:
        """Return the index, by document name."""
        documents = _list_all_documents(self._studio)
        return {name: document for project_id, name, document in documents if project_id == self._project_id}

    def read(self, document: Document) -> Any:
        """Return the document's value, or None if it is deleted, corrupt or not written yet."""
        with suppress(NotFoundError, ValueError, TypeError, zlib.error):
            label = self._studio.send_checked_request(
                "read the backup", "GET", f"/api/labels/{document.label_id}/"
            ).json()
            return json.loads(zlib.decompress(base64.b64decode(label["value"])))
        return None

    def write(self, name: str, value: Any, version: str, existing: Document | None, expert_project_id: int) -> Document:
        """Store `value` under `name`. `existing` is the index entry for `name`, if there is one."""
        label_id = existing.label_id if existing and existing.version else self._create_label(name, expert_project_id)
        body = {"description": version, "value": base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()}
        self._studio.send_checked_request("write the backup", "PATCH", f"/api/labels/{label_id}/", json=body)
        return Document(label_id, version)

    def _create_label(self, name: str, expert_project_id: int) -> int:
        """Create the label for the document `name`, unlink it from all projects, and return its id.

        Label Studio requires a project to create a label, and returns the existing label if the title is in use.
        """
        title = f"label-triage backup of project {self._project_id}: {name}"
        body = [{"title": title, "value": "empty", "project": expert_project_id, "from_name": "label-triage"}]
        label_id = int(
            self._studio.send_checked_request("create the backup", "POST", "/api/labels/", json=body).json()[0]["id"]
        )
        for link_id in self._studio.send_checked_request("read the backup", "GET", f"/api/labels/{label_id}/").json()[
            "links"
        ]:
            with suppress(NotFoundError):
                self._studio.send_checked_request("unlink the backup", "DELETE", f"/api/label_links/{link_id}/")
        return label_id


def delete_orphaned_backups(studio: LabelStudioClient) -> None:
    """Delete the documents of projects that no longer exist. Projects are listed last, so a new one is never missed."""
    documents = list(_list_all_documents(studio))
    project_ids = read_descriptions(studio) if documents else ()
    for project_id, _, document in documents:
        if project_id not in project_ids:
            with suppress(NotFoundError):
                studio.send_checked_request("delete a backup", "DELETE", f"/api/labels/{document.label_id}/")


def _list_all_documents(studio: LabelStudioClient) -> Iterator[tuple[int, str, Document]]:
    for page_number in count(1):
        params = {"include": "id,title,description", "page": page_number}
        page = studio.send_checked_request("list the backups", "GET", "/api/labels/", params=params).json()
        for label in page["results"]:
            if match := _TITLE_PATTERN.fullmatch(label["title"]):
                yield int(match[1]), match[2], Document(label["id"], label["description"] or "")
        if not page["next"]:
            return
