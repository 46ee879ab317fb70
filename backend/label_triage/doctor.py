"""Connectivity and configuration checks for a deployment."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Literal, NamedTuple

import httpx

from label_triage.controller import connector, project_config
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.diagnostics import find_problems
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import ServiceStatus
from label_triage.environment import Environment, read_environment
from label_triage.errors import TriageError
from label_triage.llm.prompt import PromptBuilder
from label_triage.llm.status import MISSING_URL_MESSAGE
from label_triage.questions import LabelSchema
from label_triage.server.handlers import LAST_SETTINGS_EVENT_KEY
from label_triage.studio import hooks
from label_triage.studio.client import ClientError, LabelStudioClient
from label_triage.studio.connection import NotConnectedError
from label_triage.studio.media import MediaFetcher
from label_triage.studio.projects import read_members, read_project, read_token_owner_id, update_project
from label_triage_worker.redis_context import RedisContext, find_redis_context
from label_triage_worker.scheduler import list_worker_hosts
from label_triage_worker.state_loader import read_state

MEDIA_SAMPLE_SIZE = 5
WEBHOOK_TIMEOUT_SECONDS = 3.0


class Finding(NamedTuple):
    """The result of one check."""

    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str


def _run_check(subject: str, check: Callable[[], str]) -> Finding:
    """Run `check`, which returns a description or raises a TriageError that states the fix."""
    try:
        return Finding("ok", subject, check())
    except TriageError as error:
        return Finding("FAIL", subject, str(error))


def run_checks(project: int | None) -> Iterator[Finding]:
    """Yield the findings for the deployment, and for `project` if it is not None."""
    try:
        environment = read_environment()
        studio = LabelStudioClient(environment)
    except TriageError as error:
        yield Finding("FAIL", "Environment", str(error))
        return
    yield (token_finding := _run_check("Label Studio and token", lambda: _check_token(studio)))
    redis_context = find_redis_context(environment, timeout=3)
    yield (redis_finding := _run_check("Redis", lambda: _check_redis(environment, redis_context)))
    if redis_context and redis_finding.verdict == "ok":
        yield _run_check("Workers", lambda: _check_workers(redis_context))
    loaded_state = None
    if project is not None and token_finding.verdict == "ok":
        try:
            loaded_state = read_state(studio, project, lambda _: None)
        except NotConnectedError as error:
            yield Finding("FAIL", "Project", _describe_pending_connection(studio, project) or str(error))
        except TriageError as error:
            yield Finding("FAIL", "Project", str(error))
    connection = loaded_state[0].connection if loaded_state else None
    url = (connection and connection.backend_url) or environment.backend_url or environment.local_backend_url
    yield _run_check("Backend, from here", lambda: _check_backend_health(environment, url))
    state = loaded_state[0] if loaded_state else None
    if environment.llm_url or (state and state.settings.llm):
        yield _run_check("LLM", lambda: _check_llm(environment, state))
    if environment.llm_url and redis_context and redis_finding.verdict == "ok":
        yield _run_check("LLM worker", lambda: _check_labelers(redis_context))
    if loaded_state:
        yield from _run_project_checks(
            studio, redis_context if redis_finding.verdict == "ok" else None, url, *loaded_state
        )


def _describe_pending_connection(studio: LabelStudioClient, project: int) -> str | None:
    """Return why the project is not connected although the backend is on its Model page, if that is the case."""
    try:
        if hooks.read_models(studio, project).has_pending_backend:
            LabelSchema.parse(read_project(studio, project).label_config)
    except TriageError as error:
        return f"{error} The service connects the project once its labelling config is usable."
    return None


def _run_project_checks(
    studio: LabelStudioClient,
    redis_context: RedisContext | None,
    url: str,
    state: ProjectState,
    service_status: ServiceStatus,
) -> Iterator[Finding]:
    connection, counters = state.connection, ProjectCounters(state)
    yield _run_check("Project", lambda: _check_project_settings(state))
    yield _run_check("Backend, from Label Studio", lambda: _check_backend_registration(studio, state, url))
    for name, project in ("project", connection.project), ("expert project", connection.expert_project):
        yield _run_check(f"Webhook of the {name}", lambda: _check_webhook(studio, redis_context, state, project))  # noqa: B023
        yield _run_check(f"Media in the {name}", lambda: _check_media(studio, state, project))  # noqa: B023
    yield _run_check("Team", lambda: _check_annotators(state, counters))
    messages = find_problems(state, counters, time.time()) + list(
        service_status.training.notes if service_status.training else ()
    )
    # The checks above already report these problems as failures.
    reported_prefixes = "Webhooks", hooks.describe_deleted_backend(connection.project)
    yield from (
        Finding("note", "Project", message) for message in messages if not message.startswith(reported_prefixes)
    )
    if service_status.failure:
        elapsed_minutes = (time.time() - service_status.failure.time) / 60
        yield Finding("note", f"Last error, {elapsed_minutes:.0f} minutes ago", service_status.failure.message)


def _check_token(studio: LabelStudioClient) -> str:
    owner = read_members(studio)[read_token_owner_id(studio)]
    is_legacy = studio.sdk.get_auth_headers()["Authorization"].startswith("Token")
    return f"{studio.url} takes the {'legacy' if is_legacy else 'personal access'} token of {owner.email}."


def _check_redis(environment: Environment, redis_context: RedisContext | None) -> str:
    if redis_context and redis_context.is_reachable():
        return "It answers."
    if environment.redis_url:
        raise TriageError("The Redis in REDIS_URL does not answer: start it, or correct its address and password.")
    raise TriageError(
        "None is running for this LABEL_STUDIO_URL: start `label-triage serve`, or set REDIS_URL as the service has it."
    )


def _check_workers(redis_context: RedisContext) -> str:
    router_count, trainer_count = (
        len(list_worker_hosts(redis_context, "votes")),
        len(list_worker_hosts(redis_context, "train")),
    )
    if not (router_count and trainer_count):
        raise TriageError(
            "None is at work: start `label-triage worker` with this REDIS_URL and exactly this LABEL_STUDIO_URL."
        )
    return f"{router_count} routing, {trainer_count} training."


def _check_llm(environment: Environment, state: ProjectState | None) -> str:
    """Request only the list of models, which costs nothing and sends no task."""
    if not environment.llm_url:
        raise TriageError(MISSING_URL_MESSAGE)
    from label_triage.llm.endpoint import Endpoint

    model = state.settings.llm if state else None
    if state and model:
        PromptBuilder(state.context.project.label_config, "", state.schema)
    with closing(Endpoint(environment)) as endpoint:
        names = endpoint.list_models()
    if names is None:
        raise TriageError("The endpoint has no /models: check LABEL_TRIAGE_LLM_URL, which usually ends in /v1.")
    # Not a failure, since some servers accept any name, and others have aliases.
    is_unlisted = model and model not in names and f"{model}:latest" not in names
    return f"The endpoint answers, and lists {len(names):,} models" + (f", but not {model!r}." if is_unlisted else ".")


def _check_labelers(redis_context: RedisContext) -> str:
    if not (labeler_count := len(list_worker_hosts(redis_context, "llm"))):
        raise TriageError("None is running: restart the workers with LABEL_TRIAGE_LLM_URL set.")
    return f"{labeler_count} running."


def _check_backend_health(environment: Environment, url: str) -> str:
    """Request only /health: `url` may come from a project's settings, so no secret is sent to it."""
    for candidate_url in dict.fromkeys([url, environment.local_backend_url]):
        with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, AttributeError):
            if httpx.get(f"{candidate_url}/health", timeout=3, trust_env=False).json().get("status") == "UP":
                return f"It answers at {candidate_url}."
    raise TriageError(f"Nothing answers at {url}: start `label-triage serve`, or set LABEL_TRIAGE_BACKEND_URL.")


def _check_project_settings(state: ProjectState) -> str:
    if changes := project_config.compute_project_changes(state.context):
        raise TriageError(
            f"Its {', '.join(changes)} has been changed: run `label-triage sync {state.connection.project}`."
        )
    return f"It is connected, with {len(state.tasks):,} tasks. " + " ".join(state.schema.describe_questions())


def _check_backend_registration(studio: LabelStudioClient, state: ProjectState, url: str) -> str:
    connect_hint = f"`label-triage connect {state.connection.project} --backend-url URL`"
    backend = connector.find_own_backend(studio, state.connection.project, url, state.connection.backend)
    if backend is None and state.connection.backend_url:
        raise TriageError(hooks.describe_deleted_backend(state.connection.project))
    if backend is None:
        raise TriageError(
            f"It is not on the project's Model page: run {connect_hint}. If it has a private address such as "
            f"localhost, first {connector.PRIVATE_ADDRESS_FIX}."
        )
    if backend.state == "DI":
        raise TriageError(
            f"Label Studio cannot reach {backend.url}. In a container, localhost is the container itself: run "
            f"`label-triage serve --host 0.0.0.0`, then {connect_hint} with the address as Label Studio sees it."
        )
    model_version = backend.model_version or ""
    if backend.state != "CO" or (
        model_version.startswith(hooks.TITLE) and model_version != hooks.compute_signature(studio.environment)
    ):
        raise TriageError(
            f"The service at {backend.url} has another LABEL_STUDIO_API_KEY: give both the same, "
            f"and run {connect_hint}."
        )
    return f"It reaches {backend.url}."


def _check_webhook(
    studio: LabelStudioClient, redis_context: RedisContext | None, state: ProjectState, project: int
) -> str:
    connection, secret = state.connection, studio.environment.derive_secret("webhook")
    connect_hint = f"run `label-triage connect {connection.project}`"
    webhooks = [hook for hook in hooks.read_webhooks(studio, project, connection.backend_url) if hook.is_active]
    if not webhooks:
        raise TriageError(
            "There is none, so only the timer notices votes. Label Studio takes none for a host name without a dot "
            f"(use one like backend.internal), nor for a private address unless you {connector.PRIVATE_ADDRESS_FIX}. "
            f"Then {connect_hint}."
        )
    if (webhooks[0].headers or {}).get(hooks.SECRET_HEADER) != secret:
        raise TriageError(
            f"Its secret is not that of this LABEL_STUDIO_API_KEY: with the service's key, {connect_hint}."
        )
    if redis_context is None:
        return "It is set; without Redis, its delivery cannot be tested."
    store, deadline = redis_context.get_store(connection.project), time.monotonic() + WEBHOOK_TIMEOUT_SECONDS
    previous_event = store.get(LAST_SETTINGS_EVENT_KEY)
    with suppress(ClientError):
        update_project(studio, project, show_instruction=read_project(studio, project).show_instruction)
    while store.get(LAST_SETTINGS_EVENT_KEY) == previous_event:
        if time.monotonic() > deadline:
            raise TriageError(
                f"A test event did not reach {webhooks[0].url}: check that the service runs on this Redis. "
                f"If its address is private, {connector.PRIVATE_ADDRESS_FIX}."
            )
        time.sleep(0.1)
    return "A test event arrived."


def _check_media(studio: LabelStudioClient, state: ProjectState, project: int) -> str:
    """Fetch sample files. Expert tasks reuse the source URLs, so this also works for an empty expert project."""
    tasks = list(state.tasks.values())
    sampled_tasks = tasks[:: max(len(tasks) // MEDIA_SAMPLE_SIZE, 1)]
    urls = (
        (task.id, content.url)
        for task in sampled_tasks
        for content in state.schema.extract_contents(task.data)
        if content.url
    )
    fetch_media, loaded_count = MediaFetcher(studio, project), 0
    for task_id, url in islice(urls, MEDIA_SAMPLE_SIZE):
        try:
            fetch_media(url)
        except TriageError as error:
            raise TriageError(f"Task {task_id}: {error}.") from None
        loaded_count += 1
    return f"{loaded_count} sample files load." if loaded_count else "The tasks have no files."


def _check_annotators(state: ProjectState, counters: ProjectCounters) -> str:
    annotator_count, connection = len(counters.annotator_ids), state.connection
    seed_vote_count = connection.seed.votes if connection.seed else 1
    if counters.awaited_ids and not annotator_count:
        raise TriageError("Every member is an expert, excluded or removed: invite an annotator.")
    return f"{annotator_count} annotators, for {seed_vote_count} votes on each seed task."
