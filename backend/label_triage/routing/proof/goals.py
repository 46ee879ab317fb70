"""Each target as a limit on one type of error, with the model's prediction of those errors."""

from dataclasses import dataclass, replace

import numpy as np

from label_triage.audit.error_types import ErrorKey, ErrorType, compute_max_errors, compute_metric, get_error_keys
from label_triage.audit.proof import Proof
from label_triage.model.base import Prediction
from label_triage.routing.proof.hyperparameters import HYPERPARAMETERS
from label_triage.settings import Settings, Target
from label_triage.snapshot import NO_ANSWER, Bools, Floats, Ints, Snapshot


@dataclass(frozen=True)
class Goal:
    """One type of error that the targets need bounded. Arrays have shape (tasks,)."""

    error_type: ErrorType
    target: Target | None  # None for the false positives that only a recall's bound needs
    total: float  # projected for the finished project: labels, labels of the class, or its true positives
    skipped_errors: int  # possible errors in labels that the experts skipped, which no sample can cover
    predicted: Floats  # expected errors if the current label is accepted; NaN with no vote
    exposure: Ints  # possible errors of the current label; with no vote, 1 for accuracy and otherwise 0
    checked_errors: int  # found by random checks
    checked_prediction: float  # `predicted`, summed over those checks

    @property
    def key(self) -> ErrorKey:
        """The metric and its class."""
        return self.error_type.metric, self.error_type.class_name

    @property
    def max_errors(self) -> int:
        """The errors that the target allows outside the skipped labels. Negative if those alone exceed it."""
        return compute_max_errors(self.target, self.total) - self.skipped_errors if self.target else 0

    @property
    def ratio_posterior(self) -> tuple[float, float]:
        """The shape and rate of the Gamma posterior on the ratio of true to predicted errors."""
        scale, rate = self.error_type.scale or 1, HYPERPARAMETERS.error_ratio_prior_rate
        shape = rate * HYPERPARAMETERS.error_ratio_prior_mean + self.checked_errors / scale
        return shape, rate + self.checked_prediction / scale

    def compute_provable_value(self, max_errors: int) -> float:
        """Return the value of the metric that a bound of `max_errors` proves."""
        return compute_metric(self.error_type.metric, self.total, max_errors + self.skipped_errors) or 0


def build_goals(
    snapshot: Snapshot, prediction: Prediction, settings: Settings, is_random_check: Bools, proof: Proof | None
) -> list[Goal]:
    """Return the goals of all targets, on a snapshot of the whole project."""
    targets = {(target.metric, target.class_name): target for target in settings.targets}
    keys = dict.fromkeys(key for target in settings.targets for key in get_error_keys(target))
    goals = {key: _build_goal(snapshot, prediction, key, targets.get(key), is_random_check, proof) for key in keys}
    for (metric, class_name), goal in goals.items():
        if metric == "recall" and proof and (sequence := proof.sequences.get(("precision", class_name))):
            answered = replace(sequence, pending=np.zeros_like(sequence.pending), outside=0)
            total = goal.total - answered.compute_bound()[0].max_errors - goals["precision", class_name].skipped_errors
            goals[metric, class_name] = replace(goal, total=max(total, 0))
    return list(goals.values())


def _build_goal(
    snapshot: Snapshot,
    prediction: Prediction,
    key: ErrorKey,
    target: Target | None,
    is_random_check: Bools,
    proof: Proof | None,
) -> Goal:
    (metric, class_name), schema, labels = key, snapshot.schema, list(prediction.label)
    error_type = ErrorType.from_answers(schema, key, snapshot.answers)
    if proof and (sequence := proof.sequences.get(key)):
        error_type = proof.error_types[sequence.test]
    has_label, is_answered = ~np.isnan(prediction.confidence), snapshot.expert_answer != NO_ANSWER
    references = {
        index: snapshot.answers[snapshot.expert_answer[index]] for index in np.flatnonzero(is_answered).tolist()
    }
    errors = np.zeros(len(snapshot))
    for index, reference in references.items():
        errors[index] = has_label[index] and error_type.count_errors(labels[index], reference)

    predicted, exposure = 1 - prediction.confidence, np.ones(len(snapshot), np.int64)
    members = (has_label | ~snapshot.expert_skipped).astype(np.float64)
    if class_name is not None:
        is_final = snapshot.expert_skipped.copy()
        for index, label in snapshot.iter_committed_labels():
            labels[index], is_final[index] = label, True
        exposure = np.array([0 if label is None else error_type.count_possible_errors(label) for label in labels])
        members = np.array([0 if label is None else error_type.count_total(label) for label in labels], np.float64)
        if prediction.class_probabilities is not None and schema.classes:
            probability = prediction.class_probabilities[schema.classes.index(class_name)]
            predicted = np.where(has_label, exposure * (probability if metric == "recall" else 1 - probability), np.nan)
            members = np.where(is_final, members, probability)
        else:
            is_judged = is_answered & has_label & (exposure > 0)
            predicted = predicted * (exposure > 0) * (errors[is_judged].sum() + 1) / (predicted[is_judged].sum() + 1)
            members[~has_label & ~is_final] = members[has_label].mean() if has_label.any() else 0
    members[list(references)] = [error_type.count_total(reference) for reference in references.values()]
    is_checked = is_random_check & is_answered & has_label
    return Goal(
        error_type=error_type,
        target=target,
        total=float(members.sum()),
        skipped_errors=int(exposure[snapshot.expert_skipped & has_label & ~is_answered].sum()),
        predicted=predicted,
        exposure=exposure,
        checked_errors=int(errors[is_checked].sum()),
        checked_prediction=float(predicted[is_checked].sum()),
    )
