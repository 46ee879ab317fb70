"""The HTTP service. Only /health is open to unauthenticated clients."""

import base64
import hmac
import time
from collections import deque
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from redis.exceptions import RedisError

from label_triage.errors import TriageError
from label_triage.questions import LabelSchema
from label_triage.server import handlers, monitoring
from label_triage.server.dashboard import create_dashboard_router
from label_triage.server.project_service import ProjectService
from label_triage.studio import hooks
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.projects import Project, read_project
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.scheduler import Job, request_job

MAX_BODY_BYTES = 2 * 2**20  # the largest payload outside /predict is a labelling config
MAX_PREDICT_BODY_BYTES = 64 * 2**20  # "Retrieve predictions" sends every selected task at once
MAX_REQUESTS_PER_SECOND = 1000
MAX_UNAUTHENTICATED_PER_SECOND = 10  # unauthenticated /setup requests; each causes one request to Label Studio


def _parse_project_id(value: Any) -> Any:
    """Extract the project id from "ID.CREATED" (/setup and /predict) or from an object (webhooks)."""
    return value.get("id") if isinstance(value, dict) else str(value).partition(".")[0]


ProjectId = Annotated[int, BeforeValidator(_parse_project_id), Field(ge=0, lt=2**63)]


class SetupRequest(BaseModel):
    """The body of /setup."""

    project: str
    config: str | None = Field(default="", alias="schema")


class TaskId(BaseModel):
    """A task in the body of /predict."""

    id: int = 0


class PredictRequest(BaseModel):
    """The body of /predict."""

    project: ProjectId = 0
    tasks: list[TaskId]


class WebhookEvent(BaseModel):
    """The body of /webhook."""

    action: str
    project: ProjectId = 0


class RateLimiter:
    """A sliding-window limit of `max_requests` per second."""

    def __init__(self, max_requests: int) -> None:
        self._times: deque[float] = deque(maxlen=max_requests)

    def check_limit(self) -> None:
        """Record a request, or raise HTTP 429 if it exceeds the limit."""
        now, times = time.monotonic(), self._times
        if len(times) == times.maxlen and now - times[0] < 1:
            raise HTTPException(429, f"More than {times.maxlen} calls a second.", {"Retry-After": "1"})
        times.append(now)


async def _read_body[Body: BaseModel](request: Request, model: type[Body], max_bytes: int = MAX_BODY_BYTES) -> Body:
    size_error = HTTPException(413, f"The request is larger than {max_bytes // 2**20} MB: send fewer tasks at a time.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise size_error
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        raise HTTPException(400, f"{'.'.join(map(str, first_error['loc'])) or 'body'}: {first_error['msg']}") from None


def _has_secret(request: Request, header: str, secret: str) -> bool:
    return hmac.compare_digest(request.headers.get(header, "").encode("latin-1"), secret.encode())


def _build_basic_auth(password: str) -> str:
    return "Basic " + base64.b64encode(f"{hooks.USER}:{password}".encode()).decode()


def _build_unauthorized_error() -> HTTPException:
    return HTTPException(401, "This call needs a password.", {"WWW-Authenticate": 'Basic realm="label-triage"'})


def _require_auth(is_authenticated: bool) -> None:
    if not is_authenticated:
        raise _build_unauthorized_error()


def _authenticate_setup(studio: LabelStudioClient, setup: SetupRequest) -> Project | None:
    """Return the project if `setup` has its creation time and exact config, which only Label Studio knows."""
    with suppress(TriageError, ValueError):
        project = read_project(studio, int(_parse_project_id(setup.project)))
        expected_project = f"{project.id}.{int(datetime.fromisoformat(project.created_at).timestamp())}"
        if (setup.project, setup.config or "") == (expected_project, project.label_config):
            return project
    return None


def create_app(redis_context: RedisContext, studio: LabelStudioClient) -> FastAPI:
    """Return the application with the ML backend, monitoring and dashboard routes."""
    environment = redis_context.environment
    request_redis = RedisContext(environment, redis_context.url, handlers.REDIS_TIMEOUT_SECONDS)
    studio_authorization, webhook_secret = (
        _build_basic_auth(environment.derive_secret("backend")),
        environment.derive_secret("webhook"),
    )
    manager_authorization = _build_basic_auth(environment.dashboard_password)
    request_limiter, unauthenticated_limiter, metrics = (
        RateLimiter(MAX_REQUESTS_PER_SECOND),
        RateLimiter(MAX_UNAUTHENTICATED_PER_SECOND),
        monitoring.Metrics(request_redis),
    )
    app = FastAPI(openapi_url=None)
    app.add_middleware(monitoring.TimingMiddleware, metrics=metrics)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "UP", "model_class": hooks.TITLE}

    @app.post("/setup")
    async def handle_setup(request: Request) -> dict[str, str]:
        if _has_secret(request, "authorization", studio_authorization):
            with suppress(HTTPException, ValueError):
                project_id = int(_parse_project_id((await _read_body(request, SetupRequest)).project))
                await run_in_threadpool(handlers.request_backend_check, request_redis, project_id)
            return {"model_version": hooks.compute_signature(environment)}
        # A user may be adding the backend on the Model page. A worker verifies this with Label Studio.
        unauthenticated_limiter.check_limit()
        project = None
        with suppress(HTTPException):
            project = await run_in_threadpool(_authenticate_setup, studio, await _read_body(request, SetupRequest))
        if project is None:
            raise _build_unauthorized_error()
        with suppress(RedisError):
            await run_in_threadpool(request_job, request_redis, Job.ADOPT, project.id, 1)
        try:
            await run_in_threadpool(LabelSchema.parse, project.label_config)
        except TriageError:
            # The Model page hides response bodies, so an error response could not state its cause. An empty config is
            # guessable, so the signature is withheld until the project has a valid config.
            return {"model_version": hooks.PENDING_VERSION}
        return {"model_version": hooks.compute_signature(environment)}

    @app.post("/predict")
    async def handle_predict(request: Request) -> Response:
        _require_auth(_has_secret(request, "authorization", studio_authorization))
        request_limiter.check_limit()
        body = await _read_body(request, PredictRequest, MAX_PREDICT_BODY_BYTES)
        results = await run_in_threadpool(
            handlers.get_predictions, request_redis, body.project, [task.id for task in body.tasks]
        )
        return JSONResponse({"results": results})

    @app.post("/webhook")
    async def handle_webhook(request: Request) -> dict[str, str]:
        _require_auth(
            _has_secret(request, hooks.SECRET_HEADER, webhook_secret)
            or _has_secret(request, "authorization", studio_authorization)
        )
        request_limiter.check_limit()
        event, project_header = await _read_body(request, WebhookEvent), request.headers.get(hooks.PROJECT_HEADER, "")
        project = int(project_header) if project_header.isdecimal() and len(project_header) < 19 else event.project
        await run_in_threadpool(handlers.handle_event, request_redis, event.action, project)
        return {"status": "ok"}

    @app.get("/ready")
    def get_readiness(request: Request) -> Response:
        _require_auth(_has_secret(request, "authorization", manager_authorization))
        components = monitoring.check_readiness(request_redis, studio)
        return JSONResponse(components, 200 if all(components.values()) else 503)

    @app.get("/metrics")
    def get_metrics(request: Request) -> Response:
        _require_auth(_has_secret(request, "authorization", manager_authorization))
        return metrics.build_response()

    @app.get("/")
    async def redirect_to_dashboard() -> Response:
        return RedirectResponse("dashboard")

    app.include_router(create_dashboard_router(ProjectService(redis_context, studio), environment.dashboard_password))
    return app
