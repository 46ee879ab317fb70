"""The dashboard's routes. Pages render a stored Overview; only a download reads the project's tasks."""

import threading
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Protocol
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from fastapi.routing import APIRoute
from starlette.background import BackgroundTask

from label_triage.errors import TriageError
from label_triage.reporting.export import WRITERS
from label_triage.reporting.html import build_content_security_policy, render_template
from label_triage.reporting.schemas import Annotator, Overview
from label_triage.server import dashboard_settings
from label_triage.server.auth import SESSION_SECONDS, THROTTLE_SECONDS, Sessions, ThrottledError
from label_triage.settings import Settings
from label_triage.studio.projects import Member

PREFIX = "/dashboard"
COOKIE = "triage_session"
MAX_FORM_BYTES = 64 * 1024
STALE_OVERVIEW_SECONDS = 15  # an overview stored this soon after a change may have been computed before it


class DashboardService(Protocol):
    """The dashboard's interface to the service. Each method may block, and may raise a TriageError."""

    def list_project_ids(self) -> Sequence[int]:
        """Return the ids of the connected projects."""

    def get_overview(self, project: int) -> Overview | None:
        """Return the stored overview, or None if there is none yet."""

    def change_settings(self, project: int, changes: Mapping[str, Any]) -> Settings:
        """Store `Settings.with_changes(**changes)`, and return the result."""

    def export_labels(self, project: int, path: Path) -> None:
        """Write the current labels to `path`."""


class _ResponseError(Exception):
    """Aborts the request with `response`."""

    def __init__(self, response: Response) -> None:
        self.response = response


class _DashboardRoute(APIRoute):
    """Converts errors to pages and adds security headers, for the dashboard's routes only."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            try:
                response = await handler(request)
            except _ResponseError as error:
                response = error.response
            except TriageError as error:
                response = _render_message(request, 409, "That did not work", str(error))
            response.headers["Content-Security-Policy"] = f"{build_content_security_policy()}; frame-ancestors 'none'"
            response.headers["Cache-Control"] = "no-store"
            response.headers["X-Content-Type-Options"] = "nosniff"
            return response

        return handle_request


def _get_base_path(request: Request) -> str:
    return f"{request.scope.get('root_path', '')}{PREFIX}"


def _render_page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(
        render_template(template, home=_get_base_path(request), token=getattr(request.state, "token", None), **values),
        status,
    )


def _render_message(request: Request, status: int, heading: str, text: str, retry: bool = False) -> Response:
    return _render_page(request, "message.html", status, heading=heading, text=text, retry=retry)


def _redirect_to(request: Request, path: str = "") -> Response:
    return RedirectResponse(_get_base_path(request) + path, 303)


async def _read_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise _ResponseError(
                _render_message(request, 413, "Too long", f"A form can hold {MAX_FORM_BYTES // 1024} kB at most.")
            )
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


FormData = Annotated[dict[str, str], Depends(_read_form)]


def create_dashboard_router(
    projects: DashboardService, password: str, clock: Callable[[], float] = time.time
) -> APIRouter:
    """Return the /dashboard routes. An unauthenticated client gets only the login page, with status 401."""
    sessions = Sessions(password, clock)

    async def require_session(request: Request) -> None:
        cookie = request.cookies.get(COOKIE, "")
        if not sessions.is_valid(cookie):
            raise _ResponseError(
                _render_page(request, "login.html", 401, error=None, project=request.path_params.get("project", ""))
            )
        request.state.token = sessions.get_csrf_token(cookie)

    async def check_csrf_token(request: Request, form: FormData) -> None:
        if request.method == "POST" and not sessions.is_valid_csrf_token(
            request.cookies[COOKIE], form.get("token", "")
        ):
            raise _ResponseError(
                _render_message(request, 403, "Nothing was changed", "That form is out of date: open it again.")
            )

    router = APIRouter(prefix=PREFIX, route_class=_DashboardRoute, include_in_schema=False)
    protected_router = APIRouter(
        route_class=_DashboardRoute, dependencies=[Depends(require_session), Depends(check_csrf_token)]
    )

    @router.post("/login")
    def log_in(request: Request, form: FormData) -> Response:
        project = form.get("project", "")
        try:
            cookie = sessions.create_session(form.get("password", ""), request.client.host if request.client else "")
        except ThrottledError:
            response = _render_page(request, "login.html", 429, error="Too many tries. Wait a minute.", project=project)
            response.headers["Retry-After"] = str(THROTTLE_SECONDS)
            return response
        if cookie is None:
            return _render_page(request, "login.html", 401, error="That is not the password.", project=project)
        response = _redirect_to(request, f"/projects/{project}" if project.isascii() and project.isdigit() else "")
        # The path keeps browsers from sending the cookie to Label Studio on another port of the same host.
        is_secure = request.url.scheme == "https"
        response.set_cookie(
            COOKIE, cookie, SESSION_SECONDS, path=_get_base_path(request), secure=is_secure, httponly=True
        )
        return response

    @protected_router.post("/logout")
    def log_out(request: Request) -> Response:
        sessions.revoke_session(request.cookies[COOKIE])
        response = _redirect_to(request)
        response.delete_cookie(COOKIE, _get_base_path(request))
        return response

    pages = _Pages(projects, clock)
    for path in ("", "/login"):
        router.add_api_route(path, pages.redirect_to_start, dependencies=[Depends(require_session)])
    protected_router.add_api_route("/projects", pages.list_projects)
    protected_router.add_api_route("/projects/{project:int}", pages.show_project)
    protected_router.add_api_route("/projects/{project:int}/certificate", pages.show_certificate)
    for suffix in WRITERS:
        protected_router.add_api_route("/projects/{project:int}/labels" + suffix, pages.download_labels)
    protected_router.add_api_route("/projects/{project:int}/settings", pages.show_settings)
    protected_router.add_api_route("/projects/{project:int}/settings", pages.save_settings, methods=["POST"])
    protected_router.add_api_route("/projects/{project:int}/pause", pages.set_paused, methods=["POST"])
    protected_router.add_api_route("/projects/{project:int}/annotators/{annotator_id:int}", pages.confirm_exclusion)
    protected_router.add_api_route(
        "/projects/{project:int}/annotators/{annotator_id:int}", pages.set_excluded, methods=["POST"]
    )
    router.include_router(protected_router)
    return router


class _Pages:
    """The route handlers that require a session."""

    def __init__(self, projects: DashboardService, clock: Callable[[], float]) -> None:
        self._projects = projects
        self._clock = clock
        self._recent_changes: dict[int, tuple[float, Settings]] = {}
        self._export_lock = threading.Lock()  # an export holds a whole project in memory

    def redirect_to_start(self, request: Request) -> Response:
        """Redirect to the only project, or to the project list."""
        project_ids = self._projects.list_project_ids()
        return _redirect_to(request, f"/projects/{project_ids[0]}" if len(project_ids) == 1 else "/projects")

    def list_projects(self, request: Request) -> Response:
        """Render the project list."""
        return _render_page(
            request,
            "projects.html",
            projects={entry: self._get_current_overview(entry) for entry in self._projects.list_project_ids()},
        )

    def show_project(self, request: Request, project: int) -> Response:
        """Render the project's overview."""
        is_saved = "saved" in request.query_params
        notice = "Saved. Routes and figures will follow in a moment." if is_saved else None
        return _render_page(request, "overview.html", overview=self._require_overview(request, project), notice=notice)

    def show_certificate(self, request: Request, project: int) -> Response:
        """Render the certificate as a printable page."""
        return _render_page(request, "certificate.html", overview=self._require_overview(request, project))

    def download_labels(self, request: Request, project: int) -> Response:
        """Export the labels in the format of the URL's suffix, one export at a time."""
        self._require_overview(request, project)
        if not self._export_lock.acquire(blocking=False):
            return _render_message(
                request, 429, "One download at a time", "Another is being prepared: try again after it."
            )
        try:
            directory = TemporaryDirectory()
            path = Path(directory.name, f"labels-{project}{Path(request.url.path).suffix}")
            self._projects.export_labels(project, path)
        finally:
            self._export_lock.release()
        return FileResponse(path, filename=path.name, background=BackgroundTask(directory.cleanup))

    def show_settings(self, request: Request, project: int) -> Response:
        """Render the settings form."""
        return self._render_settings_form(request, self._require_overview(request, project), {}, None)

    def save_settings(self, request: Request, project: int, form: FormData) -> Response:
        """Apply the edited settings, or render the form again with the validation error."""
        overview = self._require_overview(request, project)
        try:
            return self._apply_changes(request, project, dashboard_settings.parse_changes(form))
        except TriageError as error:
            return self._render_settings_form(request, overview, form, str(error))

    def set_paused(self, request: Request, project: int, form: FormData) -> Response:
        """Pause or resume the project."""
        self._require_overview(request, project)
        return self._apply_changes(request, project, {"paused": form.get("paused") == "yes"})

    def confirm_exclusion(self, request: Request, project: int, annotator_id: int) -> Response:
        """Render the confirmation page for excluding an annotator."""
        overview = self._require_overview(request, project)
        return _render_page(
            request, "exclude.html", overview=overview, annotator=_require_annotator(request, overview, annotator_id)
        )

    def set_excluded(self, request: Request, project: int, annotator_id: int, form: FormData) -> Response:
        """Exclude an annotator, or revert the exclusion."""
        overview = self._require_overview(request, project)
        member = _to_member(_require_annotator(request, overview, annotator_id))
        names = [name for name in overview.settings.excluded if not member.matches_any((name,))]
        if form.get("excluded") == "yes":
            names.append(str(annotator_id))
        return self._apply_changes(request, project, {"excluded": tuple(names)})

    def _render_settings_form(
        self, request: Request, overview: Overview, submitted: Mapping[str, str], error: str | None
    ) -> Response:
        fields = dashboard_settings.build_fields(
            overview.settings, [row.class_name for row in overview.classes], submitted
        )
        return _render_page(
            request, "settings.html", 422 if error else 200, overview=overview, fields=fields, error=error
        )

    def _apply_changes(self, request: Request, project: int, changes: Mapping[str, Any]) -> Response:
        if not changes:
            return _redirect_to(request, f"/projects/{project}")
        settings = self._projects.change_settings(project, changes)
        self._recent_changes[project] = self._clock(), settings
        return _redirect_to(request, f"/projects/{project}?saved")

    def _require_overview(self, request: Request, project: int) -> Overview:
        if project not in self._projects.list_project_ids():
            raise _ResponseError(
                _render_message(request, 404, "No such project", f"Project {project} is not connected.")
            )
        overview = self._get_current_overview(project)
        if overview is None:
            text = "The first figures are being worked out. If this stays, run label-triage doctor."
            raise _ResponseError(_render_message(request, 202, f"Reading project {project}…", text, retry=True))
        return overview

    def _get_current_overview(self, project: int) -> Overview | None:
        """Return the stored overview, with any recent settings change that it does not reflect yet."""
        overview = self._projects.get_overview(project)
        if overview is None or project not in self._recent_changes:
            return overview
        changed_at, settings = self._recent_changes[project]
        has_current_settings = overview.settings.model_dump() == settings.model_dump()
        if overview.time > changed_at and (has_current_settings or overview.time > changed_at + STALE_OVERVIEW_SECONDS):
            self._recent_changes.pop(project, None)
            return overview
        annotators = [
            entry.model_copy(update={"excluded": _to_member(entry).matches_any(settings.excluded)})
            for entry in overview.annotators
        ]
        return overview.with_settings(settings).model_copy(update={"annotators": annotators})


def _to_member(annotator: Annotator) -> Member:
    return Member(annotator.id, annotator.name)


def _require_annotator(request: Request, overview: Overview, annotator_id: int) -> Annotator:
    for annotator in overview.annotators:
        if annotator.id == annotator_id:
            return annotator
    raise _ResponseError(
        _render_message(request, 404, "No such annotator", f"Nobody with the id {annotator_id} has voted here.")
    )
