"""Runs the backend, with an embedded Redis and workers if REDIS_URL is unset."""

import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack

import uvicorn

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage.logs import log, start_logging
from label_triage.server.app import create_app
from label_triage.studio.client import LabelStudioClient, ServerError, UnreachableError
from label_triage.studio.projects import read_token_owner_id
from label_triage_worker.embedded_redis import EmbeddedRedis
from label_triage_worker.redis_context import RedisContext
from label_triage_worker.supervisor import SHUTDOWN_GRACE_SECONDS, create_stop_event, supervise_workers


def run_server(environment: Environment, host: str, port: int, on_started: Callable[[], None]) -> None:
    """Run until SIGTERM or Ctrl-C."""
    studio = LabelStudioClient(environment)
    start_logging()
    try:
        read_token_owner_id(studio)
    except (UnreachableError, ServerError) as error:
        # Label Studio may start later. An invalid token is a permanent error, so it propagates.
        log.warning(str(error))
    stop_event = create_stop_event()
    with ExitStack() as exit_stack:
        listener = exit_stack.enter_context(_open_listener(host, port))
        if environment.redis_url:
            embedded_redis, redis_context = None, RedisContext(environment, environment.redis_url.get_secret_value())
        else:
            embedded_redis = EmbeddedRedis(environment)
            exit_stack.callback(embedded_redis.stop)
            embedded_redis.keep_running()
            redis_context = embedded_redis.redis_context
        app = create_app(redis_context, studio)
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=int(SHUTDOWN_GRACE_SECONDS))
        )

        def run_http_server() -> None:
            try:
                server.run([listener])
            finally:
                stop_event.set()

        thread = threading.Thread(target=run_http_server)
        thread.start()
        exit_stack.callback(thread.join)
        exit_stack.callback(setattr, server, "should_exit", True)
        on_started()
        if embedded_redis:
            supervise_workers(redis_context, 1, stop_event, embedded_redis.keep_running)
        else:
            stop_event.wait()


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        raise TriageError(f"Cannot listen on {host}:{port} ({cause}): give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delay per keep-alive request
    return listener
