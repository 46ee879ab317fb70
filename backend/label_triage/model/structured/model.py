"""The structured model's predictions and training loop.

`annotators` gives a posterior at each candidate, and `decoding` selects the label. The errors in one question instance
are approximated as Poisson, with mean λ = expected unobserved parts + Σ_candidates -log P(selected outcome):

    p = Π_instances P(Poisson(λ) <= floor(tolerance · parts))
    label_logit = logit(p) / (1 + error_correlation · (votes - 1))
    confidence = sigmoid(calibration_weights · covariates)          with the covariates of CalibrationPriors
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaincc, logit

from label_triage.features import Features
from label_triage.model.base import MAX_DIFFICULTY, ModelQuality, Prediction, find_indices
from label_triage.model.conditional_logit import fit_logit_weights
from label_triage.model.structured.annotators import EXACT, VARIANT, AnnotatorErrorRates, fit_error_rates
from label_triage.model.structured.decoding import build_labels, select_outcomes
from label_triage.model.structured.difficulty import predict_disagreement
from label_triage.model.structured.hyperparameters import HYPERPARAMS, CalibrationPriors
from label_triage.model.structured.observations import ABSENT, Observations, Suggestion, build_observations
from label_triage.model.structured.tagger import Tagger
from label_triage.questions import Answer, LabelSchema
from label_triage.snapshot import NO_ANSWER, Floats, Ints, Snapshot

MAX_PROBABILITY = 1 - 1e-4  # keeps the uncalibrated logit finite
PRIOR_WEIGHTS = np.array([prior.mean for prior in CalibrationPriors()])
LABEL_LOGIT = CalibrationPriors._fields.index("label_logit")

Labels = Sequence[Answer | None]


@dataclass(frozen=True)
class StructuredModel:
    """A fitted model. Predictions from content are stored by task id, so `predict` needs no features."""

    error_rates: AnnotatorErrorRates
    calibration_weights: Floats  # in the order of CalibrationPriors
    task_ids: Ints  # sorted
    predicted_disagreement: Floats  # (tasks + 1,); the last, the project's mean, applies to unknown tasks
    suggestion_bytes: NDArray[np.uint8]  # each task's Suggestion as JSON, concatenated
    suggestion_offsets: Ints  # (tasks + 2,), in `suggestion_bytes`; the range of an unknown task is empty

    @property
    def is_import_sorted(self) -> bool:
        """Always False: this model does not use the import order."""
        return False

    def predict(self, snapshot: Snapshot, loss: Floats | None = None) -> Prediction:
        """Return each task's most probable label, its probability, and the task's difficulty. `loss` is ignored."""
        rows, vote_counts = find_indices(self.task_ids, snapshot.ids), snapshot.count_votes()
        table = build_observations(snapshot, self._load_suggestions(rows, vote_counts), with_experts=False)
        labels, disagreement, covariates = self.decode_labels(snapshot, table)
        confidence = np.where(vote_counts > 0, expit(covariates @ self.calibration_weights), np.nan)
        observed_weight = np.maximum(vote_counts - 1, 0) / (vote_counts + 1)  # a single vote cannot disagree
        difficulty = observed_weight * disagreement + (1 - observed_weight) * self.predicted_disagreement[rows]
        return Prediction(labels, confidence, 1 - confidence, np.minimum(difficulty, MAX_DIFFICULTY))

    def get_copy_rates(self) -> dict[int, float]:
        """Return no rate, since this model ignores pre-fills."""
        return {}

    def get_model_qualities(self, snapshot: Snapshot) -> list[ModelQuality]:
        """Return no item, since this model ignores stored predictions."""
        return []

    def remove_model_votes(self) -> None:
        """Return None, since the annotators' error rates are fitted jointly with the models'."""

    def compute_disagreement(self, snapshot: Snapshot) -> Floats:
        """Return the mean distance of each task's votes from its label: at most 0.5, and NaN with no vote."""
        return np.minimum(compute_vote_distances(snapshot, self.predict(snapshot).label)[0], MAX_DIFFICULTY)

    def get_difficulty_logit(self, task_ids: Ints) -> Floats:
        """Return the logit of each task's predicted disagreement minus that of the project's mean."""
        predicted = self.predicted_disagreement
        return np.asarray(logit(predicted[find_indices(self.task_ids, task_ids)]) - logit(predicted[-1]))

    def decode_labels(self, snapshot: Snapshot, table: Observations) -> tuple[Labels, Floats, Floats]:
        """Return the labels, the votes' mean distances from them, and calibration covariates, (tasks, covariates)."""
        task_count, instance_count, vote_counts = len(snapshot), len(table.instances), snapshot.count_votes()
        difficulty_logit, rates = self.get_difficulty_logit(snapshot.ids), self.error_rates.get_voter_rates(table)
        posterior = self.error_rates.compute_posterior(table, rates, difficulty_logit)
        selected = select_outcomes(table, posterior)
        codes = table.outcome_code[selected]
        voter_weight = np.maximum(np.log(rates[:, EXACT] / rates[:, VARIANT]), HYPERPARAMS.min_voter_weight)
        labels = build_labels(snapshot, table, codes, voter_weight)

        error_mean = self.error_rates.estimate_unobserved_counts(table, rates)[:, 0]
        error_mean *= np.exp(difficulty_logit[table.instance_task])
        error_mean += np.bincount(table.candidate_instance, -np.log(posterior[selected].clip(1e-12, 1)), instance_count)
        part_counts = np.bincount(table.candidate_instance, codes != ABSENT, instance_count)
        tolerances = [0 if instance.is_atomic else instance.question_type.tolerance for instance in table.instances]
        poisson_cdf = gammaincc(np.floor(part_counts * tolerances) + 1, error_mean)
        probability = np.exp(np.bincount(table.instance_task, np.log(poisson_cdf + 1e-12), task_count))
        extra_votes = np.maximum(vote_counts - 1, 0)
        design_effect = 1 + HYPERPARAMS.error_correlation * extra_votes
        label_logit = logit(probability.clip(1 - MAX_PROBABILITY, MAX_PROBABILITY)) / design_effect

        mean_distance, min_distance = np.nan_to_num(compute_vote_distances(snapshot, labels))
        observed_total = HYPERPARAMS.disagreement_smoothing + mean_distance * vote_counts * (extra_votes > 0)
        expected_total = HYPERPARAMS.disagreement_smoothing + self.predicted_disagreement[-1] * extra_votes
        covariates = [
            label_logit,
            np.ones(task_count),
            difficulty_logit,
            np.minimum(min_distance / HYPERPARAMS.novelty_distance, 1) * (1 + np.maximum(label_logit, 0)),
            np.log(extra_votes + 1),
            np.log(observed_total / expected_total),
            np.log(1 + np.bincount(table.instance_task, part_counts, task_count)),
        ]
        return labels, mean_distance, np.stack(covariates, axis=1)

    def _load_suggestions(self, rows: Ints, vote_counts: Ints) -> list[Suggestion | None]:
        starts, ends = self.suggestion_offsets[rows], self.suggestion_offsets[rows + 1]
        suggestions: list[Suggestion | None] = [None] * len(rows)
        for task in np.flatnonzero((ends > starts) & (vote_counts > 0)).tolist():
            suggestions[task] = Suggestion(*json.loads(self.suggestion_bytes[starts[task] : ends[task]].tobytes()))
        return suggestions


def fit_structured_model(snapshot: Snapshot, features: Features | None) -> StructuredModel:
    """Fit on the votes, train the disagreement regression and the tagger on those labels, refit, and calibrate."""
    group_count, task_count = 2 * len(snapshot.schema.question_names), len(snapshot)
    vote_counts, has_expert = snapshot.count_votes(), snapshot.expert_answer != NO_ANSWER
    suggestions: Sequence[Suggestion | None] = [None] * task_count
    table = build_observations(snapshot, suggestions, with_experts=True)
    model = StructuredModel(
        fit_error_rates(table, group_count, np.zeros(task_count)),
        PRIOR_WEIGHTS,
        snapshot.ids,
        np.full(task_count + 1, HYPERPARAMS.prior_disagreement),
        *_serialize_suggestions(suggestions),
    )
    labels, _, covariates = model.decode_labels(snapshot, table)
    model = replace(model, predicted_disagreement=_fit_disagreement(snapshot, features, labels))

    suggest_spans = _build_suggester(snapshot.schema, features)
    for _ in range(HYPERPARAMS.tagger_iterations):
        crowd_weight = expit(covariates[:, LABEL_LOGIT]) ** HYPERPARAMS.tagger_weight_exponent * (vote_counts > 0)
        training_labels = _apply_expert_answers(snapshot, labels)
        suggestions = suggest_spans(training_labels, np.where(has_expert, 1, crowd_weight)) or suggestions
        if has_suggestions := any(suggestions):
            table = build_observations(snapshot, suggestions, with_experts=True)
        error_rates = fit_error_rates(table, group_count, model.get_difficulty_logit(snapshot.ids))
        model = replace(model, error_rates=error_rates)
        labels, _, covariates = model.decode_labels(snapshot, table)
        if not has_suggestions or has_expert.sum() > HYPERPARAMS.single_iteration_expert_count:
            break

    rows = np.flatnonzero(has_expert & (vote_counts > 0))
    is_correct = [
        snapshot.schema.is_correct(labels[row], snapshot.answers[snapshot.expert_answer[row]]) for row in rows.tolist()
    ]
    signed_covariates = covariates[rows] * np.where(is_correct, 1, -1)[:, None]  # P(wrong) = expit(-logit)
    weights = fit_logit_weights(signed_covariates, np.ones(len(rows), bool), expit, CalibrationPriors())
    suggestion_bytes, offsets = _serialize_suggestions(suggestions)
    return replace(model, calibration_weights=weights, suggestion_bytes=suggestion_bytes, suggestion_offsets=offsets)


def compute_vote_distances(snapshot: Snapshot, labels: Labels) -> tuple[Floats, Floats]:
    """Return the mean and the minimum of 1 - agreement between each task's votes and its label; NaN with no vote.

    With two classes and the majority label, the mean is the paper's difficulty: the share of the minority.
    """
    votes, vote_counts = snapshot.votes, snapshot.count_votes()
    pairs = zip(votes.task.tolist(), votes.answer.tolist(), strict=True)
    distances = [
        1 - snapshot.schema.compute_agreement(snapshot.answers[answer], labels[task]) for task, answer in pairs
    ]
    minimum = np.full(len(snapshot), np.nan)
    np.fmin.at(minimum, votes.task, distances)
    return np.bincount(votes.task, distances, len(snapshot)) / np.where(vote_counts > 0, vote_counts, np.nan), minimum


def _apply_expert_answers(snapshot: Snapshot, labels: Labels) -> Labels:
    pairs = zip(snapshot.expert_answer, labels, strict=True)
    return [label if expert == NO_ANSWER else snapshot.answers[expert] for expert, label in pairs]


def _fit_disagreement(snapshot: Snapshot, features: Features | None, labels: Labels) -> Floats:
    """Return `StructuredModel.predicted_disagreement`."""
    vote_counts, has_expert = snapshot.count_votes(), snapshot.expert_answer != NO_ANSWER
    observed = compute_vote_distances(snapshot, _apply_expert_answers(snapshot, labels))[0]
    # Bessel's correction: votes are closer to their own aggregate than a new vote would be.
    observed *= np.where(has_expert, 1, vote_counts / np.maximum(vote_counts - 1, 1))
    observed[~has_expert & (vote_counts < 2)] = np.nan
    sample = observed[
        snapshot.is_seed & ~np.isnan(observed)
    ]  # outside the seed, only uncertain tasks get a second vote
    strength = HYPERPARAMS.disagreement_prior_strength
    mean = float((sample.sum() + strength * HYPERPARAMS.prior_disagreement) / (len(sample) + strength))
    mean = min(mean, HYPERPARAMS.max_mean_disagreement)
    return np.append(predict_disagreement(features, observed, mean), mean)


def _build_suggester(
    form: LabelSchema, features: Features | None
) -> Callable[[Labels, Floats], list[Suggestion | None]]:
    """Return a function from labels and their weights to the tagger's spans for the form's first plain span question.

    Without such a question or without texts, the function returns an empty list.
    """
    span_question = form.find_text_span_question()
    if span_question is None or features is None or not features.contents:
        return lambda labels, weights: []
    name, slot = span_question
    tagger = Tagger(
        [
            next((item.value for item in row if (item.object_name, item.medium) == (slot, "text") and item.value), "")
            for row in features.contents
        ]
    )

    def suggest_spans(labels: Labels, weights: Floats) -> list[Suggestion | None]:
        spans = [None if label is None else form.split_answer(label).get(name) for label in labels]
        return [Suggestion(name, *result) if result else None for result in tagger.predict_spans(spans, weights)]

    return suggest_spans


def _serialize_suggestions(suggestions: Sequence[Suggestion | None]) -> tuple[NDArray[np.uint8], Ints]:
    documents = [json.dumps(suggestion).encode() if suggestion else b"" for suggestion in suggestions]
    return np.frombuffer(b"".join(documents), np.uint8), np.cumsum([0, *map(len, documents), 0])
