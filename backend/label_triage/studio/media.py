"""Fetching task media. Task data is untrusted, so it must not give access to local files, private hosts or tokens."""

import ipaddress
import re
import socket
import ssl
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from urllib.parse import quote, unquote

import httpx
from label_studio_sdk.core.api_error import ApiError

from label_triage.errors import TriageError
from label_triage.studio.client import LabelStudioClient, UnavailableError
from label_triage.studio.proxies import select_proxy
from label_triage.studio.storages import build_resolve_path, read_task_data_login

MAX_BYTES = 100 * 2**20
MAX_SECONDS = 60
MAX_REDIRECTS = 5
# A file that Label Studio serves. `root` is empty, a sub-path or a base URL, depending on LABEL_STUDIO_HOST.
STUDIO_FILE = re.compile(
    r"(?P<root>[^?#]*?)"
    r"(?:(?P<path>/data/upload/.+|/data/local-files/?\?.+)|/storage-data/uploaded/\?filepath=(?P<key>upload/[^&#]+).*)"
)
CLOUD_SCHEMES = ("s3", "gs", "azure-blob")


class MediaFetcher:
    """The `Fetch` implementation for one project."""

    def __init__(self, studio: LabelStudioClient, project: int) -> None:
        self._studio = studio
        self._project = project
        self.outage: UnavailableError | None = None  # set if Label Studio itself failed, which is not a task error
        self._allowed_hosts = [
            host.strip().lower() for host in studio.environment.media_hosts.split(",") if host.strip()
        ]
        self._clients: dict[str | None, httpx.Client] = {}  # by proxy URL

    def __call__(self, address: str) -> bytes:
        """Return the content of the media at `address`, or raise TriageError."""
        address = address.strip()
        scheme = address.partition(":")[0].lower()
        try:
            if scheme == "data":
                return _decode_data_url(address)
            if scheme in CLOUD_SCHEMES:
                return self._fetch_from_studio(build_resolve_path(self._project, address), "source storage")
            if path := self._find_studio_path(address):
                return self._fetch_from_studio(path, "local storage" if "local-files" in path else "upload")
            if scheme in ("http", "https") and not address.startswith(self._studio.url + "/"):
                return self._fetch_from_web(httpx.URL(address), trusted=False)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise TriageError(f"The media download failed ({type(error).__name__}).") from None
        raise TriageError(
            "Unsupported media URL: expected http, https, data, s3, gs, azure-blob or a Label Studio file path."
        )

    def _find_studio_path(self, address: str) -> str | None:
        """Return the path under LABEL_STUDIO_URL of the file at `address`, or None if it is not Label Studio's.

        Uploads in cloud storage are read from /data/upload/, since /storage-data/ by default has a body only
        behind Label Studio's nginx.
        """
        if address.startswith("upload/"):
            path, root = f"/data/{quote(address)}", ""
        elif match := STUDIO_FILE.fullmatch(address):
            path, root = match["path"] or f"/data/{quote(unquote(match['key']))}", match["root"]
        else:
            return None
        if ".." in unquote(re.split("[?#]", path)[0]).split("/"):
            return None
        if root in ("", self._studio.url, self._studio.environment.browser_url):
            return path
        with self._track_outage():
            return path if root in (self._studio.public_url, self._studio.get_path_prefix()) else None

    @contextmanager
    def _track_outage(self) -> Iterator[None]:
        """Record a failure of Label Studio in `outage`, and fail at once if one is already recorded."""
        if self.outage:
            raise self.outage
        try:
            yield
        except UnavailableError as error:
            self.outage = error
            raise

    @cached_property
    def _login(self) -> tuple[str, str] | None:
        with self._track_outage():
            return read_task_data_login(self._studio, self._project)

    def _fetch_from_studio(self, path: str, storage_kind: str) -> bytes:
        with self._track_outage(), self._studio.translate_errors("serve a file"):
            response = self._studio.send("GET", path, stream=True)
            if response.status_code in (401, 429, 502, 503, 504):
                raise ApiError(status_code=response.status_code)
        with closing(response):
            if response.has_redirect_location:  # a presigned URL of a storage that the manager configured
                return self._fetch_from_web(response.url.join(response.headers["location"]), trusted=True)
            if not response.is_success:
                raise TriageError(
                    f"Label Studio returned HTTP {response.status_code} for the media file: "
                    f"check that the project's {storage_kind} contains it."
                )
            return _read_body(response)

    def _fetch_from_web(self, url: httpx.URL, trusted: bool) -> bytes:
        task_url = None if trusted else url
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send_request(url, trusted)
            # Credentials are sent only to the origin in the task data, and only in response to its challenge.
            if response.status_code == httpx.codes.UNAUTHORIZED and task_url and _is_same_origin(task_url, url):
                response.close()
                if self._login:
                    response = self._send_request(url, trusted, self._login)
            with closing(response):
                if response.is_success:
                    return _read_body(response)
                if not response.has_redirect_location:
                    raise TriageError(f"{url.host} returned HTTP {response.status_code} for the media file.")
                url, trusted = url.join(response.headers["location"]), False
        raise TriageError(f"The media URL exceeds the limit of {MAX_REDIRECTS} redirects.")

    def _send_request(self, url: httpx.URL, trusted: bool, login: tuple[str, str] | None = None) -> httpx.Response:
        """GET `url`, after the private-address check unless it is `trusted`. The caller closes the response."""
        target, extensions = url, {}
        if proxy := select_proxy(url):
            if not trusted:
                self._check_proxied_host(url)
        elif not trusted:
            # Connect to the validated IP address, so that a second DNS lookup cannot return a different one.
            target = url.copy_with(host=self._resolve_allowed_address(url))
            extensions = {"sni_hostname": url.raw_host.decode()}
        client = self._get_client(proxy)
        request = client.build_request("GET", target, headers={"Host": url.netloc.decode()}, extensions=extensions)
        response = client.send(request, auth=login, stream=True)
        client.cookies.clear()
        return response

    def _get_client(self, proxy: str | None) -> httpx.Client:
        # A separate client, so that no Label Studio token or cookie can leak. Connections are made by IP
        # address, so keep-alive could reuse one for a second host name whose certificate was never verified.
        if proxy not in self._clients:
            self._clients[proxy] = httpx.Client(
                proxy=proxy,
                verify=ssl.create_default_context(),
                trust_env=False,
                timeout=httpx.Timeout(20, connect=5),
                limits=httpx.Limits(max_keepalive_connections=0),
                headers={"User-Agent": "label-triage", "Accept-Encoding": "identity"},
            )
        return self._clients[proxy]

    def _resolve_allowed_address(self, url: httpx.URL) -> str:
        address = _resolve_host(url)[0]
        self._check_address(url, address)
        return address

    def _check_address(self, url: httpx.URL, address: str) -> None:
        if not (is_public(address) or self._is_allowed(url.host, _get_port(url), address)):
            raise TriageError(f"The media is on the private host {url.host}: add it to LABEL_TRIAGE_MEDIA_HOSTS.")

    def _check_proxied_host(self, url: httpx.URL) -> None:
        """Raise unless the proxy can be given `url`, whose host name it resolves again.

        With HTTPS, certificate verification prevents DNS rebinding. Plain HTTP has no such protection.
        """
        if url.host in self._allowed_hosts or f"{url.host}:{_get_port(url)}" in self._allowed_hosts:
            return
        try:
            addresses = _resolve_host(url)
        except socket.gaierror:
            addresses = []
        for address in addresses:
            self._check_address(url, address)
        if not addresses or (url.scheme != "https" and addresses != [url.host]):
            raise TriageError(
                f"The media is on {url.host}, which the proxy might resolve to a private address: "
                "add that host to LABEL_TRIAGE_MEDIA_HOSTS or NO_PROXY."
            )

    def _is_allowed(self, host: str, port: int, address: str) -> bool:
        return any(
            ipaddress.ip_address(address) in ipaddress.ip_network(entry, strict=False)
            if "/" in entry
            else entry in (host, f"{host}:{port}")
            for entry in self._allowed_hosts
        )


def is_public(address: str) -> bool:
    """Return whether the IP `address` is public. For an IPv6 address that embeds an IPv4 one, the latter is tested."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(ip) % 2**32) if ip in ipaddress.ip_network("64:ff9b::/96") else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


def _get_port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _resolve_host(url: httpx.URL) -> list[str]:
    """Return the IP addresses of the host of `url`, IPv4 first."""
    records = sorted(socket.getaddrinfo(url.raw_host, _get_port(url), type=socket.SOCK_STREAM))
    return [str(record[4][0]) for record in records]


def _is_same_origin(first: httpx.URL, second: httpx.URL) -> bool:
    """Return whether `second` has the origin of `first`, or that origin upgraded to HTTPS."""
    return first.netloc == second.netloc and second.scheme in (first.scheme, "https")


def _decode_data_url(address: str) -> bytes:
    if len(address) > MAX_BYTES:
        raise _build_size_error()
    with urllib.request.urlopen(address) as file:
        return bytes(file.read())


def _read_body(response: httpx.Response) -> bytes:
    if int(response.headers.get("content-length", 0)) > MAX_BYTES:
        raise _build_size_error()
    body, deadline = bytearray(), time.monotonic() + MAX_SECONDS
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise _build_size_error()
        if time.monotonic() > deadline:
            raise TriageError(f"The media download timed out after {MAX_SECONDS} s.")
    return bytes(body)


def _build_size_error() -> TriageError:
    return TriageError(f"The media file is larger than {MAX_BYTES // 2**20} MB.")
