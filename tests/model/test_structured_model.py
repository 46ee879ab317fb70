"""The structured model, on simulated annotators."""

from dataclasses import replace

import numpy as np
import pytest

from label_triage.content import Content
from label_triage.features import Features
from label_triage.model.base import select_tasks
from label_triage.model.registry import fit_model, load_model, serialize_model
from label_triage.model.structured.difficulty import predict_disagreement
from label_triage.model.structured.model import compute_vote_distances
from label_triage.questions import LabelSchema
from label_triage.snapshot import ModelVotes
from tests.questions.configs import QUESTION_CONFIGS
from tests.questions.crowds import build_snapshot_from_rows
from tests.questions.editor import build_task_data, simulate_result

TAGS = list("ABCDEF")
CHOICES, SPANS = LabelSchema.from_multiple_choice(TAGS), LabelSchema.from_span_labels(["Name"])
NAMES, FILLERS = ["Ada", "Alan", "Grace", "Edsger", "Donald"], ["met", "the", "other", "day", "with", "and", "saw"]


def fit_and_predict(snapshot, features=None):
    return fit_model(snapshot, features).predict(snapshot)


def compare_labels(labels, truths):
    return np.array([label == truth for label, truth in zip(labels, truths, strict=True)])


def simulate_choices(flip_probabilities, task_count=300):
    """Each annotator flips each choice with their own probability."""
    rng = np.random.default_rng(0)
    truth = rng.random((task_count, 1, len(TAGS))) < 0.35
    selections = truth ^ (
        rng.random((task_count, len(flip_probabilities), len(TAGS))) < np.array(flip_probabilities)[:, None]
    )
    answers = [[np.array(TAGS)[selection].tolist() for selection in row] for row in np.hstack([truth, selections])]
    return [row[1:] for row in answers], [row[0] for row in answers]


def simulate_spans(recalls, task_count=200):
    """Return texts, their votes and their true spans. Each annotator finds each name with their own probability."""
    rng, texts, truths = np.random.default_rng(0), [], []
    for _ in range(task_count):
        words = rng.permutation([*rng.choice(NAMES, 2), *rng.choice(FILLERS, 6)]).tolist()
        ends = (np.cumsum([len(word) + 1 for word in words]) - 1).tolist()
        marked = [(word, end) for word, end in zip(words, ends, strict=True) if word in NAMES]
        texts.append(" ".join(words))
        truths.append([{"start": end - len(w), "end": end, "text": w, "labels": ["Name"]} for w, end in marked])
    rows = [[[span for span in truth if rng.random() < probability] for probability in recalls] for truth in truths]
    return (
        Features(np.zeros((task_count, 0), np.float32), contents=[[Content("text", "text", t)] for t in texts]),
        rows,
        truths,
    )


def test_two_accurate_annotators_outweigh_three_inaccurate_ones():
    rows, truths = simulate_choices([0.02, 0.02, 0.3, 0.3, 0.3])
    majority = compare_labels(map(CHOICES.aggregate, rows), truths).mean()
    assert (
        compare_labels(fit_and_predict(build_snapshot_from_rows(CHOICES, rows)).label, truths).mean() > majority + 0.04
    )


def test_confidence_matches_accuracy_after_calibration():
    rows, truths = simulate_choices([0.05, 0.1, 0.15], task_count=600)
    prediction = fit_and_predict(build_snapshot_from_rows(CHOICES, rows, truths[:200]))
    is_correct, confidence = compare_labels(prediction.label, truths)[200:], prediction.confidence[200:]
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.06)
    is_confident = confidence > np.median(confidence)
    assert is_correct[is_confident].mean() > is_correct[~is_confident].mean() + 0.1


def test_expert_answers_reveal_a_shared_error():
    _, truths = simulate_choices([0])
    rows = [[truth if index % 2 else sorted({*truth} ^ {"A"})] * 3 for index, truth in enumerate(truths)]
    assert fit_and_predict(build_snapshot_from_rows(CHOICES, rows)).confidence.mean() > 0.9
    assert fit_and_predict(build_snapshot_from_rows(CHOICES, rows, truths[:100])).confidence[
        100:
    ].mean() == pytest.approx(0.5, abs=0.15)


def test_a_minority_span_is_kept_without_false_positives():
    _, rows, truths = simulate_spans([0.5] * 5)
    assert compare_labels(map(SPANS.aggregate, rows), truths).mean() < 0.4
    assert compare_labels(fit_and_predict(build_snapshot_from_rows(SPANS, rows)).label, truths).mean() > 0.8


def test_the_tagger_recovers_spans_that_every_voter_missed():
    features, rows, truths = simulate_spans([0.7, 0.7])
    snapshot = build_snapshot_from_rows(SPANS, rows)
    assert compare_labels(fit_and_predict(snapshot).label, truths).mean() < 0.9
    assert compare_labels(fit_and_predict(snapshot, features).label, truths).mean() > 0.95


def test_a_loaded_model_predicts_a_subset_as_the_full_snapshot():
    features, rows, _ = simulate_spans([0.7, 0.7])
    snapshot, indices = build_snapshot_from_rows(SPANS, rows), np.array([3, 50, 199])
    model = fit_model(snapshot, features)
    assert all(array.dtype != object for array in serialize_model(model).values())
    full_prediction = model.predict(snapshot)
    subset_prediction = load_model(serialize_model(model)).predict(select_tasks(snapshot, indices, np.array([2, 2, 0])))
    assert subset_prediction.label == [full_prediction.label[3], full_prediction.label[50], None]
    np.testing.assert_allclose(subset_prediction.confidence, [*full_prediction.confidence[indices[:2]], np.nan])


def test_a_bimodal_task_has_low_confidence():
    rows = [[["A"]] * 6, [["B"]] * 6] * 2 + [[["A"], ["B"]] * 3] * 2
    confidence = fit_and_predict(build_snapshot_from_rows(CHOICES, rows)).confidence
    assert confidence[:4].min() > 0.95 and confidence[4:].max() < 0.6


@pytest.mark.parametrize(
    "kind", [kind for kind, config in QUESTION_CONFIGS.items() if LabelSchema.parse(config).classes is None]
)
def test_agreement_raises_confidence_and_lowers_difficulty(kind):
    config = QUESTION_CONFIGS[kind]
    form, data = LabelSchema.parse(config), build_task_data(config)
    variants = [[0, 0, 0], [1, 1, 1], [2, 2, 2]] * 2 + [[0, 1, 2]]
    rows = [
        [
            form.parse_result(simulate_result(config, data, variant, annotator), data)
            for annotator, variant in enumerate(row, 1)
        ]
        for row in variants
    ]
    prediction = fit_and_predict(build_snapshot_from_rows(form, rows))
    assert all(form.is_correct(label, row[0]) for label, row in zip(prediction.label[:-1], rows, strict=False))
    assert prediction.confidence[:-1].min() > 0.8 > prediction.confidence[-1]
    assert prediction.difficulty[:-1].max() < prediction.difficulty[-1]


def test_two_class_disagreement_is_the_minority_share():
    snapshot = build_snapshot_from_rows(LabelSchema.from_single_choice(["A", "B"]), [list("AAABB"), list("BBBB")])
    assert compute_vote_distances(snapshot, ["A", "B"])[0].tolist() == [0.4, 0]


def test_content_predicts_disagreement_without_target_leakage():
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(300, 100)) / 10).astype(np.float32)
    signal, noise = 0.3 + matrix[:, 0].astype(float), rng.uniform(0.1, 0.5, 300)
    observed = np.where(np.arange(300) < 200, signal, np.nan)
    assert np.corrcoef(predict_disagreement(Features(matrix), observed, 0.3)[200:], signal[200:])[0, 1] > 0.9
    assert np.corrcoef(predict_disagreement(Features(matrix), noise, 0.3), noise)[0, 1] < 0.2


def test_a_label_that_drops_competing_spans_has_low_confidence():
    def build_spans(*starts):
        return [{"start": start, "end": start + 1, "labels": ["Name"]} for start in starts]

    rows = [[build_spans(0, 2)] * 3] * 20 + [[build_spans(0, 2 * annotator) for annotator in range(1, 6)]] * 4
    confidence = fit_and_predict(build_snapshot_from_rows(SPANS, rows)).confidence
    assert confidence[:20].min() > 0.95 and confidence[20:].max() < 0.6


def add_models(snapshot, scores=np.nan, **answers_by_model):
    """Return `snapshot` with one answer to every task from each model."""
    answers, indices = list(snapshot.answers), []
    for answer in (answer for model_answers in answers_by_model.values() for answer in model_answers):
        if answer not in answers:
            answers.append(answer)
        indices.append(answers.index(answer))
    model_count = len(answers_by_model)
    model_votes = ModelVotes(
        tuple(answers_by_model),
        np.tile(snapshot.ids, model_count),
        np.repeat(np.arange(model_count), len(snapshot)),
        np.array(indices),
        np.broadcast_to(scores, len(indices)),
    )
    return replace(snapshot, answers=answers, model_votes=model_votes)


def simulate_models(kind):
    """Return a snapshot of three simulated annotators, the true labels, and the answers of three models by name."""
    if kind == "choices":
        schema, (rows, truths) = CHOICES, simulate_choices([0.08, 0.08, 0.08, 0.02, 0.3])
        weak_answers = [row[4] for row in rows]
    else:
        schema, (_, rows, truths) = SPANS, simulate_spans([0.6, 0.6, 0.6, 0.9, 0.3], task_count=300)
        false_span = {"start": 90, "end": 95, "text": "other", "labels": ["Name"]}
        weak_answers = [[*row[4], false_span] for row in rows]
    answers = {"good": [row[3] for row in rows], "weak": weak_answers, "random": truths[::-1]}
    return build_snapshot_from_rows(schema, [row[:3] for row in rows]), truths, answers


def limit_votes(snapshot, vote_count):
    """Return `snapshot` with each task's first `vote_count` votes and no model votes."""
    limited = select_tasks(snapshot, np.arange(len(snapshot)), np.full(len(snapshot), vote_count))
    return replace(limited, model_votes=None)


@pytest.mark.parametrize("kind", ["choices", "spans"])
def test_a_good_model_improves_labels_and_a_weak_or_random_one_does_no_harm(kind):
    snapshot, truths, answers = simulate_models(kind)

    def measure_accuracy(**models):
        training = add_models(snapshot, **models) if models else snapshot
        return compare_labels(fit_model(training, None).predict(limit_votes(training, 2)).label, truths).mean()

    baseline = measure_accuracy()
    assert measure_accuracy(model=answers["good"]) > baseline + 0.1
    assert measure_accuracy(model=answers["weak"]) > baseline - 0.01
    assert measure_accuracy(**dict.fromkeys("abcde", answers["weak"])) > baseline - 0.01
    assert measure_accuracy(model=answers["random"]) == baseline


@pytest.mark.parametrize("name", ["good", "random"])
@pytest.mark.parametrize("kind", ["choices", "spans"])
def test_a_stored_model_answer_labels_a_task_with_no_vote(kind, name):
    snapshot, truths, answers = simulate_models(kind)
    snapshot = add_models(snapshot, **{name: answers[name]})
    model = load_model(serialize_model(fit_model(snapshot, None)))
    prediction, accuracy = model.predict(limit_votes(snapshot, 0)), compare_labels(answers[name], truths).mean()
    assert prediction.label == answers[name]
    assert prediction.confidence.mean() == pytest.approx(accuracy, abs=0.08)
    assert model.model_accuracies == {name: pytest.approx(accuracy, abs=0.08)}


def test_expert_answers_calibrate_a_model_score():
    rows, truths = simulate_choices([0.08, 0.08, 0.1])
    answers = [row[2] for row in rows]
    is_correct = compare_labels(answers, truths)
    snapshot = build_snapshot_from_rows(CHOICES, [row[:2] for row in rows], truths[:100])
    snapshot = add_models(snapshot, scores=-40.0 + is_correct, model=answers)
    confidence = fit_model(snapshot, None).predict(limit_votes(snapshot, 0)).confidence
    assert confidence[is_correct].mean() > confidence[~is_correct].mean() + 0.3


def add_prefills(snapshot):
    """Return `snapshot` with its only model's answer as the pre-fill of every vote."""
    return replace(snapshot, votes=replace(snapshot.votes, prefill=snapshot.model_votes.answer[snapshot.votes.task]))


def test_copies_of_a_prefill_are_discounted():
    rows, truths = simulate_choices([0.03, 0.12])
    votes_by_task, prefills = [[attentive, prefill, prefill] for attentive, prefill in rows], [row[1] for row in rows]
    snapshot = add_models(build_snapshot_from_rows(CHOICES, votes_by_task), model=prefills)
    assert fit_and_predict(snapshot).confidence.mean() > 0.9 > 0.6 > compare_labels(prefills, truths).mean()
    snapshot = add_prefills(snapshot)
    model = fit_model(snapshot, None)
    assert model.copy_rates.rates[:3] == pytest.approx([0, 1, 1], abs=0.15)
    assert model.predict(snapshot).confidence.mean() < 0.6

    # One attentive annotator and one model are symmetric, so only expert answers can tell which is right.
    snapshot = build_snapshot_from_rows(CHOICES, votes_by_task, truths[:60])
    prediction = fit_and_predict(add_prefills(add_models(snapshot, model=prefills)))
    accuracy = compare_labels(prediction.label, truths)[60:].mean()
    assert accuracy > 0.7 and prediction.confidence[60:].mean() < accuracy + 0.06
