"""Every template of Label Studio's gallery, as the real server lists it."""

import time
from unittest.mock import patch

import pytest
from typer import Typer
from typer.testing import CliRunner

from label_triage.cli.connect import connect
from label_triage.controller import connector
from label_triage.controller.counters import ProjectCounters
from label_triage.controller.snapshot_builder import build_snapshot
from label_triage.controller.state import ProjectState
from label_triage.controller.task import parse_task
from label_triage.errors import TriageError
from label_triage.routing import engine
from label_triage.snapshot import Route
from tests.questions.configs import TEXT, build_view
from tests.questions.editor import build_task_data, simulate_result

pytestmark = pytest.mark.studio

AGREED, DISPUTED = 4, 2


def run_dry_connect(project, *flags):
    """What the command says and what it would connect. In this process, it saves a second for each template."""
    command, proposals, propose = Typer(), [], connector.plan_connection
    command.command()(connect)
    with patch.object(connector, "plan_connection", lambda *args: proposals.append(propose(*args)) or proposals[0]):
        output = CliRunner().invoke(command, [str(project), "--dry-run", *flags], catch_exceptions=False).output
    return output, proposals[0].context


def test_config_without_questions_is_rejected(manager, studio):
    with pytest.raises(TriageError, match="asks nothing"):
        run_dry_connect(manager.create_project("Nothing", build_view(TEXT)))


def build_voted_task(config, number, voters):
    """On an agreed task all hold one opinion, and differ only by their unsteady hands."""
    data = build_task_data(config, number)
    vote_answers = [number + (hand if number >= AGREED else 0) for hand in range(len(voters))]
    votes = [simulate_result(config, data, vote_answer % 6, hand) for hand, vote_answer in enumerate(vote_answers, 1)]
    annotations = [{"completed_by": voter.id, "result": vote} for voter, vote in zip(voters, votes, strict=True)]
    return {"data": data, "annotations": annotations}


def run_template(config, manager, voters):
    """Routes come from the live loop's reading and engine; its writes are the same for every kind, and slow."""
    project = manager.create_project(
        "Gallery", config, [build_voted_task(config, n, voters) for n in range(AGREED + DISPUTED)]
    )
    try:
        output, context = run_dry_connect(project, "--seed-fraction=1", f"--votes={len(voters)}")
        assert " counts: " in output and "not supported:" not in output
        tasks = [parse_task(raw, context) for raw in manager.list_tasks(project)]
        assert not any(vote.warnings or vote.answer is None for task in tasks for vote in task.annotations)
        state = ProjectState(context, {task.id: task for task in tasks})
        snapshot = build_snapshot(state, counters := ProjectCounters(state), tasks, time.time())
        decisions = engine.decide_routes(
            snapshot, engine.fit(snapshot, None, state.settings), state.settings, counters.totals
        )
        assert decisions.route.tolist() == [Route.ACCEPTED] * AGREED + [Route.EXPERT] * DISPUTED

        form, data = state.schema, tasks[0].data
        assert form.is_correct(decisions.label[0], form.parse_result(simulate_result(config, data, 0), data))
        for index in 0, -1:  # the server checks a prediction against the config, but not an annotation
            result = form.build_result(decisions.label[index], tasks[index].data)
            stored = manager.request_json("POST", "/api/predictions/", {"task": tasks[index].id, "result": result})
            assert form.parse_result(stored["result"], tasks[index].data) == decisions.label[index]
    finally:
        manager.request_json("DELETE", f"/api/projects/{project}/")


def test_each_template_goes_from_votes_to_routes_and_a_merged_result(manager, studio, crowd, expert, subtests):
    templates = [
        template
        for template in manager.request_json("GET", "/api/templates/")["templates"]
        if template["type"] == "community"
    ]
    assert len(templates) == 63
    for template in templates:
        with subtests.test(template["title"]):
            run_template(template["config"], manager, [*crowd, expert])
