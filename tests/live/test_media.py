"""Uploaded, local and cloud files load through a real Label Studio, for both projects. The bucket is a mock."""

from urllib.parse import unquote

import httpx
import pytest

from label_triage.controller import connector, foreground
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.media import MediaFetcher
from tests.features.samples import make_image
from tests.support.proxy import LoopbackServer

pytestmark = pytest.mark.studio

CONFIG = """<View><Image name="image" value="$image"/>
<Choices name="pet" toName="image"><Choice value="Cat"/><Choice value="Dog"/></Choices></View>"""
IMAGE_BYTES = make_image("grey", (32, 32))
LISTING = b"<ListBucketResult><KeyCount>1</KeyCount><Contents><Key>a</Key></Contents></ListBucketResult>"


@pytest.fixture
def bucket():
    def serve_object(request):
        server.calls.append(f"{unquote(request.path)} {request.headers}")
        return httpx.Response(
            200, content=IMAGE_BYTES if unquote(request.path).startswith("/pets/Dog (8).png") else LISTING
        )

    with LoopbackServer(serve_object) as server:
        server.calls = []
        yield server


def test_each_kind_of_address_loads_in_both_projects(label_studio, studio, manager, bucket):
    (directory := label_studio.files / "pets").mkdir()
    (directory / "cat 1.png").write_bytes(IMAGE_BYTES)
    addresses = ["/data/local-files/?d=pets/cat%201.png", "s3://pets/Dog (8).png"]
    project = manager.create_project("Pets", CONFIG, [{"image": address} for address in addresses])
    manager.upload_files(project, {"cat.png": IMAGE_BYTES})
    manager.request_json("POST", "/api/storages/localfiles/", {"project": project, "path": str(directory)})
    s3 = {"bucket": "pets", "s3_endpoint": bucket.url, "region_name": "us-east-1"}
    keys = {"aws_access_key_id": "mock", "aws_secret_access_key": "mock"}
    manager.request_json("POST", "/api/storages/s3/", {"project": project, **s3, **keys})

    token = manager.create_personal_token()
    studio = LabelStudioClient(
        studio.environment.model_validate({"LABEL_STUDIO_URL": studio.url, "LABEL_STUDIO_API_KEY": token})
    )
    connection, _ = connector.connect_project(
        studio, connector.plan_connection(studio, project, {}), studio.url + "/none", require_backend=False
    )
    assert foreground.start_project(studio, connection, lambda *_: None)[0].error is None

    stored = [task["data"]["image"] for task in manager.list_tasks(project)]
    assert stored[:2] == addresses
    for project_id in project, connection.expert_project:
        assert list(map(MediaFetcher(studio, project_id), stored)) == [IMAGE_BYTES] * 3
    assert any("Signature" in call for call in bucket.calls) and "Bearer" not in str(bucket.calls)
