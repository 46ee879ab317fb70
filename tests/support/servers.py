"""Label Studio, Redis, an S3 server and label-triage as processes on loopback."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import httpx

from tests.support.accounts import Account

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
STUDIO_PROGRAM = Path(os.environ.get("LABEL_STUDIO_PROGRAM") or TOOLS / "label-studio/bin/label-studio")
DATABASE = "label_studio.sqlite3"
COMMAND = str(Path(sys.executable).with_name("label-triage"))
PATH = os.pathsep.join([str(TOOLS / "rclone/bin"), os.environ.get("PATH", ""), str(TOOLS / "redis/bin")])
QUIET = {"LATEST_VERSION_CHECK": "false", "COLLECT_ANALYTICS": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
PRIVATE_ADDRESSES = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}
NO_MODELS = {"LABEL_TRIAGE_TEXT_MODEL": "none", "LABEL_TRIAGE_IMAGE_MODEL": "none"}


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until[Result](
    condition: Callable[[], Result | None], description: str, seconds: float = 120, every: float = 0.2
) -> Result:
    """Return the first true result of `condition`. A slow one is polled less often, or it would starve the servers."""
    deadline = time.monotonic() + seconds
    while True:
        start_time = time.monotonic()
        if result := condition():
            return result
        if (now := time.monotonic()) > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {description}.")
        time.sleep(max(every, 2 * (now - start_time)))


class Server:
    """A process that can be stopped, killed and started again."""

    def __init__(self, command: Sequence[object], variables: Mapping[str, str], log: Path, port: int | None) -> None:
        self.command, self.variables, self.log, self.port = list(map(str, command)), dict(variables), log, port
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> Self:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            variables = os.environ | {"PATH": PATH} | self.variables
            self.process = subprocess.Popen(
                self.command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_until(self._is_ready, self.command[0], 600, 0.05)
        except BaseException:
            self.stop()
            raise
        return self

    def _is_ready(self) -> bool:
        if self.process and self.process.poll() is not None:
            raise RuntimeError(f"{self.command[0]} stopped:\n{self.log.read_text()[-2000:]}")
        with socket.socket() as probe:
            return self.port is None or probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self, signal_number: signal.Signals = signal.SIGTERM) -> int | None:
        if self.process is None:
            return None
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)
        process, self.process = self.process, None
        return process.wait(60)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


class LabelStudio(Server):
    def __init__(self, directory: Path, variables: Mapping[str, str] = PRIVATE_ADDRESSES) -> None:
        if not STUDIO_PROGRAM.exists():
            raise RuntimeError("Label Studio is not installed: run `make setup`.")
        self.directory, self.files = directory, directory / "files"
        self.email, self.password, self.token = "manager@example.com", secrets.token_urlsafe(9), secrets.token_hex(20)
        self.files.mkdir(parents=True, exist_ok=True)
        port = find_free_port()
        command = [STUDIO_PROGRAM, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", port]
        command += ["--username", self.email, f"--password={self.password}", "--user-token", self.token]
        local = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(self.files)}
        variables = {"LABEL_STUDIO_BASE_DATA_DIR": str(directory), **QUIET, **local, **variables}
        super().__init__([*command, "--enable-legacy-api-token"], variables, directory / "log", port)
        self.manager = Account(self.url, self.token, self.email)

    def start(self) -> Self:
        if not (database := self.directory / DATABASE).exists():
            shutil.copy(create_blank_database(), database)
        return super().start()


def create_blank_database() -> Path:
    """Label Studio takes most of a minute to make its tables, so that is done once for each install."""
    if not (blank := STUDIO_PROGRAM.parent.parent / DATABASE).exists():
        with TemporaryDirectory(dir=blank.parent) as directory:
            variables = os.environ | QUIET | {"LABEL_STUDIO_BASE_DATA_DIR": directory}
            subprocess.run([STUDIO_PROGRAM, "version"], env=variables, check=True, capture_output=True)
            Path(directory, DATABASE).replace(blank)
    return blank


def create_redis_server(directory: Path) -> Server:
    port, program = find_free_port(), shutil.which("redis-server", path=PATH) or "redis-server"
    return Server([program, "--bind", "127.0.0.1", "--port", port, "--save", ""], {}, directory / "redis.log", port)


class S3Server(Server):
    """An S3-compatible server that checks signatures. Each subdirectory of `directory` is a bucket."""

    def __init__(self, directory: Path, secret_keys: Mapping[str, str]) -> None:
        self.directory, port = directory, find_free_port()
        directory.mkdir(parents=True, exist_ok=True)
        command = ["rclone", "serve", "s3", directory, "--addr", f"127.0.0.1:{port}", "--dir-cache-time", "0"]
        super().__init__(command, {}, directory.with_suffix(".log"), port)
        self.set_secret_keys(secret_keys)

    def set_secret_keys(self, secret_keys: Mapping[str, str]) -> None:
        """Accept only `secret_keys`, a mapping from access key id to secret, from the next start."""
        self.variables["RCLONE_AUTH_KEY"] = ",".join(f'"{key_id},{secret}"' for key_id, secret in secret_keys.items())


class TriageCli:
    """The label-triage command, pointed at one Label Studio, with its state in `directory`."""

    def __init__(self, url: str, token: str, directory: Path, **variables: str) -> None:
        self.directory = directory
        self.variables = {"LABEL_STUDIO_URL": url, "LABEL_STUDIO_API_KEY": token, "REDIS_URL": ""}
        self.variables |= {"LABEL_TRIAGE_STATE": str(directory / "state"), **variables}

    def use_redis(self, server: Server) -> None:
        self.variables["REDIS_URL"] = f"redis://127.0.0.1:{server.port}"

    def run(self, *args: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [COMMAND, *map(str, args)]
        completed = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
        if check and completed.returncode:
            raise RuntimeError(f"label-triage {args[0]} failed:\n{completed.stdout}{completed.stderr}")
        return completed

    def status(self, project: int) -> Any:
        return json.loads(self.run("status", project, "--json").stdout)

    def serve(self) -> Server:
        port = find_free_port()
        return _Backend([COMMAND, "serve", "--port", port], self.variables, self.directory / "serve.log", port)

    def worker(self, *args: object, **variables: str) -> Server:
        return Server([COMMAND, "worker", *args], self.variables | variables, self.directory / "worker.log", None)


class _Backend(Server):
    def _is_ready(self) -> bool:
        return super()._is_ready() and httpx.get(f"{self.url}/health", timeout=60).is_success
