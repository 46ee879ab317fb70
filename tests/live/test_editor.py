"""What Label Studio's editor submits in a browser is what we read, and what we write."""

import re

import pytest
from playwright.sync_api import expect

from label_triage.questions import LabelSchema
from label_triage.questions.points import MARKER_WIDTH
from tests.features.samples import make_audio, make_image
from tests.questions.configs import TREE, build_control, build_view

pytestmark = pytest.mark.studio


def build_labels_tag(tag, name, target):
    return build_control(tag, f'<Label value="a {name}"/>', name=name, toName=target)


def build_choices_tag(name, *values, **attributes):
    return build_control(
        "Choices", "".join(f"<Choice {value}/>" for value in values), name, showInline="true", **attributes
    )


CONFIG = build_view(
    '<Text name="t" value="$text"/>',
    build_labels_tag("Labels", "span", "t"),
    build_choices_tag("one", 'value="Shown" alias="stored"', 'value="Other"'),
    build_choices_tag("many", 'value="Red"', 'value="Green"', 'value="Blue"', choice="multiple"),
    build_choices_tag(
        "hidden", 'value="Yes"', 'value="No"', visibleWhen="choice-selected", whenTagName="one", whenChoiceValue="Other"
    ),
    build_control("Taxonomy", TREE, "tree"),
    build_control("Rating", name="stars"),
    build_control("Number", name="count"),
    build_control("TextArea", name="answer"),
    build_control("DateTime", name="day", only="date"),
    '<Text name="a" value="Left one"/><Text name="b" value="Right one"/>',
    build_control("Pairwise", name="pair", toName="a,b"),
    '<HyperText name="h" value="$html" inline="true"/>',
    build_labels_tag("HyperTextLabels", "name", "h"),
    '<Paragraphs name="p" value="$turns"/>',
    build_labels_tag("ParagraphLabels", "phrase", "p"),
    '<Audio name="s" value="$audio"/>',
    build_labels_tag("Labels", "sound", "s"),
    '<Image name="i" value="$image" width="600px"/>',
    build_labels_tag("RectangleLabels", "box", "i"),
    build_labels_tag("PolygonLabels", "polygon", "i"),
    build_labels_tag("KeyPointLabels", "point", "i"),
    build_choices_tag("focus", 'value="Blurred"', 'value="Sharp"', toName="i", perRegion="true"),
)
DATA = {
    "text": "😀 Ada met\r\nGrace today",
    "html": "<p>Dear <b>Alan</b> Turing</p>",
    "turns": [{"author": "A", "text": "hello there"}, {"author": "B", "text": "good morning"}],
    "audio": "/sample.wav",
    "image": "/sample.png",
}
WHERE_IS = """(element, word) => {
    const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (!nodes.nextNode().data.includes(word));
    range.setStart(nodes.currentNode, nodes.currentNode.data.indexOf(word));
    range.setEnd(nodes.currentNode, range.startOffset + word.length);
    return range.getBoundingClientRect().toJSON();
}"""


def annotate_task(page):
    editor = page.locator(".lsf-main-view__annotation")

    def click_element(words):
        editor.get_by_text(words).first.click()

    def to_page_coordinates(area, x, y):
        return area["x"] + x * area["width"], area["y"] + y * area["height"]

    def drag_mouse(area, start, end):
        page.mouse.move(*to_page_coordinates(area, *start))
        page.mouse.down()
        page.mouse.move(*to_page_coordinates(area, *end), steps=4)
        page.mouse.up()

    for words in "Other", "Yes", "Shown", "Blue", "Red", "Right one":
        click_element(words)
    editor.locator(".ant-rate-star").nth(3).click()
    editor.locator("input[name=count]").fill("0")
    editor.locator("input[name=day-date]").fill("2024-02-29")
    editor.locator("[name=answer]").fill("two words")
    page.keyboard.press("Enter")
    editor.locator(".htx-taxonomy").click()
    page.locator(".ant-select-tree-switcher").first.click()
    page.locator(".ant-select-tree").get_by_text("Cat").click()
    page.get_by_text("View region details").click()  # closes the tree; Escape can close the whole task
    for label, word in ("a span", "Grace"), ("a name", "Alan"), ("a phrase", "morning"):
        click_element(label)
        drag_mouse(editor.evaluate(WHERE_IS, word), (0.01, 0.5), (0.99, 0.5))
    expect(editor.get_by_test_id("timebox-end-time").locator("input")).to_have_value(re.compile("04"), timeout=60_000)
    click_element("a sound")
    drag_mouse(editor.locator("#waveform-layer-main").bounding_box(), (0.25, 0.6), (0.5, 0.6))
    page.keyboard.press("u")  # unselects
    image = editor.locator(".konvajs-content").bounding_box()
    click_element("a box")
    drag_mouse(image, (0.1, 0.2), (0.3, 0.6))
    page.locator(".lsf-outliner-item").get_by_text("a box").click()
    click_element("Sharp")
    page.keyboard.press("u")  # unselects
    click_element("a point")
    page.mouse.click(*to_page_coordinates(image, 0.9, 0.1))
    click_element("a polygon")
    for corner in (0.5, 0.2), (0.8, 0.2), (0.8, 0.8), (0.5, 0.2):
        page.mouse.move(*to_page_coordinates(image, *corner))
        page.mouse.click(*to_page_coordinates(image, *corner), delay=50)
        page.wait_for_timeout(350)  # quicker clicks count as a double click


def submit_and_get_result(page):
    with page.expect_response(lambda sent: "/annotations" in sent.url and sent.request.method != "GET") as saved:
        page.get_by_role("button", name="submit").first.click()
    return saved.value.json()["result"]


def normalize_result(result):
    """Entries without ids and origins, and to the precision that we keep."""

    def round_numbers(value):
        if isinstance(value, dict):
            return {key: round_numbers(inner) for key, inner in value.items() if key not in ("id", "origin")}
        if isinstance(value, list):
            return sorted(value) if value == ["Red", "Blue"] else list(map(round_numbers, value))
        return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value

    return round_numbers(sorted(result, key=lambda entry: entry["from_name"]))


def test_the_editors_results_are_read_and_written_back_unchanged(manager, page):
    project = manager.create_project("Editor", CONFIG, [DATA])
    (task,) = manager.list_tasks(project)
    page.set_viewport_size({"width": 1400, "height": 2100})
    page.route("**/sample.wav*", lambda route: route.fulfill(body=make_audio(440, 4), content_type="audio/wav"))
    page.route(
        "**/sample.png*", lambda route: route.fulfill(body=make_image("grey", (600, 300)), content_type="image/png")
    )
    page.goto(f"/projects/{project}/data?task={task['id']}")
    annotate_task(page)
    result = submit_and_get_result(page)

    form = LabelSchema.parse(CONFIG)
    answer = form.parse_result(result, DATA)
    assert form.find_warnings(result, DATA) == []
    simple = {"one": "stored", "many": ["Blue", "Red"], "tree": [["Animal", "Cat"]], "stars": 4, "count": 0}
    simple |= {"answer": "two words", "day": "2024-02-29", "pair": "right"}
    assert answer.keys() == {*simple, "span", "name", "phrase", "sound", "box"}  # and not "hidden"
    assert {name: answer[name] for name in simple} == simple
    assert answer["span"] == [{"start": 11, "end": 16, "text": "Grace", "labels": ["a span"]}]
    assert [region.get("answers") for region in answer["box"]] == [{"focus": "Sharp"}, None, None]
    next(entry for entry in result if entry["from_name"] == "point")["value"]["width"] = (
        MARKER_WIDTH  # varies with the zoom
    )
    assert normalize_result(form.build_result(answer, DATA)) == normalize_result(result)
