"""Label Studio's API as its users' browsers call it."""

import math
import secrets
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import httpx

Json = Any
PAGE_SIZE = 900  # tasks; on SQLite, a thousand uploaded files cannot be listed at once
MAX_LOCKED_ATTEMPTS = 8  # SQLite answers "database is locked" to a write that collides, and a person then tries again


class Account:
    def __init__(self, url: str, token: str, email: str) -> None:
        self.url, self.token, self.email = url, token, email
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Token {token}"},
            timeout=600,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        for attempt in range(MAX_LOCKED_ATTEMPTS):
            response = self._http.request(method, path, **options)
            may_be_saved = method == "POST" and path.endswith(
                ("/annotations/", "/import")
            )  # it may have been, so no repeat
            if may_be_saved or not (response.is_server_error and "database is locked" in response.text):
                break
            time.sleep(0.05 * attempt)
        return response

    def request_json(self, method: str, path: str, body: Json = None, **params: Any) -> Json:
        response = self.send(method, path, json=body, params=params or None)
        if response.is_error:
            raise RuntimeError(f"{method} {path}: HTTP {response.status_code} {response.text[:500]}")
        return response.json() if response.content else None

    @cached_property
    def id(self) -> int:
        return int(self.request_json("GET", "/api/current-user/whoami")["id"])

    def create_personal_token(self) -> str:
        """The default kind of token, of which a person can have one at a time."""
        for old in self.request_json("GET", "/api/token/"):
            self.request_json("POST", "/api/token/blacklist/", {"refresh": old["token"]})
        return str(self.request_json("POST", "/api/token/")["token"])

    def invite_user(self, email: str) -> Account:
        with httpx.Client(base_url=self.url, timeout=60) as browser:
            browser.get("/user/signup/")
            form = {"email": email, "password": secrets.token_urlsafe(12)}
            browser.post("/user/signup/", data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
            return Account(self.url, browser.get("/api/current-user/token").json()["token"], email)

    def create_project(self, title: str, config: str, tasks: Sequence[Json] = (), **settings: Any) -> int:
        project = int(
            self.request_json("POST", "/api/projects/", {"title": title, "label_config": config, **settings})["id"]
        )
        self.add_tasks(project, tasks)
        return project

    def delete_projects(self) -> None:
        for project in self.request_json("GET", "/api/projects/", include="id", page_size=100)["results"]:
            self.request_json("DELETE", f"/api/projects/{project['id']}/")

    def add_tasks(self, project: int, tasks: Sequence[Json]) -> None:
        for start in range(0, len(tasks), 5000):
            self.request_json("POST", f"/api/projects/{project}/import", list(tasks[start : start + 5000]))

    def upload_files(self, project: int, files: dict[str, bytes]) -> None:
        """One task a file, as the Import button makes them."""
        names = list(files)
        for start in range(0, len(names), 100):  # the most that Label Studio takes at once
            batch = {name: (name, files[name]) for name in names[start : start + 100]}
            self.send("POST", f"/api/projects/{project}/import", files=batch).raise_for_status()

    def list_tasks(self, project: int, **params: Any) -> list[Json]:
        params = {"project": project, "fields": "all", "page_size": PAGE_SIZE, "resolve_uri": "false"} | params
        first = self.request_json("GET", "/api/tasks/", **params)
        later = range(2, math.ceil(first["total"] / PAGE_SIZE) + 1)
        pages = [first, *(self.request_json("GET", "/api/tasks/", page=page, **params) for page in later)]
        return [task for page in pages for task in page["tasks"]]

    def fetch_next_task(self, project: int) -> Json | None:
        """Press "Label All Tasks". None means that the annotator is told that no tasks are left."""
        response = self.send("POST", "/api/dm/actions", params={"id": "next_task", "project": project}, json={})
        return None if response.status_code == 404 else response.raise_for_status().json()

    def submit(self, task: int, result: Json, skip: bool = False) -> Json | None:
        """The annotation, or None if Label Studio's database was locked."""
        response = self.send("POST", f"/api/tasks/{task}/annotations/", json={"result": result, "was_cancelled": skip})
        return None if "database is locked" in response.text else response.raise_for_status().json()
