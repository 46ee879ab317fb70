"""Connected projects in memory, and the dashboard served over them."""

import math
import random
import shutil
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from playwright.sync_api import Browser, Page, sync_playwright

from label_triage.audit.error_types import get_error_keys
from label_triage.audit.proof import Proof
from label_triage.audit.records import ProofRound, compute_next_alpha
from label_triage.audit.sampling import Progress, find_unrecorded_samples, plan_rounds, update_frame_membership
from label_triage.audit.sequential_bounds import design_test
from label_triage.controller.context import Context
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import ServiceStatus, TrainingStatus
from label_triage.controller.task import Annotation, Task
from label_triage.reporting.export import export_labels
from label_triage.reporting.schemas import Overview
from label_triage.routing.summary import ForecastCheck, Projection, Summary
from label_triage.server.dashboard import create_dashboard_router
from label_triage.settings import Settings
from label_triage.studio.connection import Connection
from label_triage.studio.projects import Member, Project
from label_triage.studio.task_record import TaskRecord

CLASSES = ("Billing", "Delivery", "Returns", "Other")
CONFIG = (
    '<View><Text name="text" value="$text"/><Choices name="topic" toName="text">'
    + "".join(f'<Choice value="{name}"/>' for name in CLASSES)
    + "</Choices></View>"
)
PASSWORD = "a simulated password"
STUDIO_URL = "http://localhost:8080"
CROWD, SPAMMER_ID, EXPERT = range(1, 8), 7, 9


def _build_task(number: int, data: dict[str, Any], annotations: tuple[Annotation, ...]) -> Task:
    unused_values: dict[str, Any] = {field.name: 0 for field in fields(Task) if field.default is MISSING}
    return Task(**unused_values | {"id": number, "data": data, "meta": {}, "annotations": annotations})


class ProjectStateBuilder:
    """A connected project in memory, one task at a time."""

    def __init__(self, config: str = CONFIG, title: str = "Support tickets", **settings: Any) -> None:
        blank: dict[str, Any] = {field.name: "" for field in fields(Project)}
        project = Project(**blank | {"id": 7, "title": title, "label_config": config})
        connection = Connection(
            project=7, expert_project=8, settings=Settings(**settings), manager=10, restore={}, config=0
        )
        members = {annotator: Member(annotator, f"annotator{annotator}@example.com") for annotator in range(1, 11)}
        self.state = ProjectState(Context(project, connection, members))
        self._ids = count(1)

    def relink(self, **changes: Any) -> None:
        self.state.context = replace(self.state.context, connection=self.state.connection.copy_with(**changes))

    def annotation(self, annotator: int, answer: Any, result: list[Any] | None = None) -> Annotation:
        number = next(self._ids)
        return Annotation(number, annotator, answer, answer is None, False, number, number, result=result)

    def add(self, data: dict[str, Any], votes: Mapping[int, Any], route: str | None = None, **record: Any) -> Task:
        annotations = tuple(self.annotation(*vote) for vote in votes.items())
        task = _build_task(len(self.state.tasks) + 1, data, annotations)
        self.state.tasks[task.id] = task
        if route:
            mark = update_frame_membership(
                None, record.get("label"), route == "accepted", len(self.state.connection.rounds)
            )
            usual = {"seed": route == "seed", "requested_votes": len(votes), "reason": "The votes leave little doubt."}
            task.stored_record = TaskRecord(
                task=task.id, route=route, votes_hash=self.state.compute_votes_hash(task), mark=mark, **usual | record
            )
        return task

    def answer(self, task: Task, answer: Any, expert: int = EXPERT, result: list[Any] | None = None) -> Annotation:
        """Add an answer, or with None a skip, to the task's copy in the expert project."""
        copy = self.state.copies.setdefault(task.id, {0: _build_task(0, task.data, ())})[0]
        copy.annotations += (self.annotation(expert, answer, result),)
        return copy.annotations[-1]

    def draw(self) -> list[Task]:
        """Draw the fixed-size sample."""
        state = self.state
        accepted = sum(entry.accepted for entry in state.iter_audit_units())
        progress = Progress(len(state.tasks), accepted, len(state.tasks) - accepted, 0, 0, is_trained=True)
        units = state.iter_audit_units()
        self.relink(rounds=plan_rounds(state.settings, state.schema, state.connection.rounds, progress, units, None))
        return self._record_samples()

    def start_proof(self, max_errors: int, planned_errors: int, scale: int | None = None) -> list[Task]:
        """Draw a proof's first round, with one test for each type of error that the targets need."""
        state, rounds = self.state, self.state.connection.rounds
        keys = dict.fromkeys(key for target in state.settings.targets for key in get_error_keys(target))
        alpha = compute_next_alpha(rounds) / len(keys)
        tests = tuple(design_test(key, max_errors, planned_errors, alpha, scale) for key in keys)
        draft = ProofRound(seed=0, tests=tests, size=0, tasks=len(state.tasks))
        proof = Proof.from_rounds(state.schema, rounds, state.iter_audit_units())
        self.relink(rounds=(*rounds, proof.complete_round(draft, math.inf)))
        return self._record_samples()

    def _record_samples(self) -> list[Task]:
        state = self.state
        draws = find_unrecorded_samples(state.schema, state.connection.rounds, state.iter_audit_units())
        for number, draw in draws:
            state.tasks[number].stored_record = state.tasks[number].stored_record.model_copy(update={"audit": draw})
        return [state.tasks[number] for number, _ in draws]


def build_proof_project(
    error_count: int = 2, answered_count: int | None = None, **settings: Any
) -> ProjectStateBuilder:
    """Return 1,000 accepted labels under a proof, of whose draws a simulated expert finds `error_count` wrong."""
    builder = ProjectStateBuilder(**settings)
    for index in range(1000):
        label = CLASSES[index % len(CLASSES)]
        builder.add({"text": f"Ticket {index}"}, {1: label}, "accepted", label=label, confidence=0.98)
    builder.relink(seeded=True)
    for index, task in enumerate(builder.start_proof(max_errors=40, planned_errors=2)[:answered_count]):
        label_index = CLASSES.index(task.stored_record.label)
        builder.answer(task, CLASSES[label_index - (index < error_count)])
    return builder


def simulate_project(tasks: int, done: float = 1, **options: Any) -> tuple[ProjectState, ServiceStatus]:
    """A project with a guesser in its crowd, labelled up to the share `done`, and audited so far."""
    probability, builder, truths = random.Random(0), ProjectStateBuilder(**options), {}
    for number in range(1, tasks + 1):
        truth = truths[number] = probability.choice(CLASSES)
        difficulty = round(probability.betavariate(0.9, 3.2) / 2, 3)
        data = {"text": f"Ticket {number}: the parcel came late, and the invoice shows a charge that I do not know."}
        if number > done * tasks:
            builder.add(
                data, {}, "crowd", requested_votes=1, difficulty=difficulty, reason="Waiting for its first vote."
            )
            continue
        seed, votes = number % 20 == 0, {}
        for annotator in probability.sample(CROWD, 4):
            is_wrong = annotator == SPAMMER_ID or probability.random() < difficulty
            votes[annotator] = probability.choice(CLASSES) if is_wrong else truth
            label, supporters = Counter(votes.values()).most_common(1)[0]
            if len(votes) >= 3 * seed and (supporters > 1 or (difficulty < 0.03 and annotator != SPAMMER_ID)):
                break
        record = {"seed": seed, "difficulty": difficulty, "label": label, "confidence": 1 - difficulty / 5}
        if difficulty + probability.gauss(0, 0.04) > 0.3:
            task = builder.add(data, votes, "expert", reason="More votes would not settle it.", **record)
            if probability.random() < done:
                builder.answer(task, truth)
        else:
            builder.add(data, votes, "accepted", **record)
    builder.relink(seeded=True)
    for task in builder.draw() if done == 1 else ():
        builder.answer(task, truths[task.id])
    curve = [
        Projection(
            accuracy=1 - 0.12 / price**0.5, cost=tasks * price**0.3, votes=tasks, experts=price, error_cost=price
        )
        for price in (1, 2, 5, 10, 25, 50, 100, 200, 500)
    ]
    forecast = ForecastCheck(beats_chance=True, auc=0.74, tasks=tasks // 20)
    summary = Summary(
        policy="priced", votes=0, expert_answers=0, forecast=forecast, accept_above=0.8, expected=curve[4], curve=curve
    )
    training = TrainingStatus(
        time=time.time(), seconds=1, model_config_hash=0, training_data_hash=0, summary=summary, unreadable=0, notes=()
    )
    return builder.state, ServiceStatus(training=training)


class StoredProjects:
    """The service's side of the dashboard, with the figures kept as JSON as the worker keeps them."""

    def __init__(self, *overviews: Overview, state: ProjectState | None = None) -> None:
        self.state = state
        self.stored = {figures.project: figures.model_dump_json() for figures in overviews}
        self.settings = {figures.project: figures.settings for figures in overviews}

    def list_project_ids(self) -> list[int]:
        return list(self.settings)

    def get_overview(self, project: int) -> Overview | None:
        return Overview.model_validate_json(self.stored[project]) if project in self.stored else None

    def change_settings(self, project: int, changes: Mapping[str, Any]) -> Settings:
        self.settings[project] = self.settings[project].with_changes(**changes)
        return self.settings[project]

    def export_labels(self, project: int, path: Path) -> None:
        export_labels(self.state, path)


@contextmanager
def serve_dashboard(projects: StoredProjects) -> Iterator[str]:
    """The dashboard's address on a free loopback port."""
    app = FastAPI()
    app.include_router(create_dashboard_router(projects, PASSWORD))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/dashboard"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


def log_in(page: Page, address: str) -> None:
    page.goto(address)
    page.get_by_label("Dashboard password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()
