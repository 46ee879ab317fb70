"""The certificate, the export's audit columns and the phases of a proof, on projects with simulated annotators."""

import json
import math
import re
from pathlib import Path

import pandas as pd
import pytest
from lxml import html
from scipy import stats

from label_triage.controller.status_store import ServiceStatus
from label_triage.reporting import progress
from label_triage.reporting.export import export_labels
from label_triage.reporting.html import render_template
from label_triage.reporting.status import build_status, format_status
from tests.reporting.test_overview import SPANS_CONFIG, build_audited_project, build_test_overview, render_text
from tests.support.dashboard import STUDIO_URL, ProjectStateBuilder, build_proof_project

BOUND_SCRIPT, DIGEST_SCRIPT = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8"), re.DOTALL
)


def build_project_with_deleted_draw():
    builder = build_proof_project(target_accuracy=0.9)
    del builder.state.tasks[min(builder.state.copies)]
    return builder


def build_project_with_late_labels():
    builder = build_proof_project(target_accuracy=0.9)
    for _ in range(7):
        builder.add({"text": "late"}, {1: "Other"}, "accepted", label="Other")
    builder.add({"text": "pending"}, {})
    return builder


def build_expert_project():
    builder = ProjectStateBuilder(target_accuracy=0.9)
    builder.answer(builder.add({}, {}, "expert"), "Other")
    return builder


def build_span_project():
    builder = ProjectStateBuilder(config=SPANS_CONFIG, target_recall={"A": 0.8})
    spans = [{"start": start, "end": start + 1, "labels": ["A"]} for start in range(3)]
    for _ in range(400):
        builder.add({"text": "abc"}, {1: spans[:2]}, "accepted", label=spans[:2], confidence=0.9)
    builder.relink(seeded=True)
    for index, task in enumerate(builder.start_proof(max_errors=60, planned_errors=3, scale=3)):
        builder.answer(task, spans[: 3 if index in (4, 9) else 2])
    return builder


PROJECTS = {
    "proof": lambda: build_proof_project(target_accuracy=0.9),
    "unplanned error count": lambda: build_proof_project(error_count=9, target_accuracy=0.9),
    "pending draws": lambda: build_proof_project(answered_count=30, target_accuracy=0.9),
    "deleted draw": build_project_with_deleted_draw,
    "late labels": build_project_with_late_labels,
    "class targets": lambda: build_proof_project(target_accuracy=0.9, target_recall={"Billing": 0.8}),
    "regions": build_span_project,
    "fixed sample": lambda: build_audited_project(3),
    "partly answered fixed sample": lambda: build_audited_project(3, answered_count=55),
    "experts only": build_expert_project,
}


@pytest.fixture(scope="module", params=PROJECTS)
def state(request):
    return PROJECTS[request.param]().state


def render_certificate(state):
    return html.fromstring(render_template("certificate.html", overview=build_test_overview(state))).find(".//main")


def get_text(element):
    return " ".join(element.text_content().split())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # the scripts leave their files to the garbage collector
def test_the_documented_scripts_reproduce_the_bound_and_the_digest(state, tmp_path, monkeypatch, capsys):
    status = build_status(state, ServiceStatus(), STUDIO_URL)
    monkeypatch.chdir(tmp_path)
    Path("status.json").write_text(status.model_dump_json())
    export_labels(state, Path("labels.jsonl"))
    for script in BOUND_SCRIPT, DIGEST_SCRIPT:
        exec(script, {})
    lower, digest = capsys.readouterr().out.split()
    expert_share = 1 - status.audit.crowd / status.audit.delivered  # with no bound, every crowd label counts as wrong
    assert float(lower) == pytest.approx(expert_share if status.audit.lower is None else status.audit.lower)
    assert digest == status.labels_sha256 and digest in get_text(render_certificate(state))


def test_the_export_has_the_counts_of_every_bound(state, tmp_path):
    export_labels(state, tmp_path / "labels.parquet")
    rows, audit = pd.read_parquet(tmp_path / "labels.parquet"), build_test_overview(state).audit
    assert (rows.audit_wrong.count(), rows.audit_wrong.sum()) == (audit.checked, audit.wrong)
    assert rows.audit_label.notna().equals(rows.audit_drawn)
    for bound in (bound for claim in audit.claims for bound in claim.bounds):
        suffix = "" if bound.class_name is None else f".{bound.metric}.{bound.class_name}"
        errors, covered, uncovered = (rows[f"audit_{name}{suffix}"] for name in ("errors", "covered", "uncovered"))
        assert errors.sum() + bound.sample_size - errors.count() == bound.sample_errors
        assert (covered.sum(), uncovered.sum()) == (bound.covered, bound.uncovered)


def test_the_printed_formulas_evaluate_to_the_bounds(state):
    claims = build_test_overview(state).reportable_claims
    page, names = render_certificate(state), vars(math) | {"nbinom": stats.nbinom, "hypergeom": stats.hypergeom}
    assert [eval(element.text, names) for element in page.find_class("formula")] == [
        bound.max_errors for claim in claims for bound in claim.bounds if bound.method != "census"
    ]
    expressions = [get_text(heading).split("≥")[1].replace("−", "-") for heading in page.iter("h4")]
    assert list(map(eval, expressions)) == pytest.approx([claim.lower for claim in claims])


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("proof", ["Proved.", "negative binomial", "found 2 wrong"]),
        ("regions", ["Proved.", "recall of A", "No task has more missed regions"]),
        ("experts only", ["Proved.", "Every label is an expert’s"]),
        ("pending draws", ["Not proved.", "still wait for an answer"]),
        ("late labels", ["Not proved.", "1 of the project’s 1,008 tasks has no label"]),
        ("fixed sample", ["Audited, with no target.", "hypergeometric"]),
    ],
)
def test_the_certificate_states_its_verdict(name, phrases):
    text = get_text(render_certificate(PROJECTS[name]().state))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert ("Proved." in text) == ("Proved." in phrases)


def test_an_unanswered_sample_certifies_nothing():
    text = get_text(render_certificate(build_proof_project(answered_count=0, target_accuracy=0.9).state))
    assert "Nothing is proved." in text and "95% confidence" not in text


def test_the_certificate_lists_errors_but_no_annotator_or_content():
    state = build_proof_project(target_accuracy=0.9).state
    page = render_certificate(state)
    rows = [[get_text(cell) for cell in row] for row in page.xpath("//*[@id='sample-errors']/tbody/tr")]
    assert len(rows) == 2
    for task_id, drawn_label, expert_label in rows:
        task = state.tasks[int(task_id)]
        assert task.decision.audit.label == drawn_label != expert_label == state.get_final_label(task).label
    assert "example.com" not in get_text(page) and "Ticket" not in get_text(page)


class TestPhases:
    def test_a_proved_project_is_finished(self):
        status = build_status(PROJECTS["class targets"]().state, ServiceStatus(), STUDIO_URL)
        text = "\n".join(format_status(status))
        assert (status.phase, status.settings["audit"]) == ("finished", None)
        assert re.search(r"recall of Billing at least [\d.]+%; the target of 80% is proved", text)
        assert "estimates, which prove nothing" in text
        assert json.loads(status.model_dump_json())["estimated_classes"][0]["class_name"] == "Billing"

    @pytest.mark.parametrize(("limit", "fix"), [({"budget": 1000}, "--budget"), ({"crowd_share": 1}, "--crowd-share")])
    def test_a_blocked_proof_names_its_cause(self, limit, fix):
        state = build_proof_project(error_count=40, target_accuracy=0.9, **limit).state
        status, text = build_status(state, ServiceStatus(), STUDIO_URL), render_text(build_test_overview(state))
        assert (status.phase, status.headline) == ("short", "Short of the target")
        assert fix in "\n".join(format_status(status)) and fix in text
        assert "likely" not in render_text(build_test_overview(state), "accuracy") and "--audit" not in text

    def test_expert_skips_are_a_cause_and_errors_alone_are_not(self):
        builder = build_proof_project(error_count=40, target_accuracy=0.9)
        assert progress.get_phase(build_test_overview(builder.state)).name == "Proving the target"
        builder.answer(next(task for task in builder.state.tasks.values() if not task.decision.audit), None)
        assert "experts skipped 1 of the tasks" in progress.get_phase(build_test_overview(builder.state)).detail

    def test_class_targets_alone_give_no_bound_on_accuracy(self):
        state = build_proof_project(target_recall={"Billing": 0.8}).state
        assert "at least" not in render_text(build_test_overview(state), "accuracy")
        assert [get_text(cell) for cell in render_certificate(state).xpath("//*[@id='claims']//td[1]")] == [
            "recall of Billing"
        ]

    def test_each_target_has_its_own_verdict(self):
        overview = build_test_overview(build_proof_project(target_accuracy=0.9, target_recall={"Billing": 0.99}).state)
        text = render_text(overview, "accuracy")
        assert "Target 90%: proved" in text and "Target recall of Billing 99%: not yet proved" in text
        assert not progress.is_finished(overview)

    def test_a_changed_target_is_neither_proved_nor_short(self):
        overview = build_test_overview(PROJECTS["proof"]().state)
        overview = overview.with_settings(overview.settings.with_changes(target_accuracy=0.99))
        assert progress.get_phase(overview).name not in ("Finished", "Short of the target")
        assert "Proved." not in render_template("certificate.html", overview=overview)
