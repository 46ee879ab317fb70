"""The paper's aggregation model for a schema with classes: an unweighted plurality vote."""

from dataclasses import dataclass

import numpy as np

from label_triage.model.base import CrowdModel, Prediction
from label_triage.model.majority_vote import count_votes
from label_triage.routing.paper.thresholds import TruncatedBeta
from label_triage.snapshot import NO_ANSWER, Floats, Snapshot

BIN_EDGES = np.linspace(0, 0.5, 51)  # for the midpoint quadrature over difficulty
MIN_LIKELIHOOD = 1e-300  # prevents 0 / 0 on underflow


@dataclass(frozen=True)
class MajorityVoteModel(CrowdModel):
    """Plurality vote over independent votes, each wrong with a probability d drawn per task from `distribution`.

    With a votes for the plurality and b for the runner-up, the confidence is L(a, b) / (L(a, b) + L(b, a)), where
    L(a, b) = E[(1 − d)^a · d^b].
    """

    distribution: TruncatedBeta

    def predict(self, snapshot: Snapshot, loss: Floats | None = None) -> Prediction:
        """Return each task's plurality label, its confidence and d̂, which are NaN with no vote. `loss` is ignored."""
        counts = count_votes(snapshot.votes, len(snapshot))
        labels = [None if index == NO_ANSWER else snapshot.answers[index] for index in counts.plurality_answer.tolist()]
        pairs, pair_index = np.unique(
            np.stack([counts.plurality_count, counts.runner_up_count]), axis=1, return_inverse=True
        )
        difficulty, mass = (BIN_EDGES[1:, None] + BIN_EDGES[:-1, None]) / 2, np.diff(self.distribution.cdf(BIN_EDGES))
        likelihood, swapped_likelihood = (
            mass @ ((1 - difficulty) ** correct_count * difficulty**error_count) + MIN_LIKELIHOOD
            for correct_count, error_count in (pairs, pairs[::-1])
        )
        confidence = (likelihood / (likelihood + swapped_likelihood))[pair_index.ravel()]
        confidence = np.where(counts.vote_count > 0, confidence, np.nan)
        return Prediction(labels, confidence, 1 - confidence, counts.difficulty)

    def compute_disagreement(self, snapshot: Snapshot) -> Floats:
        """Return d̂, the share of each task's votes against the plurality: at most 0.5, and NaN with no vote."""
        return count_votes(snapshot.votes, len(snapshot)).difficulty

    @property
    def is_import_sorted(self) -> bool:
        """Always False: this model does not test the import order."""
        return False
