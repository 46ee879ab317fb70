"""Expectation-maximisation for the categorical model, followed by calibration on the expert answers."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from label_triage.features import Features
from label_triage.features.encoder import Matrix
from label_triage.model.base import find_indices, select_tasks, subsample_evenly
from label_triage.model.categorical.annotators import AnnotatorModel, run_m_step
from label_triage.model.categorical.discrimination import fit_quantile_bins
from label_triage.model.categorical.hyperparameters import HYPERPARAMS
from label_triage.model.categorical.import_order import predict_from_order
from label_triage.model.categorical.model import CategoricalModel
from label_triage.model.categorical.model_votes import ModelAnswers
from label_triage.model.conditional_logit import fit_conditional_logit
from label_triage.model.drift import Periods
from label_triage.model.ridge import compute_kernel_pca, predict_leave_one_out
from label_triage.snapshot import NO_ANSWER, Floats, Snapshot

# Limits on training time; larger projects are subsampled.
MAX_TRAINING_VOTES = 120_000
MAX_TRAINING_CELLS = 3_000_000  # (vote, class) pairs
MAX_LOGIT_TASKS = 4000  # in one conditional logit fit

EXCLUDED_LOG_LIKELIHOOD = -1e5  # of a class other than the expert's answer; finite, so that sums give no NaN


def fit_categorical_model(snapshot: Snapshot, features: Features | None) -> CategoricalModel:
    """Alternate between the class prior and the annotator parameters, add task discrimination, and calibrate."""
    embeddings = compute_kernel_pca(features)
    state = _EMState(snapshot, embeddings)
    for _ in range(HYPERPARAMS.em_stage_count):
        # The class prior comes first. Routing selects tasks for experts by their content too, so without it the errors
        # that they find would be taken for a random sample.
        state.update_class_prior()
        for _ in range(HYPERPARAMS.em_iterations):
            state.update_annotators()
    if embeddings and (
        bins := fit_quantile_bins(embeddings[0], state.likelihood, state.prior_logits, state.rows, state.expert)
    ):
        state.reset_annotators()  # their estimates include the errors that low discrimination explains
        for _ in range(HYPERPARAMS.discrimination_iterations):
            posterior = state.compute_posterior()
            state.discrimination[:-1] = bins.estimate_discrimination(state.likelihood, posterior, state.rows)
            state.update_annotators()
    return state.build_calibrated_model()


def compute_explained_variance(prior_logits: Floats) -> float:
    """Return 1 - (mean Gini impurity of the tasks' priors) / (Gini impurity of their mean), from 0 to 1.

    `prior_logits` has shape (classes, tasks).
    """
    prior = softmax(prior_logits, axis=0)
    class_shares = prior.mean(axis=1)
    return float(1 - (prior * (1 - prior)).sum(axis=0).mean() / max(class_shares @ (1 - class_shares), 1e-9))


class _EMState:
    """A fit in progress on the tasks at `rows`: those with a vote or an expert answer, subsampled if too many.

    `prior_logits` and `discrimination` cover all tasks, as in CategoricalModel; the other arrays cover `rows`.
    """

    def __init__(self, snapshot: Snapshot, embeddings: list[Matrix]) -> None:
        class_count, vote_counts = len(snapshot.answers), snapshot.count_votes()
        voted_rows, expert_rows = np.flatnonzero(vote_counts > 0), np.flatnonzero(snapshot.expert_answer != NO_ANSWER)
        max_votes = min(MAX_TRAINING_VOTES, MAX_TRAINING_CELLS // class_count)
        max_tasks = max_votes * len(voted_rows) // max(int(vote_counts.sum()), 1)
        self.task_ids = snapshot.ids
        self.rows = np.union1d(subsample_evenly(voted_rows, max_tasks), subsample_evenly(expert_rows, MAX_LOGIT_TASKS))
        self.votes = select_tasks(snapshot, self.rows, vote_counts[self.rows]).votes
        self.expert = snapshot.expert_answer[self.rows]
        is_possible = (self.expert == NO_ANSWER) | (self.expert == np.arange(class_count)[:, None])
        self.expert_log_likelihood = np.where(is_possible, 0, EXCLUDED_LOG_LIKELIHOOD)
        self.annotator_ids = np.unique(self.votes.annotator)
        self.periods = Periods.from_votes(self.votes.annotator, self.votes.time)
        self.prior_logits = np.zeros((class_count, len(snapshot) + 1))
        self.discrimination = np.ones(len(snapshot) + 1)
        self.is_import_sorted = False
        self.embeddings = embeddings
        self.models = ModelAnswers.from_snapshot(snapshot)
        self.model_covariates = self.models.build_fixed_covariates(embeddings) if self.models else None
        self.model_logits = np.zeros_like(self.prior_logits)  # the model votes' part of `prior_logits`
        self.model_weights = np.zeros(0)  # of each used version's answer
        self.content_logits = np.zeros((class_count, 0))
        self.reset_annotators()

    def reset_annotators(self) -> None:
        """Set the annotator parameters to their priors."""
        model = AnnotatorModel.from_prior(len(self.prior_logits))
        self.likelihood = model.compute_likelihood(self.votes, self.discrimination[self.rows])

    def compute_posterior(self) -> Floats:
        """Run the E step. Return the class posterior, of shape (classes, rows)."""
        logits = self.prior_logits.take(self.rows, 1) + self.likelihood.log_likelihood + self.expert_log_likelihood
        return np.asarray(softmax(logits, axis=0))

    def update_annotators(self) -> None:
        """Run one E step and one M step."""
        posterior, discrimination = self.compute_posterior(), self.discrimination[self.rows][self.votes.task]
        self.likelihood = run_m_step(self.likelihood, posterior, self.annotator_ids, self.periods, discrimination)

    def update_class_prior(self) -> None:
        """Regress the soft labels on each embedding and on the import order, and stack those with the model votes."""
        embeddings = self.embeddings
        log_likelihood = self.likelihood.log_likelihood + self.expert_log_likelihood
        class_count, task_count = len(log_likelihood), len(self.task_ids)
        target, weight = np.zeros((class_count, task_count)), np.zeros(task_count)
        # The targets exclude content. Otherwise a task's votes would leak into its prior through its neighbours'.
        target[:, self.rows], weight[self.rows] = softmax(log_likelihood + self.prior_logits[:, -1:], axis=0), 1
        covariates = np.zeros((len(embeddings), *self.prior_logits.shape))
        for covariate, embedding in zip(covariates, embeddings, strict=True):
            covariate[:, :-1] = predict_leave_one_out(embedding, target, weight)
        prior_mean = np.zeros(len(embeddings))
        prior_precision = np.full(len(embeddings), HYPERPARAMS.embedding_weight_precision)
        local_shares = predict_from_order(target, weight, np.full((class_count, 1), 1 / class_count))
        self.is_import_sorted = local_shares is not None
        if local_shares is not None:
            # The last column stays 0: a task imported after this training may start a new class.
            covariates = np.concatenate([covariates, np.pad(np.log(local_shares), ((0, 0), (0, 1)))[None]])
            prior_mean = np.append(prior_mean, 1)
            prior_precision = np.append(prior_precision, HYPERPARAMS.order_weight_precision)
        sample = subsample_evenly(np.arange(len(self.rows)), MAX_LOGIT_TASKS)
        likelihood = softmax(log_likelihood.take(sample, 1), axis=0)
        offset_precision = (
            HYPERPARAMS.sorted_offset_precision if self.is_import_sorted else HYPERPARAMS.class_offset_precision
        )
        stacking = fit_conditional_logit(
            covariates.take(self.rows[sample], 2), likelihood, prior_mean, prior_precision, offset_precision
        )
        self.prior_logits = stacking.compute_logits(covariates)
        if self.models is None or self.model_covariates is None:
            return
        fixed, fixed_mean, fixed_precision = self.model_covariates
        confusions = np.pad(predict_leave_one_out(self.models.build_embedding(), target, weight), ((0, 0), (0, 1)))
        model_covariates = np.concatenate([fixed, confusions[None].astype(np.float32)])
        stacking = fit_conditional_logit(
            np.concatenate([model_covariates.take(self.rows[sample], 2), covariates.take(self.rows[sample], 2)]),
            likelihood,
            np.concatenate([fixed_mean, [0], prior_mean]),
            np.concatenate([fixed_precision, [HYPERPARAMS.embedding_weight_precision], prior_precision]),
            offset_precision,
        )
        model_weights, content_weights = np.split(stacking.weights, [len(model_covariates)])
        self.content_logits, self.model_weights = self.prior_logits, model_weights[: len(self.models.used_versions)]
        self.model_logits = np.tensordot(model_weights, model_covariates, 1)
        self.prior_logits = self.model_logits + replace(stacking, weights=content_weights).compute_logits(covariates)

    def build_calibrated_model(self) -> CategoricalModel:
        """Fit the vote weight, the content weight and the class offsets to the expert answers."""
        sample = subsample_evenly(np.flatnonzero(self.expert != NO_ANSWER), MAX_LOGIT_TASKS)
        content_logits = self.prior_logits - self.model_logits
        redundancy = compute_explained_variance(self.content_logits if self.models else self.prior_logits)
        prior_vote_weight = HYPERPARAMS.prior_vote_weight - HYPERPARAMS.redundancy_discount * redundancy
        priors = np.stack([content_logits, self.model_logits][: 2 if self.models else 1])
        count = 1 + len(priors)
        calibration = fit_conditional_logit(
            np.concatenate([self.likelihood.log_likelihood.take(sample, 1)[None], priors.take(self.rows[sample], 2)]),
            softmax(self.expert_log_likelihood.take(sample, 1), axis=0),
            np.array([prior_vote_weight, HYPERPARAMS.prior_content_weight, HYPERPARAMS.prior_model_factor])[:count],
            np.array([*[HYPERPARAMS.calibration_weight_precision] * 2, HYPERPARAMS.model_calibration_precision])[
                :count
            ],
            HYPERPARAMS.sorted_offset_precision if self.is_import_sorted else HYPERPARAMS.calibration_offset_precision,
        )
        vote_weight = max(float(calibration.weights[0]), HYPERPARAMS.min_vote_weight)
        prior_logits = replace(calibration, weights=calibration.weights[1:]).compute_logits(priors)
        prefill = self.votes.prefill
        return CategoricalModel(
            annotator_model=self.likelihood.model,
            task_ids=self.task_ids,
            prior_logits=prior_logits.astype(np.float32),
            discrimination=self.discrimination,
            vote_weight=vote_weight,
            next_voter_competence=self._estimate_next_voter_competence(),
            is_import_sorted=self.is_import_sorted,
            prefilled_annotator_ids=np.unique(self.votes.annotator[slice(0) if prefill is None else prefill >= 0]),
            has_model_vote=self.models.has_answer if self.models else np.zeros(len(self.task_ids) + 1, bool),
            model_statistics=self._compute_model_statistics(prior_logits, vote_weight),
            content_logits=(HYPERPARAMS.prior_content_weight * self.content_logits).astype(np.float32),
        )

    def _compute_model_statistics(self, prior_logits: Floats, vote_weight: float) -> Floats:
        if self.models is None:
            return np.zeros((0, 0))
        logits = prior_logits[:, :-1].copy()
        logits[:, self.rows] += vote_weight * self.likelihood.log_likelihood + self.expert_log_likelihood
        shares = np.zeros(len(self.models.answers))
        shares[self.models.used_versions] = (self.model_weights + 1e-9) / (self.model_weights + 1e-9).sum()
        return np.column_stack([shares, self.models.estimate_accuracies(softmax(logits, axis=0))])

    def _estimate_next_voter_competence(self) -> Floats:
        """Return the means of equal quantile groups of the annotators' latest θ, weighted by their vote counts."""
        model, level_count = self.likelihood.model, HYPERPARAMS.next_voter_level_count
        if len(self.votes.annotator) < level_count:
            return np.full(level_count, model.competence[-1])
        competence = model.get_competence(self.votes.annotator)
        if self.votes.prefill is not None:  # a copy is worth no more than spam
            competence *= (
                1 - (self.votes.prefill >= 0) * model.copy_rate[find_indices(model.annotator_ids, self.votes.annotator)]
            )
        competence = np.sort(competence)
        return np.array([group.mean() for group in np.array_split(competence, level_count)])
