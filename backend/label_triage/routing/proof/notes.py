"""What a manager is told about the design of a proof."""

import math
from collections.abc import Iterator

from label_triage.audit.bounds import compute_error_upper_bound
from label_triage.audit.fixed_sample import compute_planned_sample_size
from label_triage.audit.records import compute_next_alpha
from label_triage.audit.results import ProofPlan
from label_triage.routing.budget import compute_audit_reserve
from label_triage.routing.proof.design import ProofDesign
from label_triage.routing.summary import Projection
from label_triage.settings import Settings

MIN_UNUSED_CROWD_SHARE = 0.85  # of the tasks, expected to be answered by experts, from which the manager is told

CROWD_UNUSED = "Votes barely lower the cost of this proof, so few are requested, and experts answer nearly every task."


def estimate_fixed_bound(projection: Projection | None, settings: Settings, task_count: int) -> float:
    """Return the bound on accuracy that the default fixed-size audit is expected to give on `projection`."""
    if projection is None:
        return 0
    affordable_size = (
        compute_audit_reserve(settings.with_changes(audit=settings.audit), task_count, 0) / settings.expert_cost
    )
    population = task_count - round(projection.experts)
    size = min(
        compute_planned_sample_size(settings, task_count),
        int(affordable_size) if settings.budget else population,
        population,
    )
    error_count = min(round((1 - projection.accuracy) * task_count * size / max(population, 1)), size)
    return (
        1
        - (compute_error_upper_bound(population, size, error_count, compute_next_alpha(())) - error_count) / task_count
    )


def generate_proof_notes(settings: Settings, design: ProofDesign, plan: ProofPlan) -> Iterator[str]:
    """Yield a note if the targets cannot be proved, or if experts alone prove them at the lowest cost."""
    if plan.provable:
        values = zip(settings.targets, plan.provable, strict=True)
        provable_text = " and ".join(f"{math.floor(value * 100) / 100:.0%} {target.name}" for target, value in values)
        if design.is_limited:
            limits = {"--budget": settings.budget, "--crowd-share": settings.crowd_share}
            flags = " and ".join(flag for flag, value in limits.items() if value is not None)
            yield (
                f"The target cannot be proved within {flags}, but about {provable_text} can. "
                f"Relax {flags}, or lower the target."
            )
        else:
            yield (
                f"The experts skipped too many labels, which count as wrong, so only about {provable_text} "
                "can be proved. Have them answer those tasks, or delete the tasks."
            )
    elif any(
        item.outcomes.experts.mean() + plan.draw_count >= MIN_UNUSED_CROWD_SHARE * item.goal.total
        for item in design.goals
        if item.goal.error_type.metric == "accuracy"
    ):
        yield CROWD_UNUSED
