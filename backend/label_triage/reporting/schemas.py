"""The dashboard's data model. Its size is independent of the task count."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import field_serializer

from label_triage.audit.claim_text import get_reportable_bound
from label_triage.audit.fixed_sample import compute_planned_sample_size
from label_triage.audit.results import Audit, Claim, Verdict
from label_triage.controller.status_store import ServiceStatus
from label_triage.questions.class_metrics import ClassMetrics, select_classes
from label_triage.reporting.metrics import Agreement, Confusion, Score
from label_triage.routing.summary import FrozenModel
from label_triage.settings import Settings, Target

MAX_LISTED_CLASSES = 20  # on the dashboard; classes with a target are listed even beyond this

Stage = Literal["accepted", "answered", "hard", "crowd", "seed", "skipped"]  # hard: waiting for an expert


class UsageCounts(FrozenModel):
    """Counts of paid work."""

    votes: int  # all crowd answers, including repeated ones and those of excluded annotators
    hard_answer_count: int
    audit_answer_count: int
    overlap: int  # votes per task in the fixed-overlap cost baseline


class PendingWork(FrozenModel):
    """Counts of requested work that is not yet done."""

    votes: int
    seed_votes: int  # the subset of `votes` on seed tasks
    hard: int
    audit: int
    audit_to_draw: int


class Bar(FrozenModel):
    """Task counts in one difficulty bin."""

    accepted: int
    expert: int
    undecided: int

    @property
    def total(self) -> int:
        """The number of tasks in the bin."""
        return self.accepted + self.expert + self.undecided


class HardTask(FrozenModel):
    """A row of the hardest-tasks list."""

    id: int
    text: str
    difficulty: float
    stage: Stage
    reason: str
    votes: list[tuple[str, int]]


class Annotator(FrozenModel):
    """A row of the annotator table."""

    id: int
    name: str
    votes: int
    score: Score | None
    is_spamming: bool
    excluded: bool
    copy_rate: float | None = None  # P(they submit a pre-fill unread), if it is high enough to flag them


class ModelRow(FrozenModel):
    """A row of the model table."""

    name: str
    task_count: int  # tasks on which it votes
    is_prefilled: bool  # the label stream shows its predictions
    accuracy: float | None  # None until a training has read its predictions
    class_accuracy: list[tuple[str, float]]  # lowest first; may be truncated
    saving: float | None  # in votes, as in ModelSummary


class SampleError(FrozenModel):
    """A sampled label that an expert's blind answer contradicts."""

    task: int
    drawn_label: str
    expert_label: str


class TargetStatus(NamedTuple):
    """A target with its current bound."""

    target: Target
    lower: float | None
    verdict: Verdict


class Overview(FrozenModel):
    """All data that the dashboard shows for one project."""

    time: float
    project: int
    expert_project: int
    title: str
    studio_url: str
    settings: Settings
    seeded: bool
    allows_blind_audit: bool  # false if one person is both the only annotator and the only expert
    problems: list[str]
    service_status: ServiceStatus
    training_data_hash: int = 0  # from ProjectCounters

    stages: dict[Stage, int]
    usage: UsageCounts
    pending_work: PendingWork
    expert_skip_count: int  # delivered crowd labels whose task the experts have skipped
    audit: Audit
    estimated_accuracy: float | None  # the model's estimate for the labels delivered so far
    classes: list[ClassMetrics]  # estimates for those labels
    labels_sha256: str
    sample_errors: list[SampleError]  # by ascending task id; may be truncated

    histogram: list[Bar]  # equal-width bins from 0 to 0.5; empty if there is no model
    threshold: float | None  # paper: η; priced: the difficulty above which most tasks went to experts
    hardest_tasks: list[HardTask]
    agreement: Agreement | None
    confusions: list[Confusion] | None  # None if the schema has no classes
    team_score: Score | None
    annotators: list[Annotator]
    omitted_annotator_count: int
    models: list[ModelRow]  # by descending task count; may be truncated
    omitted_model_count: int
    predicted_unvoted_count: int  # tasks with a voting prediction and no vote
    model_label_count: int  # the part of the `accepted` stage that has no human vote
    suspected_error_count: int

    @field_serializer("settings")
    def _serialize_settings(self, settings: Settings) -> dict[str, Any]:
        """Omit unset fields, since the default audit differs from an explicit `--audit 100`."""
        return settings.model_dump(mode="json", exclude_unset=True)

    def with_settings(self, settings: Settings) -> Self:
        """Return a copy with `settings`, and with no verdict if it was for other targets."""
        audit = self.audit
        if settings.targets != self.settings.targets:
            audit = audit.model_copy(update={"verdict": None})
        return self.model_copy(update={"settings": settings, "audit": audit})

    @property
    def audit_size(self) -> int:
        """The planned audit sample size."""
        return compute_planned_sample_size(self.settings, self.task_count)

    @property
    def has_bound(self) -> bool:
        """Whether the lower bound on accuracy is shown."""
        return get_reportable_bound(self.audit) is not None

    @property
    def reportable_claims(self) -> list[Claim]:
        """The claims whose lower bound is shown."""
        return [claim for claim in self.audit.claims if get_reportable_bound(self.audit, claim) is not None]

    @property
    def target_statuses(self) -> list[TargetStatus]:
        """The status of each target. One that has changed since the audit was evaluated is not yet proved."""
        claims = {(claim.metric, claim.class_name): claim for claim in self.audit.claims}
        statuses = []
        for target in self.settings.targets:
            claim = claims.get((target.metric, target.class_name))
            verdict = claim.verdict if claim and claim.target == target.value else None
            statuses.append(
                TargetStatus(
                    target, get_reportable_bound(self.audit, claim) if claim else None, verdict or "not yet proved"
                )
            )
        return statuses

    @property
    def listed_classes(self) -> list[ClassMetrics]:
        """The classes that the dashboard lists."""
        return select_classes(self.classes, {target.class_name for target in self.settings.targets}, MAX_LISTED_CLASSES)

    @property
    def task_count(self) -> int:
        """The number of tasks."""
        return sum(self.stages.values())

    @property
    def labelled_count(self) -> int:
        """The number of tasks with a final label."""
        return self.stages["accepted"] + self.stages["answered"]

    @property
    def settled_count(self) -> int:
        """The number of labelled or skipped tasks."""
        return self.labelled_count + self.stages["skipped"]
