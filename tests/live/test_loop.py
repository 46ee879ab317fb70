"""The whole loop on a real Label Studio, Redis and RQ, with simulated annotators in the real label stream."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from label_triage.environment import read_environment
from label_triage.reporting.status import build_status
from label_triage.studio.client import LabelStudioClient
from label_triage.studio.connection import read_connections
from label_triage_worker.state_loader import read_state
from tests.support.faults.ledger import Ledger, is_published
from tests.support.job import Job
from tests.support.live_project import run_cli
from tests.support.servers import create_redis_server, wait_until
from tests.support.team import Team
from tests.support.tickets import NOISE, build_ticket_dataset

pytestmark = pytest.mark.studio
# Per task. With none, five people saturate Label Studio and outrun every write of the service's.
THINK_SECONDS = 2.0
# A project takes several trainings to finish. A timer at one second would keep Label Studio busy with its checks.
FAST_TRAINING, FAST_TIMER = {"LABEL_TRIAGE_DEBOUNCE": "2"}, {"LABEL_TRIAGE_INTERVAL": "2"}


class Run:
    def __init__(self, studio, job, crowd, expert, *flags):
        self.studio, self.job, self.ledger = studio, job, Ledger(job)
        self.connect_output = run_cli("connect", job.project, *flags)
        self.team = Team(job, crowd, expert, self.get_status()["expert_project"])
        self.team.on_submit = self.ledger.record_annotation

    def get_status(self):
        return build_status(*read_state(self.studio, self.job.project, lambda _: None), "").model_dump(mode="json")

    def is_finished(self):
        if not read_connections(self.studio)[self.job.project].checkpoints:  # one request; the status takes a dozen
            time.sleep(0.5)
            return False
        return (status := self.get_status())["phase"] == "finished" and not status["unwritten"]

    def finish_project(self):
        self.team.run_until(self.is_finished, idle_timeout_seconds=90)
        status = self.get_status()
        assert status["last_pass"], "without the service's notes, status cannot tell that it has work left"
        self.ledger.assert_final_state(status)

    def get_routed_tasks(self, route):
        return [
            task for task in self.job.manager.list_tasks(self.job.project) if task["data"].get("triage_route") == route
        ]


def test_webhooks_alone_take_the_papers_method_from_seed_to_experts(triage, studio, manager, crowd, expert, page):
    triage.variables |= FAST_TRAINING | {"LABEL_TRIAGE_INTERVAL": "100000"}
    job = Job(manager, build_ticket_dataset(60, garbled=0.4), expert_instruction="Pick a topic.")
    with triage.serve() as server:
        flags = "--policy", "paper", "--seed-fraction", 0.7, "--votes", 3, "--eta", 0.15, "--audit", 3
        run = Run(studio, job, crowd[:3], expert, *flags)
        seed = {task["id"] for task in run.get_routed_tasks("seed")}
        assert len(seed) == 42 and "42 random tasks" in run.connect_output
        while run.team.vote_counts.total() < 3 * len(seed) - 3:
            run.team.run_crowd_round()
        assert set(run.team.served) == seed
        assert run.get_status()["last_training"] is None

        for annotator in list(run.team.open_tasks):
            task = run.team.open_tasks.pop(annotator)
            run.team.submit(annotator, task, job.votes[task["id"]][run.team.vote_counts[task["id"]]])
            run.team.vote_counts[task["id"]] += 1
        written = lambda task: task["meta"].get("triage", {}).get("difficulty") is not None  # noqa: E731
        wait_until(lambda: all(map(written, manager.list_tasks(job.project, include="id,meta"))), "routes", every=1)
        assert run.get_status()["last_training"]["forecast"]["beats_chance"]
        run.finish_project()
        assert server.stop() == 0

    hard, easy = run.get_routed_tasks("expert"), run.get_routed_tasks("accepted")
    predicted = [task for task in hard if task["id"] not in seed]
    assert all(is_published(annotation) for task in predicted for annotation in task["annotations"])
    assert sum(task["data"]["text"].startswith(NOISE) for task in predicted) > 0.7 * len(predicted)
    assert all(
        len({vote["completed_by"] for vote in task["annotations"] if not is_published(vote)}) == 3 for task in easy
    )
    assert (
        manager.request_json("GET", f"/api/projects/{run.team.expert_project}/")["expert_instruction"]
        == "Pick a topic."
    )
    log = server.log.read_text()
    assert '"event": "trained"' in log and manager.token not in log and "ticket" not in log

    views = {
        view["data"]["title"]: view["id"] for view in manager.request_json("GET", "/api/dm/views/", project=job.project)
    }
    shown = {title: manager.list_tasks(job.project, view=view) for title, view in views.items()}
    sizes = {"Default": 60, "Seed": 0, "Crowd": 0, "Accepted": len(easy), "Hard": len(hard)}
    assert {title: len(shown[title]) for title in shown.keys() - {"Suspected errors"}} == sizes
    difficulty = [task["data"]["triage_difficulty"] for task in shown["Hard"]]
    assert difficulty == sorted(difficulty, reverse=True)
    page.goto(f"/projects/{job.project}/data?tab={views['Hard']}")
    page.get_by_text(f"Tasks: {len(hard)} / 60").wait_for()
    page.get_by_text(shown["Hard"][0]["data"]["text"]).wait_for()


def test_the_timer_alone_routes_after_each_vote_with_a_personal_token(
    triage, studio, manager, crowd, expert, monkeypatch
):
    triage.variables |= FAST_TRAINING | FAST_TIMER | {"LABEL_STUDIO_API_KEY": manager.create_personal_token()}
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", triage.variables["LABEL_STUDIO_API_KEY"])
    job = Job(manager, build_ticket_dataset(20))
    run = Run(studio, job, crowd, expert, "--audit", 3)
    assert "webhooks are off" in run.connect_output and not manager.request_json("GET", "/api/webhooks/")
    with triage.serve():
        run.finish_project()
    assert run.team.answered and len(set(run.team.vote_counts.values())) > 1


def test_five_annotators_at_once_are_never_told_that_no_tasks_are_left(triage, studio, manager, crowd, expert):
    job = Job(manager, build_ticket_dataset(40))
    with triage.serve(), ThreadPoolExecutor(5) as pool:
        run = Run(studio, job, crowd, expert, "--seed-fraction", 0.2, "--votes", 3, "--audit", 0)
        together = threading.Barrier(5)

        def run_annotator(annotator):
            """Returns how many tasks had not been served to anyone when the annotator was sent home."""
            run.team.run_annotator_turn(annotator)
            together.wait()
            while run.team.run_annotator_turn(annotator):
                time.sleep(THINK_SECONDS)
            return len(set(job.tasks) - set(run.team.served))

        # A task that someone else is being served at that very moment is not yet noted as served.
        assert max(pool.map(run_annotator, crowd)) < 5
        assert run.get_status()["phase"] != "seed"


def test_killed_processes_and_an_empty_redis_lose_nothing(
    label_studio, triage, studio, manager, crowd, expert, monkeypatch
):
    job = Job(manager, build_ticket_dataset(20))
    with ExitStack() as running:
        store = running.enter_context(create_redis_server(triage.directory))
        triage.use_redis(store)
        monkeypatch.setenv("REDIS_URL", triage.variables["REDIS_URL"])
        studio = LabelStudioClient(read_environment())
        triage.variables |= FAST_TRAINING | FAST_TIMER
        backend, worker = running.enter_context(triage.serve()), running.enter_context(triage.worker())
        run = Run(studio, job, crowd, expert, "--audit", 3)
        for victim in backend, worker, store:
            run.team.run_crowd_round()
            victim.stop(signal.SIGKILL)
            assert run.team.run_crowd_round()
            victim.start()
        label_studio.stop(signal.SIGKILL)
        label_studio.start()
        run.finish_project()
        assert (worker.stop(), backend.stop()) == (0, 0)
