"""The record that triage stores on a task. Later releases must read it, so a semantic change needs a new FORMAT."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from label_triage.audit.records import FrameMembership, SampledLabel
from label_triage.studio.formats import FORMAT

META_KEY = "triage"
ROUTE_FIELD = "triage_route"
DIFFICULTY_FIELD = "triage_difficulty"
LABEL_FIELD = "triage_label"
SOURCE_FIELD = "triage_source"
SUSPICION_FIELD = "triage_suspicion"
DATA_FIELDS = (ROUTE_FIELD, DIFFICULTY_FIELD, LABEL_FIELD, SOURCE_FIELD, SUSPICION_FIELD)

_STORED_KEYS = {"requested_votes": "votes_wanted", "votes_hash": "basis", "extra_overlap": "spare_slots"}

RouteName = Literal["seed", "crowd", "accepted", "expert"]


class ContentVersion(BaseModel):
    """Content that a task showed before an edit."""

    model_config = ConfigDict(frozen=True)

    content: dict[str, str]
    until: float  # annotations saved up to this time, by Label Studio's clock, refer to this content
    round_count: int  # audit rounds drawn before the edit


class History(BaseModel):
    """Past observations of a task that cannot be derived from its current state."""

    model_config = ConfigDict(frozen=True)

    content: dict[str, str] = {}  # hashes of the fields that are shown
    replaced: tuple[ContentVersion, ...] = ()  # oldest first
    starred: tuple[int, ...] = ()  # annotation ids
    imported_stars: tuple[int, ...] = ()  # ids of annotations imported with a star; an update hides the import
    unstarred: dict[int, float] = {}  # update time by annotation id, if the latest update only removed a star


class TaskRecord(BaseModel):
    """`meta.triage` of a task in the crowd project."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    task: int  # the task id, which detects a record imported from another task's export
    route: RouteName
    seed: bool
    requested_votes: int
    reason: str
    difficulty: float | None = None
    label: Any = None  # the crowd label; omitted while voting is in progress, so that it cannot bias annotators
    confidence: float | None = None
    expert_label: Any = None
    votes_hash: str | None = None  # a hash of the votes, or else predictions, from which an accepted label was computed
    extra_overlap: int = 0  # overlap beyond `requested_votes`, for annotators who keep the task open in a tab
    reversals: int = 0
    mark: FrameMembership | None = None
    audit: SampledLabel | None = None
    spot_check: bool = False  # sent to the experts as a random check of the model
    skipped: bool = False  # all eligible annotators have skipped the task
    history: History = History()
    exclusions: tuple[int, ...] = ()  # ids of the annotators who were excluded at decision time
    superseded: tuple[TaskRecord, ...] = ()  # final decisions under other exclusions, reused if those apply again

    @property
    def is_terminal(self) -> bool:
        """Whether the crowd has no further work on the task."""
        return self.route in ("accepted", "expert") or self.skipped


def serialize_record(record: TaskRecord, revision: int) -> dict[str, Any]:
    """Return `meta.triage`, in which `label` is the final label. Of two copies, the higher `revision` is current."""
    stored = {"format": FORMAT, "revision": revision} | record.model_dump(mode="json", exclude_defaults=True)
    if "expert_label" in stored:
        stored |= {f"crowd_{name}": stored[name] for name in ("label", "confidence") if name in stored}
        stored |= {"label": stored.pop("expert_label"), "confidence": 1.0, "source": "expert"}
    return stored


def parse_record(stored: Any, task_id: int) -> tuple[TaskRecord | None, int]:
    """Return the record in `stored` and its revision, or (None, 0) if it is missing, invalid or another task's.

    Format 2 only adds keys, so a record of format 1 reads as revision 0 with their defaults.
    """
    if not isinstance(stored, dict) or stored.get("task") != task_id:
        return None, 0
    if stored.get("source") == "expert":
        crowd = {name: stored.get(f"crowd_{name}") for name in ("label", "confidence")}
        stored = stored | crowd | {"expert_label": stored.get("label")}
    revision = stored.get("revision")
    try:
        return TaskRecord.model_validate(stored), revision if isinstance(revision, int) else 0
    except ValidationError:
        return None, 0
