"""Estimates of the delivered labels' recall and precision, from the blind sample and the model's confidence."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from label_triage.questions import Answer, LabelSchema
from label_triage.questions.class_counts import count_matches, count_members_by_class, get_class_names
from label_triage.questions.class_metrics import ClassMetrics
from label_triage.reporting.final_labels import LabeledTask
from label_triage.reporting.metrics import MAX_UNITS, Check
from label_triage.snapshot import Floats

PRIOR_ERROR_COUNT = 1  # errors in the sample at which it has the same weight as the model
FALSE_POSITIVES, FALSE_NEGATIVES = 0, 1  # rows of an error array, whose shape is (2, classes)


class JudgedDraw(NamedTuple):
    """A sampled label with its blind answer."""

    label: Answer
    answer: Answer
    chance: float  # inclusion probability


@dataclass
class _Stratum:
    """The crowd labels of one class or, unless the question is a single choice, all crowd labels."""

    confidences: list[float | None] = field(default_factory=list)  # one per delivered crowd label
    draws: list[JudgedDraw] = field(default_factory=list)
    wrong_votes: list[Check] = field(default_factory=list)


def estimate_class_metrics(
    schema: LabelSchema, labeled_tasks: Sequence[LabeledTask], draws: Iterable[JudgedDraw], checks: Sequence[Check]
) -> list[ClassMetrics]:
    """Return every class's estimated metrics. Expert answers count as correct. `checks` show how votes are wrong."""
    if not (class_names := get_class_names(schema)):
        return []
    crowd_members, expert_members = (
        _count_members(schema, [row.label for row in labeled_tasks if (row.source == "expert") == is_expert])
        for is_expert in (False, True)
    )
    delivered = crowd_members + expert_members
    estimator = _ErrorEstimator(schema, np.array([delivered[name] for name in class_names], float))
    strata = _build_strata(schema, labeled_tasks, draws, checks)
    errors = sum((estimator.estimate_errors(*item) for item in strata.items()), np.zeros((2, len(class_names))))
    metrics = []
    for name, (false_positives, false_negatives) in zip(class_names, errors.T.tolist(), strict=True):
        is_known = not np.isnan(false_positives)
        true_positives = delivered[name] - min(false_positives, crowd_members[name])
        has_members = is_known and delivered[name] > 0
        has_references = is_known and true_positives + false_negatives >= 1 - 1e-9
        metrics.append(
            ClassMetrics(
                class_name=name,
                delivered=delivered[name],
                recall=true_positives / (true_positives + false_negatives) if has_references else None,
                precision=true_positives / delivered[name] if has_members else None,
            )
        )
    return metrics


def _count_members(schema: LabelSchema, labels: Sequence[Answer | None]) -> Counter[str]:
    if schema.classes is not None:
        return Counter(label for label in labels if label is not None)
    return Counter(name for label in labels for name in count_members_by_class(schema, label).elements())


def _build_strata(
    schema: LabelSchema, labeled_tasks: Sequence[LabeledTask], draws: Iterable[JudgedDraw], checks: Sequence[Check]
) -> dict[str | None, _Stratum]:
    """Return the strata that have a crowd label, by class name; the key is None for the only stratum."""
    strata: defaultdict[str | None, _Stratum] = defaultdict(_Stratum)
    is_categorical = schema.classes is not None
    for labeled_task in labeled_tasks:
        if labeled_task.label is not None and labeled_task.source != "expert":
            strata[labeled_task.label if is_categorical else None].confidences.append(labeled_task.confidence)
    for draw in draws:
        strata[draw.label if is_categorical else None].draws.append(draw)
    for vote, label in checks if is_categorical else random.Random(0).sample(checks, min(len(checks), MAX_UNITS)):
        if not schema.is_correct(vote, label):
            strata[vote if is_categorical else None].wrong_votes.append((vote, label))
    return {key: stratum for key, stratum in strata.items() if stratum.confidences}


class _ErrorEstimator:
    def __init__(self, schema: LabelSchema, member_counts: Floats) -> None:
        self._schema, self._member_counts = schema, member_counts
        self._class_indices = {name: index for index, name in enumerate(get_class_names(schema))}

    def estimate_errors(self, class_name: str | None, stratum: _Stratum) -> Floats:
        """Return the expected errors in the stratum's crowd labels; NaN with neither a confidence nor a draw."""
        confidences = [confidence for confidence in stratum.confidences if confidence is not None]
        error_rate = 1 - fmean(confidences) if confidences else np.nan
        model_rates = error_rate * self._compute_error_profile(class_name, stratum.wrong_votes)
        if not stratum.draws:
            return len(stratum.confidences) * model_rates
        weights = [1 / draw.chance for draw in stratum.draws]
        sample_rates = self._sum_errors((draw[:2] for draw in stratum.draws), weights) / sum(weights)
        if not confidences:
            return len(stratum.confidences) * sample_rates
        # The sample outweighs the model once it contains errors, or should contain some according to the model.
        evidence = len(stratum.draws) * np.maximum(model_rates, sample_rates)
        sample_weight = evidence / (evidence + PRIOR_ERROR_COUNT)
        return len(stratum.confidences) * (sample_weight * sample_rates + (1 - sample_weight) * model_rates)

    def _compute_error_profile(self, class_name: str | None, wrong_votes: Sequence[Check]) -> Floats:
        """Return the mean errors of a wrong label: those of `wrong_votes`, smoothed with the class frequencies."""
        prior = np.tile(self._member_counts + 1, (2, 1))
        if (index := self._class_indices.get(class_name or "")) is not None:
            prior[FALSE_POSITIVES] = np.arange(prior.shape[1]) == index
            prior[FALSE_NEGATIVES, index] = 0
            vote_counts = Counter(wrong_votes)
            total = self._sum_errors(vote_counts, vote_counts.values())
        else:
            total = self._sum_errors(wrong_votes, [1] * len(wrong_votes))
        profile: Floats = (total + prior / np.maximum(prior.sum(axis=1, keepdims=True), 1)) / (len(wrong_votes) + 1)
        return profile

    def _sum_errors(self, pairs: Iterable[Check], weights: Iterable[float]) -> Floats:
        """Return the weighted errors of (label, reference) `pairs`."""
        errors = np.zeros((2, len(self._class_indices)))
        for (label, reference), weight in zip(pairs, weights, strict=True):
            members, expected = (count_members_by_class(self._schema, answer) for answer in (label, reference))
            for name in members | expected:
                match_count = count_matches(self._schema, label, reference, name)
                errors[FALSE_POSITIVES, self._class_indices[name]] += weight * (members[name] - match_count)
                errors[FALSE_NEGATIVES, self._class_indices[name]] += weight * (expected[name] - match_count)
        return errors
