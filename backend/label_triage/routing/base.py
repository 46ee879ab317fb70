"""The interface of a routing policy."""

from typing import ClassVar, Protocol, Self

from label_triage.audit.proof import Proof
from label_triage.features import Features
from label_triage.model.base import Arrays
from label_triage.routing.proof.design import ProofDesign
from label_triage.routing.summary import Summary
from label_triage.settings import Settings
from label_triage.snapshot import Bools, Decisions, Snapshot


class Policy(Protocol):
    """A routing policy. The class gives the defaults that apply before any vote; an instance is trained."""

    can_recall_expert_tasks: ClassVar[bool]  # whether a task that no expert has started may leave the EXPERT route

    @staticmethod
    def get_seed_defaults(task_count: int) -> tuple[float, int]:
        """Return the default seed fraction γ and votes per seed task N, for `task_count` ≥ 1."""

    @classmethod
    def fit(
        cls,
        snapshot: Snapshot,
        features: Features | None,
        settings: Settings,
        previous: Self | None,
        *,
        is_target_refuted: bool,
        proof: Proof | None,
    ) -> tuple[Self, Summary, ProofDesign | None]:
        """Train on a snapshot of the whole project. `previous` is the result of the last training.

        `proof` is given, and a design returned, if and only if the settings require a proof.
        """

    @property
    def has_deferred_tasks(self) -> bool:
        """Whether the policy postpones decisions until a later training."""

    def propose_decisions(self, snapshot: Snapshot, settings: Settings, expert_ineligible: Bools) -> Decisions:
        """Return decisions for any tasks, before the constraints. `expert_ineligible` tasks must not be escalated."""

    def to_arrays(self) -> Arrays:
        """Return the trained state."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Invert `to_arrays`."""
