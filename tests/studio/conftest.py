from contextlib import ExitStack

import httpx
import pytest

from tests.support.proxy import LoopbackServer


@pytest.fixture
def start_server():
    """Yield a factory of servers that respond with each of `statuses`, then 200. A 302 redirects to `location`."""

    def start(*statuses, location="", body=b"{}"):
        def build_response(request):
            server.requests.append((f"{request.command} {request.path}", request.headers["authorization"]))
            server.header_log.append(str(request.headers))
            headers = {"Location": server.location, "Content-Type": "application/json"}
            content = iter([server.body])  # an iterator has no Content-Length
            return httpx.Response(server.statuses.pop(0) if server.statuses else 200, headers=headers, content=content)

        server = LoopbackServer(build_response)
        server.requests, server.header_log = [], []
        server.statuses, server.location, server.body = list(statuses), location, body
        return servers.enter_context(server)

    with ExitStack() as servers:
        yield start
