"""The output of `replay` without gold labels, its parse warnings, and the settings that select its input."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from label_triage import replay_votes
from label_triage.audit.results import Audit
from label_triage.cli import build_app
from label_triage.cli.options import add_settings_options
from label_triage.errors import TriageError
from label_triage.replay import plots, report
from label_triage.replay.dataset import Dataset
from label_triage.replay.experiment import run_experiment
from label_triage.settings import Settings
from tests.questions.configs import CHOICES, TEXT, build_control, build_view
from tests.routing.crowds import simulate_crowd
from tests.support.tickets import build_ticket_dataset


@pytest.fixture(autouse=True)
def disable_models(tmp_path, monkeypatch):
    monkeypatch.setenv("LABEL_TRIAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LABEL_TRIAGE_TEXT_MODEL", "none")
    monkeypatch.setenv("LABEL_TRIAGE_IMAGE_MODEL", "none")


def run_replay_command(*arguments):
    return CliRunner().invoke(build_app(), ["replay", *map(str, arguments)], catch_exceptions=False).output


def make_frames(gold_count, **options):
    items, votes, _ = simulate_crowd(120, **options)
    return items.assign(gold=items.gold.where(np.arange(len(items)) < gold_count)), votes


def write_export(directory, make_result, **data):
    """Write six tasks with three identical votes each. `make_result` maps a task id to its annotations' result."""
    tasks = [
        {
            "id": task_id,
            "data": {"t": f"text {task_id}", "text": f"text {task_id}"} | data,
            "annotations": [{"completed_by": annotator, "result": make_result(task_id)} for annotator in (1, 2, 3)],
        }
        for task_id in range(1, 7)
    ]
    (path := directory / "export.json").write_text(json.dumps(tasks))
    return path


def make_choices(task_id):
    choices = {"topic": "AB"[task_id % 2], "tone": "BC"[task_id % 2]}
    return [
        {"from_name": name, "to_name": "t", "type": "choices", "value": {"choices": [choice]}}
        for name, choice in choices.items()
    ]


@pytest.mark.parametrize("gold_count", [0, 10, 120])
def test_bound_and_verdict_require_gold_labels(gold_count):
    result = replay_votes(*make_frames(gold_count), target_accuracy=0.8)
    audit = result.audit
    assert audit.drawn > 0
    audit_fields = audit.lower, audit.upper, audit.crowd_lower, audit.verdict
    assert [claim is not None for claim in audit_fields] == [gold_count == 120] * 4
    assert result.substituted_count == result.has_expert_answer[gold_count:].sum()
    assert (result.audit_note is None) == (gold_count == 120)


def test_refutation_by_aggregated_votes_is_removed_from_the_notes():
    items, votes = make_frames(0, accuracy=0.6)
    settings = {"policy": "paper", "seed_votes": 1, "target_accuracy": 0.99, "audit": 60}
    majority_labels = [labels.mode().min() for _, labels in votes.groupby("item").label]
    with_gold, without_gold = (
        replay_votes(frame, votes, **settings) for frame in (items.assign(gold=majority_labels), items)
    )
    assert any("audit" in note for note in with_gold.summary.notes)
    assert not any("audit" in note for note in without_gold.summary.notes)
    assert (without_gold.audit.verdict, without_gold.audit.was_refuted) == (None, False)


def test_command_and_report_explain_the_missing_bound(tmp_path, monkeypatch):
    for name, frame in zip(("items", "votes"), make_frames(10), strict=True):
        frame.convert_dtypes().to_csv(tmp_path / f"{name}.csv", index=False)
    titles, plot_cost_curves = [], plots.plot_cost_curves
    monkeypatch.setattr(
        plots, "plot_cost_curves", lambda *arguments: titles.append(arguments[2]) or plot_cost_curves(*arguments)
    )
    monkeypatch.setattr(report, "ERROR_COST_GRID", (1,))
    monkeypatch.setattr(report, "CROWD_SHARE_GRID", (1,))
    output = run_replay_command(tmp_path, "--target-accuracy", 0.8, "--report", tmp_path / "report", "--runs", 1)
    assert "confidence;" not in output and "at least" not in output and "proved" not in output
    assert "no bound and no verdict" in output and "expert answers are aggregated votes" in output
    assert "110 items with no gold label" in titles[0]


@pytest.mark.parametrize("policy", ["paper", "priced"])
def test_experiment_accepts_eta_of_zero(policy):
    dataset = build_ticket_dataset(60)
    result = run_experiment(dataset, dataset.compute_features(), Settings(policy=policy, eta=0), 1, lambda *_: None)
    assert result.eta == 0
    assert result.runs[result.runs.eta == 0].seed_fraction.tolist() == [0.1, 0.2, 0.3, 0.4]


def test_notes_list_repaired_tasks_of_an_export(tmp_path):
    def make_boxes(task_id):
        geometries = [(10, 30), *{2: [(90, -20)], 3: [(90, -20)], 4: [(90, 20)], 5: [(120, 20)]}.get(task_id, [])]
        values = [{"x": x, "y": 0, "width": width, "height": 9, "rectanglelabels": ["A"]} for x, width in geometries]
        return [{"from_name": "q", "to_name": "t", "type": "rectanglelabels", "value": value} for value in values]

    output = run_replay_command(write_export(tmp_path, make_boxes), "--out", tmp_path / "out.csv")
    assert all(note in output for note in ("normalised: tasks 2, 3.", "clipped: task 4.", "dropped: task 5."))
    labels = [
        [(box["x"], box["width"]) for box in json.loads(cell)] for cell in pd.read_csv(tmp_path / "out.csv").label
    ]
    assert [boxes[1:] for boxes in labels] == [[], [(70, 20)], [(70, 20)], [(90, 10)], [], []]


def test_notes_list_repaired_items_of_a_table():
    items = pd.DataFrame({"item": ["a", "b"], "text": ["Ann ran", "ask Bob"]})
    votes = pd.DataFrame({"item": ["a", "b"], "label": ['[[0, 3, "PER"]]', '[[4, 9, "PER"]]']})
    (note,) = replay_votes(items, votes).dataset.notes
    assert note.endswith("clipped: item b.")


@pytest.mark.parametrize("has_config", [True, False])
def test_questions_selects_controls_of_an_export(tmp_path, has_config):
    config = tmp_path / "config.xml"
    config.write_text(
        build_view(
            TEXT, build_control("Choices", CHOICES, name="tone"), build_control("Choices", CHOICES, name="topic")
        )
    )
    arguments = [write_export(tmp_path, make_choices), *["--config", config] * has_config, "--questions"]
    run_replay_command(*arguments, "tone", "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").label.tolist() == list("CBCBCB")
    with pytest.raises(TriageError, match=r"--questions names 'mood'.* has tone, topic\."):
        run_replay_command(*arguments, "tone,mood")


def test_the_gold_field_answers_the_selected_question(tmp_path):
    output = run_replay_command(write_export(tmp_path, make_choices, gold="D"), "--questions", "tone", "--audit", 0)
    assert "on the 6 items with a gold label" in output


def test_a_table_has_only_the_question_label():
    items, votes = make_frames(120)
    with pytest.raises(TriageError, match=r"--questions names 'mood'.* has only label\."):
        replay_votes(items, votes, questions=["mood"])
    assert replay_votes(items, votes, questions=["label"]).frame().equals(replay_votes(items, votes).frame())


@pytest.mark.parametrize("has_config", [True, False])
def test_embedding_field_adds_a_vector_to_an_export(tmp_path, monkeypatch, has_config):
    contents = []
    compute_features = Dataset.compute_features
    monkeypatch.setattr(
        Dataset,
        compute_features.__name__,
        lambda self, *_: contents.extend(self.contents) or compute_features(self),
    )
    (config := tmp_path / "config.xml").write_text(build_view(TEXT, build_control("Choices", CHOICES, name="tone")))
    arguments = [write_export(tmp_path, make_choices, Vec=[1, 2]), *["--config", config] * has_config]
    run_replay_command(*arguments, "--embedding-field", "Vec")
    assert [(content.medium, content.value) for content in contents[0]] == [("text", "text 1"), ("vector", [1, 2])]
    with pytest.raises(TriageError, match=r"--embedding-field names 'vec'.* has Vec, t, text\."):
        run_replay_command(*arguments, "--embedding-field", "vec")


def test_embedding_field_reads_a_column_as_a_vector():
    items, votes = make_frames(120)
    items = items[["item", "gold"]].assign(Vec=list(np.random.default_rng(0).random((len(items), 3))))
    features = replay_votes(items, votes, embedding_field="Vec").dataset.compute_features()
    assert ([block.encoder for block in features.blocks], features.matrix.shape) == (["vector"], (120, 3))
    for field in "missing", "gold":
        with pytest.raises(TriageError, match=rf"--embedding-field names '{field}'.* has vec\."):
            replay_votes(items, votes, embedding_field=field)


def write_dataset(directory):
    for name, frame in zip(("items", "votes"), make_frames(120), strict=True):
        frame.convert_dtypes().to_csv(directory / f"{name}.csv", index=False)
    return directory


def test_json_is_the_only_output_and_agrees_with_the_csv(tmp_path):
    arguments = ["replay", str(write_dataset(tmp_path)), "--json", "--out", str(tmp_path / "out.csv")]
    output = CliRunner().invoke(build_app(), [*arguments, "--target-accuracy", "0.8"], catch_exceptions=False).stdout
    summary = json.loads(output)
    rows = pd.read_csv(tmp_path / "out.csv", dtype={"label": str})
    gold = pd.read_csv(tmp_path / "items.csv", dtype=str).gold
    assert summary["audit"].keys() == Audit.model_fields.keys()
    assert summary["cost"] == rows.votes.sum() + 10 * rows.expert.sum()
    assert summary["accuracy"] == pytest.approx((rows.label == gold).mean())
    assert [row["class_name"] for row in summary["classes"]] == sorted(set(gold))
    for row in summary["classes"]:
        is_delivered, is_member = rows.label == row["class_name"], gold == row["class_name"]
        assert row["recall"] == pytest.approx(is_delivered[is_member].mean())
        assert row["precision"] == pytest.approx(is_member[is_delivered].mean())


def parse_settings(*arguments, stored=None):
    """Return `stored` after the changes that the CLI derives from `arguments`."""
    app, parsed = typer.Typer(), []

    @app.command()
    @add_settings_options(live=True)
    def store_settings(changes):
        parsed.append((stored or Settings()).with_changes(**changes))

    CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    return parsed[0]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {"spam": 0.9}),
        (["a=b, c d=0.8", "ham=0.7"], {"spam": 0.9, "a=b, c d": 0.8, "ham": 0.7}),
        (["spam=0.5"], {"spam": 0.5}),
        (["SPAM=default", "ham=0.7"], {"ham": 0.7}),
        (["default"], {}),
        (["a=0.6", "default", "default=0.7"], {"default": 0.7}),
    ],
)
def test_class_targets_edit_the_stored_targets(arguments, expected):
    flags = [part for argument in arguments for part in ("--target-recall", argument)]
    settings = parse_settings(*flags, stored=Settings(target_recall={"spam": 0.9}, target_precision={"spam": 0.6}))
    assert (settings.target_recall, settings.target_precision) == (expected, {"spam": 0.6})


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("spam", "expected CLASS=VALUE"),
        ("spam=", "expected CLASS=VALUE"),
        ("0.95", "expected CLASS=VALUE"),
        ("spam=95", r"of 'spam' cannot be '95'.* For 95%, write 0\.95\."),
        ("spam=99.5%", r"write 0\.995\."),
        ("spam=nan", "cannot be 'nan'"),
        ("ham=default", "no target for 'ham' to remove; it has 'spam'"),
    ],
)
def test_invalid_class_target_is_rejected(argument, message):
    with pytest.raises(TriageError, match=message):
        parse_settings("--target-precision", argument, stored=Settings(target_precision={"spam": 0.6}))


def test_replay_rejects_an_unknown_class(tmp_path):
    with pytest.raises(TriageError, match="names 'spam', which is not a class"):
        run_replay_command(write_dataset(tmp_path), "--target-recall", "spam=0.9")
    with pytest.raises(TriageError, match="names 'spam', which is not a class"):
        replay_votes(*make_frames(120), target_precision={"spam": 0.9})


def test_help_lists_targets_first_and_the_paper_parameters_last():
    flags = re.findall(
        r"--[a-z-]+", CliRunner().invoke(build_app(), ["connect", "--help"], env={"COLUMNS": "200"}).output
    )
    assert flags[flags.index("--help") + 1 :][:4] == [
        "--target-accuracy",
        "--target-recall",
        "--target-precision",
        "--experts",
    ]
    assert flags[-4:] == ["--seed-fraction", "--eta", "--alpha", "--beta"]
