"""Media on a Label Studio that has LABEL_STUDIO_HOST set to a sub-path and keeps its uploads in an S3 server."""

import base64
import socket
from datetime import timedelta
from urllib.parse import urljoin

import httpx
import pytest

from label_triage.environment import read_environment
from label_triage.errors import TriageError
from label_triage.studio import storages
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher
from tests.features.samples import make_image
from tests.support import servers
from tests.support.live_project import build_result, invoke_cli
from tests.support.proxy import LoopbackServer

pytestmark = pytest.mark.studio

CONFIG = """<View><Image name="image" value="$image"/>
<Choices name="pet" toName="image"><Choice value="Cat"/><Choice value="Dog"/></Choices></View>"""
IMAGE = make_image("grey", (32, 32))
PREFIX = "/studio"
SECRET_KEYS = {"uploads": "uploads-secret", "reader": "first-secret"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = servers.S3Server(tmp_path_factory.mktemp("s3") / "buckets", SECRET_KEYS)
    for bucket in "uploads", "pets":
        (server.directory / bucket).mkdir()
    (server.directory / "pets/dog.png").write_bytes(IMAGE)
    with server:
        yield server


@pytest.fixture(scope="module")
def label_studio(tmp_path_factory, s3):
    """Label Studio behind a gateway that, like its nginx, strips the sub-path and follows X-Accel-Redirect."""

    def forward_request(handler):
        path = httpx.URL(handler.path).raw_path.decode()  # as a forward proxy, it is sent an absolute URL
        if not path.startswith(PREFIX + "/"):
            return httpx.Response(404)
        url = server.url + path.removeprefix(PREFIX)
        response = client.request(handler.command, url, content=handler.body, headers=dict(handler.headers))
        client.cookies.clear()
        if location := response.headers.get("x-accel-redirect"):
            return client.get(location.replace("/file_download/http/", "http://"))
        return response

    limits = httpx.Limits(max_keepalive_connections=0)
    with (
        httpx.Client(timeout=120, limits=limits, trust_env=False) as client,
        LoopbackServer(forward_request) as gateway,
    ):
        variables = {
            "LABEL_STUDIO_HOST": gateway.url + PREFIX,
            "STORAGE_TYPE": "s3",
            "STORAGE_AWS_ENDPOINT_URL": s3.url,
            "STORAGE_AWS_BUCKET_NAME": "uploads",
            "STORAGE_AWS_REGION_NAME": "us-east-1",
            "STORAGE_AWS_S3_SIGNATURE_VERSION": "s3v4",
            "STORAGE_AWS_ACCESS_KEY_ID": "uploads",
            "STORAGE_AWS_SECRET_ACCESS_KEY": SECRET_KEYS["uploads"],
            "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        server = servers.LabelStudio(tmp_path_factory.mktemp("label-studio"), servers.PRIVATE_ADDRESSES | variables)
        server.gateway, server.public_url = gateway, gateway.url + PREFIX
        with server:
            yield server


@pytest.fixture
def run_command(studio):
    """Run a command in this process, with the environment that `studio` sets, and return its output."""

    def run(*arguments):
        result = invoke_cli(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def connect_project(run_command, manager, project, *options):
    """Return the id of the expert project."""
    run_command("connect", project, *options)
    return max(project["id"] for project in manager.request_json("GET", "/api/projects/", include="id")["results"])


def add_s3_storage(manager, project, s3, **settings):
    settings |= {"bucket": "pets", "s3_endpoint": s3.url, "region_name": "us-east-1", "use_blob_urls": True}
    settings |= {"aws_access_key_id": "reader", "aws_secret_access_key": SECRET_KEYS["reader"]}
    return manager.request_json("POST", "/api/storages/s3/", {"project": project, **settings})["id"]


def download_as_browser(label_studio, project):
    """Return the response for the image of each task of `project`, at the URL that the editor is given."""
    headers = {"Authorization": f"Token {label_studio.token}"}
    tasks = label_studio.manager.list_tasks(project, resolve_uri="true")
    urls = [urljoin(f"{label_studio.public_url}/projects/{project}/data", task["data"]["image"]) for task in tasks]
    return [httpx.get(url, headers=headers, follow_redirects=True, timeout=60) for url in urls]


@pytest.fixture
def media_project(label_studio, manager, s3):
    """A project with one task for each form of media reference that this Label Studio stores or gives out."""
    (directory := label_studio.files / "pets").mkdir(exist_ok=True)
    (directory / "cat 1.png").write_bytes(IMAGE)
    project = manager.create_project("Pets", CONFIG)
    manager.upload_files(project, {"café (1).png": IMAGE})
    storage = {"project": project, "path": str(directory), "use_blob_urls": True}
    storage_id = manager.request_json("POST", "/api/storages/localfiles/", storage)["id"]
    manager.request_json("POST", f"/api/storages/localfiles/{storage_id}/sync")
    upload, local_file = (task["data"]["image"] for task in manager.list_tasks(project))
    assert upload.startswith(f"upload/{project}/")
    assert local_file == f"{label_studio.public_url}/data/local-files/?d=pets/cat%201.png"
    add_s3_storage(manager, project, s3)
    download_url = manager.list_tasks(project, resolve_uri="true")[0]["data"]["image"]
    manager.add_tasks(
        project, [{"image": url} for url in (f"{PREFIX}/data/{upload}", download_url, "s3://pets/dog.png")]
    )
    return project


@pytest.mark.parametrize("route", ["direct", "gateway", "proxy"])
def test_features_load_every_form_of_reference(label_studio, manager, media_project, studio, monkeypatch, route):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", manager.create_personal_token())
    if route == "gateway":
        monkeypatch.setenv("LABEL_STUDIO_URL", label_studio.public_url)
    if route == "proxy":
        getaddrinfo = socket.getaddrinfo

        def resolve_loopback_only(host, *arguments, **options):
            if host not in ("127.0.0.1", b"127.0.0.1"):
                raise socket.gaierror
            return getaddrinfo(host, *arguments, **options)

        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
        monkeypatch.setenv("LABEL_STUDIO_URL", f"http://studio.test{PREFIX}")
        monkeypatch.setenv("http_proxy", label_studio.gateway.url)
        monkeypatch.setenv("no_proxy", "")
    load = MediaFetcher(LabelStudioClient(read_environment()), media_project)
    assert [load(task["data"]["image"]) for task in manager.list_tasks(media_project)] == [IMAGE] * 5


def test_experts_load_every_form_of_reference(label_studio, manager, media_project, run_command):
    originals = manager.list_tasks(media_project)
    expert_project = connect_project(run_command, manager, media_project, "--seed-fraction", 1, "--votes", 2)
    for label in "Cat", "Dog":  # every task has a tie, so it goes to the experts
        annotator = manager.invite_user(f"{label.lower()}@example.com")
        result = build_result(label, "pet", "image")
        for task in originals:
            assert annotator.submit(task["id"], result)
    run_command("sync", media_project)

    assert [response.content for response in download_as_browser(label_studio, expert_project)] == [IMAGE] * 5
    assert [task["data"]["image"] for task in manager.list_tasks(media_project)] == [
        t["data"]["image"] for t in originals
    ]


@pytest.mark.parametrize("presign", [True, False])
def test_expert_project_follows_a_rotated_secret(label_studio, manager, s3, run_command, monkeypatch, request, presign):
    def restart_s3(secret_keys):
        s3.stop()
        s3.set_secret_keys(secret_keys)
        s3.start()

    monkeypatch.setenv("LABEL_STUDIO_URL", label_studio.public_url)
    tasks = [{"image": "s3://pets/dog.png"}]
    project = manager.create_project("Pets", CONFIG, tasks)
    storage_id = add_s3_storage(manager, project, s3, presign=presign)
    expert_project = connect_project(run_command, manager, project)
    manager.add_tasks(expert_project, tasks)
    assert download_as_browser(label_studio, expert_project)[0].content == IMAGE

    request.addfinalizer(lambda: restart_s3(SECRET_KEYS))
    restart_s3(SECRET_KEYS | {"reader": "second-secret"})
    manager.request_json("PATCH", f"/api/storages/s3/{storage_id}", {"aws_secret_access_key": "second-secret"})
    assert download_as_browser(label_studio, expert_project)[0].is_error
    with monkeypatch.context() as patch:
        if not presign:
            patch.setattr(storages, "MAX_UNVERIFIED_AGE", timedelta(0))
        run_command("sync", project)
    assert download_as_browser(label_studio, expert_project)[0].content == IMAGE
    assert len(manager.request_json("GET", "/api/storages/", project=expert_project)) == 1

    label_studio.gateway.request_log.clear()
    run_command("sync", project)
    assert label_studio.gateway.request_log and not label_studio.gateway.writes


def test_expert_project_follows_storage_settings_and_keeps_the_managers_own(manager, s3, studio):
    def synchronize_storages():
        storages.reconcile_storages(studio, project, expert_project)
        return manager.request_json("GET", "/api/storages/", project=expert_project)

    project, expert_project = (manager.create_project(title, CONFIG) for title in ("Pets", "Experts"))
    path = f"/api/storages/s3/{add_s3_storage(manager, project, s3)}"
    assert [copy["region_name"] for copy in synchronize_storages()] == ["us-east-1"]
    manager.request_json("PATCH", path, {"region_name": "eu-west-1"})
    assert [copy["region_name"] for copy in synchronize_storages()] == ["eu-west-1"]

    manager.request_json("PATCH", path, {"aws_secret_access_key": "mistyped"})
    with pytest.raises(TriageError, match="source storage s3://pets"):
        synchronize_storages()
    assert MediaFetcher(studio, expert_project)("s3://pets/dog.png") == IMAGE

    manager.request_json("DELETE", path)
    assert synchronize_storages() == []
    add_s3_storage(manager, project, s3)
    own_storage_id = add_s3_storage(manager, expert_project, s3, presign_ttl=5)
    assert [storage["id"] for storage in synchronize_storages()] == [own_storage_id]


def test_features_and_expert_project_follow_task_data_login(manager, run_command, monkeypatch):
    def require_login(handler):
        expected = "Basic " + base64.b64encode(f"reader:{password}".encode()).decode()
        return (
            httpx.Response(200, content=IMAGE) if handler.headers["authorization"] == expected else httpx.Response(401)
        )

    def read_expert_login():
        settings = manager.request_json("GET", f"/api/projects/{expert_project}/")
        return settings["task_data_login"], settings["task_data_password"]

    with LoopbackServer(require_login) as media_server:
        monkeypatch.setenv("LABEL_TRIAGE_MEDIA_HOSTS", media_server.url.removeprefix("http://"))
        url = f"{media_server.url}/cat.png"
        project = manager.create_project("Pets", CONFIG, [{"image": url}])
        expert_project = connect_project(run_command, manager, project)
        for password in "first", "second":
            login = {"task_data_login": "reader", "task_data_password": password}
            manager.request_json("PATCH", f"/api/projects/{project}/", login)
            run_command("sync", project)
            assert read_expert_login() == ("reader", password)
            assert MediaFetcher(LabelStudioClient(read_environment()), project)(url) == IMAGE

    manager.request_json("PATCH", f"/api/projects/{project}/", dict.fromkeys(login))
    run_command("sync", project)
    assert read_expert_login() == (None, None)
