"""Decoding the outcome posterior into one label for each task."""

import numpy as np

from label_triage.model.structured.machine_votes import TAGGER
from label_triage.model.structured.observations import (
    ABSENT,
    FIRST_OPTION,
    OTHER,
    Observations,
    QuestionInstance,
)
from label_triage.questions import Answer
from label_triage.snapshot import Floats, Ints, Snapshot


def select_outcomes(table: Observations, posterior: Floats) -> Ints:
    """Return each candidate's most probable outcome row, excluding OTHER, which has no part to output.

    An instance decodes to an empty answer only if an annotator or a model gave one; otherwise it keeps its most
    probable option.
    """
    code, candidate, instance_count = table.outcome_code, table.outcome_candidate, len(table.instances)
    selected: Ints = np.lexsort((-np.where(code == OTHER, -1, posterior), candidate))[table.candidate_start]
    needs_part = np.bincount(table.candidate_instance, code[selected] != ABSENT, instance_count) == 0
    is_empty_vote = table.voter_is_empty & (table.voter_annotator != TAGGER)
    needs_part &= np.bincount(table.voter_instance, is_empty_vote, instance_count) == 0
    options = np.flatnonzero(needs_part[table.candidate_instance[candidate]] & (code >= FIRST_OPTION))
    options = options[np.argsort(-posterior[options], kind="stable")]
    best_options = options[np.unique(table.candidate_instance[candidate[options]], return_index=True)[1]]
    selected[candidate[best_options]] = best_options
    return selected


def build_labels(snapshot: Snapshot, table: Observations, codes: Ints, voter_weight: Floats) -> list[Answer | None]:
    """Return each task's label, from each candidate's selected outcome code and each voter's merge weight."""
    answers: list[dict[str, Answer | None]] = [{} for _ in range(len(snapshot))]
    options, weights = (codes - FIRST_OPTION).tolist(), voter_weight.tolist()
    candidate_start = voter_start = 0
    for instance in table.instances:
        candidate_end, voter_end = candidate_start + len(instance.candidates), voter_start + len(instance.answers)
        answers[instance.task][instance.name] = _build_answer(
            instance, options[candidate_start:candidate_end], weights[voter_start:voter_end]
        )
        candidate_start, voter_start = candidate_end, voter_end
    labels = [snapshot.schema.join_answers(answer) for answer in answers]
    bounds = np.searchsorted(snapshot.votes.task, np.arange(len(snapshot) + 1))
    for task in np.flatnonzero(np.diff(bounds)).tolist():
        if labels[task] is None:  # every question decoded to "unanswered"
            answer_indices = snapshot.votes.answer[bounds[task] : bounds[task + 1]]
            labels[task] = snapshot.schema.aggregate([snapshot.answers[index] for index in answer_indices])
    return labels


def _build_answer(instance: QuestionInstance, options: list[int], weights: list[float]) -> Answer | None:
    question_type, answers = instance.question_type, instance.answers
    if not instance.is_atomic:
        parts = [pair for pair in zip(instance.candidates, options, strict=True) if pair[1] >= 0]
        return question_type.assemble_answer(parts, weights)
    if all(answer == answers[0] for answer in answers):
        return answers[0]

    def merge_answers(voters: list[int]) -> Answer:
        return question_type.aggregate([answers[voter] for voter in voters], [weights[voter] for voter in voters])

    voter_options = instance.candidates[0].variant_indices[: len(answers)]
    supporters = [voter for voter, option in enumerate(voter_options) if option == options[0]]
    if answers[supporters[0]] is None:
        return None
    respondents = [voter for voter, answer in enumerate(answers) if answer is not None]
    overall_answer = merge_answers(respondents)
    if supporters == respondents:
        return overall_answer
    supporter_answer = merge_answers(supporters)
    # Answers just outside the tolerance can refine the selected one. If no two agree, only the overall merge informs.
    are_all_distinct = len(set(voter_options)) == len(answers) > 2
    use_overall = are_all_distinct or question_type.is_correct(overall_answer, supporter_answer)
    return overall_answer if use_overall else supporter_answer
