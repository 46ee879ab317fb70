"""python -m benchmarks.faults [--first 0] [--schedules 200] [--spans] [--real]"""

import random
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog
import typer

from label_triage.logs import start_logging
from tests.support.accounts import Account
from tests.support.faults.catalogue import FAULTS
from tests.support.faults.fake_studio import FakeLabelStudio
from tests.support.faults.schedule import Schedule
from tests.support.proxy import Proxy
from tests.support.servers import LabelStudio, create_redis_server

FAULTS_PER_SCHEDULE = 4


@contextmanager
def create_accounts(directory: Path, real: bool) -> Iterator[list[Account]]:
    """A manager and four others."""
    if real:
        with LabelStudio(directory) as studio:
            yield [
                studio.manager,
                *(studio.manager.invite_user(f"simulated{number}@example.com") for number in range(4)),
            ]
    else:
        with Proxy("http://127.0.0.1", fake_studio := FakeLabelStudio(5)) as server:
            yield [Account(server.url, str(user["id"]), user["email"]) for user in fake_studio.users]


def main(first: int = 0, schedules: int = 200, spans: bool = False, real: bool = False) -> None:
    start_logging()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    failed = []
    with (
        TemporaryDirectory() as name,
        create_accounts(Path(name), real) as users,
        create_redis_server(Path(name)) as store,
    ):
        manager, *crowd, expert = users
        for seed in range(first, first + schedules):
            names, start_time = random.Random(seed).sample(sorted(FAULTS), FAULTS_PER_SCHEDULE), time.monotonic()
            try:
                schedule = Schedule(seed, manager, crowd, expert, spans)
                schedule.run_to_completion([FAULTS[fault_name] for fault_name in names], store, Path(name, str(seed)))
            except Exception:
                traceback.print_exc(-3)
                failed.append(seed)
            outcome = "FAILED" if seed in failed else "ok"
            print(seed, outcome, f"{time.monotonic() - start_time:.0f} s", *names, flush=True)
            manager.delete_projects()
    print(f"{schedules - len(failed)} of {schedules} schedules ended in a right state.")
    raise typer.Exit(bool(failed))


if __name__ == "__main__":
    typer.run(main)
