"""Each step of a project's life at two sizes, on a real Label Studio, with simulated annotators.

    python -m benchmarks.scale [--small 10000] [--large 100000]

Text is encoded as n-grams: an encoder's time is the same for each task, and stands in docs/content.md.
"""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from label_triage.controller import connector, context_loader
from label_triage.controller.reconciler import Reconciler
from label_triage.controller.status_store import DirectoryStore
from label_triage.controller.task_cache import TaskCache
from label_triage.controller.task_writer import TaskWriter
from label_triage.controller.training import train_model
from label_triage.environment import read_environment
from label_triage.features import DiskCache
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import Connection
from label_triage.studio.media import MediaFetcher
from label_triage.studio.tasks import MAX_IDS_PER_WRITE
from tests.support.accounts import Account
from tests.support.job import Job
from tests.support.servers import NO_MODELS, LabelStudio, TriageCli, find_free_port
from tests.support.tickets import build_ticket_dataset

SEED = 30  # tasks
SETTLE = 12  # seconds; a pass looks ten back
SAMPLE = 40  # tasks that are patched one by one, to put a time on patching all
STEPS = ("first read", "seed and filter fields", "first training", "difficulty fields", "retraining")


def create_connection(studio: LabelStudioClient, project: int, size: int) -> Connection:
    proposal = connector.plan_connection(studio, project, {"seed_fraction": SEED / size})
    return connector.connect_project(studio, proposal, f"http://127.0.0.1:{find_free_port()}", require_backend=False)[0]


def load_task_cache(studio: LabelStudioClient, connection: Connection) -> TaskCache:
    cache = TaskCache(studio, context_loader.read_context(studio, connection, repair=True))
    cache.load()
    return cache


def measure_seconds(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def measure_lifecycle(size: int, logins: list[tuple[str, str, str]]) -> dict[str, float]:
    """Runs in a process of its own, so that its peak memory is this size's."""
    manager, *crowd = (Account(*login) for login in logins)
    job, studio, measurements = Job(manager, build_ticket_dataset(size)), LabelStudioClient(read_environment()), {}
    job.recorded = None

    @contextmanager
    def measure_step(name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        measurements[name] = time.perf_counter() - start_time
        print(f"{size:,} tasks, {name}: {measurements[name]:.1f} s", flush=True)

    def catch_up() -> None:
        """All but the records that nobody waits for."""
        while loop.reconcile(False, lambda: not loop.is_urgent).is_urgent:
            pass

    def fill_fields() -> None:
        while bulk_write := loop.queue.pop_bulk_write(MAX_IDS_PER_WRITE):
            TaskWriter(loop.cache).write_field(*bulk_write)

    def run_training() -> None:
        train_model(loop.state, MediaFetcher(studio, job.project), DiskCache(), loop.store)
        loop.observe(full_resync=False)

    def submit_votes(tasks: list[int], accounts: list[Account]) -> None:
        for task in tasks:
            for annotator, answer in zip(accounts, job.votes[task], strict=False):
                annotator.submit(task, job.build_result(answer, {"data": {}}))

    connection = create_connection(studio, job.project, size)
    time.sleep(SETTLE)
    with measure_step("first read"):
        loop = Reconciler(
            load_task_cache(studio, connection), DirectoryStore(studio.environment.directory, job.project)
        )
    with measure_step("seed and filter fields"):
        catch_up()
    submit_votes([task for task in job.tasks if loop.state.tasks[task].decision.seed], crowd)
    loop.observe(full_resync=False)
    with measure_step("first training"):
        run_training()
    with measure_step("difficulty fields"):
        fill_fields()

    def get_decisions() -> dict[int, object]:
        return {task.id: task.decision for task in loop.state.tasks.values()}

    submit_votes(sorted(loop.planner.counters.awaited_ids)[:10], crowd[:1])
    loop.observe(full_resync=False)
    before = get_decisions()
    with measure_step("retraining"):
        run_training()
    measurements["tasks to rewrite after 10 votes"] = len([t for t, now in get_decisions().items() if now != before[t]])

    time.sleep(SETTLE)
    loop.observe(full_resync=True)
    for name, full_resync in ("idle pass", False), ("idle thorough pass", True):
        requests = studio.request_count
        measurements[name] = min(measure_seconds(lambda: loop.observe(full_resync)) for _ in range(5))  # noqa: B023
        measurements[f"{name}, requests"] = (studio.request_count - requests) / 5
    patches = [(f"/api/tasks/{task}/", {"data": loop.state.tasks[task].data}) for task in job.tasks[-SAMPLE:]]
    measurements["a PATCH for each"] = (
        measure_seconds(lambda: [manager.request_json("PATCH", *p) for p in patches]) * size / SAMPLE
    )
    measurements["all steps"] = sum(map(measurements.get, STEPS))
    return measurements | {"peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def compare_with_sdk(manager: Account, crowd: list[Account], size: int = 2000) -> None:
    job = Job(manager, build_ticket_dataset(4))
    result = job.build_result("Billing", {"data": {}})
    votes = [{"completed_by": annotator.id, "result": result} for annotator in [manager, *crowd]]
    manager.add_tasks(job.project, [{"data": {"text": f"Ticket {n}"}, "annotations": votes} for n in range(size)])
    studio = LabelStudioClient(read_environment())
    connection = create_connection(studio, job.project, size)
    time.sleep(SETTLE)
    cache_seconds, sdk_seconds = (
        measure_seconds(lambda: load_task_cache(studio, connection)),
        measure_seconds(lambda: list(studio.sdk.tasks.list(project=job.project))),
    )
    print(
        f"Reading {size:,} tasks of 4 votes: {cache_seconds:.1f} s, "
        f"and {sdk_seconds:.1f} s by the SDK ({sdk_seconds / cache_seconds:.1f} times)"
    )


def main(small: int = 10_000, large: int = 100_000) -> None:
    with TemporaryDirectory() as name, LabelStudio(Path(name)) as server:
        os.environ |= TriageCli(server.url, server.token, Path(name), LABEL_TRIAGE_CACHE=name, **NO_MODELS).variables
        accounts = [server.manager, *(server.manager.invite_user(f"simulated{n}@example.com") for n in range(3))]
        compare_with_sdk(accounts[0], accounts[1:])
        logins = [(annotator.url, annotator.token, annotator.email) for annotator in accounts]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            small_run, large_run = (pool.apply(measure_lifecycle, (size, logins)) for size in (small, large))
    print(f"\n| | {small:,} tasks | {large:,} tasks | Ratio |\n|---|---|---|---|")
    for name, measurement in small_run.items():
        print(f"| {name} | {measurement:.2f} | {large_run[name]:.2f} | {large_run[name] / (measurement or 1):.1f} |")


if __name__ == "__main__":
    typer.run(main)
