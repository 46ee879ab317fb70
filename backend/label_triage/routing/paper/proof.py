"""The proof under the paper's policy, which keeps its routes. Only escalating the riskiest labels lowers the errors."""

import numpy as np

from label_triage.audit.proof import Proof
from label_triage.model.base import Prediction
from label_triage.routing.proof.design import ProofDesign, ProofDesigner, find_open_tasks
from label_triage.routing.proof.goals import build_goals
from label_triage.routing.proof.outcomes import CostCurve
from label_triage.settings import Settings
from label_triage.snapshot import NO_ANSWER, Decisions, Route, Snapshot


def design_proof(
    snapshot: Snapshot, decisions: Decisions, prediction: Prediction, settings: Settings, proof: Proof
) -> ProofDesign:
    """Return the cheapest proof of the labels that `decisions` leave to the crowd."""
    goals = build_goals(snapshot, prediction, settings, proof)
    is_escalated = ((decisions.route == Route.EXPERT) | (snapshot.expert_answer != NO_ANSWER)) & ~snapshot.is_audited
    is_escalated &= ~snapshot.is_committed | (snapshot.expert_answer != NO_ANSWER)

    def build_curve(keeps_commitments: bool) -> CostCurve:
        indices = np.flatnonzero(find_open_tasks(snapshot, keeps_commitments) & ~is_escalated)
        indices = indices[np.argsort(np.nan_to_num(prediction.risk[indices]), kind="stable")]
        errors = np.nan_to_num(np.stack([goal.predicted[indices] for goal in goals]))
        accepted = np.arange(len(indices), -1, -1, dtype=np.float64)
        vote_count = np.maximum(decisions.requested_votes, snapshot.count_votes()).sum()
        return CostCurve(
            votes=np.full(len(accepted), float(vote_count)),
            experts=is_escalated.sum() + len(indices) - accepted,
            accepted=accepted,
            errors=np.pad(np.cumsum(errors, axis=1), ((0, 0), (1, 0)))[:, ::-1],
        )

    is_voting_complete = not (decisions.route == Route.CROWD).any()
    return ProofDesigner(snapshot, settings, proof, goals, is_voting_complete).select_design(build_curve)
