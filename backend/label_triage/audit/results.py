"""The audit's result, as `status --json` and `replay --json` print it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from label_triage.audit.records import SequentialTest
from label_triage.settings import Metric, Settings

Verdict = Literal["proved", "not yet proved", "refuted"]
Method = Literal["census", "hypergeometric", "negative binomial", "martingale"]


class ProofPlan(BaseModel):
    """What a training asks of the audit, under a proof."""

    model_config = ConfigDict(frozen=True)

    round_count: int  # rounds that the training knew of; the plan is void after another
    new_tests: tuple[SequentialTest, ...] = ()  # the design of a proof that the next round starts
    is_continued: bool = False  # the latest proof goes on. With neither, experts answer instead, which costs less.
    raised: tuple[int, ...] = ()  # indices into its tests: the levels that the next round opens
    draw_count: float = 0  # expected total of the finished project
    provable: tuple[float, ...] = ()  # by target, if the budget, the crowd share or skips rule out the targets
    fixed_size: int | None = None  # set if a fixed-size audit would then give a higher bound than a proof

    def apply_to_settings(self, settings: Settings) -> Settings:
        """Return the settings that the routing and the audit are to follow."""
        return settings if self.fixed_size is None else settings.with_changes(audit=self.fixed_size)


class ErrorBound(BaseModel):
    """An upper bound on one type of error among the delivered labels, with the inputs that reproduce it.

    max_errors = min(covered, the method's bound) + uncovered. docs/audit.md has each method's formula.
    """

    model_config = ConfigDict(frozen=True)

    metric: Metric  # the errors are wrong labels (accuracy), false negatives (recall) or false positives (precision)
    class_name: str | None
    method: Method  # "census" if no sample covers any label
    alpha: float = 0  # the probability that the method's bound is violated
    round: int = 0  # the fixed-size round, or the first round of the sequential sample
    population: int | None = None  # hypergeometric: the labels that the sample was drawn from
    sampling_rate: float | None = None  # sequential: the probability with which each label was drawn
    scale: int | None = None  # martingale: the maximum errors counted in one task
    tilt: float | None = None  # martingale: its parameter λ
    sample_size: int = 0  # draws among the labels that the bound covers
    sample_errors: int = 0  # errors in them; a draw with no blind answer counts as an error
    corrected_errors: int = 0  # hypergeometric: errors that experts replaced, subtracted from the population's bound
    covered: int = 0  # maximum errors of the crowd labels that the sample covers: one each, or their regions
    uncovered: int = 0  # the same for the other crowd labels, which all count as wrong
    max_errors: int


class Claim(BaseModel):
    """A lower bound on one metric of the delivered labels.

    accuracy:  (total - wrong labels) / total
    precision: (total - false positives) / total
    recall:    (total - false positives) / (total - false positives + false negatives)
    """

    model_config = ConfigDict(frozen=True)

    metric: Metric
    class_name: str | None
    target: float | None
    total: int  # delivered labels, or delivered members of the class
    bounds: tuple[ErrorBound, ...]  # for recall: false negatives, then false positives
    lower: float | None  # None until there is evidence
    verdict: Verdict | None  # None with no target


class Audit(BaseModel):
    """The audit's result. Only `proof` depends on a model. The lower bounds hold together with 95% confidence."""

    model_config = ConfigDict(frozen=True)

    rounds: int
    full: bool  # the main sample has been drawn, or begun
    drawn: int  # sampled labels
    checked: int  # sampled labels that an expert has judged
    wrong: int  # judged labels that are errors
    waiting: int  # sampled labels that are neither answered nor skipped
    delivered: int  # tasks with a label: accepted, or answered by an expert
    crowd: int  # delivered labels with no expert answer
    covered: int  # crowd labels that the sample behind `lower` covers
    edited: int = 0  # tasks whose content has changed since the last full round
    lower: float | None  # on the accuracy of all delivered labels; None until a sampled label is judged
    upper: float | None
    crowd_lower: float | None  # on the accuracy of the covered labels
    verdict: Verdict | None  # of all targets together; None with no target
    was_refuted: bool  # the latest round refuted the target for the labels at the time of sampling
    proof: int | None  # with a fixed sample: additional draws that would likely prove the target; 0 if none is needed
    proof_audit: int | None  # the value of --audit that adds `proof` to the sample
    claims: tuple[Claim, ...] = ()  # accuracy first, with or without a target, and then each class target

    @property
    def has_refuted_target(self) -> bool:
        """Whether the target is refuted for the current labels, or was for those of the latest round."""
        return self.verdict == "refuted" or self.was_refuted
