"""Project phase and cost, derived from an Overview."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from label_triage.reporting.schemas import Overview

MIN_INFORMATIVE_BOUND = 0.6


class Phase(NamedTuple):
    """A phase's display name and description."""

    name: str
    detail: str
    level: Literal["busy", "good", "warn"] = "busy"  # its CSS class


@dataclass(frozen=True)
class CostSummary:
    """Costs by category, in votes."""

    crowd: float
    hard: float
    audit: float
    remaining: float | None  # an estimate; 0 when the work is done, None without a projection
    fixed: float  # baseline: the cost of a fixed overlap on every task

    @property
    def spent(self) -> float:
        """The cost so far."""
        return self.crowd + self.hard + self.audit

    @property
    def total(self) -> float:
        """The cost so far plus the estimated remaining cost."""
        return self.spent + (self.remaining or 0)


def is_finished(overview: Overview) -> bool:
    """Return whether no work is left and, if the settings require a proof, the targets are proved."""
    return _is_settled(overview) and not _lacks_proof(overview)


def is_proof_blocked(overview: Overview) -> bool:
    """Return whether no work is left, and a limit or the team prevents the proof that the settings require."""
    is_evaluated = overview.audit.verdict is not None  # false just after a target has changed
    return is_evaluated and _is_settled(overview) and _lacks_proof(overview) and bool(_list_proof_obstacles(overview))


def _lacks_proof(overview: Overview) -> bool:
    return overview.settings.requires_proof and overview.audit.verdict != "proved"


def _is_settled(overview: Overview) -> bool:
    """Return whether all work is answered and the last reconciliation covered the current training data."""
    last_reconciliation = overview.service_status.last_pass
    return _is_fully_answered(overview) and (
        last_reconciliation is None or last_reconciliation.settled_data_hash == overview.training_data_hash
    )


def _is_fully_answered(overview: Overview) -> bool:
    return (
        0 < overview.settled_count == overview.task_count
        and not overview.pending_work.audit
        and not _has_pending_audit_round(overview)
    )


def _has_pending_audit_round(overview: Overview) -> bool:
    """Return whether the audit has samples to draw, crowd labels to draw from, and budget for one answer."""
    if overview.settings.requires_proof and overview.service_status.last_pass:
        return False  # a proof's count is an expectation, and a settled reconciliation has drawn any round that is due
    return bool(overview.pending_work.audit_to_draw and overview.audit.crowd and not _is_budget_exhausted(overview))


def _is_budget_exhausted(overview: Overview) -> bool:
    """Return whether one more expert answer would exceed the budget."""
    settings, usage = overview.settings, overview.usage
    next_cost = settings.compute_cost(usage.votes, usage.hard_answer_count + usage.audit_answer_count + 1)
    return settings.budget is not None and next_cost > settings.budget


def _list_proof_obstacles(overview: Overview) -> list[tuple[str, str]]:
    """Return (cause, fix) for everything that may keep a project with no work left from its proof."""
    settings = overview.settings
    if not overview.allows_blind_audit:
        return [("nobody can check their own labels blind", "invite a reviewer")]
    obstacles = []
    if settings.crowd_share:
        obstacles.append(("the crowd share leaves the experts too few tasks", "lower --crowd-share"))
    if skip_count := overview.expert_skip_count:
        cause = f"experts skipped {skip_count:,} of the tasks, whose labels count as wrong"
        obstacles.append((cause, "have an expert answer those in the expert project"))
    if settings.budget is not None and (_is_budget_exhausted(overview) or not obstacles):
        obstacles.insert(0, (f"the budget of {settings.budget:,.0f} does not pay for a proof", "raise --budget"))
    return obstacles


def _describe_shortfall(overview: Overview) -> str:
    causes, fixes = zip(*_list_proof_obstacles(overview), strict=True)
    alternative = ", or lower the target" if overview.allows_blind_audit else ""
    return f"{', and '.join(causes)}. To finish, {' and '.join(fixes)}{alternative}."


def is_bound_premature(overview: Overview) -> bool:
    """Return whether the audit's lower bound, though valid, is dominated by unanswered samples."""
    audit = overview.audit
    if audit.lower is None or not overview.has_bound or audit.verdict == "proved" or not audit.crowd:
        return False
    return not audit.full or (audit.waiting > 0 and audit.lower < MIN_INFORMATIVE_BOUND)


def get_phase(overview: Overview) -> Phase:
    """Return the phase to display."""
    stages, work = overview.stages, overview.pending_work
    completion_text = "Every task that was not skipped has a label" if stages["skipped"] else "Every task has a label"
    if overview.settings.paused:
        return Phase("Paused", "Annotators can go on labelling, but no task changes route until you resume.", "warn")
    if not overview.task_count:
        return Phase("Waiting for tasks", "Import tasks in Label Studio, and triage starts by itself.")
    if is_proof_blocked(overview):
        return Phase("Short of the target", f"{completion_text}, but {_describe_shortfall(overview)}", "warn")
    if is_finished(overview) and overview.audit.verdict == "refuted":
        return Phase("Short of the target", f"{completion_text}, but the audit shows that too many are wrong.", "warn")
    if is_finished(overview):
        return Phase("Finished", f"{completion_text}{_describe_proof(overview)}.", "good")
    if _is_fully_answered(overview) and _lacks_proof(overview):
        return Phase("Proving the target", f"{completion_text}. More checks or repairs go to the experts next.")
    if _is_fully_answered(overview):
        return Phase("Last checks", f"{completion_text}. What the latest answers teach may still reopen a few.")
    if not overview.seeded:
        return Phase(
            "Learning from the seed",
            "A small random sample of tasks gets several votes first, to show how hard the work is. "
            "Annotators press “Label All Tasks” as always.",
        )
    if stages["crowd"] or stages["seed"]:
        return Phase(
            "Labelling", "Clear tasks are accepted, doubtful ones get more votes, and hard ones go to experts."
        )
    if stages["hard"] or work.audit:
        return Phase("Waiting for experts", "The crowd is done. What is left is in the expert project.")
    return Phase("Preparing the audit", f"{completion_text}. A random sample goes to the experts next.")


def _describe_proof(overview: Overview) -> str:
    if overview.audit.verdict != "proved":
        return ""
    return ", and the targets are proved" if len(overview.settings.targets) > 1 else ", and the target is proved"


def count_future_draws(overview: Overview) -> int:
    """Return the planned draws, or 0 if the project will end without them."""
    is_ending = is_proof_blocked(overview) if _lacks_proof(overview) else _is_fully_answered(overview)
    return 0 if is_ending else overview.pending_work.audit_to_draw


def compute_cost_summary(overview: Overview) -> CostSummary:
    """Return the spent, remaining and fixed-overlap costs."""
    usage, work, compute_cost = overview.usage, overview.pending_work, overview.settings.compute_cost
    training = overview.service_status.training
    expected = training.summary.expected if training else None
    requested_cost = compute_cost(work.votes, work.hard)
    remaining: float | None = requested_cost
    if overview.stages["crowd"] or overview.stages["seed"]:
        routing_cost = compute_cost(usage.votes, usage.hard_answer_count)
        remaining = max(requested_cost, expected.cost - routing_cost) if expected else None
    if remaining is not None:
        remaining += compute_cost(0, work.audit + count_future_draws(overview))
    return CostSummary(
        crowd=usage.votes,
        hard=compute_cost(0, usage.hard_answer_count),
        audit=compute_cost(0, usage.audit_answer_count),
        remaining=remaining,
        fixed=usage.overlap * overview.task_count,
    )


def get_current_error(overview: Overview) -> str | None:
    """Return the last error, unless a later reconciliation (or training, for a training error) succeeded."""
    service_status = overview.service_status
    failure, has_training_failed = (
        service_status.failure,
        service_status.activity is not None and service_status.activity.state == "failed",
    )
    if failure and (
        has_training_failed or not service_status.last_pass or failure.time >= service_status.last_pass.time
    ):
        return failure.message
    return None
