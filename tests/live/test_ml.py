"""The wheel with the extra `ml`, in the environment that `make wheel` builds, run from outside the checkout."""

import os
import subprocess
import zipfile
from pathlib import Path

import httpx
import pytest

from label_triage.environment import read_environment
from label_triage.questions import LabelSchema
from label_triage.studio.hooks import EVENTS, PROJECT_HEADER
from label_triage_worker import registry
from label_triage_worker.redis_context import Key, find_redis_context
from tests.support.dashboard import CLASSES, CONFIG
from tests.support.servers import PATH, TOOLS, Server, create_redis_server, find_free_port, wait_until

ROOT = Path(__file__).parents[2]
# Set LABEL_STUDIO_ML_VENV to an environment with label-studio-ml from git to run these tests against that version.
ML_BIN = Path(os.environ.get("LABEL_STUDIO_ML_VENV") or TOOLS / "ml") / "bin"

# Version 2 is not on PyPI. This stub follows how its commit 4eb0412 constructs the model and handles /webhook.
VERSION_2_STUB = {
    "__init__.py": "",
    "model.py": """
class LabelStudioMLBase:
    def __init__(self, project_id=None, label_config=None):
        self.project_id = project_id or ""

    def fit(self, event, data, **additional_params):
        pass
""",
    "api.py": """
from flask import Flask, request

_server = Flask(__name__)

def init_app(model_class):
    _server.config["model_class"] = model_class
    return _server

@_server.post("/webhook")
def webhook():
    data = request.json
    event = data.pop("action")
    if event not in ("ANNOTATION_CREATED", "ANNOTATION_UPDATED", "ANNOTATION_DELETED", "START_TRAINING"):
        return {"status": "Unknown event"}, 200
    model = _server.config["model_class"](str(data["project"]["id"]), label_config=data["project"]["label_config"])
    return {"result": model.fit(event, data), "status": "ok"}, 201
""",
}
SERVER_SCRIPT = """
import sys
from label_studio_ml.api import init_app
from label_triage.ml import TriageModel

init_app(model_class=TriageModel).run("127.0.0.1", int(sys.argv[1]))
"""


def test_the_wheel_holds_every_file_of_both_packages_and_no_other():
    (wheel,) = (TOOLS / "wheel").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        path.relative_to(ROOT / top).as_posix()
        for top in ("backend", "worker")
        for path in (ROOT / top).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("stub", [{}, VERSION_2_STUB], ids=["installed", "version 2 stub"])
def test_every_event_schedules_a_job_for_its_own_project(tmp_path, monkeypatch, stub):
    monkeypatch.chdir(tmp_path)  # `python -c` imports from the working directory first
    for name, source in stub.items():
        Path("label_studio_ml").mkdir(exist_ok=True)
        Path("label_studio_ml", name).write_text(source)
    port = find_free_port()
    with create_redis_server(tmp_path) as store:
        monkeypatch.setenv("REDIS_URL", f"redis://127.0.0.1:{store.port}")
        monkeypatch.setenv("LABEL_STUDIO_URL", f"http://127.0.0.1:{port}")  # only names the Redis keys
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", "unused")
        monkeypatch.setenv("LABEL_TRIAGE_STATE", str(tmp_path / "state"))
        redis_context = find_redis_context(read_environment(), 5)
        for project_id in 7, 8:
            registry.register_project(redis_context, project_id, "{}")
        with Server([ML_BIN / "python", "-c", SERVER_SCRIPT, port], {}, tmp_path / "ml.log", port) as backend:

            def post_event(body, headers=None):
                status_code = httpx.post(f"{backend.url}/webhook", json=body, headers=headers, timeout=30).status_code
                return status_code, {
                    job.decode() for job, _ in redis_context.redis.zpopmin(redis_context.build_key(Key.DUE_JOBS), 100)
                }

            for event in EVENTS:
                expected = "check 7" if event in ("TASKS_DELETED", "PROJECT_UPDATED") else "route 7"
                assert post_event({"action": event}, {PROJECT_HEADER: "7"}) == (200, {expected})
            training = {"action": "START_TRAINING", "project": {"id": 8, "label_config": CONFIG}}
            assert post_event(training) == (200, {"check 8", "retrain 8"})
            assert post_event({"action": "ANNOTATION_CREATED"}) == (400, set())


def test_label_studio_ml_start_runs_the_loop_on_webhooks(triage, manager, crowd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = find_free_port()
    with create_redis_server(tmp_path) as store:
        triage.use_redis(store)
        variables = triage.variables | {
            "PATH": f"{ML_BIN}{os.pathsep}{PATH}",
            "LABEL_TRIAGE_INTERVAL": "3600",  # no timer
            "LABEL_TRIAGE_DEBOUNCE": "0",
            "LABEL_TRIAGE_TEXT_MODEL": "none",
        }

        def run(*args):
            completed = subprocess.run(list(map(str, args)), env=os.environ | variables, capture_output=True, text=True)
            assert completed.returncode == 0, completed.stdout + completed.stderr

        Path("model.py").write_text("from label_triage.ml import TriageModel\n")
        run("label-studio-ml", "init", "triage", "--script", "model.py:TriageModel")
        start = ["label-studio-ml", "start", "triage", "--host", "127.0.0.1", "--port", port]
        with (
            Server(["label-triage", "worker"], variables, tmp_path / "worker.log", None),
            Server(start, variables, tmp_path / "ml.log", port) as backend,
        ):
            # After a vote, the service writes the difficulty of one unvoted task every five seconds.
            project = manager.create_project("Tickets", CONFIG, [{"text": f"Ticket {n}"} for n in range(5)])
            run("label-triage", "connect", project, "--backend-url", backend.url, "--seed-fraction", 0.6, "--votes", 2)
            for task in manager.list_tasks(project):
                for annotator in crowd[: 2 * (task["data"].get("triage_route") == "seed")]:
                    result = LabelSchema.parse(CONFIG).build_result(CLASSES[task["id"] % 2], {})
                    wait_until(lambda a=annotator, t=task, r=result: a.submit(t["id"], r), "a vote")

            def get_difficulties():
                found = {task["id"]: task["data"].get("triage_difficulty") for task in manager.list_tasks(project)}
                return None not in found.values() and found

            scores = wait_until(get_difficulties, "a training")
            selected = {"selectedItems": {"all": True, "excluded": []}}
            manager.request_json("POST", "/api/dm/actions", selected, id="retrieve_tasks_predictions", project=project)
            predictions = manager.request_json("GET", "/api/predictions/", project=project)
            assert {p["task"]: p["result"] for p in predictions} == {task: [] for task in scores}
            assert all(abs(p["score"] - scores[p["task"]]) < 0.2 for p in predictions)

            assert not list(Path("triage").glob("[0-9]*"))  # 1.0.9's own webhook view makes a directory per event
            run("label-triage", "report", project, "--out", "report.html")
    assert "How hard the tasks are" in Path("report.html").read_text()
    log = (tmp_path / "ml.log").read_text()
    assert manager.token not in log
    assert "Traceback" not in log
