"""Models, pre-fill copiers and suspected errors on the dashboard, in `status` and in the export."""

import csv
import random
from dataclasses import replace

from lxml import html

from label_triage.controller.status_store import ServiceStatus, TrainingStatus
from label_triage.controller.task import Prediction
from label_triage.reporting.export import export_labels
from label_triage.reporting.html import render_template
from label_triage.reporting.overview import build_overview
from label_triage.reporting.status import build_status, format_status
from label_triage.routing.summary import ModelSummary, Summary
from tests.support.dashboard import CLASSES, CONFIG, STUDIO_URL, ProjectStateBuilder

MODEL = ModelSummary(name="v1", task_count=1, accuracy=0.7, class_accuracy={"Billing": 0.9, "Other": 0.4}, saving=120)


def build_service_status(**values):
    summary = Summary(policy="priced", votes=0, expert_answers=0, **values)
    hashes = {"model_config_hash": 0, "training_data_hash": 0}
    return ServiceStatus(training=TrainingStatus(time=1, seconds=1, summary=summary, unreadable=0, notes=(), **hashes))


def add_predicted_task(builder, predicted, votes, route=None, **record):
    task = builder.add({"text": "x"}, votes, route, **record)
    task.predictions = (Prediction(task.id, "v1", predicted, None, 0, 0),)
    task.annotations = tuple(replace(vote, parent_prediction_id=task.id) for vote in task.annotations)
    return task


def render_text(state, service_status, card):
    page = render_template("overview.html", overview=build_overview(state, service_status, [], STUDIO_URL))
    return " ".join(html.fromstring(page).get_element_by_id(card).text_content().split())


def test_copiers_are_named_and_their_copies_do_not_count_against_the_honest_annotator():
    builder, rng = ProjectStateBuilder(CONFIG), random.Random(0)
    for index in range(200):
        truth, predicted = rng.choice(CLASSES), rng.choice(CLASSES)
        votes = {1: predicted, 2: predicted, 3: truth}
        task = add_predicted_task(builder, predicted, votes, "accepted", label=predicted, seed=True)
        if index < 20:
            builder.answer(task, truth)
    assert [row.id for row in build_overview(builder.state, ServiceStatus(), [], "").annotators if row.is_spamming] == [
        3
    ]

    service_status = build_service_status(copy_rates=((1, 0.95), (2, 0.9), (3, 0.02), (4, 0.6)))
    overview = build_overview(builder.state, service_status, [], STUDIO_URL)
    assert [(row.id, row.copy_rate, row.is_spamming, row.score.checked) for row in overview.annotators] == [
        (1, 0.95, False, 20),
        (2, 0.9, False, 20),
        (3, None, False, 20),
    ]
    assert (overview.team_score.accuracy, overview.agreement) == (1, None)
    assert "Submits 95% of pre-fills unread" in render_text(builder.state, service_status, "annotators")
    text = "\n".join(format_status(build_status(builder.state, service_status, STUDIO_URL)))
    assert "annotator2@example.com submits about 90% of the pre-fills unread" in text


def test_the_model_card_before_and_after_a_training():
    builder = ProjectStateBuilder()
    add_predicted_task(builder, "Other", {})
    text = render_text(builder.state, ServiceStatus(), "models")
    assert "v1 1 Estimated at the next training Predictions were found on 1 task with no vote" in text
    text = render_text(builder.state, build_service_status(models=(MODEL,), zero_vote_saving=1234.4), "models")
    assert "v1 1 70% Other 40% Billing 90% 120" in text and "would save about 1,234 in votes" in text


def test_model_labels_are_counted_and_suspected_errors_are_ranked(tmp_path):
    builder = ProjectStateBuilder(min_votes=0)
    for confidence in 0.99, 0.7:
        add_predicted_task(builder, "Other", {}, "accepted", label="Other", confidence=confidence)
    builder.answer(add_predicted_task(builder, "Other", {}, "expert"), "Billing")
    assert export_labels(builder.state, tmp_path / "labels.csv") == {"model": 2, "expert": 1}
    rows = csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert [(row["suspect_rank"], row["suspect_label"], row["suspect_score"]) for row in rows] == [
        ("", "", ""),
        ("2", "Other", "0.3"),
        ("1", "Other", "1.0"),
    ]
    status = build_status(builder.state, ServiceStatus(), STUDIO_URL)
    assert (status.model_labels, status.counts["accepted"], status.suspected_errors, status.notes) == (2, 2, 2, [])
    assert "Accepted from a model2 Accepted from the crowd0" in render_text(builder.state, ServiceStatus(), "progress")
