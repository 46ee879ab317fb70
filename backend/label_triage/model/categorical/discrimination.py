"""Task discrimination δ, predicted from content: low where all annotators guess, as on a blurred photo.

As in item response theory, δ in (0, 1] multiplies the competence of every annotator of the task, so that votes on a
task with low δ carry less evidence and have less value. It is estimated for quantile bins of predicted disagreement.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from label_triage.features.encoder import Matrix
from label_triage.model.categorical.annotators import VoteLikelihood
from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.model.categorical.vote_index import sum_by_index
from label_triage.model.difficulty.evaluation import MIN_TASK_COUNT
from label_triage.model.ridge import predict_leave_one_out
from label_triage.snapshot import NO_ANSWER, Floats, Ints

DISCRIMINATION_GRID = np.linspace(0.1, 1, 10)


@dataclass(frozen=True)
class QuantileBins:
    """Tasks binned by the excess disagreement that their content predicts."""

    bin_count: int
    fractional_index: Floats  # (tasks,): from 0 at the median of the first bin to bin_count - 1 at that of the last

    def estimate_discrimination(self, likelihood: VoteLikelihood, posterior: Floats, rows: Ints) -> Floats:
        """Return every task's δ: the posterior mean of each bin over that of the best bin, interpolated.

        `likelihood` and the class `posterior` cover the tasks at `rows`.
        """
        votes = likelihood.index.votes
        competence = DISCRIMINATION_GRID[:, None] * likelihood.model.get_competence(votes.annotator, votes.time)
        held_out = likelihood.predict_held_out(posterior)
        log_likelihood = np.log(competence * held_out + (1 - competence) * likelihood.spam_probability)
        vote_bin = self.fractional_index[rows][votes.task].round().astype(np.int64)
        log_prior = HYPERPARAMS.discrimination_prior_slope * DISCRIMINATION_GRID[:, None]
        means = DISCRIMINATION_GRID @ softmax(sum_by_index(vote_bin, log_likelihood, self.bin_count) + log_prior, 0)
        return np.asarray(np.interp(self.fractional_index, np.arange(self.bin_count), means / means.max()))


def fit_quantile_bins(
    embedding: Matrix, likelihood: VoteLikelihood, prior_logits: Floats, rows: Ints, expert: Ints
) -> QuantileBins | None:
    """Regress excess disagreement on `embedding` and bin the predictions. Return None if they are not significant.

    The excess is the expected minus the observed agreement of a task's second vote, or else its expert answer, with
    its first vote. Only uncertain tasks get a second vote, so raw disagreement would have selection bias.
    `likelihood` and `expert` cover the tasks at `rows`; `embedding` and `prior_logits` cover all tasks.
    """
    votes = likelihood.index.votes
    first_vote = np.flatnonzero(np.diff(votes.task, prepend=-1) > 0)
    has_second_vote = (np.diff(votes.task, append=-1) == 0)[first_vote]
    is_observed = has_second_vote | (expert[votes.task[first_vote]] != NO_ANSWER)
    first_vote, has_second_vote = first_vote[is_observed], has_second_vote[is_observed]
    if len(first_vote) < MIN_TASK_COUNT:
        return None
    tasks, answer, second_vote = rows[votes.task[first_vote]], votes.answer[first_vote], first_vote + has_second_vote
    posterior = softmax(prior_logits.take(tasks, 1) + np.log(likelihood.probability.take(first_vote, 1)), axis=0)
    responsibility, competence = likelihood.responsibility.take(first_vote, 1), likelihood.competence[second_vote]
    urn_count = likelihood.pseudo_count.take(first_vote, 1) + responsibility
    repeat_probability = (posterior * urn_count / (likelihood.concentration + responsibility)).sum(axis=0)
    agreement = competence * repeat_probability + (1 - competence) * likelihood.model.spam_distribution[-1][answer]
    vote_excess = agreement - (answer == votes.answer[second_vote])
    expert_excess = posterior[answer, np.arange(len(tasks))] - (answer == expert[votes.task[first_vote]])
    excess, weight = np.zeros((2, len(embedding)))
    excess[tasks], weight[tasks] = np.where(has_second_vote, vote_excess, expert_excess), 1
    score = predict_leave_one_out(embedding, excess[None], weight)[0]
    predicted, observed = score[tasks] - score[tasks].mean(), excess[tasks] - excess[tasks].mean()
    standard_error = predicted.std() * observed.std() * np.sqrt(len(tasks))
    if predicted @ observed <= HYPERPARAMS.discrimination_min_z_score * standard_error:
        return None
    bin_count = int(np.clip(len(tasks) // HYPERPARAMS.min_bin_task_count, 2, HYPERPARAMS.max_bin_count))
    bin_medians = np.quantile(score[tasks], (np.arange(bin_count) + 0.5) / bin_count)
    return QuantileBins(bin_count, np.interp(score, bin_medians, np.arange(bin_count)))
