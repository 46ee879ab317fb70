"""`label-triage serve`, `password`, `worker` and `doctor`."""

import sys
from typing import Annotated

import typer

from label_triage.errors import TriageError
from label_triage.settings import DEFAULT_PORT


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535)] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(help="Bind address; 0.0.0.0 accepts connections from other hosts and containers.")
    ] = "127.0.0.1",
) -> None:
    """Run the ML backend and the dashboard. If REDIS_URL is unset, also run an embedded Redis and workers."""
    from label_triage.environment import read_environment
    from label_triage.server import runner

    environment = read_environment()

    def print_startup_message() -> None:
        address = f"http://{host}:{port}"
        environment.save_port(port)
        print(f"label-triage is serving on {address}. Connect a project with `label-triage connect PROJECT`.")
        # Print the password only to a terminal, since redirected output is likely to be logged.
        password_text = environment.dashboard_password if sys.stdout.isatty() else "shown by `label-triage password`"
        print(f"Dashboard: {address}/dashboard (password: {password_text})", flush=True)

    runner.run_server(environment, host, port, print_startup_message)


def password() -> None:
    """Print the dashboard's password."""
    from label_triage.environment import read_environment

    print(read_environment().dashboard_password)


def worker(
    trainers: Annotated[
        int, typer.Option(min=1, max=64, help="Number of processes that extract features and train.")
    ] = 1,
    check: Annotated[bool, typer.Option("--check", help="Check that this host has live workers, then exit.")] = False,
) -> None:
    """Run the RQ workers and the scheduler, using the Redis server at REDIS_URL."""
    from label_triage.environment import read_environment
    from label_triage.logs import start_logging
    from label_triage_worker.redis_context import find_redis_context
    from label_triage_worker.scheduler import has_local_workers
    from label_triage_worker.supervisor import create_stop_event, supervise_workers

    if (redis_context := find_redis_context(read_environment())) is None:
        raise TriageError("REDIS_URL is not set: give the worker the same one as `label-triage serve`.")
    if check:
        if not (redis_context.is_reachable() and has_local_workers(redis_context)):
            raise TriageError("No worker of this machine is alive in Redis: start `label-triage worker`.")
        return
    start_logging()
    supervise_workers(redis_context, trainers, create_stop_event())


def doctor(project: Annotated[int | None, typer.Argument(help="ID of a project to check as well.")] = None) -> None:
    """Check connectivity and configuration, and print a fix for each failure."""
    from label_triage.doctor import run_checks

    has_failed = False
    for finding in run_checks(project):
        has_failed |= finding.verdict == "FAIL"
        print(f"{finding.verdict:5} {finding.subject}: {finding.detail}", flush=True)
    if has_failed:
        raise typer.Exit(1)
