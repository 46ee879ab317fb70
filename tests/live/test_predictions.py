"""Stored predictions, pre-fills and suspected errors on the real Label Studio, with simulated annotators."""

import random

import pytest

from label_triage.controller import task_cache
from label_triage.controller.context_loader import read_context
from label_triage.errors import TriageError
from label_triage.studio.connection import require_connection
from tests.support.live_project import CHEAP_FLAGS, build_result, build_task_data, get_gold_label
from tests.support.prefills import (
    annotate_prefilled_stream,
    build_opaque_tasks,
    draw_label,
    enable_prefills,
    get_hidden_label,
    import_predictions,
)

pytestmark = pytest.mark.studio


@pytest.mark.parametrize("max_unpaged_count", [1000, 0])
def test_every_change_to_predictions_is_read(create_project, studio, manager, monkeypatch, max_unpaged_count):
    monkeypatch.setattr(task_cache, "MAX_UNPAGED_COUNT", max_unpaged_count)
    project = create_project(2)
    first_id, second_id = (task["id"] for task in project.list_tasks())
    import_predictions(project, "", {first_id: "Billing"})
    with pytest.raises(TriageError, match="--models names 'v9'"):
        project.run_command("connect", "--models", "v9")
    assert "Predictions vote: '(no version)' (1).\n--min-votes 0" in project.run_command("connect")
    assert manager.request_json("GET", f"/api/projects/{project.id}/")["show_collab_predictions"]
    cache = task_cache.TaskCache(studio, read_context(studio, require_connection(studio, project.id), repair=False))

    def get_labels():
        return [[vote.answer for vote in cache.state.get_model_votes(task)] for task in cache.state.tasks.values()]

    cache.load()
    assert get_labels() == [["Billing"], []]
    path = f"/api/predictions/{cache.state.tasks[first_id].predictions[0].id}/"
    manager.request_json("PATCH", path, {"task": first_id, "result": build_result("Delivery")})
    cache.refresh(full_resync=False)
    assert get_labels() == [["Delivery"], []]
    for label in "Billing", "Delivery":  # the second import leaves every count as it was
        selection = {"selectedItems": {"all": True, "excluded": []}}
        manager.request_json("POST", "/api/dm/actions", selection, id="delete_tasks_predictions", project=project.id)
        import_predictions(project, "v1", {second_id: label})
        cache.load()
        assert get_labels() == [[], [label]]


def test_copiers_are_named_and_experts_see_no_prefill(create_project, crowd, expert):
    rng, annotators = random.Random(0), crowd[:3]
    project = create_project(build_opaque_tasks(16, rng))
    import_predictions(project, "v1", {task["id"]: draw_label(task, 0.7, rng) for task in project.list_tasks()})
    enable_prefills(project, "v1")
    project.run_command("connect", "--experts", expert.email, "--seed-fraction", 1, "--votes", 3, "--audit", 3)
    annotate_prefilled_stream(project, annotators, annotators[:2], rng)
    project.run_command("sync")
    assert project.annotate_stream([expert], project.expert_project_id, get_hidden_label)
    assert not any(copy["predictions"] for copy in project.list_copies())
    project.run_command("sync")
    assert {copier["id"] for copier in project.get_status()["copiers"]} == {annotator.id for annotator in crowd[:2]}


def test_a_models_label_stands_until_its_prediction_changes(create_project, crowd, expert):
    project = create_project(15)
    import_predictions(project, "v1", {task["id"]: get_gold_label(task) for task in project.list_tasks()})
    project.run_command("connect", *CHEAP_FLAGS, "--min-votes", 0, "--audit", 0, "--experts", expert.email)
    while (task := crowd[0].fetch_next_task(project.id))["overlap"] > 1:  # the seed
        for annotator in crowd[:2]:
            annotator.submit(task["id"], build_result(get_gold_label(task)))
    project.run_command("sync")
    status = project.get_status()
    assert (status["phase"], status["model_labels"], crowd[2].fetch_next_task(project.id)) == ("finished", 12, None)
    task = next(task for task in project.list_tasks() if task["data"]["triage_source"] == "model")
    assert project.export_labels()[task["id"]] == (get_gold_label(task), "model")

    project.manager.request_json("DELETE", f"/api/predictions/{task['predictions'][0]['id']}/")
    project.run_command("sync")
    assert project.annotate_stream(crowd[:1]) == 1
    project.run_command("sync")
    assert project.export_labels()[task["id"]] == (get_gold_label(task), "crowd")


def test_the_view_lists_the_imported_labels_that_an_expert_has_corrected(create_project, manager, expert, page):
    labels = ["Billing", "Delivery", "Delivery", "Delivery"]  # the third is wrong
    project = create_project(
        [
            {"data": build_task_data(index), "annotations": [{"result": build_result(label)}]}
            for index, label in enumerate(labels)
        ]
    )
    wrong = project.list_tasks()[2]
    expert.submit(wrong["id"], build_result("Billing"))
    project.run_command("connect", "--experts", expert.email)

    def get_views():
        views = manager.request_json("GET", "/api/dm/views/", project=project.id)
        return {view["data"]["title"]: view["id"] for view in views}

    page.goto(f"/projects/{project.id}/data?tab={get_views()['Suspected errors']}")
    page.get_by_text("Tasks: 1 / 4").wait_for()
    page.get_by_text(wrong["data"]["text"]).wait_for()
    project.run_command("sync")
    assert manager.list_tasks(project.id, view=get_views()["Suspected errors"])[0]["data"]["triage_suspicion"] == 1
