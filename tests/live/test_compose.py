"""docker-compose.yml with no Docker: its commands, variables and health checks, as plain processes on loopback."""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from tests.support.dashboard import CONFIG
from tests.support.servers import PATH, Server, find_free_port, wait_until

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]
VARIABLE = re.compile(r"\$\{(\w+):([?-])([^}]*)\}")
EXAMPLE = dict(re.findall(r"^(\w+)=(.*)$", (ROOT / ".env.example").read_text(), re.MULTILINE))


def test_every_secret_is_asked_for_and_none_has_a_default():
    uses = VARIABLE.findall(TEXT)
    assert len(uses) == TEXT.count("${")
    assert {name: "" for name, kind, _ in uses if kind == "?"} == EXAMPLE
    for service in SERVICES.values():
        for name, value in service["environment"].items():
            is_secret = re.search("(PASSWORD|KEY|_AUTH|USER_TOKEN|REDIS_URL)$", name)
            assert not is_secret or ":?" in value or value == "${LABEL_TRIAGE_LLM_API_KEY:-}"


def test_nothing_runs_as_root_or_listens_beyond_loopback():
    (built_user,) = re.findall(r"^USER (\w+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for service in SERVICES.values():
        assert (built_user if "build" in service else service["user"]) not in ("0", "root")
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))


def test_the_version_the_extras_and_the_host_names_agree():
    version = re.search(r"LABEL_STUDIO := (\S+)", (ROOT / "Makefile").read_text())[1]
    assert SERVICES["label-studio"]["image"].endswith(f":{version}")
    extras = re.search(r'"\.\[(.*)\]"', (ROOT / "Dockerfile").read_text())[1].split(",")
    assert set(extras) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    for variable, service in ("LABEL_STUDIO_URL", "label-studio"), ("LABEL_TRIAGE_BACKEND_URL", "backend"):
        address = httpx.URL(SERVICES["backend"]["environment"][variable])
        assert "." in address.host
        assert [address.host] == SERVICES[service]["networks"]["default"]["aliases"]
        assert SERVICES[service]["ports"][0].endswith(f":{address.port}")
    assert f"@{SERVICES['redis']['networks']['default']['aliases'][0]}:" in TEXT


def test_the_services_start_pass_their_health_checks_and_connect_a_project(label_studio, manager, tmp_path):
    secrets = {name: f"secret{number}" for number, name in enumerate(EXAMPLE)} | {"LABEL_STUDIO_API_KEY": manager.token}
    ports = {"8080": label_studio.port, "6379": find_free_port(), "9090": find_free_port()}
    text = re.sub(r"\w+\.triage\.internal|0\.0\.0\.0", "127.0.0.1", TEXT)
    text = re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)
    services = yaml.safe_load(VARIABLE.sub(lambda use: secrets.get(use[1], use[3]), text))["services"]
    services["redis"]["command"] += ["--bind", "127.0.0.1", "--port", ports["6379"], "--dir", tmp_path]
    image = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{PATH}", "HOME": str(tmp_path)}

    def run_in_container(name, *command):
        return subprocess.run(command, env=image | services[name]["environment"], capture_output=True, text=True)

    def is_healthy(name):
        return run_in_container(name, *services[name]["healthcheck"]["test"][1:]).returncode == 0

    assert is_healthy("label-studio")
    with ExitStack() as running:
        for name in "redis", "worker", "backend":
            assert not is_healthy(name)
            variables = image | services[name]["environment"]
            running.enter_context(Server(services[name]["command"], variables, tmp_path / f"{name}.log", None))
            wait_until(lambda name=name: is_healthy(name), f"a healthy {name}", every=1)

        project = manager.create_project("Compose", CONFIG, [{"text": f"Ticket {n}"} for n in range(5)])
        completed = run_in_container("backend", "label-triage", "connect", str(project))
        assert completed.returncode == 0, completed.stderr
        (webhook,) = manager.request_json("GET", "/api/webhooks/", project=project)
        assert webhook["url"] == f"http://127.0.0.1:{ports['9090']}/webhook"
        login = {"password": secrets["LABEL_TRIAGE_PASSWORD"]}
        with httpx.Client(base_url=f"http://127.0.0.1:{ports['9090']}/dashboard") as browser:
            browser.post("/login", data=login)
            wait_until(lambda: "Compose" in browser.get(f"/projects/{project}").text, "the dashboard")
