"""The export and the dashboard's forms, on a real Label Studio."""

import csv
import io
import json

import httpx
import pytest
from lxml import html

from label_triage.questions import LabelSchema
from label_triage.studio.connection import require_connection
from tests.support.dashboard import CLASSES, CONFIG
from tests.support.live_project import run_cli
from tests.support.servers import wait_until

FORM = LabelSchema.parse(CONFIG)
TEXTS = ["=1+1", 'naïve "猫"\nand a second line', *(f"Ticket {number}" for number in range(10))]


def get_gold_label(task):
    return CLASSES[TEXTS.index(task["data"]["text"]) % 2]


def submit_label(annotator, task, label):
    return wait_until(lambda: annotator.submit(task["id"], FORM.build_result(label, {})), "an annotation")


@pytest.fixture
def connection(studio, manager, crowd):
    """A project that two annotators have finished, and whose audit waits for an expert. No service is running."""
    project = manager.create_project("Tickets", CONFIG, [{"data": {"text": t}, "meta": {"batch": 4}} for t in TEXTS])
    # An error is priced below a vote, so every task is accepted on the votes that it has.
    run_cli("connect", project, "--seed-fraction", 0.25, "--votes", 2, "--error-cost", 0.5, "--audit", 2)
    for task in manager.list_tasks(project):
        for annotator in crowd[:2] if task["data"]["triage_route"] == "seed" else [crowd[task["id"] % 2]]:
            submit_label(annotator, task, get_gold_label(task))
    run_cli("sync", project)
    return require_connection(studio, project)


def test_the_export_reads_answers_that_no_pass_has_seen_and_imports_again(connection, manager, expert, tmp_path):
    corrected, skipped = manager.list_tasks(connection.expert_project)
    first = submit_label(expert, corrected, "Returns")
    expert.request_json("PATCH", f"/api/annotations/{first['id']}/", {"result": FORM.build_result("Other", {})})
    expert.submit(skipped["id"], [], skip=True)
    tasks = manager.list_tasks(connection.project)
    labels = {task["data"]["text"]: get_gold_label(task) for task in tasks} | {corrected["data"]["text"]: "Other"}

    output = run_cli("export", connection.project, "--out", tmp_path / "labels.json")
    assert "11 crowd labels, 1 expert labels, 0 pending" in output
    assert manager.list_tasks(connection.project) == tasks
    for row, task in zip(json.loads((tmp_path / "labels.json").read_bytes()), tasks, strict=True):
        by_expert = task["data"]["text"] == corrected["data"]["text"]
        ids = [first["id"]] if by_expert else [annotation["id"] for annotation in task["annotations"]]
        assert (row["meta"]["batch"], row["meta"]["triage_export"]["annotation_ids"]) == (4, ids)

    again = manager.create_project("Imported again", CONFIG)
    manager.upload_files(again, {"labels.json": (tmp_path / "labels.json").read_bytes()})
    imported = manager.list_tasks(again)
    assert [task["data"] for task in imported] == [{"text": text} for text in TEXTS]
    assert sorted(a["ground_truth"] for task in imported for a in task["annotations"]) == [False] * 11 + [True]
    converted = manager.send("GET", f"/api/projects/{again}/export", params={"exportType": "JSON_MIN"}).json()
    assert {row["text"]: row["topic"] for row in converted} == labels


def test_the_dashboards_forms_take_effect(connection, studio, triage, manager, crowd):
    triage.variables |= {"LABEL_TRIAGE_INTERVAL": "2", "LABEL_TRIAGE_DEBOUNCE": "0"}
    home = f"/dashboard/projects/{connection.project}"
    alone = {
        task["id"]
        for task in manager.list_tasks(connection.project)
        if [a["completed_by"] for a in task["annotations"]] == [crowd[0].id] and not task["meta"]["triage"].get("audit")
    }
    assert alone

    def is_reopened():
        return {t["id"] for t in manager.list_tasks(connection.project) if t["data"]["triage_route"] == "crowd"}

    with triage.serve() as server, httpx.Client(base_url=server.url, follow_redirects=True, timeout=60) as browser:

        def submit_form(page, action, **typed):
            form = html.fromstring(browser.get(page).text).xpath("//form[@action=$to]", to=action)[0]
            return browser.post(action, data=dict(form.form_values()) | typed)

        browser.post("/dashboard/login", data={"password": studio.environment.dashboard_password})
        wait_until(lambda: "Waiting for experts" in browser.get(home).text, "the figures")
        rows = list(csv.DictReader(io.StringIO(browser.get(f"{home}/labels.csv").content.decode("utf-8-sig"))))
        assert [(row["text"], row["source"]) for row in rows[:2]] == [("'=1+1", "crowd"), (TEXTS[1], "crowd")]

        refused = submit_form(f"{home}/settings", f"{home}/settings", experts="nobody@example.com")
        assert (refused.status_code, "no account here" in refused.text) == (422, True)
        submit_form(f"{home}/settings", f"{home}/settings", audit="3")
        wait_until(lambda: len(manager.list_tasks(connection.expert_project)) == 3, "a larger audit")
        alone -= {copy["meta"]["triage"]["source_task"] for copy in manager.list_tasks(connection.expert_project)}

        assert "Paused" in submit_form(home, f"{home}/pause").text
        annotator = f"{home}/annotators/{crowd[0].id}"
        submit_form(annotator, annotator)
        settings = require_connection(studio, connection.project).settings
        assert (settings.audit, settings.paused, settings.excluded) == (3, True, (str(crowd[0].id),))
        run_cli("sync", connection.project)
        assert not is_reopened()

        submit_form(home, f"{home}/pause")
        wait_until(lambda: is_reopened() >= alone, "the excluded annotator's tasks to reopen")
        assert crowd[2].fetch_next_task(connection.project)["id"] in is_reopened()
        assert all(task["annotations"] for task in manager.list_tasks(connection.project))
