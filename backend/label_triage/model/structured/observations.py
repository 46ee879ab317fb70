"""Structured answers as flat tables of observations.

A *question instance* is one question on one task. Its *candidates* are the locations at which some voter gave a part
(a span, a box, a selected choice). Each voter has one *observation* at each candidate: one of the candidate's
*options*, or no part. An *atomic* instance, whose answers cannot be decomposed, has a single candidate, whose options
are the answers that differ by more than the tolerance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from label_triage.model.structured.machine_votes import FIRST_MODEL, MachineVotes
from label_triage.questions import Answer
from label_triage.questions.base import Candidate, QuestionType
from label_triage.snapshot import NO_ANSWER, Bools, Floats, Ints, Snapshot

# Outcome codes: the possible true states of a candidate.
ABSENT = 0  # no part
OTHER = 1  # a part that no voter gave
FIRST_OPTION = 2  # option n has the code FIRST_OPTION + n
UNKNOWN = -1  # in `candidate_truth`: no expert answer


@dataclass(frozen=True)
class QuestionInstance:
    """One question on one task."""

    task: int
    name: str
    question_type: QuestionType
    answers: list[Answer | None]  # the annotators', then the machine voters'
    candidates: list[Candidate]
    is_atomic: bool


@dataclass(frozen=True)
class Observations:
    """Column-oriented tables. Each array's prefix names the entity for which it has one row."""

    instances: list[QuestionInstance]
    instance_task: Ints
    instance_group: Ints  # the parameter group: 2 * the question's index, plus 1 if the instance is atomic
    instance_missed_count: Floats  # the expert's parts at no candidate; NaN with no expert answer
    voter_instance: Ints
    voter_annotator: Ints
    voter_time: Floats | None  # of the vote; 0 for a machine voter
    voter_weight: Floats  # the share of the vote's evidence that is independent of the other voters'
    voter_is_empty: Bools  # the answer has no part
    candidate_instance: Ints
    candidate_start: Ints  # the row of its first outcome
    candidate_truth: Ints  # the outcome code of the expert's answer, or UNKNOWN
    observation_candidate: Ints
    observation_voter: Ints
    observation_outcome: Ints  # the outcome row of the chosen option, or of the candidate's ABSENT
    outcome_candidate: Ints
    outcome_code: Ints
    outcome_tagger_logit: Floats  # 0 unless the tagger suggests the option

    @property
    def candidate_group(self) -> Ints:
        """The parameter group of each candidate's instance."""
        return self.instance_group[self.candidate_instance]

    @cached_property
    def outcome_support(self) -> Floats:
        """The total weight of the voters who chose each outcome, for the collision term.

        A model's false part coincides with another voter's systematically, so models add no collision on a part.
        """
        voter, outcome_count = self.observation_voter, len(self.outcome_code)
        can_collide = (self.voter_annotator > FIRST_MODEL) | (self.instance_group[self.voter_instance] % 2 == 1)
        total, colliding = (
            np.bincount(self.observation_outcome, weights[voter], outcome_count)
            for weights in (self.voter_weight, self.voter_weight * can_collide)
        )
        return np.maximum(colliding, np.minimum(total, 1), dtype=float)


def build_observations(
    snapshot: Snapshot, machine_votes: MachineVotes, vote_weights: Floats, *, with_experts: bool
) -> Observations:
    """Tabulate the questions that an annotator or a model has answered. `vote_weights` has shape (votes,).

    Expert answers only fill `candidate_truth` and `instance_missed_count`.
    """
    form, vote_counts = snapshot.schema, snapshot.count_votes()
    vote_answers, vote_annotators = snapshot.votes.answer.tolist(), snapshot.votes.annotator.tolist()
    instances: list[QuestionInstance] = []
    instance_rows: list[tuple[int, int, float]] = []
    voter_rows: list[tuple[int, int, bool]] = []
    candidate_rows: list[tuple[int, int, int]] = []
    observation_rows: list[tuple[int, int, int]] = []
    vote_indices: list[int] = []  # each voter's row in snapshot.votes; -1 for a machine voter
    voter_weights: list[float] = []
    tagger_probabilities: dict[int, float] = {}  # by outcome row
    outcome_count = 0
    for task, end in enumerate(np.cumsum(vote_counts).tolist()):
        model_answers = [vote.answers for vote in machine_votes[task] if vote.is_model]
        if not vote_counts[task] and not model_answers:
            continue
        rows = slice(end - int(vote_counts[task]), end)
        votes = [form.split_answer(snapshot.answers[index]) for index in vote_answers[rows]]
        has_expert = with_experts and snapshot.expert_answer[task] != NO_ANSWER
        expert_answers = [form.split_answer(snapshot.answers[snapshot.expert_answer[task]])] if has_expert else []
        for name in dict.fromkeys(name for vote in votes or model_answers for name in vote):
            question_type = form.get_question_type(name)
            answers, truth = [vote.get(name) for vote in votes], [answer.get(name) for answer in expert_answers]
            machines = [vote for vote in machine_votes[task] if name in vote.answers]
            all_answers = answers + [vote.answers[name] for vote in machines] + truth
            all_candidates = (
                None if any(answer is None for answer in all_answers) else question_type.find_candidates(all_answers)
            )
            if is_atomic := all_candidates is None:
                machines = [vote for vote in machines if vote.is_model]  # the tagger only proposes parts
            answers += [vote.answers[name] for vote in machines]
            annotators = vote_annotators[rows] + [vote.annotator for vote in machines]
            if all_candidates is None:
                all_candidates = [_build_atomic_candidate(question_type, answers + truth)]
            voter_count = len(answers)
            candidates = [
                candidate for candidate in all_candidates if max(candidate.variant_indices[:voter_count]) >= 0
            ]
            for candidate in candidates:
                option_count = max(candidate.variant_indices[:voter_count]) + 1
                codes = [
                    ABSENT if option < 0 else FIRST_OPTION + option if option < option_count else OTHER
                    for option in candidate.variant_indices
                ]
                observation_rows += [
                    (len(candidate_rows), len(voter_rows) + voter, outcome_count + codes[voter])
                    for voter in range(voter_count)
                ]
                for voter, vote in enumerate(machines, len(votes)):
                    if vote.part_probabilities and codes[voter] != ABSENT:
                        part_index = vote.answers[name].index(candidate.parts[voter])
                        tagger_probabilities[outcome_count + codes[voter]] = vote.part_probabilities[part_index]
                candidate_rows.append((len(instances), outcome_count, codes[-1] if has_expert else UNKNOWN))
                outcome_count += FIRST_OPTION + option_count
            voter_rows += [
                (len(instances), annotator, not is_atomic and not answer)
                for annotator, answer in zip(annotators, answers, strict=True)
            ]
            vote_indices += [*range(rows.start, rows.stop), *[-1] * len(machines)]
            voter_weights += [*vote_weights[rows].tolist(), *(vote.weight for vote in machines)]
            missed_count = len(all_candidates) - len(candidates) if has_expert else np.nan
            instance_rows.append((task, 2 * form.get_question_index(name) + is_atomic, missed_count))
            instances.append(QuestionInstance(task, name, question_type, answers, candidates, is_atomic))

    instance_task, instance_group, instance_missed_count = np.array(instance_rows, float).reshape(-1, 3).T
    voter_instance, voter_annotator, voter_is_empty = _split_columns(voter_rows)
    candidate_instance, candidate_start, candidate_truth = _split_columns(candidate_rows)
    outcome_candidate = np.repeat(np.arange(len(candidate_rows)), np.diff(candidate_start, append=outcome_count))
    outcome_tagger_logit = np.zeros(outcome_count)
    for outcome, probability in tagger_probabilities.items():
        outcome_tagger_logit[outcome] = np.log(probability / (1 - probability))
    return Observations(
        instances,
        instance_task.astype(np.int64),
        instance_group.astype(np.int64),
        instance_missed_count,
        voter_instance,
        voter_annotator,
        None if snapshot.votes.time is None else np.append(snapshot.votes.time, 0)[vote_indices],
        np.array(voter_weights, float),
        voter_is_empty.astype(bool),
        candidate_instance,
        candidate_start,
        candidate_truth,
        *_split_columns(observation_rows),
        outcome_candidate,
        np.arange(outcome_count) - candidate_start[outcome_candidate],
        outcome_tagger_logit,
    )


def _split_columns(rows: Sequence[tuple[int, int, int]]) -> tuple[Ints, Ints, Ints]:
    first, second, third = np.array(rows, np.int64).reshape(-1, 3).T
    return first, second, third


def _build_atomic_candidate(question_type: QuestionType, answers: list[Answer | None]) -> Candidate:
    """Wrap each answer in a list, so that None, an unanswered question, is one more option."""

    def is_equivalent(first: list[Any], second: list[Any]) -> bool:
        return first[0] is not None and second[0] is not None and question_type.is_correct(first[0], second[0])

    return Candidate.from_parts([[answer] for answer in answers], is_equivalent)
