"""Pre-annotations, prediction scores, views and the Model page, on a real Label Studio."""

import httpx
import pytest

from label_triage.questions import LabelSchema
from label_triage.studio.connection import require_connection
from tests.support.dashboard import CLASSES, CONFIG
from tests.support.live_project import run_cli
from tests.support.servers import wait_until

pytestmark = pytest.mark.studio

RESULT = LabelSchema.parse(CONFIG).build_result(CLASSES[0], {})
RESULT_COLUMNS = {"tasks:data.triage_label", "tasks:data.triage_source"}


def create_project(manager, task_count=2):
    return manager.create_project("Tickets", CONFIG, [{"text": f"Ticket {n}"} for n in range(task_count)])


def import_preannotated_task(manager, project, version):
    task = {"data": {"text": "Pre-annotated"}, "predictions": [{"result": RESULT, "model_version": version}]}
    manager.add_tasks(project, [task])


def get_prelabeling(manager, project):
    settings = manager.request_json("GET", f"/api/projects/{project}/")
    return settings["show_collab_predictions"], settings["model_version"]


def get_views(manager, project):
    return {view["data"]["title"]: view for view in manager.request_json("GET", "/api/dm/views/", project=project)}


def read_metrics(server):
    return httpx.get(f"{server.url}/metrics", auth=("label-triage", run_cli("password").strip())).text


def retrieve_predictions(manager, project):
    selection = {"selectedItems": {"all": True, "excluded": []}}
    manager.request_json("POST", "/api/dm/actions", selection, id="retrieve_tasks_predictions", project=project)
    return manager.request_json("GET", "/api/predictions/", project=project)


def test_preannotations_imported_after_connect_are_shown_until_the_manager_hides_them(studio, manager, crowd):
    project = create_project(manager, task_count=0)
    run_cli("connect", project)
    import_preannotated_task(manager, project, "v1")
    run_cli("sync", project)
    assert [prediction["model_version"] for prediction in crowd[0].fetch_next_task(project)["predictions"]] == ["v1"]

    manager.request_json("PATCH", f"/api/projects/{project}/", {"show_collab_predictions": False})
    import_preannotated_task(manager, project, "v2")
    run_cli("sync", project)
    assert get_prelabeling(manager, project) == (False, "v2")


def test_disconnect_succeeds_after_the_saved_model_version_lost_its_predictions(studio, manager):
    project = create_project(manager)
    import_preannotated_task(manager, project, "v1")
    run_cli("connect", project)
    manager.request_json("DELETE", f"/api/projects/{project}/model-versions/", {"model_version": "v1"})
    run_cli("sync", project)
    run_cli("disconnect", project)
    assert get_prelabeling(manager, project) == (True, "")
    assert get_views(manager, project) == {}


def test_edited_views_are_repaired_once_and_keep_their_other_settings(manager, proxy):
    project = create_project(manager)
    run_cli("connect", project)
    original = get_views(manager, project)
    manager.request_json("POST", "/api/dm/views/", {"project": project, "data": {"title": "Mine"}})
    text_filter = {"filter": "filter:tasks:data.text", "operator": "contains", "type": "String", "value": "1"}
    edited_filters = {
        "Seed": [],
        "Crowd": [text_filter],
        "Accepted": [*original["Accepted"]["data"]["filters"]["items"], text_filter],
        "Hard": [original["Hard"]["data"]["filters"]["items"][0] | {"value": "crowd"}],
    }
    for title, view in original.items():
        # As the Data Manager saves a view that predates the result columns: without unknown keys.
        data = {key: value for key, value in view["data"].items() if key != "triage"}
        data["hiddenColumns"] = {
            mode: [column for column in columns if column not in RESULT_COLUMNS]
            for mode, columns in data["hiddenColumns"].items()
        }
        if title in edited_filters:
            data["filters"] = {"conjunction": "and", "items": edited_filters[title]}
        if title == "Hard":
            data |= {"ordering": ["tasks:id"], "triage": "spare settings"}
        manager.request_json("PATCH", f"/api/dm/views/{view['id']}/", {"project": project, "data": data})

    run_cli("sync", project)
    repaired = get_views(manager, project)
    assert repaired.pop("Mine")["data"] == {"title": "Mine"}
    for title, view in repaired.items():
        assert (view["id"], view["data"].get("filters")) == (
            original[title]["id"],
            original[title]["data"].get("filters"),
        )
        hidden = view["data"]["hiddenColumns"]
        assert hidden == original[title]["data"]["hiddenColumns"]
        assert set(hidden["labeling"]) >= RESULT_COLUMNS
        assert RESULT_COLUMNS.isdisjoint(hidden["explore"]) == (title in ("Accepted", "Hard"))
    assert (repaired["Hard"]["data"]["ordering"], repaired["Hard"]["data"]["triage"]) == (
        ["tasks:id"],
        "spare settings",
    )
    proxy.request_log.clear()
    run_cli("sync", project)
    assert proxy.writes == []


def test_the_difficulty_fills_the_prediction_score_column_and_yields_to_preannotations(studio, triage, manager, crowd):
    project = create_project(manager, task_count=8)
    triage.variables |= {"LABEL_TRIAGE_INTERVAL": "3600", "LABEL_TRIAGE_DEBOUNCE": "0"}
    with triage.serve() as server:
        run_cli("connect", project, "--backend-url", server.url, "--seed-fraction", 0.4, "--votes", 2)
        predictions_before_training = retrieve_predictions(manager, project)
        for task in manager.list_tasks(project):
            for annotator in crowd[: 2 * (task["data"].get("triage_route") == "seed")]:
                result = LabelSchema.parse(CONFIG).build_result(CLASSES[task["id"] % 2], {})
                wait_until(lambda a=annotator, t=task, r=result: a.submit(t["id"], r), "a vote")
        wait_until(
            lambda: all("triage_difficulty" in t["data"] for t in manager.list_tasks(project)), "a training", every=1
        )
        wait_until(lambda: len(retrieve_predictions(manager, project)) >= 8, "a score for each task", 30)
        predictions = retrieve_predictions(manager, project)
        assert (len(predictions), predictions_before_training) == (8, [])
        wait_until(lambda: get_prelabeling(manager, project)[1], "the scores' version to be selected", 30, 0.5)
        scores = {prediction["task"]: prediction["score"] for prediction in predictions}
        tasks = manager.list_tasks(project)
        assert {task["id"]: task["predictions_score"] for task in tasks} == pytest.approx(scores, abs=0.01)
        assert scores == pytest.approx({task["id"]: task["data"]["triage_difficulty"] for task in tasks}, abs=0.2)

        def count_setup_calls():
            metrics = read_metrics(server)
            return [line for line in metrics.splitlines() if "_count" in line and 'route="/setup"' in line]

        setup_calls = count_setup_calls()
        assert crowd[2].fetch_next_task(project)["predictions"] == []
        assert count_setup_calls() == setup_calls != []

        import_preannotated_task(manager, project, "v1")
        wait_until(lambda: run_cli("sync", project) and get_prelabeling(manager, project) == (True, "v1"), "v1", 30)
        run_cli("disconnect", project)
    assert get_prelabeling(manager, project) == (True, "v1")
    assert [
        prediction["model_version"] for prediction in manager.request_json("GET", "/api/predictions/", project=project)
    ] == ["v1"]


def test_predictions_added_to_existing_tasks_are_not_shown_in_place_of_the_scores(studio, manager):
    project = create_project(manager)
    run_cli("connect", project)
    task = manager.list_tasks(project)[0]["id"]
    manager.request_json(
        "POST", "/api/predictions/", {"task": task, "result": [], "model_version": "label-triage 01234567"}
    )
    manager.request_json("PATCH", f"/api/projects/{project}/", {"model_version": "label-triage 01234567"})
    manager.request_json("POST", "/api/predictions/", {"task": task, "result": RESULT, "model_version": "v1"})
    run_cli("sync", project)
    assert get_prelabeling(manager, project) == (False, "")


def test_a_backend_added_before_the_config_connects_once_there_is_one(studio, triage, manager):
    project = manager.request_json("POST", "/api/projects/", {"title": "No config"})["id"]
    triage.variables["LABEL_TRIAGE_INTERVAL"] = "1"
    with triage.serve() as server:
        guess = {"project": f"{project}.1700000000", "schema": "<View></View>"}
        assert httpx.post(f"{server.url}/setup", json=guess).status_code == 401
        manager.request_json("POST", "/api/ml/", {"project": project, "url": server.url, "title": "Mine"})
        wait_until(lambda: "waiting for a usable labelling config" in server.log.read_text(), "the warning", 60)
        assert "add a control such as <Choices>. The service connects" in run_cli("doctor", project)
        manager.request_json("PATCH", f"/api/projects/{project}/", {"label_config": CONFIG})
        wait_until(lambda: "Hard" in get_views(manager, project), "the views", 60, 0.5)
        assert get_prelabeling(manager, project) == (False, "")


def test_a_deleted_backend_is_noticed_without_the_timer_and_routing_continues(studio, triage, manager):
    project = create_project(manager)
    triage.variables["LABEL_TRIAGE_INTERVAL"] = "3600"
    with triage.serve() as server:
        run_cli("connect", project, "--backend-url", server.url)
        wait_until(lambda: 'what="pass"' in read_metrics(server), "the service's first pass", 60)
        (backend,) = manager.request_json("GET", "/api/ml/", project=project)
        manager.request_json("DELETE", f"/api/ml/{backend['id']}")
        (webhook,) = manager.request_json("GET", "/api/webhooks/", project=project)  # it outlives the backend
        manager.request_json("DELETE", f"/api/webhooks/{webhook['id']}/")
        wait_until(lambda: require_connection(studio, project).backend is None, "the deletion to be noticed", 30, 0.5)
        for command in "doctor", "status":
            assert "The backend was deleted from the project's Model page" in run_cli(command, project)
        assert len(manager.request_json("GET", "/api/webhooks/", project=project)) == 1
        manager.add_tasks(project, [{"text": "Imported later"}])
        wait_until(
            lambda: all("triage_route" in task["data"] for task in manager.list_tasks(project)), "routes", 30, 0.5
        )
        run_cli("connect", project)
        assert (
            require_connection(studio, project).backend
            == manager.request_json("GET", "/api/ml/", project=project)[0]["id"]
        )
