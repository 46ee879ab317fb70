"""Which server receives each request and which credentials, against mocks on loopback and a mock DNS resolver."""

import ipaddress
import json
import socket

import pytest

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher

TOKEN = "secret" * 6
PUBLIC_IP = "1.2.3.4"  # sent only to the mock proxy, which forwards nothing
DNS_RECORDS = {"localhost": "127.0.0.1", "alias.test": "127.0.0.1", "public.test": PUBLIC_IP, "lan.test": "10.0.0.1"}


@pytest.fixture(autouse=True)
def isolate_network(monkeypatch):
    """Resolve names from DNS_RECORDS, and fail the test before any connection that is not to 127.0.0.1."""
    create_connection = socket.create_connection

    def resolve_host(host, port, *_, **__):
        host = host.decode() if isinstance(host, bytes) else host
        try:
            address = str(ipaddress.ip_address(DNS_RECORDS.get(host, host)))
        except ValueError:
            raise socket.gaierror from None
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))]

    def connect_to_loopback(address, *arguments, **options):
        assert resolve_host(*address)[0][4][0] == "127.0.0.1"
        return create_connection(address, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(socket, "create_connection", connect_to_loopback)


@pytest.fixture
def proxy(start_server, monkeypatch):
    server = start_server()
    for name in "http_proxy", "https_proxy", "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    for name in "HTTP_PROXY", "HTTPS_PROXY":
        monkeypatch.setenv(name, server.url)
    return server


def build_studio(url, media_hosts=""):
    return LabelStudioClient(Environment(LABEL_STUDIO_URL=url, LABEL_STUDIO_API_KEY=TOKEN, media_hosts=media_hosts))


def test_label_studio_is_reached_through_the_proxy_and_only_get_is_retried(proxy):
    studio = build_studio("http://studio.test:8080")
    proxy.statuses = [503, 200, 503]
    assert studio.send_checked_request("list projects", "GET", "/api/projects/").json() == {}
    with pytest.raises(TriageError, match=r"add studio\.test to NO_PROXY"):
        studio.send_checked_request("create a project", "POST", "/api/projects/")
    expected = [f"{method} http://studio.test:8080/api/projects/" for method in ("GET", "GET", "POST")]
    assert [line for line, _ in proxy.requests] == expected


def test_https_is_tunnelled_without_the_token(proxy):
    proxy.statuses = [403, 403]
    studio = build_studio("https://studio.test")
    with pytest.raises(TriageError, match="through the proxy"):
        studio.send_checked_request("list projects", "GET", "/api/projects/")
    with pytest.raises(TriageError, match="ProxyError"):
        MediaFetcher(studio, 7)("https://public.test/a.png")
    assert proxy.requests == [("CONNECT studio.test:443", None), ("CONNECT public.test:443", None)]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "alias.test"])
def test_a_loopback_label_studio_is_never_proxied(proxy, start_server, host):
    server = start_server()
    build_studio(f"http://{host}:{server.server_port}").send_checked_request("list projects", "GET", "/api/projects/")
    assert server.requests == [("GET /api/projects/", f"Token {TOKEN}")] and not proxy.requests


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_proxied"),
    [
        ("other.test", "lan.test", True),
        ("other.test, .test", "lan.test", False),
        ("*", "lan.test", False),
        ("10.0.0.0/8", "10.0.0.1", False),
        ("10.1.0.0/16", "10.0.0.1", True),
    ],
)
def test_no_proxy_selects_a_direct_connection(proxy, monkeypatch, no_proxy, host, is_proxied):
    def refuse_connection(address, *_, **__):
        connected_hosts.append(address[0])
        raise ConnectionRefusedError

    connected_hosts = []
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.setattr(socket, "create_connection", refuse_connection)
    with pytest.raises(TriageError, match="cannot be reached"):
        build_studio(f"http://{host}").send_checked_request("list projects", "GET", "/api/projects/")
    assert connected_hosts == ["127.0.0.1" if is_proxied else host]


def test_an_unsupported_proxy_is_reported_without_its_password(proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://user:hunter2@127.0.0.1:1")
    with pytest.raises(TriageError, match="correct HTTP_PROXY") as raised:
        build_studio("http://studio.test")
    assert "hunter2" not in str(raised.value)


def test_proxied_media_keeps_the_private_address_guard(proxy):
    fetch_media = MediaFetcher(build_studio("http://studio.test", media_hosts="listed.test"), 7)
    for root in "http://10.0.0.1", "https://lan.test", "https://unresolved.test", "http://public.test":
        with pytest.raises(TriageError, match="LABEL_TRIAGE_MEDIA_HOSTS"):
            fetch_media(f"{root}/a.png")
    assert not proxy.requests
    urls = [f"http://{PUBLIC_IP}/a.png", "http://listed.test/a.png"]
    assert list(map(fetch_media, urls)) == [b"{}"] * 2
    proxy.statuses, proxy.location = [302], "http://lan.test/a.png"
    with pytest.raises(TriageError, match="private host"):
        fetch_media(urls[1])
    assert proxy.requests == [(f"GET {url}", None) for url in (*urls, urls[1])]


def test_task_data_login_answers_only_a_challenge_from_the_tasks_own_origin(start_server):
    studio = start_server(body=json.dumps({"task_data_login": "a", "task_data_password": "b"}).encode())
    other = start_server(401)
    origin = start_server(200, 401, 302, location=other.url)
    fetch_media = MediaFetcher(build_studio(studio.url, media_hosts="127.0.0.0/8"), 7)
    assert fetch_media(origin.url) == b"{}"
    with pytest.raises(TriageError, match="HTTP 401"):
        fetch_media(origin.url)
    assert [authorization for _, authorization in origin.requests] == [None, None, "Basic YTpi"]
    assert other.requests == [("GET /", None)]


def test_label_studio_host_is_mapped_to_label_studio_url_for_files_only(start_server):
    public, unrelated = start_server(), start_server()
    studio = start_server(body=f'<link href="{public.url}/ls/static/images/favicon.ico"/>'.encode())
    fetch_media = MediaFetcher(build_studio(studio.url, media_hosts=f"127.0.0.1:{unrelated.server_port}"), 7)
    fetch_media(f"{public.url}/ls/data/upload/7/a.png")
    fetch_media(f"{unrelated.url}/data/upload/7/a.png")
    for address in (
        f"{public.url}/ls/api/users",
        "/ls/data/upload/../../api/users",
        "/data/upload/../../api/users#/../../data/upload/a.png",
        "upload/../../api/users",
        "/storage-data/uploaded/?filepath=upload/%2e%2e/%2e%2e/api/users",
        "/other/data/upload/7/a.png",
    ):
        with pytest.raises(TriageError):
            fetch_media(address)
    assert studio.requests == [("GET /user/login/", None), ("GET /data/upload/7/a.png", f"Token {TOKEN}")]
    assert unrelated.requests == [("GET /data/upload/7/a.png", None)] and not public.requests
