"""The difficulty forecast for all tasks: trained on the seed, and evaluated on its out-of-fold predictions."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeCV

from label_triage.features.encoder import Matrix
from label_triage.model.difficulty.evaluation import MIN_TASK_COUNT, evaluate_forecast
from label_triage.model.difficulty.regressor import DifficultyRegressor, Kernel, fit_feature_map
from label_triage.snapshot import Floats, Ints

FOLD_COUNT = 5
ALPHA_GRID = (0.03, 0.3, 3.0)  # for rows with a mean squared norm of 1
BETA_GRID = (0.0, 3.0)  # no margin term, and the paper's value
CLASSIFIER_PENALTY_GRID = (0.1, 0.3, 1, 3, 10)
CALIBRATION_ALPHA = 0.05  # L2 penalty on the weights of the standardised scores
MAX_CLASS_COUNT = 50  # the label classifier covers the most frequent classes
BATCH_ROWS = 5000  # bounds the memory of the feature map


@dataclass(frozen=True)
class Forecast:
    """Predicted difficulties and their evaluation on the seed."""

    difficulty: Floats  # (tasks,); out of fold for seed tasks
    auc: float  # P(a task from the seed's harder half ranks above one from its easier half)
    is_significant: bool  # the result of `evaluate_forecast`


def forecast_difficulty(
    matrix: Matrix,
    seed_rows: Ints,
    observed: Floats,
    labels: Ints | None,
    eta: float,
    kernel: Kernel = "linear",
    alpha: float | None = None,
    beta: float | None = None,
) -> Forecast | None:
    """Predict the difficulty of every row of `matrix`. Return None with too few seed rows, no columns or constant d̂.

    `observed` (d̂) and `labels` (class indices, or None without classes) have one element for each of `seed_rows`.
    With both `alpha` and `beta`, the loss is exactly the paper's. Otherwise the margin term is class-balanced, missing
    parameters are selected by cross-validation, and f is calibrated to d̂ together with a label classifier's margin.
    """
    if len(seed_rows) < MIN_TASK_COUNT or not matrix.shape[1] or np.ptp(observed) == 0:
        return None
    seed_matrix = matrix[seed_rows].astype(np.float64)
    feature_map = fit_feature_map(kernel, seed_matrix)
    phi = feature_map.transform(seed_matrix)
    fold = np.empty(len(seed_rows), np.int64)
    fold[np.argsort(observed, kind="stable")] = np.arange(len(seed_rows)) % FOLD_COUNT  # stratified by d̂

    def fit_regressors(alpha: float, beta: float, balanced: bool) -> _FoldModels:
        regressor = DifficultyRegressor(eta, alpha, beta, balanced=balanced, tol=1e-5)
        fits = (regressor.fit(phi[fold != index], observed[fold != index]) for index in range(FOLD_COUNT))
        return _FoldModels.from_coefficients([(fit.coef_[None], np.array([fit.intercept_])) for fit in fits])

    def score_all_rows(models: _FoldModels) -> Floats:
        batches = np.split(matrix, range(BATCH_ROWS, len(matrix), BATCH_ROWS))
        scores = np.vstack([models.predict_mean(feature_map.transform(batch)) for batch in batches])
        scores[seed_rows] = models.predict_out_of_fold(phi, fold)
        return scores

    if alpha is not None and beta is not None:
        difficulty = expit(score_all_rows(fit_regressors(alpha, beta, balanced=False))[:, 0])
    else:
        grid = product(ALPHA_GRID if alpha is None else [alpha], BETA_GRID if beta is None else [beta])
        best_models = max(
            (fit_regressors(*parameters, balanced=True) for parameters in grid),
            key=lambda models: _compute_rank_correlation(models.predict_out_of_fold(phi, fold)[:, 0], observed),
        )
        scores = [score_all_rows(best_models)[:, 0]]
        if labels is not None and len(np.unique(labels)) > 1:
            class_scores = np.sort(score_all_rows(_fit_classifiers(phi, labels, fold)), axis=1)
            scores.append(class_scores[:, -2] - class_scores[:, -1])
        scores = [score for score in scores if _compute_rank_correlation(score[seed_rows], observed) > 0]
        difficulty = _calibrate_scores(scores, seed_rows, observed) if scores else np.full(len(matrix), observed.mean())
    return Forecast(difficulty, *evaluate_forecast(difficulty[seed_rows], observed))


@dataclass(frozen=True)
class _FoldModels:
    """One linear model for each fold, fitted without that fold."""

    coefficients: Floats  # (FOLD_COUNT, outputs, columns)
    intercepts: Floats  # (FOLD_COUNT, outputs)

    @classmethod
    def from_coefficients(cls, models: list[tuple[Floats, Floats]]) -> Self:
        return cls(*map(np.stack, zip(*models, strict=True)))

    def predict_mean(self, phi: Floats) -> Floats:
        return np.asarray(phi @ self.coefficients.mean(axis=0).T + self.intercepts.mean(axis=0))

    def predict_out_of_fold(self, phi: Floats, fold: Ints) -> Floats:
        scores = np.empty((len(phi), self.intercepts.shape[1]))
        for index in range(FOLD_COUNT):
            scores[fold == index] = phi[fold == index] @ self.coefficients[index].T + self.intercepts[index]
        return scores


def _fit_classifiers(phi: Floats, labels: Ints, fold: Ints) -> _FoldModels:
    """Fit one-against-rest ridge classifiers."""
    classes, counts = np.unique(labels, return_counts=True)
    targets = (labels[:, None] == classes[np.argsort(-counts, kind="stable")[:MAX_CLASS_COUNT]]).astype(np.float64)
    fits = (
        RidgeCV(CLASSIFIER_PENALTY_GRID).fit(phi[fold != index], targets[fold != index]) for index in range(FOLD_COUNT)
    )
    return _FoldModels.from_coefficients([(fit.coef_, fit.intercept_) for fit in fits])


def _compute_rank_correlation(scores: Floats, observed: Floats) -> float:
    return float(spearmanr(scores, observed).statistic) if np.ptp(scores) > 0 else 0.0


def _calibrate_scores(scores: list[Floats], seed_rows: Ints, observed: Floats) -> Floats:
    """Return E[d̂ | scores] for every task, by regression on the standardised `scores` of the seed."""
    design = np.stack([(score - score[seed_rows].mean()) / score[seed_rows].std() for score in scores], axis=1)
    return DifficultyRegressor(alpha=CALIBRATION_ALPHA, beta=0).fit(design[seed_rows], observed).predict(design)
