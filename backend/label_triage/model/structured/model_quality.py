"""Which of the user's models are better than chance, how far their errors overlap, and how accurate each is."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from label_triage.model.base import subsample_evenly
from label_triage.model.structured.hyperparameters import HYPERPARAMS
from label_triage.model.structured.machine_votes import FIRST_MODEL, MachineVote, MachineVotes
from label_triage.questions import Answer, LabelSchema
from label_triage.snapshot import Bools, Floats

MAX_COMPARED_TASKS = 1000  # per model; bounds the training time
MAX_PAIR_COMPARISONS = 10_000  # of two answers, over all pairs of models


def find_informative_models(
    schema: LabelSchema, model_votes: MachineVotes, model_count: int, labels: Sequence[Answer | None]
) -> Bools:
    """Return which models agree more with a task's label than with another task's, by a one-sided paired z-test.

    `labels` must be independent of the models. A model at chance level adds false candidates and no evidence.
    """

    def compute_agreement(answers: dict[str, Answer], task: int) -> float:
        label = schema.split_answer(labels[task])
        return sum(
            schema.get_question_type(name).compute_agreement(answer, label[name])
            for name, answer in answers.items()
            if name in label
        )

    is_informative = np.zeros(model_count, bool)
    for model in range(model_count):
        answers = _sample_answers(model_votes, model, labels)
        other_tasks = np.random.default_rng(0).permutation(list(answers)).tolist()
        gains = np.array(
            [
                compute_agreement(answer, task) - compute_agreement(answer, other_task)
                for (task, answer), other_task in zip(answers.items(), other_tasks, strict=True)
            ]
        )
        is_informative[model] = gains.sum() > HYPERPARAMS.informative_z_score * np.linalg.norm(gains)
    return is_informative


def discount_correlated_models(
    schema: LabelSchema, model_votes: MachineVotes, is_informative: Bools, labels: Sequence[Answer | None]
) -> MachineVotes:
    """Return `model_votes` weighted by 1 / Σ correlation with the task's informative models, so n copies count once.

    Two models' correlation is 1 - their distance / the sum of their distances from `labels`. That is 1 for copies, and
    0 if their errors are disjoint.
    """
    models, correlation = np.flatnonzero(is_informative).tolist(), np.eye(len(is_informative))
    if len(models) < 2:
        return model_votes
    pairs = list(combinations(models, 2))
    answers = {model: _sample_answers(model_votes, model, labels) for model in models}

    @cache
    def compute_error(model: int, task: int) -> float:
        return 1 - schema.compute_agreement(schema.join_answers(answers[model][task]), labels[task])

    for first, second in pairs:
        shared_tasks = np.intersect1d(list(answers[first]), list(answers[second]))
        tasks = subsample_evenly(shared_tasks, MAX_PAIR_COMPARISONS // len(pairs)).tolist()
        distance = sum(
            1 - schema.compute_agreement(*(schema.join_answers(answers[model][task]) for model in (first, second)))
            for task in tasks
        )
        error = sum(compute_error(first, task) + compute_error(second, task) for task in tasks)
        correlation[first, second] = correlation[second, first] = max(
            1 - distance / (error + 1), HYPERPARAMS.min_model_correlation
        )

    def discount_votes(votes: Sequence[MachineVote]) -> list[MachineVote]:
        indices = [FIRST_MODEL - vote.annotator for vote in votes]
        weights = (1 / correlation[np.ix_(indices, indices)].sum(axis=1)).round(3).tolist()
        return [vote._replace(weight=weight) for vote, weight in zip(votes, weights, strict=True)]

    return list(map(discount_votes, model_votes))


def estimate_model_accuracies(
    schema: LabelSchema,
    model_votes: MachineVotes,
    model_count: int,
    labels: Sequence[Answer | None],
    confidence: Floats,
) -> Floats:
    """Return each model's accuracy, with add-one smoothing, given the probability that each label is correct.

    A wrong label that a model contradicts leaves the model's answer undecided, so it counts toward neither total.
    """
    accuracies = np.zeros(model_count)
    for model in range(model_count):
        answers = _sample_answers(model_votes, model, labels)
        is_match = np.array(
            [schema.is_correct(schema.join_answers(answer), labels[task]) for task, answer in answers.items()], bool
        )
        probability = confidence[list(answers)]
        accuracies[model] = (probability[is_match].sum() + 1) / (is_match.sum() + probability[~is_match].sum() + 2)
    return accuracies


def _sample_answers(
    model_votes: MachineVotes, model: int, labels: Sequence[Answer | None]
) -> dict[int, dict[str, Answer]]:
    """Return the model's answers by task index, on at most MAX_COMPARED_TASKS tasks that have a label."""
    answers = {
        task: vote.answers
        for task, votes in enumerate(model_votes)
        for vote in votes
        if vote.annotator == FIRST_MODEL - model and labels[task] is not None
    }
    tasks = subsample_evenly(np.array(list(answers), np.int64), MAX_COMPARED_TASKS)
    return {task: answers[task] for task in tasks.tolist()}
