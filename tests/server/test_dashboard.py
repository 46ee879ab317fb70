import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from lxml import html

from label_triage.errors import TriageError
from label_triage.reporting.overview import build_overview
from label_triage.server.auth import SESSION_SECONDS, Sessions, ThrottledError
from label_triage.server.dashboard import COOKIE, create_dashboard_router
from label_triage.settings import Settings
from tests.support.dashboard import PASSWORD, STUDIO_URL, StoredProjects, simulate_project

PROJECT_PATH = "/dashboard/projects/7"
PAGES = [
    "/dashboard",
    "/dashboard/login",
    "/dashboard/projects",
    PROJECT_PATH,
    f"{PROJECT_PATH}/settings",
    f"{PROJECT_PATH}/certificate",
    f"{PROJECT_PATH}/annotators/1",
]
ACTIONS = ["/dashboard/logout", f"{PROJECT_PATH}/settings", f"{PROJECT_PATH}/pause", f"{PROJECT_PATH}/annotators/1"]
ALL_CHANGES = {"paused": "yes", "excluded": "yes", "audit": "5"}


@pytest.fixture(scope="module")
def overview():
    return build_overview(*simulate_project(200, excluded=("Annotator2@example.com",)), [], STUDIO_URL)


@pytest.fixture
def projects(overview):
    return StoredProjects(overview)


@pytest.fixture
def clock(overview):
    return [overview.time + 1]


@pytest.fixture
def anonymous_client(projects, clock):
    app = FastAPI()
    app.include_router(create_dashboard_router(projects, PASSWORD, lambda: clock[0]))
    return TestClient(app)


@pytest.fixture
def manager_client(anonymous_client):
    assert anonymous_client.post("/dashboard/login", data={"password": PASSWORD}).url.path == PROJECT_PATH
    return anonymous_client


def submit_form(manager_client, action, page=None, **values):
    """Submit the form for `action` with its current values, overridden by `values`."""
    form = html.fromstring(manager_client.get(page or action).text).xpath("//form[@action=$to]", to=action)[0]
    return manager_client.post(action, data=dict(form.form_values()) | values)


class TestLogin:
    def test_an_unauthenticated_client_gets_the_login_page_and_nothing_else(self, anonymous_client, projects, overview):
        responses = [
            anonymous_client.get(path) for path in [*PAGES, f"{PROJECT_PATH}/labels.csv", "/dashboard/projects/99"]
        ]
        responses += [anonymous_client.post(path, data=ALL_CHANGES) for path in ACTIONS]
        for response in responses:
            assert response.status_code == 401
            assert "Dashboard password" in response.text
            assert "Support tickets" not in response.text
        assert projects.settings[7] == overview.settings

    @pytest.mark.parametrize("password", ["", "wrong", PASSWORD + " ", "пароль"])
    def test_a_wrong_password_is_rejected(self, anonymous_client, password):
        response = anonymous_client.post("/dashboard/login", data={"password": password})
        assert (response.status_code, dict(response.cookies)) == (401, {})

    def test_login_sets_cookie_security_flags_and_redirects_only_to_the_dashboard(self, anonymous_client):
        data = {"password": PASSWORD, "project": "//example.com"}
        response = anonymous_client.post("https://testserver/dashboard/login", data=data, follow_redirects=False)
        assert response.headers["location"] == "/dashboard"
        flags = set(response.headers["set-cookie"].split("; ")[1:])
        assert flags == {"HttpOnly", "Max-Age=43200", "Path=/dashboard", "SameSite=lax", "Secure"}

    def test_wrong_passwords_are_throttled_for_a_minute(self, anonymous_client, clock):
        def attempt_login(password):
            return anonymous_client.post("/dashboard/login", data={"password": password}).status_code

        assert [attempt_login("wrong") for _ in range(6)] + [attempt_login(PASSWORD)] == [401] * 5 + [429] * 2
        clock[0] += 60
        assert attempt_login(PASSWORD) == 200

    def test_the_throttle_exempts_other_addresses_up_to_a_limit(self):
        sessions = Sessions(PASSWORD, lambda: 0)
        for number in range(59):
            assert sessions.create_session("wrong", f"client {number // 5}") is None
        assert sessions.create_session(PASSWORD, "manager")
        sessions.create_session("wrong", "one more")
        with pytest.raises(ThrottledError):
            sessions.create_session(PASSWORD, "manager")

    def test_a_session_expires_and_cannot_be_extended(self, manager_client, clock):
        cookie = manager_client.cookies[COOKIE]
        clock[0] += SESSION_SECONDS
        for sent_cookie in (cookie, "9" + cookie, "..", "x"):
            assert manager_client.get(PROJECT_PATH, headers={"cookie": f"{COOKIE}={sent_cookie}"}).status_code == 401

    def test_logout_revokes_the_session_on_the_server(self, manager_client):
        cookie = manager_client.cookies[COOKIE]
        assert submit_form(manager_client, "/dashboard/logout", PROJECT_PATH).status_code == 401
        assert manager_client.get(PROJECT_PATH, headers={"cookie": f"{COOKIE}={cookie}"}).status_code == 401

    @pytest.mark.parametrize("token", [{}, {"token": "é"}])
    def test_a_form_without_its_token_changes_nothing(self, manager_client, projects, overview, token):
        assert {manager_client.post(path, data=ALL_CHANGES | token).status_code for path in ACTIONS} == {403}
        assert projects.settings[7] == overview.settings

    def test_an_oversized_form_is_rejected(self, anonymous_client):
        assert anonymous_client.post("/dashboard/login", data={"password": "x" * 70_000}).status_code == 413


class TestPages:
    @pytest.mark.parametrize("path", PAGES)
    def test_no_page_may_be_framed_or_cached(self, manager_client, path):
        response = manager_client.get(path)
        assert (response.status_code, response.headers["cache-control"]) == (200, "no-store")
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]

    def test_pages_for_a_new_project_a_missing_project_and_no_projects(self, manager_client, projects):
        projects.settings[9] = Settings()
        assert "Reading it from Label Studio" in manager_client.get("/dashboard").text
        assert manager_client.get("/dashboard/projects/9").status_code == 202
        assert manager_client.get(f"{PROJECT_PATH}/annotators/99").status_code == 404
        projects.settings.clear()
        assert manager_client.get(PROJECT_PATH).status_code == 404
        assert "No project is connected yet" in manager_client.get("/dashboard").text

    def test_a_service_error_is_displayed(self, manager_client, projects):
        def raise_error(project, changes):
            raise TriageError("Label Studio does not answer.")

        projects.change_settings = raise_error
        response = submit_form(manager_client, f"{PROJECT_PATH}/pause", PROJECT_PATH)
        assert (response.status_code, "Label Studio does not answer." in response.text) == (409, True)


class TestChanges:
    def test_an_unedited_form_changes_nothing(self, manager_client, projects):
        submit_form(manager_client, f"{PROJECT_PATH}/settings")
        assert projects.settings[7].model_fields_set == {"excluded"}

    def test_settings_input_is_normalized(self, manager_client, projects):
        values = {"target_accuracy": " 97,5 %", "experts": "a@b.c, 9,", "expert_review": "yes", "budget": "5000"}
        assert "Target 97.5%" in submit_form(manager_client, f"{PROJECT_PATH}/settings", **values).text
        settings = projects.settings[7]
        assert (settings.target_accuracy, settings.experts, settings.expert_review) == (0.975, ("a@b.c", "9"), True)
        submit_form(manager_client, f"{PROJECT_PATH}/settings", budget="")
        assert projects.settings[7] == settings.with_changes(budget=None)

    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("target_accuracy", "0.95"),
            ("target_accuracy", "100"),
            ("crowd_share", "nan"),
            ("audit", "many"),
            ("target_recall", "Billing"),
        ],
    )
    def test_an_invalid_value_is_reported_and_kept_in_the_form(self, manager_client, projects, overview, name, text):
        response = submit_form(manager_client, f"{PROJECT_PATH}/settings", **{name: text}, budget="500")
        page = html.fromstring(response.text)
        assert response.status_code == 422
        assert f"cannot be '{text}'" in page.xpath("string(//*[@role='alert'])")
        assert (page.forms[1].fields[name], page.forms[1].fields["budget"]) == (text, "500")
        assert projects.settings[7] == overview.settings

    def test_class_targets_are_edited_as_lines(self, manager_client, projects):
        path = f"{PROJECT_PATH}/settings"
        submit_form(manager_client, path, target_recall="Billing = 95%\r\n\r\na=b, c=90,5")
        assert projects.settings[7].target_recall == {"Billing": 0.95, "a=b, c": 0.905}
        assert (
            html.fromstring(manager_client.get(path).text).forms[1].fields["target_recall"] == "Billing=95\na=b, c=90.5"
        )
        assert submit_form(manager_client, path, target_recall="Billing=0.95").status_code == 422
        submit_form(manager_client, path, target_recall="Other=80")
        assert projects.settings[7].target_recall == {"Other": 0.8}
        submit_form(manager_client, path, target_recall="")
        assert not projects.settings[7].targets

    def test_an_empty_audit_size_keeps_the_proof(self, manager_client, projects):
        path = f"{PROJECT_PATH}/settings"
        assert html.fromstring(manager_client.get(path).text).forms[1].fields["audit"] == ""
        for values, requires_proof in (
            ({"target_accuracy": "95"}, True),
            ({"audit": "100"}, False),
            ({"audit": ""}, True),
        ):
            submit_form(manager_client, path, **values)
            assert projects.settings[7].requires_proof == requires_proof

    def test_a_pause_shows_before_the_overview_is_recomputed(self, manager_client, projects):
        assert "Resume" in submit_form(manager_client, f"{PROJECT_PATH}/pause", PROJECT_PATH).text
        assert projects.settings[7].paused
        assert "Resume" not in submit_form(manager_client, f"{PROJECT_PATH}/pause", PROJECT_PATH).text

    def test_a_newer_overview_overrides_a_local_change(self, manager_client, projects, overview, clock):
        submit_form(manager_client, f"{PROJECT_PATH}/pause", PROJECT_PATH)
        projects.stored[7] = overview.model_copy(update={"time": clock[0] + 60}).model_dump_json()
        assert "Resume" not in manager_client.get(PROJECT_PATH).text

    def test_an_annotator_can_be_excluded_and_included_again(self, manager_client, projects):
        submit_form(manager_client, f"{PROJECT_PATH}/annotators/7")
        assert projects.settings[7].excluded == ("Annotator2@example.com", "7")
        submit_form(manager_client, f"{PROJECT_PATH}/annotators/2", PROJECT_PATH)
        assert projects.settings[7].excluded == ("7",)


def test_a_concurrent_download_is_rejected_and_a_failed_one_releases_the_lock(manager_client, projects):
    concurrent_statuses = []

    def export_with_error(project, path):
        concurrent_statuses.append(manager_client.get(f"{PROJECT_PATH}/labels.json").status_code)
        raise TriageError("Label Studio is away.")

    projects.export_labels = export_with_error
    assert "Label Studio is away." in manager_client.get(f"{PROJECT_PATH}/labels.csv").text
    assert concurrent_statuses == [429]
    projects.export_labels = lambda project, path: path.write_text(path.name)
    assert manager_client.get(f"{PROJECT_PATH}/labels.parquet").text == "labels-7.parquet"
