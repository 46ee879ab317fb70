"""Restrictions on the media URLs that the worker fetches, tested against mocks on loopback."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage.studio import media
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher, is_public

TOKEN = "secret" * 6


def build_fetcher(studio, media_hosts=""):
    return MediaFetcher(
        LabelStudioClient(
            Environment(LABEL_STUDIO_URL=studio.url, LABEL_STUDIO_API_KEY=TOKEN, media_hosts=media_hosts)
        ),
        7,
    )


def test_a_private_host_is_requested_only_if_allowlisted_and_never_with_the_token(start_server):
    studio, private = start_server(), start_server()
    for address in private.url, f"http://localhost:{private.server_port}", f"http://2130706433:{private.server_port}":
        with pytest.raises(TriageError, match="LABEL_TRIAGE_MEDIA_HOSTS"):
            build_fetcher(studio)(f"{address}/a.png")
    assert not private.requests
    for listed in private.url.removeprefix("http://"), "127.0.0.0/8":
        assert build_fetcher(studio, listed)(f"{private.url}/a.png") == b"{}"
    assert len(private.requests) == 2 and TOKEN not in str(private.header_log)


def test_a_redirect_to_an_unlisted_host_or_a_local_file_is_rejected(start_server, tmp_path):
    studio, listed, private = start_server(), start_server(), start_server()
    (tmp_path / "a.png").write_bytes(b"local")
    fetch_media = build_fetcher(studio, listed.url.removeprefix("http://"))
    for target in f"{private.url}/a.png", f"{studio.url}/api/users", (tmp_path / "a.png").as_uri():
        listed.statuses, listed.location = [302], target
        with pytest.raises(TriageError):
            fetch_media(listed.url)
    assert not private.requests and not studio.requests
    listed.statuses, listed.location = [302] * (media.MAX_REDIRECTS + 1), listed.url
    with pytest.raises(TriageError, match="redirects"):
        fetch_media(listed.url)


def test_only_media_paths_are_requested_from_label_studio(start_server, tmp_path):
    studio = start_server()
    (tmp_path / "a.png").write_bytes(b"local")
    non_media_paths = ["/api/users", "/data/upload/../../api/users", "/data/upload/%2e%2e/%2e%2e/api/users"]
    for address in [
        *non_media_paths,
        f"{studio.url}/api/users",
        str(tmp_path / "a.png"),
        (tmp_path / "a.png").as_uri(),
    ]:
        with pytest.raises(TriageError, match="Unsupported media URL"):
            build_fetcher(studio)(address)
    assert not studio.requests
    assert build_fetcher(studio)("/data/upload/7/a.png") == b"{}" and TOKEN in studio.requests[0][1]


def test_a_bucket_receives_the_signed_url_without_the_token(start_server):
    bucket = start_server()
    studio, address = start_server(302, location=f"{bucket.url}/dog.jpg?signature=1"), "s3://pets/Dog (8).jpg"
    assert build_fetcher(studio)(address) == b"{}"
    assert base64.urlsafe_b64decode(studio.requests[0][0].partition("fileuri=")[2]).decode() == address
    assert bucket.requests[0][0] == "GET /dog.jpg?signature=1" and TOKEN not in str(bucket.header_log)


def test_a_file_over_the_size_limit_is_rejected(start_server, monkeypatch):
    monkeypatch.setattr(media, "MAX_BYTES", 2**20)
    studio = start_server(body=b"x" * 2**20)
    fetch_media = build_fetcher(studio)
    assert len(fetch_media("/data/upload/7/a.png")) == 2**20
    studio.body += b"x"
    for address in "/data/upload/7/a.png", "data:," + "x" * 2**20:
        with pytest.raises(TriageError, match="larger than 1 MB"):
            fetch_media(address)


@given(
    st.one_of(*(st.ip_addresses(network=n) for n in ("10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "100.64.0.0/10")))
)
def test_a_private_address_is_not_public_in_any_notation(address):
    hextets = f"{int(address) >> 16:x}:{int(address) & 0xFFFF:x}"
    assert not any(map(is_public, [str(address), f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{hextets}::1"]))
    assert is_public("1.2.3.4")
