"""A box project with simulated annotators, from `connect --expert-review` to COCO and YOLO."""

import io
import json
import random
import re
import zipfile
from pathlib import PurePosixPath

import pytest
from playwright.sync_api import expect

from label_triage.questions import LabelSchema
from tests.features.samples import make_image
from tests.questions.configs import IMAGE, build_control, build_view
from tests.support.live_project import run_cli
from tests.support.servers import wait_until

pytestmark = pytest.mark.studio

NAMES = ("Car", "Tree")
CONFIG = build_view(IMAGE, build_control("RectangleLabels", "".join(f'<Label value="{name}"/>' for name in NAMES)))
FORM = LabelSchema.parse(CONFIG)
WIDTH, HEIGHT = 200, 100
TASKS, AUDIT = 24, 2
AMBIGUOUS = range(0, TASKS, 6)  # pictures in which no two annotators find the tree in the same place


def parse_image_index(file):
    return int(re.search(r"scene(\d+)", file)[1])


def build_boxes(number, tree=5):
    """In percent; with the default, the truth."""
    return {"Car": (10 + number, 5, 30, 40), "Tree": (2 + 16 * tree, 55, 14, 40)}


def build_box_result(coordinate_lists, jitter=lambda: 0):
    entry = {"from_name": "q", "to_name": "t", "type": "rectanglelabels"}
    entry |= {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
    values = (
        {side: size + jitter() for side, size in zip(("x", "y", "width", "height"), coordinates, strict=True)}
        | {"rotation": 0, "rectanglelabels": [name]}
        for name, coordinates in coordinate_lists.items()
    )
    return [entry | {"id": f"r{index}", "value": value} for index, value in enumerate(values)]


def annotate_boxes(project, crowd, rng):
    """Take turns in the label stream until it is empty, and say whether it had anything."""
    votes = 0
    while served := [
        (index, annotator, task)
        for index, annotator in enumerate(crowd)
        if (task := annotator.fetch_next_task(project))
    ]:
        for index, annotator, task in served:
            number = parse_image_index(task["data"]["image"])
            coordinate_lists = build_boxes(number, index) if number in AMBIGUOUS else build_boxes(number)
            votes += bool(
                annotator.submit(task["id"], build_box_result(coordinate_lists, lambda: rng.uniform(-0.4, 0.4)))
            )
    return votes > 0


def submit_untouched(page, project, copies):
    """What the label stream's editor submits for each copy if the expert draws nothing."""
    results = {}
    page.goto(f"/projects/{project}/data?labeling=1")
    for _ in copies:
        waiting = "|".join(str(copy["id"]) for copy in copies if copy["id"] not in results)
        heading = page.locator(".lsf-current-task__task-id")
        expect(heading).to_contain_text(re.compile(rf"^\W*({waiting})"), timeout=60_000)
        page.locator(".konvajs-content").wait_for()
        with page.expect_response(lambda sent: "/annotations" in sent.url and sent.request.method == "POST") as saved:
            page.get_by_role("button", name="submit").first.click()
        results[saved.value.json()["task"]] = saved.value.json()["result"]
    return [results[copy["id"]] for copy in copies]


def export_converted(manager, project, format):
    export = manager.send("GET", f"/api/projects/{project}/export", params={"exportType": format})
    return zipfile.ZipFile(io.BytesIO(export.raise_for_status().content))


def test_experts_correct_the_crowds_boxes_and_the_export_converts(studio, manager, crowd, page, tmp_path):
    project = manager.create_project("Streets", CONFIG)
    manager.upload_files(
        project, {f"scene{n}.png": make_image((10 * n, 90, 90), (WIDTH, HEIGHT)) for n in range(TASKS)}
    )
    run_cli("connect", project, "--expert-review", "--seed-fraction=1", "--votes=3", f"--audit={AUDIT}")
    rng = random.Random(0)
    while annotate_boxes(project, crowd, rng):
        run_cli("sync", project)
    routes = {
        parse_image_index(task["data"]["image"]): task["data"]["triage_route"] for task in manager.list_tasks(project)
    }
    escalated = {number for number, route in routes.items() if route != "accepted"}
    assert {routes[number] for number in (*escalated, *AMBIGUOUS)} == {"expert"}
    assert len(escalated) <= len(AMBIGUOUS) + 2  # the policy may add spot checks

    reviews = json.loads(run_cli("status", project, "--json"))["expert_project"]
    copies = {parse_image_index(copy["data"]["image"]): copy for copy in manager.list_tasks(reviews)}
    assert {n for n, copy in copies.items() if copy["predictions"]} == escalated
    assert len(copies) == len(escalated) + AUDIT
    shown = AMBIGUOUS[0], min(copies.keys() - escalated)
    for number in copies.keys() - shown:
        wait_until(
            lambda number=number: manager.submit(copies[number]["id"], build_box_result(build_boxes(number))),
            "an answer",
        )
    hard, audited = submit_untouched(page, reviews, [copies[number] for number in shown])
    merged = FORM.parse_result(copies[shown[0]]["predictions"][0]["result"], {})
    assert (FORM.parse_result(hard, {}), audited) == (merged, [])
    assert FORM.is_correct(
        merged[:1], FORM.parse_result(build_box_result(build_boxes(shown[0])), {})[:1]
    )  # the car, on which all agree
    for number in shown:
        (saved,) = manager.request_json("GET", f"/api/tasks/{copies[number]['id']}/annotations/")
        manager.request_json(
            "PATCH", f"/api/annotations/{saved['id']}/", {"result": build_box_result(build_boxes(number))}
        )

    run_cli("export", project, "--out", tmp_path / "labels.json")
    again = manager.create_project("Imported again", CONFIG)
    manager.upload_files(again, {"labels.json": (tmp_path / "labels.json").read_bytes()})
    truth = {
        (number, name): coordinates for number in range(TASKS) for name, coordinates in build_boxes(number).items()
    }

    coco = json.loads(export_converted(manager, again, "COCO").read("result.json"))
    files = {image["id"]: parse_image_index(image["file_name"]) for image in coco["images"]}
    names = {category["id"]: category["name"] for category in coco["categories"]}
    assert len(coco["annotations"]) == len(truth)
    assert {(files[box["image_id"]], names[box["category_id"]]): box["bbox"] for box in coco["annotations"]} == {
        key: pytest.approx([x * WIDTH / 100, y * HEIGHT / 100, w * WIDTH / 100, h * HEIGHT / 100], abs=1.5)
        for key, (x, y, w, h) in truth.items()
    }

    yolo = export_converted(manager, again, "YOLO")
    names = yolo.read("classes.txt").decode().split()
    files = [file for file in yolo.namelist() if PurePosixPath(file).match("labels/*.txt")]
    rows = [
        (parse_image_index(file), *line.split()) for file in files for line in yolo.read(file).decode().splitlines()
    ]
    assert {(number, names[int(name)]): [100 * float(side) for side in box] for number, name, *box in rows} == {
        key: pytest.approx([x + w / 2, y + h / 2, w, h], abs=1) for key, (x, y, w, h) in truth.items()
    }
