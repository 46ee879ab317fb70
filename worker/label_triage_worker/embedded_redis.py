"""The embedded Redis of `serve`. It has no TCP port, and only the current user can access its socket directory."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage_worker.redis_context import PRIVATE_URL_FILE, RedisContext, find_redis_context


class EmbeddedRedis:
    """A Redis child process that listens on a Unix socket only."""

    def __init__(self, environment: Environment) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        redis_context = find_redis_context(environment)
        # A reachable instance was left running by a killed `serve`, and is reused.
        if redis_context is None or not redis_context.is_reachable():
            # Use the temporary directory, since a socket path is limited to about 100 characters.
            redis_context = RedisContext(environment, f"unix://{tempfile.mkdtemp(prefix='label-triage-')}/redis.sock")
            (environment.directory / PRIVATE_URL_FILE).write_text(redis_context.url)
        self.redis_context = redis_context
        self._socket_path = Path(redis_context.url.removeprefix("unix://"))

    def keep_running(self) -> None:
        """Start Redis unless it is running, and wait until it responds."""
        if (self._process and self._process.poll() is None) or self.redis_context.is_reachable():
            return
        if (program := shutil.which("redis-server") or shutil.which("valkey-server")) is None:
            raise TriageError("redis-server is not installed: install your system's package, or set REDIS_URL.")
        options = {
            "port": 0,
            "unixsocket": self._socket_path,
            "unixsocketperm": 600,
            "save": "",
            "dir": self._socket_path.parent,
        }
        arguments = [argument for name, value in options.items() for argument in (f"--{name}", str(value))]
        # A new session, so that Ctrl-C does not stop Redis before the workers.
        self._process = subprocess.Popen([program, *arguments], stdout=subprocess.DEVNULL, start_new_session=True)
        while not self.redis_context.is_reachable():
            if self._process.poll() is not None:
                raise TriageError("redis-server exited during start-up: check its installation, or set REDIS_URL.")
            time.sleep(0.02)

    def stop(self) -> None:
        """Shut Redis down, and delete its socket directory and URL file."""
        self.redis_context.shut_down_server()
        if self._process:
            self._process.wait()
        (self.redis_context.environment.directory / PRIVATE_URL_FILE).unlink(missing_ok=True)
        shutil.rmtree(self._socket_path.parent, ignore_errors=True)
