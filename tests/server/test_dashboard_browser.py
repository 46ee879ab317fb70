from dataclasses import replace
from xml.sax.saxutils import quoteattr

import pytest

from label_triage.controller.status_store import FailureStatus, ServiceStatus
from label_triage.controller.task import Prediction
from label_triage.reporting.html import write_report
from label_triage.reporting.overview import build_overview
from label_triage.routing.summary import ModelSummary
from label_triage.studio.projects import Member
from tests.support.dashboard import (
    STUDIO_URL,
    ProjectStateBuilder,
    StoredProjects,
    launch_chromium,
    log_in,
    serve_dashboard,
    simulate_project,
)

XSS_PAYLOAD = "\"'></title></svg><script>alert(1)</script><img src=x onerror=alert(2)>{{7*7}}"
LONG_WORD = "W" * 300


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Yield a page that fails the test on any dialog, CSP violation or non-document request."""
    page, violations = browser.new_page(), []
    page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and violations.append(line.text))
    page.on("request", lambda request: request.resource_type != "document" and violations.append(request.url))
    yield page
    page.close()
    assert violations == []


@pytest.fixture(scope="module")
def xss_overview():
    choices = "".join(f"<Choice value={quoteattr(name)}/>" for name in (XSS_PAYLOAD, LONG_WORD))
    config = f'<View><Text name="t" value="$text"/><Choices name="c" toName="t">{choices}</Choices></View>'
    builder = ProjectStateBuilder(
        config,
        title=XSS_PAYLOAD + LONG_WORD,
        embedding_field=XSS_PAYLOAD,
        target_recall={XSS_PAYLOAD: 0.9, LONG_WORD: 0.9},
    )
    builder.state.context = replace(builder.state.context, members={1: Member(1, XSS_PAYLOAD), 2: Member(2, LONG_WORD)})
    for text in (XSS_PAYLOAD, LONG_WORD, "\u202egnp.exe \ud83d\0"):
        votes = {1: XSS_PAYLOAD, 2: LONG_WORD, 3: LONG_WORD}
        task = builder.add({"text": text}, votes, "accepted", label=LONG_WORD, difficulty=0.3, reason=XSS_PAYLOAD)
        task.predictions = (Prediction(task.id, text, LONG_WORD, None, 0, 0),)
    class_accuracy = {XSS_PAYLOAD: 0.5, LONG_WORD: 0.9}
    model = ModelSummary(name=LONG_WORD, task_count=1, accuracy=0.7, class_accuracy=class_accuracy, saving=10)
    training = simulate_project(1)[1].training
    training = training.model_copy(update={"summary": training.summary.model_copy(update={"models": (model,)})})
    service_status = ServiceStatus(training=training, failure=FailureStatus(time=1, message=XSS_PAYLOAD))
    return build_overview(builder.state, service_status, [LONG_WORD], STUDIO_URL)


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [360, 1366])
def test_untrusted_text_is_escaped_and_fits_the_viewport(page, xss_overview, width):
    page.set_viewport_size({"width": width, "height": 800})
    with serve_dashboard(StoredProjects(xss_overview)) as base_url:
        log_in(page, base_url)
        for selector in ("h1", "#hardest", "#annotators", "#models", "#confusions", "#classes", "[role=alert]"):
            assert XSS_PAYLOAD in page.inner_text(selector)
        for path in ("/7", "/7/settings", "/7/certificate", "/7/annotators/1", ""):
            page.goto(f"{base_url}/projects{path}")
            assert XSS_PAYLOAD in page.inner_text("main")
            assert page.locator("script, img").count() == 0
            assert fits_viewport(page), path


def test_every_control_works_in_a_mobile_viewport(page):
    state, service_status = simulate_project(600, target_accuracy=0.95, audit=100)
    projects = StoredProjects(build_overview(state, service_status, [], STUDIO_URL), state=state)
    page.set_viewport_size({"width": 360, "height": 740})
    with serve_dashboard(projects) as base_url:
        log_in(page, f"{base_url}/projects/7")
        assert fits_viewport(page)
        assert page.locator(".cards").first.evaluate("e => getComputedStyle(e).display") == "grid"
        assert page.locator("#hardest a").first.get_attribute("href").startswith(f"{STUDIO_URL}/projects/7/data?task=")

        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert download.value.suggested_filename == "labels-7.csv"
        assert len(download.value.path().read_text().splitlines()) == 601

        page.locator("#accuracy").get_by_role("button").click()
        page.get_by_role("link", name="Settings").click()
        page.get_by_label("Price of an expert").fill("4")
        page.get_by_role("button", name="Save").click()
        page.locator("tr", has_text="Seems to guess").get_by_role("link", name="Exclude").click()
        page.get_by_role("button", name="Exclude").click()
        page.get_by_role("button", name="Pause").click()
        page.get_by_role("button", name="Resume").wait_for()
        settings = projects.settings[7]
        assert (settings.audit > 100, settings.expert_cost, settings.excluded, settings.paused) == (
            True,
            4,
            ("7",),
            True,
        )

        page.get_by_role("button", name="Log out").click()
        page.get_by_label("Dashboard password").wait_for()


def test_the_report_is_one_file_with_no_controls(page, xss_overview, tmp_path):
    write_report(xss_overview, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert XSS_PAYLOAD in page.inner_text("#hardest") and XSS_PAYLOAD in page.inner_text("#certificate")
    assert page.locator(".cards").first.evaluate("e => getComputedStyle(e).display") == "grid"
    assert page.locator("form, button, script, meta[http-equiv=refresh], a[href^='/']").count() == 0
