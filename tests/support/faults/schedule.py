"""One small project run from `connect` to completion, with faults timed by a seed."""

import os
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from label_triage.controller import connector, foreground
from label_triage.controller.throttle import RateLimit
from label_triage.reporting.status import build_status
from label_triage.studio.client import LabelStudioClient
from label_triage_worker.state_loader import read_state
from tests.support.accounts import Account, Json
from tests.support.faults.ledger import Ledger
from tests.support.faults.service import Service
from tests.support.job import Job
from tests.support.proxy import Proxy, RequestHandler, Trap
from tests.support.servers import NO_MODELS, Server, TriageCli, find_free_port
from tests.support.team import Team
from tests.support.tickets import build_ticket_dataset

TASK_COUNT = 12
PROOF_SEED_INTERVAL = 3  # one schedule in this many proves a target, and the others have a fixed-size audit
FAULT_ROUNDS, MAX_ROUNDS = 6, 60  # in a round, each annotator and the expert take one turn
# Pages short enough for a small project to fill several, and no rest after a task's write has failed.
FAST_OVERRIDES = {"label_triage.studio.tasks.PAGE_SIZE": 8, "label_triage.studio.tasks.VERSION_PAGE_SIZE": 8}
FAST_OVERRIDES |= {"label_triage.controller.write_queue.RETRY_BACKOFF_SECONDS": 0}
FAST_OVERRIDES |= {"label_triage.controller.write_queue.SMALL_BACKLOG": 6}
FAST_OVERRIDES |= {"label_triage.controller.throttle.EDIT_QUIET_SECONDS": 0}
FAST_OVERRIDES |= {"label_triage.controller.reconciler.BACKUP_INTERVAL_SECONDS": 0}
FAST_OVERRIDES |= {"label_triage.controller.disconnector.CONTEXT_TTL_SECONDS": -1}
THROTTLE_OVERRIDES = {
    f"label_triage.controller.throttle.{name}": RateLimit(0, 0) for name in ("RESULT_RATE_LIMIT", "DETAIL_RATE_LIMIT")
}

Fault = Callable[["Schedule"], object]


def _check_stall_has_cause(status: Json) -> None:
    """With nobody served a task, votes may be awaited only while the service is catching up or names the cause."""
    causes = [problem for problem in status["problems"] if not problem.startswith(("Webhooks", "There are"))]
    is_catching_up = status["unwritten"] or status["last_error"]
    assert not status["waiting"]["votes"] or is_catching_up or causes, f"a stall with no cause: {status}"


class Schedule:
    def __init__(self, seed: int, manager: Account, crowd: Sequence[Account], expert: Account, spans: bool) -> None:
        self.random, self.manager = random.Random(seed), manager
        self.job = Job(manager, build_ticket_dataset(TASK_COUNT, seed, spans))
        self.project, self.ledger = self.job.project, Ledger(self.job)
        self.team = Team(self.job, crowd[:3], expert, 0)
        self.team.on_submit = self._record_submission
        self.settings = {"policy": self.random.choice(["priced", "priced", "paper"]), "seed": seed, "audit": 3}
        self.settings |= {"seed_fraction": 0.3, "votes": 2 if self.random.random() < 0.3 else 3}
        if seed % PROOF_SEED_INTERVAL == 1:
            self.settings |= {"audit": None, "target_accuracy": 0.6}
        self.proxy = Proxy(manager.url)
        self.webhooks: list[str] = []  # on their way

    def run_to_completion(self, faults: Sequence[Fault], redis: Server, directory: Path) -> None:
        """Run the project with `faults` injected and assert its final state."""
        self.directory = directory
        with ExitStack() as stack:
            stack.enter_context(self.proxy)
            triage = TriageCli(
                self.proxy.url, self.manager.token, directory, LABEL_TRIAGE_CACHE=str(directory / "cache")
            )
            triage.use_redis(redis)
            stack.enter_context(patch.dict(os.environ, triage.variables | NO_MODELS))
            for name, value in (FAST_OVERRIDES | THROTTLE_OVERRIDES).items():
                stack.enter_context(patch(name, value))
            self.service = Service(self.project)
            self.service.redis_context.redis.flushall()
            self.studio = LabelStudioClient(self.service.redis_context.environment)
            self.connect_project(self.settings)
            self._run_rounds([(self.random.randrange(FAULT_ROUNDS), fault) for fault in faults], stack)

    def connect_project(self, changes: dict[str, Any]) -> None:
        proposal = connector.plan_connection(self.studio, self.project, changes)
        connection, _ = connector.connect_project(
            self.studio, proposal, f"http://127.0.0.1:{find_free_port()}", require_backend=False
        )
        foreground.start_project(self.studio, connection, lambda *_: None)
        self.team.expert_project = connection.expert_project

    def _run_rounds(self, scheduled_faults: list[tuple[int, Fault]], stack: ExitStack) -> None:
        service, idle_round_count = self.service, 0
        status = None
        service.fire_timer()
        for round_index in range(MAX_ROUNDS):
            for fault_round, fault in scheduled_faults:
                if fault_round == round_index:
                    fault(self)
            self._find_expert_project()
            busy = self.team.run_crowd_round() + (bool(self.team.expert_project) and self._run_expert_turns())
            self._deliver_webhooks()
            if not busy or self.random.random() < 0.2:
                service.fire_timer()
            service.drain_queues(self.random.choice([0, 0, 1]))
            idle_round_count = 0 if busy or round_index < FAULT_ROUNDS else idle_round_count + 1
            if idle_round_count:
                self.proxy.traps.clear()
            if idle_round_count == 3:  # as if minutes had passed, after which nobody is waited for who has never come
                stack.enter_context(patch("label_triage.controller.availability.STALL_SECONDS", 0))
                stack.enter_context(patch("label_triage.controller.availability.DEPARTURE_FACTOR", 0))
            if idle_round_count == 3 and not self.team.abandoned_count:
                _check_stall_has_cause(status)  # as it was before this round, in which nobody was served
            if idle_round_count >= 2 and ((status := self.get_status())["phase"] == "finished" or idle_round_count > 6):
                break
        self.ledger.assert_final_state(self.get_status())
        self.proxy.request_log.clear()
        service.fire_timer()
        service.drain_queues(0)
        assert not self.proxy.writes, f"a pass with nothing new wrote {self.proxy.writes}"
        crashes = service.redis_context.get_store(self.project).get("FailureStatus") or b""
        assert b"Internal error" not in crashes, crashes

    def _find_expert_project(self) -> None:
        if not self.team.expert_project:
            projects = self.manager.request_json("GET", "/api/projects/", include="id,title")["results"]
            self.team.expert_project = next((p["id"] for p in projects if p["title"].endswith("(experts)")), 0)

    def _run_expert_turns(self) -> bool:
        if busy := self.team.run_expert_turn():
            self.ledger.record_draws(self.manager.list_tasks(self.project, fields="task_only"))
            self.team.run_expert_turn()
        return busy

    def _record_submission(self, annotation: Json) -> None:
        self.ledger.record_annotation(annotation)
        self.webhooks.append("ANNOTATION_CREATED")

    def _deliver_webhooks(self) -> None:
        """Deliver pending webhooks, randomly dropping, duplicating or delaying each."""
        events, self.webhooks = self.webhooks, []
        self.random.shuffle(events)
        for event in events:
            for _ in range(self.random.choice([0, 1, 1, 2])):
                (self.webhooks.append if self.random.random() < 0.3 else self.service.deliver_webhook)(event)

    def get_status(self) -> Any:
        return build_status(*read_state(self.studio, self.project, lambda _: None), "").model_dump(mode="json")

    def add_trap(self, handler: RequestHandler, *patterns: str, times: int = 1) -> None:
        """Install `handler` for one of the next few requests that match a random one of `patterns`."""
        pattern = self.random.choice(patterns)
        skip = self.random.randrange(12 if pattern in ("", "GET") else 1 if "import" in pattern else 3)
        self.proxy.traps.append(Trap(pattern, handler, skip, times))

    @contextmanager
    def suspend_traps(self) -> Iterator[None]:
        """Let a manager's own command through. Its failure would only make the manager run it again."""
        traps, self.proxy.traps = self.proxy.traps, []
        yield
        self.proxy.traps = traps

    def wipe_state(self) -> None:
        """Flush Redis and delete the cache and state directories."""
        self.service.redis_context.redis.flushall()
        for name in "cache", "state":
            shutil.rmtree(self.directory / name, ignore_errors=True)
