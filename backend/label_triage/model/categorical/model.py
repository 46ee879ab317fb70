"""The aggregation model for a question with fixed classes.

    P(class k | votes, content) = softmax_k(prior_logits[k] + vote_weight · log P(votes | k))
    risk = Σ_k P(class k | votes, content) · loss[label, k]          the label is the most probable class

`annotators` defines P(votes | k), and `fitting` estimates all parameters.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from label_triage.features.encoder import Matrix
from label_triage.model.base import (
    MAX_DIFFICULTY,
    ModelQuality,
    NextVoteDistribution,
    Prediction,
    find_indices,
    select_tasks,
)
from label_triage.model.categorical.annotators import AnnotatorModel
from label_triage.model.majority_vote import count_votes
from label_triage.snapshot import Bools, Floats, Ints, Snapshot

BATCH_CELLS = 200_000  # (vote, class) pairs in one prediction batch; bounds memory


@dataclass(frozen=True)
class CategoricalModel:
    """A fitted model. Predictions from content are stored by task id, so `predict` needs no features."""

    annotator_model: AnnotatorModel
    task_ids: Ints  # sorted
    prior_logits: Matrix  # (classes, tasks + 1); the last column applies to unknown tasks
    discrimination: Floats  # (tasks + 1,)
    vote_weight: float  # multiplies the votes' log likelihood
    next_voter_competence: Floats  # equally probable values of the next voter's θ
    is_import_sorted: bool  # the import order predicts the class, so the tasks voted first are a biased sample
    prefilled_annotator_ids: Ints
    has_model_vote: Bools  # (tasks + 1,)
    model_statistics: Floats  # (versions, 2 + classes): weight share, accuracy, and accuracy given each class
    content_logits: Matrix  # `prior_logits` as they would be with no model vote; empty if there is none

    def predict(self, snapshot: Snapshot, loss: Floats | None = None) -> Prediction:
        """Return each task's class posterior, its mode, the risk under `loss`, and the next vote's distribution."""
        vote_counts = snapshot.count_votes()
        cell_counts = np.cumsum(vote_counts + len(self.next_voter_competence)) * len(self.prior_logits)
        if not len(snapshot) or cell_counts[-1] <= BATCH_CELLS:
            results = [self._predict_batch(snapshot, loss)]
        else:
            batches = np.split(np.arange(len(snapshot)), np.flatnonzero(np.diff(cell_counts // BATCH_CELLS)) + 1)
            results = [
                self._predict_batch(select_tasks(snapshot, tasks, vote_counts[tasks]), loss) for tasks in batches
            ]
        posterior, risk, difficulty, next_risk, probability = (
            np.concatenate(arrays, -1) for arrays in zip(*results, strict=True)
        )
        answers = [*snapshot.answers, None]
        has_label = (vote_counts > 0) | self.has_model_vote[find_indices(self.task_ids, snapshot.ids)]
        labels = [answers[index] for index in np.where(has_label, posterior.argmax(0), -1).tolist()]
        return Prediction(
            label=labels,
            confidence=np.where(has_label, posterior.max(0), np.nan),
            risk=np.where(has_label, risk, np.nan),
            difficulty=difficulty,
            next_vote=NextVoteDistribution(next_risk, probability),
            class_probabilities=posterior,
        )

    def compute_disagreement(self, snapshot: Snapshot) -> Floats:
        """Return the share of each task's votes against the plurality: at most 0.5, and NaN with no vote."""
        return count_votes(snapshot.votes, len(snapshot)).difficulty

    def get_copy_rates(self) -> dict[int, float]:
        """Return q for each annotator who has seen a pre-fill."""
        model, ids = self.annotator_model, self.prefilled_annotator_ids
        return dict(zip(ids.tolist(), model.copy_rate[find_indices(model.annotator_ids, ids)].tolist(), strict=True))

    def get_model_qualities(self, snapshot: Snapshot) -> list[ModelQuality]:
        """Return each version's estimated accuracy, and its share of the weights."""
        return [
            ModelQuality(accuracy, dict(zip(snapshot.schema.classes or (), by_class, strict=True)), share)
            for share, accuracy, *by_class in self.model_statistics.tolist()
        ]

    def remove_model_votes(self) -> CategoricalModel:
        """Return the model whose prior comes from content alone."""
        logits = self.content_logits if self.content_logits.size else self.prior_logits
        return replace(self, prior_logits=logits, has_model_vote=np.zeros_like(self.has_model_vote))

    def _predict_batch(self, snapshot: Snapshot, loss: Floats | None) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return the class posterior, the risk, the difficulty, and the next vote's risk and probability.

        An outcome of the next vote is a pair of competence and answer. After it, the label is the more probable of
        that answer and the current top class, and the risk is that label's exact expected loss.
        """
        votes, task_count, class_count = snapshot.votes, len(snapshot), len(self.prior_logits)
        rows = find_indices(self.task_ids, snapshot.ids)
        discrimination = self.discrimination[rows]
        likelihood = self.annotator_model.compute_likelihood(votes, discrimination)
        logits = self.prior_logits.take(rows, 1) + self.vote_weight * likelihood.log_likelihood
        posterior = softmax(logits, axis=0)
        top_class, task_indices, vote_indices = posterior.argmax(0), np.arange(task_count), np.arange(len(votes.task))

        def sum_by_answer(values: Floats) -> Floats:
            sums = np.bincount(votes.answer * task_count + votes.task, values, class_count * task_count)
            return sums.reshape(class_count, task_count)

        # For a non-spam next vote with answer a: P(a), P(a, class = a) and P(a, class = top), each (answers, tasks).
        scaled = posterior / (likelihood.concentration + likelihood.index.sum_by_task(likelihood.responsibility))
        repeats = scaled.take(votes.task, 1) * likelihood.responsibility
        pseudo_counts = likelihood.concentration * self.annotator_model.confusion
        marginal = pseudo_counts.T @ scaled + sum_by_answer(repeats.sum(axis=0))
        joint_correct = np.diag(pseudo_counts)[:, None] * scaled + sum_by_answer(repeats[votes.answer, vote_indices])
        joint_top = pseudo_counts.T.take(top_class, 1) * scaled[top_class, task_indices]
        joint_top += sum_by_answer(repeats[top_class[votes.task], vote_indices])

        confidence, spam = posterior[top_class, task_indices], self.annotator_model.spam_distribution[-1][:, None]
        competence = self.next_voter_competence[:, None, None] * discrimination
        probability = competence * marginal + (1 - competence) * spam
        competence = competence * min(self.vote_weight, 1)  # the share that calibration discounts is treated as noise
        noise = probability - competence * marginal
        answer_mass = competence * joint_correct + noise * posterior  # P(outcome, class = a)
        top_mass = competence * joint_top + noise * confidence  # P(outcome, class = top)
        if loss is None:
            risk, next_risk = 1 - confidence, 1 - np.maximum(answer_mass, top_mass) / probability
        else:
            # Σ_k P(a, class = k) · loss[label, k] for a non-spam vote, with label = a and label = top.
            top_loss, label_risks = loss.T.take(top_class, 1), loss @ posterior
            joint_answer_loss = (pseudo_counts.T * loss) @ scaled
            joint_answer_loss += sum_by_answer((repeats * loss.T.take(votes.answer, 1)).sum(axis=0))
            joint_top_loss = pseudo_counts.T @ (scaled * top_loss)
            joint_top_loss += sum_by_answer((repeats * top_loss.take(votes.task, 1)).sum(axis=0))
            risk = label_risks[top_class, task_indices]
            joint_loss = np.where(
                answer_mass > top_mass,
                competence * joint_answer_loss + noise * label_risks,
                competence * joint_top_loss + noise * risk,
            )
            next_risk = joint_loss / probability
        competence = self.next_voter_competence.mean() * discrimination
        vote_accuracy = (competence * joint_correct + (1 - competence) * spam * posterior).sum(axis=0)
        shape = len(self.next_voter_competence) * class_count, task_count
        return (
            posterior,
            risk,
            np.minimum(1 - vote_accuracy, MAX_DIFFICULTY),
            next_risk.reshape(shape),
            probability.reshape(shape) / len(self.next_voter_competence),
        )
