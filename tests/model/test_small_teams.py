"""With one vote per task, only expert answers show the crowd's accuracy. The annotators here are simulated."""

import numpy as np
import pytest

from label_triage.features import Features
from label_triage.model.registry import fit_model
from label_triage.questions import LabelSchema
from label_triage.snapshot import NO_ANSWER, Votes
from tests.questions.crowds import build_seed_snapshot

TASK_COUNT = 300
SEED_COUNT = 6
ACCURACIES = [0.95, 0.85, 0.65]


class SimulatedProject:
    """Tasks with one vote each, of which exactly the share `accuracy` is correct."""

    def __init__(self, seed, accuracy, class_count, has_features, annotator_count=1):
        rng, tasks = np.random.default_rng(seed), np.arange(TASK_COUNT)
        self.schema = LabelSchema.from_single_choice(list("ABCDE"[:class_count]))
        self.truth = rng.integers(0, class_count, TASK_COUNT)
        self.rank = rng.permutation(TASK_COUNT)  # the votes with the highest ranks are wrong
        shift = (self.rank >= accuracy * TASK_COUNT) * rng.integers(1, class_count, TASK_COUNT)
        self.votes = Votes(tasks, tasks % annotator_count, (self.truth + shift) % class_count, tasks.astype(float))
        matrix = rng.normal(size=(TASK_COUNT, 10)) + 1.6 * np.eye(10)[self.truth]
        matrix = (matrix - matrix.mean(axis=0)) / np.sqrt(matrix.var(axis=0).sum())
        self.features = Features(matrix.astype(np.float32)) if has_features else None

    def predict(self, is_answered):
        expert_answer = np.where(is_answered, self.truth, NO_ANSWER)
        snapshot = build_seed_snapshot(self.schema, self.schema.classes, self.votes, expert_answer)
        return fit_model(snapshot, self.features).predict(snapshot)

    def compute_overconfidence(self, is_answered):
        """Return the mean confidence minus the accuracy, on the unanswered tasks."""
        prediction = self.predict(is_answered)
        is_correct = prediction.class_probabilities.argmax(axis=0) == self.truth
        return (prediction.confidence - is_correct)[~is_answered].mean()


@pytest.mark.parametrize("accuracy", ACCURACIES)
@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize(("class_count", "annotator_count"), [(2, 1), (5, 1), (2, 2)])
def test_twenty_random_answers_calibrate_the_confidence(class_count, annotator_count, has_features, accuracy):
    biases = []
    for seed in range(SEED_COUNT):
        project = SimulatedProject(seed, accuracy, class_count, has_features, annotator_count)
        # A systematic sample has the expected number of errors, so a few seeds suffice to measure the bias.
        biases.append(project.compute_overconfidence(project.rank % 15 == 1 + 15 * seed // SEED_COUNT))
    # Content that is learnt from mostly unverified votes adds to the prior's overestimate of a poor annotator.
    assert abs(np.mean(biases)) < (0.075 if has_features and accuracy == 0.65 else 0.045)


@pytest.mark.parametrize("accuracy", ACCURACIES)
@pytest.mark.parametrize("class_count", [2, 5])
def test_answers_on_the_least_confident_tasks_do_not_bias_the_confidence_of_the_rest(class_count, accuracy):
    biases = []
    for seed in range(SEED_COUNT):
        project, is_answered = SimulatedProject(seed, accuracy, class_count, True), np.zeros(TASK_COUNT, bool)
        for _ in range(4):
            is_answered[np.argsort(project.predict(is_answered).confidence + is_answered)[:10]] = True
        biases.append(project.compute_overconfidence(is_answered))
    assert abs(np.mean(biases)) < 0.05
