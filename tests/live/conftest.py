"""One real Label Studio for the whole run, with a manager, five annotators and an expert."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from label_triage.environment import read_environment
from label_triage.studio.client import LabelStudioClient
from tests.support.live_project import CHEAP_FLAGS, LiveProject, build_task_data
from tests.support.proxy import Proxy
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli, find_free_port

SLOWEST_MODULES = ("test_loop", "test_faults", "test_gallery", "test_boxes", "test_paid_work")


def pytest_collection_modifyitems(items):
    """Run the slowest tests first, then the other live tests, so that no xdist worker ends on a long test alone."""
    ranks = {Path(__file__).with_stem(name): rank for rank, name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: (item.path.parent != Path(__file__).parent, ranks.get(item.path, len(ranks))))


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    with LabelStudio(tmp_path_factory.mktemp("label-studio")) as server:
        server.crowd = [server.manager.invite_user(f"annotator{number}@example.com") for number in range(1, 6)]
        server.expert = server.manager.invite_user("expert@example.com")
        yield server


@pytest.fixture
def manager(label_studio):
    """Each test's projects go with it, since a service would find and work on them."""
    yield label_studio.manager
    label_studio.manager.delete_projects()


@pytest.fixture
def crowd(label_studio):
    return label_studio.crowd


@pytest.fixture
def expert(label_studio):
    return label_studio.expert


@pytest.fixture
def triage(label_studio, manager, tmp_path):
    """The command, as a process."""
    return TriageCli(label_studio.url, manager.token, tmp_path, LABEL_TRIAGE_CACHE=str(tmp_path / "cache"), **NO_MODELS)


@pytest.fixture
def studio(triage, monkeypatch):
    """The same, for calls within the test's own process. Until `serve` starts, its backend port is an unused one."""
    for name, value in triage.variables.items():
        monkeypatch.setenv(name, value)
    environment = read_environment()
    environment.save_port(find_free_port())
    return LabelStudioClient(environment)


@pytest.fixture
def proxy(label_studio, studio, monkeypatch):
    """A proxy through which commands in the test's own process reach Label Studio."""
    with Proxy(label_studio.url) as proxy:
        monkeypatch.setenv("LABEL_STUDIO_URL", proxy.url)
        yield proxy


@pytest.fixture
def page(label_studio):
    """A browser in which the manager is logged in to Label Studio."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=label_studio.url, viewport={"width": 1280, "height": 800})
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.goto("/user/login/")
        page.fill("#email", label_studio.email)
        page.fill("#password", label_studio.password)
        page.press("#password", "Enter")
        page.wait_for_url(lambda url: "/user/login" not in url)
        yield page
        browser.close()


@pytest.fixture
def create_project(studio, manager):
    """Returns a function of a task count, or of the tasks to import."""

    def create_live_project(tasks=10):
        return LiveProject(
            studio, manager, list(map(build_task_data, range(tasks))) if isinstance(tasks, int) else tasks
        )

    return create_live_project


@pytest.fixture
def finished_project(create_project, crowd, expert):
    """Ten accepted tasks, of which the expert has audited three."""
    project = create_project()
    project.run_command("connect", *CHEAP_FLAGS, "--audit", 3, "--experts", expert.email)
    status = project.run_to_completion(crowd[:2], [expert])
    assert (status["phase"], status["audit"]["checked"]) == ("finished", 3)
    return project
