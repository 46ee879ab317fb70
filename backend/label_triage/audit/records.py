"""The audit's stored records, and its view of a task."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from label_triage.questions import Answer, LabelSchema
from label_triage.settings import Metric

TOTAL_ALPHA = 0.05  # the probability that any lower bound in a project's life is violated
FIRST_ALPHA_SHARE = 0.94  # of TOTAL_ALPHA, for the first sample, which in most projects is the only one
SAMPLING_KEY_BYTES = 6  # so that a key is exact as a JSON number

Position = tuple[float, int]  # a label's risk and task id, which order the labels of a ProofRound


class FixedRound(BaseModel):
    """A simple random sample of the accepted labels."""

    model_config = ConfigDict(frozen=True)

    full: bool  # false only for the small interim rounds of formats 1 and 2
    seed: int
    cutoff: int  # the sample is every task of the population whose sampling key is at most this
    size: int = Field(gt=0)
    population: int = Field(gt=0)  # count of accepted tasks that no earlier round had sampled
    decided: int = Field(gt=0)  # count of tasks that were accepted or escalated
    tasks: int  # the project's task count
    allowance: int  # the planned sample size at the time
    alpha: float = 0  # of its lower bounds; the migration from format 2 sets it
    upper_alpha: float | None = None  # of its upper bound; set only by that migration, so that no verdict changes


class SequentialTest(BaseModel):
    """The design of a proof for one type of error. It is stored before any of the proof's labels is drawn."""

    model_config = ConfigDict(frozen=True)

    metric: Metric
    class_name: str | None = None
    rate: float = Field(gt=0, lt=1)  # the probability that a label which may contain such an error is drawn
    alpha: float = Field(gt=0, lt=1)
    planned_errors: int = Field(ge=0)  # the count of drawn errors at which the bound is tightest
    scale: int | None = None  # for regions: the maximum errors counted in one task
    tilt: float | None = None  # for regions: the martingale's parameter λ


class ProofRound(BaseModel):
    """The accepted labels that enter a proof's sequence together. Each is drawn independently."""

    model_config = ConfigDict(frozen=True)

    seed: int
    tests: tuple[SequentialTest, ...] = ()  # starts a new proof; if empty, the round continues the previous round's
    limit: Position | None = None  # the last label that enters, if the budget cannot pay for all
    size: int = Field(ge=0)  # count of draws
    tasks: int  # the project's task count
    # The draws that were not confirmed, once none is pending. They keep the proof valid if a drawn task is deleted.
    errors: tuple[Position, ...] | None = None

    @property
    def alpha(self) -> float:
        """The alpha that the round spends."""
        return sum(test.alpha for test in self.tests)


Round = FixedRound | ProofRound  # its number is its 1-based index in the project's list


def compute_next_alpha(rounds: Sequence[Round]) -> float:
    """Return the alpha of the next fixed-size sample or proof: a share of what `rounds` have left."""
    alphas = [item.alpha for item in rounds if (item.full if isinstance(item, FixedRound) else item.tests)]
    share = 1 / (len(alphas) + 1) if alphas else FIRST_ALPHA_SHARE
    return share * (TOTAL_ALPHA - sum(item.alpha for item in rounds))


class FrameMembership(BaseModel):
    """The rounds whose sampling frame contained a task with its current label."""

    model_config = ConfigDict(frozen=True)

    since: int  # round count when this label was accepted
    label: str  # the label's digest
    left: int | None = None  # round count when the task left ACCEPTED; None while it is accepted
    risk: float = 0  # the policy's expected loss when the label was accepted; orders the labels of a ProofRound

    def is_committed(self, round_count: int) -> bool:
        """Return whether the label is accepted, and was so at one of `round_count` rounds."""
        return self.left is None and self.since < round_count


class SampledLabel(BaseModel):
    """The permanent record on a sampled task. It is stored before an expert can see the task."""

    model_config = ConfigDict(frozen=True)

    round: int
    label: Any  # the accepted label when it was sampled
    chance: float  # inclusion probability
    risk: float = 0  # that of its FrameMembership


class AuditUnit(NamedTuple):
    """The audit's view of one task."""

    id: int
    label: Answer | None  # the aggregated vote
    membership: FrameMembership | None
    sampled_label: SampledLabel | None = None
    escalated: bool = False  # on the EXPERT route
    answered: bool = False  # its delivered label is an expert's
    is_correct: bool | None = None  # whether the sampled label is correct; set by `judge_audit_unit`
    skipped: bool = False  # by the experts
    edit_round: int = 0  # round count when its content was last edited
    unlabelable: bool = False  # every annotator has skipped it, so it ends with no label
    expert_label: Answer | None = None  # the expert's answer that is delivered
    blind_answer: Answer | None = None  # what the sampled label was compared to; set by `judge_audit_unit`

    @property
    def accepted(self) -> bool:
        """Whether the task is in the sampling frame now."""
        return self.membership is not None and self.membership.left is None

    @property
    def is_crowd_label(self) -> bool:
        """Whether the delivered label is the crowd's."""
        return self.accepted and not self.answered

    @property
    def is_pending(self) -> bool:
        """Whether the task is sampled, and neither answered nor skipped."""
        return self.sampled_label is not None and not self.answered and not self.skipped

    def is_covered_by(self, round_number: int) -> bool:
        """Return whether the delivered label is the crowd's and was in the population of round `round_number`."""
        return (
            self.membership is not None
            and self.membership.left is None
            and self.membership.since < round_number
            and not self.answered
            and (self.sampled_label is None or self.sampled_label.round >= round_number)
        )


def judge_audit_unit(unit: AuditUnit, schema: LabelSchema, blind_answer: Answer | None) -> AuditUnit:
    """Return `unit` with its sampled label compared to `blind_answer`, if it has both.

    `blind_answer` must come from an expert who has not seen the original task.
    """
    if unit.sampled_label is None or blind_answer is None:
        return unit
    return unit._replace(
        is_correct=schema.is_correct(unit.sampled_label.label, blind_answer), blind_answer=blind_answer
    )


def compute_sampling_key(seed: int, round_number: int, task_id: int) -> int:
    """Return a task's uniform random key in a round, which is equal in every process."""
    message = b"audit %d %d %d" % (seed, round_number, task_id)
    return int.from_bytes(hashlib.blake2b(message, digest_size=SAMPLING_KEY_BYTES).digest())
