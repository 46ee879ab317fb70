"""The labeler against a mock endpoint, with Label Studio's predictions in memory."""

import time
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

from label_triage.controller.context import Context
from label_triage.controller.llm_labeler import label_tasks
from label_triage.controller.state import ProjectState
from label_triage.controller.status_store import DirectoryStore, TrainingStatus, save_status
from label_triage.controller.task import parse_task
from label_triage.environment import Environment
from label_triage.llm.ledger import open_ledger
from label_triage.routing.summary import ModelSummary, Summary
from label_triage.settings import Settings
from label_triage.studio import llm_predictions
from label_triage.studio.connection import Connection, SeedDraw
from label_triage.studio.task_record import ContentVersion
from tests.support.live_project import CONFIG
from tests.support.llm import MockLlm, answer_first_word, build_completion, build_error, get_task_text

KEY = "sk-operator-secret"
TASK_COUNT = 24


class Harness:
    """A project whose seed is about half of its tasks, or all of them."""

    def __init__(self, llm, directory):
        self.llm, self.directory, self.store, self.predictions = llm, directory, DirectoryStore(directory, 1), []
        self.set_seed_fraction(1)
        for task_id in range(1, TASK_COUNT + 1):
            self.set_text(task_id, f"Billing {task_id}")

    def set_seed_fraction(self, fraction):
        seed = SeedDraw(fraction=fraction, votes=2, cut=fraction, through=0, asked=0)
        connection = Connection(
            project=1, expert_project=2, settings=Settings(llm="mock"), manager=1, restore={}, config=0, seed=seed
        )
        project = SimpleNamespace(id=1, label_config=CONFIG, expert_instruction="", created_at="")
        self.state = ProjectState(Context(project, connection, {}), self.state.tasks if hasattr(self, "state") else {})

    def set_text(self, task_id, text):
        raw = {"id": task_id, "data": {"text": text}, "meta": {}, "annotations": [], "overlap": 1, "is_labeled": False}
        task = parse_task(raw | {"total_annotations": 0, "updated_at": "2020-01-01T00:00:00Z"}, self.state.context)
        if previous := self.state.tasks.get(task_id):
            version = ContentVersion(content=previous.history.content, until=time.time(), round_count=0)
            task.history = task.history.model_copy(update={"replaced": (version,)})
        self.state.tasks[task_id] = task

    def count_predictions(self, *_):
        return len(self.predictions)

    def read_predicted_tasks(self, _studio, _project, _version, ids):
        return [
            {
                "id": id_,
                "data": self.state.tasks[id_].data,
                "predictions": [p for p in self.predictions if p["task"] == id_],
            }
            for id_ in ids
        ]

    def import_predictions(self, _studio, _project, rows):
        self.predictions += [row | {"created_at": datetime.now(UTC).isoformat()} for row in rows]

    def save_training(self, saving):
        model = ModelSummary(name="llm:mock", task_count=TASK_COUNT, accuracy=1, class_accuracy={}, saving=saving)
        summary = Summary(policy="priced", votes=1, expert_answers=0, models=(model,))
        fields = {"time": 1, "seconds": 1, "training_data_hash": 0, "unreadable": 0, "notes": ()}
        config_hash = self.state.context.model_config_hash
        save_status(self.store, TrainingStatus(model_config_hash=config_hash, summary=summary, **fields))

    def create_environment(self, **values):
        values = {"llm_url": f"{self.llm.url}/v1", "llm_api_key": KEY, "state": self.directory} | values
        return Environment(LABEL_STUDIO_API_KEY="studio-token", **values)

    def run(self, ignore_backoff=False, **values):
        studio = SimpleNamespace(environment=self.create_environment(**values))
        return label_tasks(studio, self.state, self.store, ignore_backoff=ignore_backoff)


@pytest.fixture
def harness(tmp_path, monkeypatch):
    with MockLlm() as llm:
        harness = Harness(llm, tmp_path)
        for name in "count_predictions", "read_predicted_tasks", "import_predictions":
            monkeypatch.setattr(llm_predictions, name, lambda *args, name=name: getattr(harness, name)(*args))
        yield harness


def test_only_the_operators_variables_are_used(harness, monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Other: ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{harness.llm.url}/v1")
    status = harness.run(llm_url=None)
    assert (status.state, "LABEL_TRIAGE_LLM_URL" in status.reason, harness.llm.headers) == ("disabled", True, [])
    assert harness.run(llm_api_key=None).answered == TASK_COUNT
    assert not any(secret in str(harness.llm.headers + harness.llm.bodies) for secret in ("ambient", "studio-token"))


def test_it_continues_past_the_seed_only_if_it_earns_its_price(harness):
    harness.set_seed_fraction(0.5)
    seed_count = (status := harness.run()).answered
    assert (status.state, 0 < seed_count < TASK_COUNT) == ("waiting", True)
    harness.save_training(saving=20)
    status = harness.run(llm_token_price=0.01)
    assert (status.state, len(harness.llm.bodies)) == ("stopped", seed_count)
    assert "save about 20.0 votes and cost 24.0" in status.reason
    status = harness.run(llm_token_price=0.001)
    assert (status.state, status.answered, status.input_tokens, status.cap_used) == ("done", 24, 24 * 90, 24 * 100)


def test_no_answer_is_bought_twice_but_an_edited_task_is_asked_again(harness, tmp_path):
    def import_and_crash(*args):
        Harness.import_predictions(harness, *args[:2], args[2][:5])
        raise SystemExit

    harness.import_predictions = import_and_crash
    with pytest.raises(SystemExit):
        harness.run()
    del harness.import_predictions
    harness.run()
    assert len(harness.predictions) == TASK_COUNT
    del harness.predictions[:3]  # restored from the ledger
    harness.run()
    assert harness.run(state=tmp_path / "other host").answered == TASK_COUNT
    assert len(harness.llm.bodies) == len(harness.predictions) == TASK_COUNT
    harness.set_text(3, "Delivery 3")
    harness.run()
    assert list(map(get_task_text, harness.llm.bodies[TASK_COUNT:])) == ["Delivery 3"]
    assert harness.predictions[-1]["result"][0]["value"] == {"choices": ["Delivery"]}


def test_a_second_process_does_not_label_concurrently(harness):
    with open_ledger(harness.create_environment().directory):
        assert (harness.run(), harness.llm.bodies) == (None, [])


def test_cap_holds_across_runs_and_deleted_predictions(harness):
    assert harness.run(llm_token_cap=100).state == "capped"
    assert not harness.llm.bodies
    status = harness.run(llm_token_cap=9000)
    assert (status.state, 0 < status.answered < TASK_COUNT) == ("capped", True)
    harness.predictions.clear()
    assert harness.run(llm_token_cap=9000).cap_used == status.cap_used == 100 * len(harness.llm.bodies)


def test_bad_tasks_do_not_stop_the_others_and_paid_failures_are_not_repeated(harness):
    rate_limits = [build_error(429, "slow down")] * 2
    replies = {
        "1": lambda: build_completion(None, refusal="No."),
        "2": lambda: build_completion("Billing, I think"),
        "3": lambda: build_error(400, "This model's maximum context length is 8 tokens"),
        "4": lambda: build_error(500, "crashed"),
        "5": lambda: httpx.Response(200, text="<html>"),
        "6": lambda: rate_limits.pop() if rate_limits else build_completion('{"topic": "Billing"}', None),
    }
    harness.llm.reply = lambda body: replies.get(get_task_text(body).split()[1], lambda: answer_first_word(body))()
    status = harness.run()
    assert status.unanswered == {"refused": 1, "malformed": 1, "too long": 1, "failed": 2}
    assert {p["task"]: p["score"] is None for p in harness.predictions} == {i: i == 6 for i in range(6, 25)}
    harness.llm.bodies.clear()
    harness.llm.reply = answer_first_word
    harness.run()
    assert not harness.llm.bodies
    assert harness.run(ignore_backoff=True).unanswered == {"refused": 1, "malformed": 1}


def test_timeouts_are_retried_and_count_toward_the_cap(harness):
    harness.llm.reply = lambda body: time.sleep(3) if get_task_text(body) == "Billing 1" else answer_first_word(body)
    status = harness.run(timeout=0.5)
    assert (status.answered, status.unanswered) == (23, {"timed out": 1})
    assert status.cap_used > 23 * 100 + 3 * 2048


@pytest.mark.parametrize("parameter", ["logprobs", "response_format", "temperature", "max_tokens"])
def test_a_rejected_parameter_is_omitted(harness, parameter):
    message = "Bad request" if parameter == "response_format" else f"Unsupported parameter: '{parameter}'"
    harness.llm.reply = lambda body: build_error(400, message) if parameter in body else answer_first_word(body)
    assert harness.run().answered == TASK_COUNT
    assert len(harness.llm.bodies) <= TASK_COUNT + 8
    assert {"max_tokens", "max_completion_tokens"} & harness.llm.bodies[-1].keys()


def test_a_failing_endpoint_ends_the_run_without_revealing_the_key(harness, caplog, capsys):
    harness.llm.reply = lambda _: build_error(401, f"Incorrect key {KEY}")
    status = harness.run()
    assert (status.state, status.cap_used, len(harness.llm.bodies)) == ("failing", 0, 8)
    assert "correct LABEL_TRIAGE_LLM_API_KEY" in status.reason
    assert harness.llm.headers[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in status.model_dump_json() + caplog.text + str(capsys.readouterr())


def test_cap_covers_the_tokens_of_other_hosts(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.merge_usage({"other": 90} | dict.fromkeys(ledger.read_usage(), 50))
        ledger.merge_usage({"other": 0})
    with open_ledger(tmp_path) as ledger:
        assert [ledger.reserve_tokens(count, cap=100) for count in (11, 10, 1)] == [False, True, False]
