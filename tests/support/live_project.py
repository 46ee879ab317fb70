"""A small project on the real Label Studio, driven through the command line by simulated annotators."""

import json
from itertools import count

from typer.testing import CliRunner

from label_triage import cli
from tests.support.servers import find_free_port

CLASSES = ("Billing", "Delivery")
CONFIG = (
    '<View><Text name="text" value="$text"/><Choices name="topic" toName="text">'
    '<Choice value="Billing"/><Choice value="Delivery"/></Choices></View>'
)
# An error is priced below a vote, so every task is accepted on the votes that it has.
CHEAP_FLAGS = ("--seed-fraction", 0.2, "--votes", 2, "--error-cost", 0.5)


def invoke_cli(*args):
    """Run the CLI in this process, which avoids its start-up time, and return the result."""
    return CliRunner().invoke(cli.build_app(), list(map(str, args)), catch_exceptions=False)


def run_cli(*args):
    """Run the CLI in this process and return its combined stdout and stderr."""
    return invoke_cli(*args).output


def build_result(label, from_name="topic", to_name="text"):
    """Return the annotation result that selects `label` in a Choices control."""
    return [{"from_name": from_name, "to_name": to_name, "type": "choices", "value": {"choices": [label]}}]


def build_task_data(index):
    return {"text": f"{CLASSES[index % 2]} ticket {index}"}


def get_gold_label(task):
    return task["data"]["text"].split()[0]


def get_wrong_label(task):
    return CLASSES[1 - CLASSES.index(get_gold_label(task))]


class LiveProject:
    """No service runs: `sync` makes each reconciliation."""

    def __init__(self, studio, manager, tasks, project_id=None):
        self.manager = manager
        self.id = project_id or manager.create_project("Tickets", CONFIG, tasks)
        self._export_path = studio.environment.directory / "labels.jsonl"
        self._turns = count()
        studio.environment.save_port(find_free_port())

    def run_command(self, command, *args):
        return run_cli(command, self.id, *args)

    def get_status(self):
        return json.loads(self.run_command("status", "--json"))

    def list_tasks(self):
        return self.manager.list_tasks(self.id)

    @property
    def expert_project_id(self):
        projects = self.manager.request_json("GET", "/api/projects/", include="id,title")["results"]
        (project_id,) = (project["id"] for project in projects if project["title"].endswith("(experts)"))
        return project_id

    def list_copies(self):
        return self.manager.list_tasks(self.expert_project_id)

    def export_labels(self):
        """Return (label, source) by task id."""
        self.run_command("export", "--out", self._export_path)
        rows = map(json.loads, self._export_path.read_text().splitlines())
        return {row["task"]: (row["label"], row["source"]) for row in rows}

    def patch_task(self, task, **fields):
        self.manager.request_json("PATCH", f"/api/tasks/{task['id']}/", fields)

    def annotate_stream(self, users, project_id=None, choose_label=get_gold_label):
        """Let `users` take turns until none is served a task, and return the count. A label of None skips the task."""
        served_count = idle_count = 0
        while idle_count < len(users):
            user = users[next(self._turns) % len(users)]
            idle_count += 1
            if task := user.fetch_next_task(project_id or self.id):
                label = choose_label(task)
                user.submit(task["id"], build_result(label) if label else [], skip=label is None)
                served_count, idle_count = served_count + 1, 0
        return served_count

    def run_to_completion(self, annotators, experts, choose_label=get_gold_label):
        """Annotate and reconcile until nobody has work, and return the status."""
        self.annotate_stream(annotators, choose_label=choose_label)
        while True:
            self.run_command("sync")
            served_count = self.annotate_stream(annotators, choose_label=choose_label)
            if not served_count + self.annotate_stream(experts, self.expert_project_id, choose_label):
                return self.get_status()

    def get_paid_state(self):
        """Return everything that must survive an action which buys nothing and loses nothing."""
        status = self.get_status()
        status_fields = {name: status[name] for name in ("phase", "counts", "cost", "audit", "waiting")}
        return status_fields | {"labels": self.export_labels(), "copies": [copy["id"] for copy in self.list_copies()]}
