"""A project with a target, run through the command line on the real or the fake Label Studio. The team is simulated."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from label_triage.controller.task import Task
from label_triage.controller.task_writer import TaskWriter
from label_triage.studio.client import LabelStudioClient
from tests.support.accounts import Account, Json
from tests.support.faults.service import WorkerKilledError
from tests.support.live_project import LiveProject, build_task_data, get_gold_label, get_wrong_label

EXPORT_DOC = Path(__file__).parents[2] / "docs/export.md"
MAX_STEP_COUNT = 30


class ProofProject(LiveProject):
    """The annotators give the gold label. The expert does too, except on the tasks in `overruled_ids`."""

    def __init__(
        self,
        studio: LabelStudioClient,
        manager: Account,
        annotators: Sequence[Account],
        expert: Account,
        task_count: int,
    ) -> None:
        super().__init__(studio, manager, list(map(build_task_data, range(task_count))))
        self.annotators, self.expert, self.task_count = annotators, expert, task_count
        self.overruled_ids: set[int] = set()
        self.directory = studio.environment.directory

    def connect(self, *flags: object) -> None:
        self.run_command("connect", "--experts", self.expert.email, *flags)

    def import_tasks(self, count: int) -> None:
        self.manager.add_tasks(self.id, [build_task_data(self.task_count + index) for index in range(count)])
        self.task_count += count

    def list_drawn_tasks(self) -> list[Json]:
        return [task for task in self.list_tasks() if "audit" in (task["meta"] or {}).get("triage", {})]

    def answer_copies(self) -> int:
        def choose_label(copy: Json) -> str:
            is_overruled = copy["meta"]["triage"]["source_task"] in self.overruled_ids
            return get_wrong_label(copy) if is_overruled else get_gold_label(copy)

        return self.annotate_stream([self.expert], self.expert_project_id, choose_label)

    def run_until(self, is_done: Callable[[], object]) -> None:
        """Annotate and reconcile until `is_done()` after a reconciliation."""
        for _ in range(MAX_STEP_COUNT):
            self.annotate_stream(self.annotators)
            self.answer_copies()
            self.run_command("sync")
            if is_done():
                return
        raise TimeoutError(f"The condition is false after {MAX_STEP_COUNT} reconciliations: {self.get_status()}")

    def run_until_killed_in_draw(self, stored_count: int) -> None:
        """Run until the process is killed after it has stored `stored_count` draws."""
        write_task, stored_ids = TaskWriter.write_task, set()

        def write_or_raise(writer: TaskWriter, task: Task) -> None:
            if task.decision and task.decision.audit:
                if len(stored_ids) == stored_count:
                    raise WorkerKilledError
                stored_ids.add(task.id)
            write_task(writer, task)

        with patch.object(TaskWriter, "write_task", write_or_raise), suppress(WorkerKilledError):
            self.run_until(lambda: False)

    def run_to_proof(self) -> Json:
        """Run to the end and return the status. Assert that no step stalls, and that nothing is bought once proved."""
        for step in range(MAX_STEP_COUNT):
            served_count = self.annotate_stream(self.annotators) + self.answer_copies()
            if (status := self.get_status())["audit"]["verdict"] == "proved":
                break
            assert status["phase"] != "finished" and (served_count or not step), status
            self.run_command("sync")
        copy_ids = [copy["id"] for copy in self.list_copies()]
        self.run_command("sync")
        status = self.get_status()
        assert (status["phase"], status["audit"]["verdict"]) == ("finished", "proved"), status
        assert [copy["id"] for copy in self.list_copies()] == copy_ids
        assert not self.annotate_stream(self.annotators)
        return status

    def assert_export_reproduces_bound(self, status: Json) -> None:
        """Run the script of docs/export.md."""
        self.export_labels()
        (self.directory / "status.json").write_text(self.run_command("status", "--json"))
        script = re.findall(r"```python\n(.*?)```", EXPORT_DOC.read_text(), re.DOTALL)[0]
        output = subprocess.check_output([sys.executable, "-c", script], cwd=self.directory)
        assert float(output) == pytest.approx(status["audit"]["lower"])
