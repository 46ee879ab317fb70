"""Project settings. Each field is an option of `connect` and, unless it is in LIVE_ONLY_FIELDS, of `replay`."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from label_triage.errors import TriageError

DEFAULT_PORT = 9090  # the conventional port of a Label Studio ML backend
LIVE_ONLY_FIELDS = ("experts", "annotators", "llm", "excluded", "expert_review", "patience", "paused")
CLASS_TARGET_FIELDS = ("target_recall", "target_precision")

Metric = Literal["accuracy", "recall", "precision"]
Proportion = Annotated[float, Field(gt=0, lt=1)]


class Target(NamedTuple):
    """The minimum value of one metric of the final labels."""

    metric: Metric
    class_name: str | None  # None for accuracy
    value: float

    @property
    def name(self) -> str:
        """The metric as users read it, such as "recall of spam"."""
        return self.metric if self.class_name is None else f"{self.metric} of {self.class_name}"


class ClassTargetEdits(NamedTuple):
    """A change to some entries of a class target setting. `Settings.with_changes` keeps the other entries."""

    values: dict[str, str | float | None]  # by class name; None removes the class's target


def format_flag(field: str) -> str:
    """Return the CLI option of the setting `field`."""
    return "--" + field.replace("_", "-")


def find_matching_names(name: str, names: Collection[str]) -> list[str]:
    """Return `name` if it is in `names`, and otherwise those that differ only in letter case or outer whitespace."""
    if name in names:
        return [name]
    return [other for other in names if other.strip().casefold() == name.strip().casefold()]


class Settings(BaseModel):
    """The settings of one project. None selects the policy's default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    policy: Literal["priced", "paper"] = Field(
        default="priced",
        description="Routing policy: priced decides after every vote; paper decides once, before voting.",
    )
    seed_fraction: float | None = Field(
        default=None, gt=0, le=1, description="Fraction of tasks in the random seed sample (γ)."
    )
    votes: int | None = Field(default=None, ge=1, le=100, description="Number of votes per seed task (N).")
    target_accuracy: float | None = Field(
        default=None, gt=0, lt=1, description="Target accuracy of the final labels, such as 0.95."
    )
    target_recall: dict[str, Proportion] = Field(
        default={}, description="Target recall of a class, such as spam=0.95; may be repeated."
    )
    target_precision: dict[str, Proportion] = Field(
        default={}, description="Target precision of a class, such as spam=0.9; may be repeated."
    )
    crowd_share: float | None = Field(default=None, ge=0, le=1, description="Fraction of tasks to route to the crowd.")
    expert_cost: float = Field(default=10, gt=0, le=1e6, description="Cost of one expert answer, in votes.")
    error_cost: float = Field(default=50, gt=0, le=1e9, description="Cost of one incorrect label, in votes.")
    budget: float | None = Field(default=None, gt=0, description="Maximum total cost, in votes.")
    audit: int = Field(
        default=100,
        ge=0,
        description="Fixed size of the blind audit; 0 disables it. If unset, a target is proved; with no target, 100.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Random seed, for reproducible sampling.")

    eta: float | None = Field(default=None, ge=0, le=0.5, description="paper: difficulty above which a task is hard.")
    bound: Literal["exact", "hoeffding"] = Field(
        default="exact", description="paper: the bound used to derive η from the target accuracy."
    )
    kernel: Literal["linear", "rbf"] = Field(default="linear", description="paper: the difficulty model's kernel.")
    alpha: float | None = Field(default=None, gt=0, description="paper: loss parameter α (0.0001 in the paper).")
    beta: float | None = Field(default=None, ge=0, description="paper: loss parameter β (3 in the paper).")

    models: tuple[str, ...] = Field(
        default=(), description="Prediction versions that vote, comma-separated. If unset, all of them do."
    )
    min_votes: int = Field(
        default=1, ge=0, le=100, description="Human votes that an accepted label needs; 0 allows a model's label alone."
    )
    llm: str | None = Field(
        default=None, min_length=1, description="Model that labels tasks, at the operator's LABEL_TRIAGE_LLM_URL."
    )

    questions: tuple[str, ...] = Field(default=(), description="Names of the control tags to triage, comma-separated.")
    tolerance: float | None = Field(
        default=None, ge=0, le=1, description="Maximum distance of a correct answer from the expert's, from 0 to 1."
    )
    embedding_field: str | None = Field(default=None, description="Task field that contains a precomputed embedding.")

    experts: tuple[str, ...] = Field(default=(), description="Experts' emails or user ids, comma-separated.")
    annotators: tuple[str, ...] = Field(
        default=(), description="Annotators' emails or user ids, comma-separated. If unset, the team is inferred."
    )
    excluded: tuple[str, ...] = Field(
        default=(), description="Emails or user ids of annotators whose votes are ignored, comma-separated."
    )
    expert_review: bool = Field(default=False, description="Give experts the aggregated crowd answer to correct.")
    patience: float = Field(
        default=72,
        gt=0,
        description="Inactivity timeout, in hours, after which an annotator is considered unavailable.",
    )
    paused: bool = Field(default=False, description="Suspend route changes; labelling continues.")

    @property
    def targets(self) -> tuple[Target, ...]:
        """Every target: accuracy, then recall and precision by class name."""
        return (
            *([] if self.target_accuracy is None else [Target("accuracy", None, self.target_accuracy)]),
            *(Target("recall", *item) for item in sorted(self.target_recall.items())),
            *(Target("precision", *item) for item in sorted(self.target_precision.items())),
        )

    @property
    def requires_proof(self) -> bool:
        """Whether the project continues until its targets are proved. An explicit `audit` fixes the sample instead."""
        return bool(self.targets) and "audit" not in self.model_fields_set

    def compute_cost(self, vote_count: Any, expert_answer_count: Any) -> Any:
        """Return the cost of the votes and expert answers, in votes. The counts may be numbers or NumPy arrays."""
        return vote_count + expert_answer_count * self.expert_cost

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied, or raise a TriageError that names the invalid option.

        A value of None restores a setting's default. A dict replaces a class target setting; ClassTargetEdits edits it.
        """
        values = self.model_dump(exclude_unset=True) | changes
        for field in CLASS_TARGET_FIELDS:
            if isinstance(edits := values.get(field), ClassTargetEdits):
                values[field] = self._apply_edits(field, edits)
            if values.get(field) == {}:
                del values[field]
        try:
            return self.model_validate({name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            first_error = error.errors()[0]
            (field_name, *keys), value = map(str, first_error["loc"]), first_error["input"]
            subject = format_flag(field_name)
            if field_name in CLASS_TARGET_FIELDS and keys:
                subject += f" of {keys[0]!r}"
            hint = _suggest_fraction(value) if field_name.startswith("target_") else ""
            raise TriageError(f"{subject} cannot be {value!r}: {first_error['msg'].lower()}.{hint}") from None

    def _apply_edits(self, field: str, edits: ClassTargetEdits) -> dict[str, Any]:
        """Return the targets in `field` after `edits`. Edited entries come last."""
        targets = dict(getattr(self, field))
        for name, value in edits.values.items():
            if value is not None:
                targets.pop(name, None)
                targets[name] = value
            elif len(matches := find_matching_names(name, targets)) == 1:
                del targets[matches[0]]
            elif targets:
                listing = ", ".join(map(repr, targets))
                raise TriageError(f"{format_flag(field)} has no target for {name!r} to remove; it has {listing}.")
        return targets


def _suggest_fraction(value: Any) -> str:
    """Return a sentence with the fraction for `value` if it looks like a percentage, and otherwise an empty string."""
    try:
        percent = float(str(value).removesuffix("%"))
    except ValueError:
        return ""
    return f" For {percent:g}%, write {percent / 100:.10g}." if 1 < percent < 100 else ""
