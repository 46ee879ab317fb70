"""A loopback HTTP server, and a proxy for Label Studio that logs requests and injects faults."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import httpx

Forward = Callable[[], httpx.Response]
RequestHandler = Callable[[Forward], httpx.Response | None]
"""Stands in for one request, which it may pass on. None closes the connection with no answer."""

DROPPED_HEADERS = ("connection", "content-length", "content-encoding", "transfer-encoding")


@dataclass
class Trap:
    """A handler for the requests that match `pattern`."""

    pattern: str  # found in "METHOD path"
    handler: RequestHandler
    skip: int = 0  # matching requests to let through first
    times: float = 1


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer

    def handle_request(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.request_log.append(f"{self.command} {self.path}")
        if (response := self.server.respond(self)) is not None:
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                if name not in DROPPED_HEADERS:
                    self.send_header(name, value)
            if "transfer-encoding" not in response.headers:  # a streamed body ends with the connection
                self.send_header("Content-Length", str(len(response.content)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else response.read())

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = do_CONNECT = handle_request


class LoopbackServer(ThreadingHTTPServer):
    """Answers each request with `respond(handler)` within a `with` block. None closes the connection instead."""

    def __init__(self, respond: Callable[[_Handler], httpx.Response | None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.url = respond, f"http://127.0.0.1:{self.server_port}"
        self.request_log: list[str] = []  # "METHOD target"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def writes(self) -> list[str]:
        return [line for line in self.request_log if not line.startswith("GET")]


class Proxy(LoopbackServer):
    """Forwards requests to `target`, except those that a trap handles."""

    def __init__(self, target: str, transport: httpx.BaseTransport | None = None) -> None:
        super().__init__(self._relay_request)
        self.traps: list[Trap] = []
        self._lock = threading.Lock()
        limits = httpx.Limits(max_keepalive_connections=0)
        self._target = httpx.Client(base_url=target, transport=transport, timeout=600, limits=limits)

    def handle_error(self, *_: object) -> None:
        """Ignore a client that has closed its connection, as injected faults make it do."""

    def _select_handler(self, line: str) -> RequestHandler:
        with self._lock:
            for trap in self.traps:
                if trap.pattern in line and trap.times > 0:
                    trap.skip -= 1
                    if trap.skip < 0:
                        trap.times -= 1
                        return trap.handler
        return lambda forward: forward()

    def _relay_request(self, request: _Handler) -> httpx.Response | None:
        forward = partial(
            self._target.request, request.command, request.path, content=request.body, headers=dict(request.headers)
        )
        return self._select_handler(f"{request.command} {request.path}")(forward)


def respond_with(status: int, detail: str = "") -> RequestHandler:
    """Return a handler that responds with `status` without forwarding the request."""
    return lambda _: httpx.Response(status, json={"detail": detail})


def drop_response(forward: Forward) -> None:
    """Forward the request, then close the connection without a response."""
    forward()


def precede_with(action: Callable[[], object]) -> RequestHandler:
    """Return a handler that calls `action` and then forwards the request."""

    def call_then_forward(forward: Forward) -> httpx.Response:
        action()
        return forward()

    return call_then_forward
