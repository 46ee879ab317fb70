"""The Label Studio HTTP client: authentication, retries, and translation to actionable errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx
import tenacity
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage.studio.proxies import select_proxy

MAX_ATTEMPTS = 5  # about 3 s of backoff in total; a later reconciliation retries requests that still fail


class NotFoundError(TriageError):
    """The requested resource does not exist in Label Studio."""


class ClientError(TriageError):
    """Label Studio rejected the request (HTTP 4xx)."""


class UnavailableError(TriageError):
    """Label Studio is currently unusable for any request."""


class UnreachableError(UnavailableError):
    """The connection to Label Studio failed or timed out."""


class ServerError(UnavailableError):
    """Label Studio responded with HTTP 5xx or 429."""


class _RetryTransport(httpx.HTTPTransport):
    """Retries idempotent requests. A failed POST may have taken effect, so it is retried only after HTTP 429."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        """Send `request` up to MAX_ATTEMPTS times, with exponential backoff."""
        is_idempotent = request.method != "POST" or request.url.path.endswith("/token/refresh/")

        def send() -> httpx.Response:
            response = httpx.HTTPTransport.handle_request(self, request)
            if response.is_error:
                response.read()  # releases the connection before the next attempt
            return response

        return tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda r: r.status_code == 429 or (is_idempotent and r.is_server_error))
            | tenacity.retry_if_exception_type((httpx.ReadError, httpx.RemoteProtocolError) if is_idempotent else ()),
            wait=tenacity.wait_exponential(0.1, max=2) + tenacity.wait_random(0, 0.2),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(send)


class LabelStudioClient:
    """A client for one Label Studio instance, authenticated with the operator's token."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.url = environment.url
        self.request_count = 0  # requests made through `send`
        self._proxy = select_proxy(httpx.URL(self.url))
        # Label Studio's own server stalls 40 ms on each request over a kept-alive connection.
        transport = _RetryTransport(proxy=self._proxy, limits=httpx.Limits(max_keepalive_connections=0))
        self.http = httpx.Client(transport=transport, timeout=httpx.Timeout(environment.timeout, connect=5))
        with self.translate_errors("sign in"):
            self.sdk = LabelStudio(  # type: ignore[no-untyped-call]
                base_url=self.url,
                api_key=environment.api_key.get_secret_value().strip(),
                httpx_client=self.http,
                timeout=environment.timeout,
                max_retries=0,
            )

    def send(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response:
        """Send an authenticated request, retrying once with a refreshed token on HTTP 401. Follows no redirects."""
        self.request_count += 1
        for refresh in False, True:
            headers = self.sdk.get_auth_headers(refresh=refresh)
            request = self.http.build_request(method, self.url + path, headers=headers, **options)
            response = self.http.send(request, stream=stream)
            if response.status_code != 401:
                break
        return response

    def send_checked_request(self, action: str, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request, and raise TriageError unless the response is successful and its body is JSON or empty.

        For endpoints that the SDK lacks or calls slowly. `action` completes the message "Label Studio would not …".
        """
        with self.translate_errors(action):
            response = self.send(method, path, **options)
            is_json = "json" in response.headers.get("content-type", "")
            if not response.is_success or (response.content and not is_json):
                raise ApiError(status_code=response.status_code, body=response.json() if is_json else None)
            return response

    @cached_property
    def public_url(self) -> str:
        """Label Studio's LABEL_STUDIO_HOST, which it puts into task data, or "" if that is not set.

        No API reports it, so it is read from the login page. A single sign-on gateway may hide that page; the result
        is then LABEL_TRIAGE_PUBLIC_STUDIO_URL.
        """
        with self.translate_errors("serve its login page"):
            response = self.http.get(f"{self.url}/user/login/")
            if response.status_code == 429 or response.is_server_error:
                raise ApiError(status_code=response.status_code)
        match = re.search(r'href="([^"]*)/static/images/favicon', response.text)
        return match[1] if match else self.environment.browser_url

    def get_path_prefix(self) -> str:
        """Return the sub-path under which browsers reach Label Studio, such as "/studio", or ""."""
        return urlsplit(self.public_url).path

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        """Translate SDK and network exceptions into a TriageError that states the fix. `action` names the operation."""
        try:
            yield
        except ApiError as error:
            raise self._build_error(action, error.status_code or 0, error.body) from None
        except httpx.TimeoutException:
            raise UnreachableError(
                f"Label Studio at {self.url} did not answer in time: check its load, or raise LABEL_TRIAGE_TIMEOUT."
                + self._describe_proxy()
            ) from None
        except httpx.TransportError:
            raise UnreachableError(
                f"Label Studio cannot be reached at {self.url}: start it, or correct LABEL_STUDIO_URL."
                + self._describe_proxy()
            ) from None
        except ValueError:  # the SDK parses the response to a token refresh as JSON, regardless of its content type
            raise self._build_error(action, 0, None) from None

    def _describe_proxy(self) -> str:
        """Return a sentence to append to an error that the proxy may have caused, or "" if there is no proxy."""
        if self._proxy is None:
            return ""
        proxy, host = httpx.URL(self._proxy).netloc.decode(), httpx.URL(self.url).host
        return f" Requests go through the proxy {proxy}: add {host} to NO_PROXY to connect directly."

    def _build_error(self, action: str, status: int, body: Any) -> TriageError:
        detail = _extract_detail(body)
        if status == 401 and "legacy" in detail.lower():
            return UnavailableError(
                "Label Studio has legacy tokens switched off: set LABEL_STUDIO_API_KEY to a personal access token "
                "from Account & Settings."
            )
        if status == 401:
            return UnavailableError(
                "Label Studio does not accept LABEL_STUDIO_API_KEY, which is wrong, expired or revoked: "
                "copy a new token from Account & Settings."
            )
        if status == 429 or status >= 500:
            return ServerError(
                f"Label Studio failed to {action} (HTTP {status}): see its log if this goes on."
                + self._describe_proxy()
            )
        if status < 400 or not isinstance(body, dict | list):
            return UnavailableError(
                f"{self.url} does not answer as Label Studio does: set LABEL_STUDIO_URL to the address of its "
                "home page, with no path after it and the right one of http and https." + self._describe_proxy()
            )
        if status == 404:
            return NotFoundError(f"Label Studio could not {action}: it has been deleted.")
        return ClientError(f"Label Studio would not {action}: {detail or f'HTTP {status}'}")


def _extract_detail(body: Any) -> str:
    """Return the error details in the response `body` as one line of at most 300 characters."""
    if isinstance(body, dict):
        body = body.get("validation_errors") or body.get("detail") or list(body.values())
        body = list(body.values()) if isinstance(body, dict) else body
    if isinstance(body, list):
        return " ".join(map(_extract_detail, body))[:300]
    return re.sub(r"<[^>]*>|\s+", " ", str(body or "")).strip()[:300]
