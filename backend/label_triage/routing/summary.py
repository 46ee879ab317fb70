"""The user-facing summary of a trained policy. Every value is a model estimate; only the audit gives bounds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from label_triage.audit.results import ProofPlan


class FrozenModel(BaseModel):
    """An immutable record that round-trips through JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ForecastCheck(FrozenModel):
    """The held-out performance of the difficulty forecast, which uses content alone."""

    beats_chance: bool
    auc: float  # P(a task with disagreement ranks above one without); 0.5 for a random ranking
    tasks: int  # size of the evaluation set


class Projection(FrozenModel):
    """The expected totals of the finished project."""

    accuracy: float  # of the delivered labels, assuming that experts are correct
    cost: float  # in votes, including past work and excluding the audit
    votes: float
    experts: float  # escalated tasks
    error_cost: float | None = None  # the error price, in votes, that gives these totals


class ModelSummary(FrozenModel):
    """The estimated quality and value of one prediction version."""

    name: str
    task_count: int  # tasks that it has answered
    accuracy: float
    class_accuracy: dict[str, float]  # P(its answer is right | true class); empty with no fixed classes
    saving: float | None  # projected, in votes, if it answered every task, against having no such model


class Summary(FrozenModel):
    """The statistics and notes of a training, for `status` and the dashboard."""

    policy: Literal["priced", "paper"]
    votes: int  # in the training data
    expert_answers: int  # in the training data
    forecast: ForecastCheck | None = None  # None with no readable content or too few votes
    eta: float | None = None  # paper: difficulty above which a task is hard
    accept_above: float | None = None  # priced: confidence below which an expert costs less than accepting
    calibrated: bool = False  # whether confidence has been calibrated on expert answers
    notes: tuple[str, ...] = ()  # complete sentences
    expected: Projection | None = None
    curve: tuple[Projection, ...] = ()  # projections at other error prices, by ascending cost
    models: tuple[ModelSummary, ...] = ()
    zero_vote_saving: float | None = None  # projected, in votes, from --min-votes 0; None with no model or if it is set
    copy_rates: tuple[tuple[int, float], ...] = ()  # annotator id, and P(they submit a pre-fill unread)
    proof: ProofPlan | None = None  # None unless the settings require a proof
