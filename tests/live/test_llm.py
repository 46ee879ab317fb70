"""--llm with a real Label Studio, Redis and RQ workers, and a mock endpoint."""

import signal

import pytest

from label_triage.controller.status_store import load_status
from label_triage.llm.status import LlmStatus
from label_triage_worker.redis_context import RedisContext
from tests.support.live_project import build_result, build_task_data
from tests.support.llm import MockLlm, get_task_text
from tests.support.servers import create_redis_server, wait_until

pytestmark = pytest.mark.studio


def test_worker_labels_the_seed_once_and_the_stream_hides_it(
    create_project, studio, triage, manager, crowd, tmp_path, monkeypatch
):
    project = create_project(12)

    def list_predictions():
        predictions = manager.request_json("GET", "/api/predictions/", project=project.id)
        return [prediction for prediction in predictions if prediction["model_version"] == "llm:mock"]

    def list_shown_versions(annotator):
        task = annotator.fetch_next_task(project.id)
        assert task["id"] in {prediction["task"] for prediction in list_predictions()}
        return [prediction["model_version"] for prediction in task["predictions"]]

    def update_project(**settings):
        manager.request_json("PATCH", f"/api/projects/{project.id}/", settings)

    output = project.run_command("connect", "--seed-fraction", 0.5, "--votes", 3, "--llm", "mock")
    assert "sets LABEL_TRIAGE_LLM_URL" in output
    with MockLlm() as llm, create_redis_server(tmp_path) as redis:
        triage.use_redis(redis)
        store = RedisContext(studio.environment, triage.variables["REDIS_URL"]).get_store(project.id)
        worker = triage.worker(LABEL_TRIAGE_LLM_URL=f"{llm.url}/v1", LABEL_TRIAGE_INTERVAL="1").start()
        try:
            wait_until(lambda: (status := load_status(store, LlmStatus)) and status.state == "waiting", "the trial")
            predictions = list_predictions()
            assert len(predictions) == len(llm.bodies) == 6
            assert all(0.9 < prediction["score"] < 1 for prediction in predictions)
            edited_task = next(task for task in project.list_tasks() if task["id"] == predictions[-1]["task"])
            project.patch_task(edited_task, data=edited_task["data"] | build_task_data(99))
            wait_until(lambda: len(list_predictions()) == 7, "the edited task's prediction")
        finally:
            worker.stop(signal.SIGKILL)

        # `sync` has no Redis, and no ledger either.
        monkeypatch.setenv("LABEL_TRIAGE_LLM_URL", f"{llm.url}/v1")
        monkeypatch.setenv("LABEL_TRIAGE_STATE", str(tmp_path / "other"))
        update_project(show_collab_predictions=True, model_version="llm:mock")
        assert "6 tasks answered, 6 remaining" in project.run_command("sync")
        assert list(map(get_task_text, llm.bodies[6:])) == [build_task_data(99)["text"]]
        assert manager.token not in str(llm.headers + llm.bodies)

    assert list_shown_versions(crowd[0]) == []
    update_project(show_collab_predictions=True)  # with no version selected
    assert list_shown_versions(crowd[1]) == []
    prefills = [{"task": p["task"], "result": build_result("Billing"), "model_version": "own"} for p in predictions]
    manager.request_json("POST", f"/api/projects/{project.id}/import/predictions", prefills)
    update_project(model_version="own")
    assert list_shown_versions(crowd[2]) == ["own"]
