"""The ML backend's routes, on a real Redis. tests/live covers the integration with Label Studio."""

import pytest
from fastapi.testclient import TestClient

from label_triage.environment import Environment
from label_triage.server import app
from label_triage.studio import hooks
from label_triage.studio.client import LabelStudioClient
from label_triage_worker import registry
from label_triage_worker.redis_context import RedisContext
from tests.support.servers import create_redis_server, find_free_port

ENVIRONMENT = Environment(LABEL_STUDIO_URL=f"http://127.0.0.1:{find_free_port()}", LABEL_STUDIO_API_KEY="secret" * 6)
STUDIO_AUTH, MANAGER_AUTH = (
    (hooks.USER, ENVIRONMENT.derive_secret("backend")),
    (hooks.USER, ENVIRONMENT.dashboard_password),
)
WEBHOOK_HEADERS = {hooks.SECRET_HEADER: ENVIRONMENT.derive_secret("webhook"), hooks.PROJECT_HEADER: "7"}
VOTE_EVENT, PREDICT_BODY = (
    {"action": "ANNOTATION_CREATED"},
    {"project": "7.1700000000", "tasks": [{"id": 1}, {"id": 2}]},
)


@pytest.fixture
def redis_server(tmp_path):
    with create_redis_server(tmp_path) as server:
        yield server


@pytest.fixture
def redis_context(redis_server):
    redis_context = RedisContext(ENVIRONMENT, f"redis://127.0.0.1:{redis_server.port}")
    registry.register_project(redis_context, 7, "{}")
    return redis_context


@pytest.fixture
def client(redis_context):
    with TestClient(app.create_app(redis_context, LabelStudioClient(ENVIRONMENT)), follow_redirects=False) as client:
        yield client


def list_due_jobs(redis_context):
    return sorted(member.decode() for member in redis_context.redis.zrange(redis_context.build_key("due"), 0, -1))


def test_only_health_is_accessible_without_authentication(client, redis_context):
    assert client.get("/health").json()["status"] == "UP"
    for path in "/setup", "/predict", "/webhook":
        assert client.post(path, json=VOTE_EVENT | PREDICT_BODY).status_code == 401
        assert client.post(path, json=VOTE_EVENT | PREDICT_BODY, auth=(hooks.USER, "guess")).status_code == 401
    for path in "/ready", "/metrics", "/dashboard/projects/7", "/dashboard/projects/7/labels.csv", "/docs":
        assert client.get(path).status_code in (303, 401, 404)
    assert list_due_jobs(redis_context) == []


def test_the_member_readable_webhook_secret_authorizes_no_other_route(client):
    secret = (hooks.USER, ENVIRONMENT.derive_secret("webhook"))
    assert client.post("/predict", json=PREDICT_BODY, headers=WEBHOOK_HEADERS, auth=secret).status_code == 401
    assert client.get("/metrics", headers=WEBHOOK_HEADERS, auth=secret).status_code == 401


def test_webhooks_coalesce_into_one_reconciliation_and_an_unknown_project_triggers_discovery(client, redis_context):
    for _ in range(20):
        assert client.post("/webhook", json=VOTE_EVENT, headers=WEBHOOK_HEADERS).is_success
    assert list_due_jobs(redis_context) == ["route 7"]
    client.post("/webhook", json={"action": "START_TRAINING", "project": {"id": 7}}, auth=STUDIO_AUTH)
    client.post("/webhook", json={"action": "START_TRAINING", "project": {"id": 99}}, auth=STUDIO_AUTH)
    assert list_due_jobs(redis_context) == ["check 7", "discover 0", "retrain 7", "route 7"]


def test_without_redis_backend_requests_succeed_and_readiness_reports_the_outage(client, redis_server):
    assert "label_triage_redis_up 1" in client.get("/metrics", auth=MANAGER_AUTH).text
    redis_server.stop()
    assert client.post("/webhook", json=VOTE_EVENT, headers=WEBHOOK_HEADERS).is_success
    assert client.post("/predict", json=PREDICT_BODY, auth=STUDIO_AUTH).json()["results"] == [[], []]
    readiness = client.get("/ready", auth=MANAGER_AUTH)
    assert (readiness.status_code, readiness.json()["redis"]) == (503, False)
    assert "label_triage_redis_up 0" in client.get("/metrics", auth=MANAGER_AUTH).text


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b" " * (app.MAX_BODY_BYTES + 1), 413),
        (iter([b" " * app.MAX_BODY_BYTES, b" "]), 413),
        (b'{"action": "x", "more": ' + b"[" * 100_000, 400),
        (b"\xff", 400),
        (b'{"action": 1}', 400),
    ],
    ids=["large", "large in chunks", "nested", "not text", "wrong type"],
)
def test_an_invalid_body_is_rejected(client, body, status):
    assert client.post("/webhook", content=body, headers=WEBHOOK_HEADERS).status_code == status


def test_requests_over_the_rate_limit_are_rejected_for_one_second(monkeypatch):
    limiter, clock = app.RateLimiter(3), iter([0, 0.1, 0.2, 0.9, 1.0])
    monkeypatch.setattr(app, "time", type("Clock", (), {"monotonic": clock.__next__}))
    for _ in range(3):
        limiter.check_limit()
    with pytest.raises(app.HTTPException, match="429"):
        limiter.check_limit()
    limiter.check_limit()
