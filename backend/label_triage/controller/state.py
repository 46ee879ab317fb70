"""A connected project's tasks, and the rules for whose answer counts as what. docs/export.md states the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from label_triage.audit.records import AuditUnit, judge_audit_unit
from label_triage.controller.context import Context, hash_json
from label_triage.controller.history import is_stale
from label_triage.controller.task import Annotation, Task
from label_triage.questions import Answer, LabelSchema
from label_triage.questions.shown import is_same_content
from label_triage.settings import Settings
from label_triage.studio.connection import Connection
from label_triage.studio.uploads import translate_for_expert_project

Source = Literal["crowd", "expert", "skipped", "pending"]


class FinalLabel(NamedTuple):
    """What is delivered for one task."""

    source: Source
    label: Answer | None = None  # None if skipped or pending
    confidence: float | None = None  # the model's estimate; 1 for an expert's answer, which is taken to be right
    expert_answer: Annotation | None = None


class PaidWork(NamedTuple):
    """Everything that was bought for one task, whether or not it still counts."""

    vote_count: int
    expert_answer_count: int


@dataclass
class ProjectState:
    """A read-only view of the task cache."""

    context: Context
    tasks: dict[int, Task] = field(default_factory=dict)
    copies: dict[int, dict[int, Task]] = field(default_factory=dict)  # by the original's id, then by their own

    @property
    def connection(self) -> Connection:
        return self.context.connection

    @property
    def settings(self) -> Settings:
        return self.context.settings

    @property
    def schema(self) -> LabelSchema:
        return self.context.schema

    def get_copies(self, task: Task) -> list[Task]:
        """Return the copies that show the task's current content, oldest first. Normally there is at most one."""
        if task.id not in self.copies:
            return []
        copies = (copy for copy in self.copies[task.id].values() if self._is_current_copy(task, copy))
        return sorted(copies, key=lambda copy: copy.id)

    def _is_current_copy(self, task: Task, copy: Task) -> bool:
        if any(is_stale(annotation.time, task.history) for annotation in copy.annotations):
            return False
        if is_same_content(task.history.content, copy.history.content):
            return True
        translated = (translate_for_expert_project(holder.data, self.connection.project) for holder in (task, copy))
        return is_same_content(*map(self.context.shown_fields.compute_hashes, translated))

    def is_anonymous(self, task: Task, annotation: Annotation) -> bool:
        """Return whether `annotation` was imported with no `completed_by`, which credits it to the importer."""
        if not annotation.is_imported:
            return False
        is_importer = annotation.annotator == self.connection.manager or self.context.was_listed_expert(
            annotation.annotator, annotation.created_time
        )
        return is_importer and all(
            other.annotator == annotation.annotator for other in task.annotations if other.is_imported
        )

    def _find_expert(self, task: Task, annotation: Annotation) -> int | None:
        """Return the user whose expert answer an annotation of the original task is, or None if it is a vote."""
        context = self.context
        if annotation.editor is not None and context.was_listed_expert(annotation.editor, annotation.time):
            return annotation.editor
        if annotation.is_expert_star or self._is_by_listed_expert(task, annotation):
            return annotation.annotator
        return None

    def _is_by_listed_expert(self, task: Task, annotation: Annotation) -> bool:
        was_expert = self.context.was_listed_expert(annotation.annotator, annotation.created_time)
        return was_expert and not self.is_anonymous(task, annotation)

    def get_votes(self, task: Task) -> list[Annotation]:
        """Return each annotator's latest answer on the current content, oldest first, without excluded annotators'."""
        votes: dict[int, Annotation] = {}
        for annotation in task.annotations:
            if annotation.answer is None or annotation.is_stale or annotation.annotator in self.context.excluded_ids:
                continue
            if annotation.source_id is None and self._find_expert(task, annotation) is None:
                key = -annotation.id if self.is_anonymous(task, annotation) else annotation.annotator
                if key not in votes or annotation.time >= votes[key].time:
                    votes[key] = annotation
        return list(votes.values())

    def compute_votes_hash(self, task: Task) -> str:
        """Return a hash that changes with the votes that count."""
        return f"{hash_json([(vote.annotator, vote.answer) for vote in self.get_votes(task)]):08x}"

    def _get_viewer_ids(self, task: Task, *, include_skips: bool) -> set[int]:
        """Return the users who have worked on the original task's current content."""
        return {
            user_id
            for annotation in task.annotations
            if (include_skips or annotation.answer is not None)
            and not annotation.is_stale
            and annotation.source_id is None
            for user_id in (None if self.is_anonymous(task, annotation) else annotation.annotator, annotation.editor)
            if user_id is not None
        }

    def _get_expert_project_annotations(self, task: Task) -> list[Annotation]:
        """Return what experts did with the task's copies, skips included.

        If the copies have been deleted, the answer that was published on the original task takes their place.
        """
        context, copies = self.context, self.get_copies(task)
        if not copies:
            return [
                annotation
                for annotation in task.published
                if not annotation.is_stale and annotation.annotator not in context.excluded_ids
            ]
        annotations = [annotation for copy in copies for annotation in copy.annotations]
        if not annotations:
            return []
        ineligible_ids = self._get_viewer_ids(task, include_skips=False) | context.excluded_ids

        def is_expert(user_id: int, time: float) -> bool:
            lists = [term.experts for term in self.connection.expert_terms if time <= term.until]
            if not self.settings.experts:
                lists.append(None)
            if user_id in context.expert_ids or user_id in context.excluded_ids:
                return user_id in context.expert_ids
            if context.was_lone_member(user_id, time):
                return True
            return any(user_id not in ineligible_ids if experts is None else user_id in experts for experts in lists)

        expert_annotations = []
        for annotation in annotations:
            if is_expert(annotation.annotator, annotation.created_time):
                expert_annotations.append(annotation)
            elif annotation.editor is not None and context.was_listed_expert(annotation.editor, annotation.time):
                expert_annotations.append(replace(annotation, annotator=annotation.editor))
        return expert_annotations

    def get_expert_answers(self, task: Task) -> list[Annotation]:
        """Return each expert's latest answer on the current content, in either project."""
        in_original = [
            replace(annotation, annotator=expert_id)
            for annotation in task.annotations
            if not annotation.is_stale and (expert_id := self._find_expert(task, annotation)) is not None
        ]
        if not (in_original or task.published or task.id in self.copies):
            return []
        return _select_latest_answers(in_original + self._get_expert_project_annotations(task))

    def get_expert_answer(self, task: Task) -> Annotation | None:
        """Return the expert answer that stands."""
        return self._select_standing_answer(self.get_expert_answers(task))

    def _select_standing_answer(self, answers: list[Annotation]) -> Annotation | None:
        """Return the answer that agrees most with the others, the latest on a tie."""
        if len(answers) < 2:
            return answers[0] if answers else None
        return max(
            answers, key=lambda a: (sum(self.schema.compute_agreement(a.answer, b.answer) for b in answers), a.time)
        )

    def is_skipped_by_experts(self, task: Task) -> bool:
        """Return whether all listed experts have skipped the task or, with no list, any expert has."""
        annotations = self._get_expert_project_annotations(task)
        if not annotations or self.get_expert_answers(task):
            return False
        return self.context.expert_ids - self.context.removed_ids <= {
            annotation.annotator for annotation in annotations
        }

    def count_paid_work(self, task: Task) -> PaidWork:
        """Count repeats, excluded annotators' votes and work on replaced content too."""
        submitted = [
            annotation for annotation in task.annotations if not annotation.is_skip and annotation.source_id is None
        ]
        by_experts = [annotation for annotation in submitted if self._is_by_listed_expert(task, annotation)]
        answer_count = len(self.get_expert_answers(task)) + sum(annotation.is_stale for annotation in by_experts)
        if task.id in self.copies:
            current_ids = {copy.id for copy in self.get_copies(task)}
            outdated = (copy for copy in self.copies[task.id].values() if copy.id not in current_ids)
            answer_count += sum(len(_select_latest_answers(copy.annotations)) for copy in outdated)
        return PaidWork(len(submitted) - len(by_experts), answer_count)

    def get_final_label(self, task: Task) -> FinalLabel:
        """Return what is delivered for the task now, including changes that no reconciliation has seen."""
        if answer := self.get_expert_answer(task):
            return FinalLabel("expert", answer.answer, 1.0, answer)
        if (decision := task.decision) is None:
            return FinalLabel("pending")
        if decision.skipped and not self.get_votes(task):
            return FinalLabel("skipped")
        if decision.route == "accepted" and decision.label is not None:
            votes = self.get_votes(task)
            # Votes that no reconciliation has seen may undo the label, unless they all agree with it.
            is_unanimous = votes and all(vote.answer == decision.label for vote in votes)
            if is_unanimous or decision.votes_hash == self.compute_votes_hash(task):
                return FinalLabel("crowd", decision.label, decision.confidence)
        return FinalLabel("pending")

    def get_committed_label(self, task: Task) -> Answer | None:
        """Return the task's accepted label if an audit round covers it and its votes are unchanged."""
        decision = task.decision
        if decision is None or decision.mark is None or not decision.mark.is_committed(len(self.connection.rounds)):
            return None
        is_unchanged = decision.audit is not None or self.get_final_label(task).source == "crowd"
        return decision.label if is_unchanged else None

    def build_audit_unit(self, task: Task) -> AuditUnit:
        """Return the task as the audit sees it."""
        decision, (source, final_label, *_) = task.decision, self.get_final_label(task)
        expert_label = final_label if source == "expert" else None
        edit_round = task.history.replaced[-1].round_count if task.history.replaced else 0
        if decision is None:
            return AuditUnit(
                task.id, None, None, answered=source == "expert", edit_round=edit_round, expert_label=expert_label
            )
        blind_answer = None
        if decision.audit and source == "expert":
            viewer_ids = self._get_viewer_ids(task, include_skips=True)
            blind = [
                annotation
                for annotation in self._get_expert_project_annotations(task)
                if annotation.annotator not in viewer_ids
            ]
            blind_answer = self._select_standing_answer(_select_latest_answers(blind))
        unit = AuditUnit(
            task.id,
            decision.label,
            # An accepted label that is not delivered is not covered.
            None if source == "pending" and decision.route == "accepted" else decision.mark,
            decision.audit,
            escalated=decision.route == "expert",
            answered=source == "expert",
            skipped=self.is_skipped_by_experts(task),
            edit_round=edit_round,
            unlabelable=source == "skipped",
            expert_label=expert_label,
        )
        return judge_audit_unit(unit, self.schema, blind_answer.answer if blind_answer else None)

    def iter_audit_units(self) -> Iterator[AuditUnit]:
        """Return every task as the audit sees it."""
        return map(self.build_audit_unit, self.tasks.values())


def _select_latest_answers(annotations: Iterable[Annotation]) -> list[Annotation]:
    latest: dict[int, Annotation] = {}
    for annotation in annotations:
        earlier = latest.get(annotation.annotator)
        if annotation.answer is not None and (earlier is None or annotation.time >= earlier.time):
            latest[annotation.annotator] = annotation
    return list(latest.values())
