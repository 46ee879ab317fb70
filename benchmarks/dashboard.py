"""How long the dashboard's figures, its page and each export take, on a simulated project.

    python -m benchmarks.dashboard [--tasks 100000]

The page is loaded by a real browser (`chromium` on PATH) from a real server on loopback.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from label_triage.reporting.export import export_labels
from label_triage.reporting.overview import build_overview
from tests.support.dashboard import (
    STUDIO_URL,
    StoredProjects,
    launch_chromium,
    log_in,
    serve_dashboard,
    simulate_project,
)


def measure_time(name: str, action: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = action()
    print(f"| {name} | {time.perf_counter() - start:.2f} s |", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    tasks = parser.parse_args().tasks
    state, notes = simulate_project(tasks, target_accuracy=0.95)
    print(f"| {tasks:,} tasks | Time |\n|---|---|")
    overview_data = measure_time(
        "Working out the figures, in the background", lambda: build_overview(state, notes, [], STUDIO_URL)
    )
    with serve_dashboard(StoredProjects(overview_data)) as address, launch_chromium() as browser:
        page = browser.new_page()
        log_in(page, address)
        measure_time("Loading the page in a browser", lambda: page.goto(f"{address}/projects/7"))
    with tempfile.TemporaryDirectory() as directory:
        for suffix in (".csv", ".jsonl", ".parquet", ".json"):
            measure_time(
                f"Writing {suffix}", lambda path=Path(directory, f"labels{suffix}"): export_labels(state, path)
            )


if __name__ == "__main__":
    main()
