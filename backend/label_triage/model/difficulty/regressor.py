"""The difficulty model of Wang, Guo, Li, Jiang and Zhou (IJCAI 2017), as a scikit-learn estimator."""

import math
import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted, validate_data

from label_triage.snapshot import Floats

Kernel = Literal["linear", "rbf"]

PAPER_ALPHA = 1e-4  # the paper's L2 penalty
PAPER_BETA = 3.0  # the paper's weight of the margin term
LANDMARK_COUNT = 500  # rows in the Nyström approximation; bounds memory


def compute_loss(
    weights: Floats, phi: Floats, observed: Floats, eta: float, alpha: float, task_beta: Floats
) -> tuple[float, Floats]:
    """Return Σ (f − d̂)² + α‖h‖² + Σ βᵢ log₂(1 + exp(−t)) and its gradient.

    `weights` is b and then h, `phi` has shape (tasks, len(h)), and `task_beta` is each task's β.
    """
    intercept, coefficients = weights[0], weights[1:]
    predicted = expit(phi @ coefficients + intercept)
    sign = np.where(observed <= eta, -1.0, 1.0)
    margin = sign * (predicted - eta)  # t: positive if f and d̂ are on the same side of η
    value = (
        np.square(predicted - observed).sum()
        + alpha * coefficients @ coefficients
        + task_beta @ np.logaddexp(0, -margin) / math.log(2)
    )
    prediction_gradient = 2 * (predicted - observed) - task_beta * sign * expit(-margin) / math.log(2)
    score_gradient = prediction_gradient * predicted * (1 - predicted)
    return float(value), np.append(score_gradient.sum(), score_gradient @ phi + 2 * alpha * coefficients)


def fit_feature_map(kernel: Kernel, rows: Floats, landmarks: int = LANDMARK_COUNT, random_state: Any = 0) -> Any:
    """Return Φ as a fitted transformer. "rbf" uses the Nyström approximation, with O(tasks · landmarks) memory."""
    if kernel == "linear":
        return FunctionTransformer().fit(rows)
    gamma = 1 / max(2 * float(rows.var(axis=0).sum()), 1e-12)  # 1 / mean squared distance between two rows
    return Nystroem(gamma=gamma, n_components=min(landmarks, len(rows)), random_state=random_state).fit(rows)


class DifficultyRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """f(x) = sigmoid(h·Φ(x) + b), fitted to empirical difficulties d̂ from 0 to ½. The defaults are the paper's.

    `eta` is the difficulty above which a task is hard, `alpha` weights ‖h‖², and `beta` weights the margin term,
    which penalises f on the wrong side of `eta`. With few hard tasks that term drives f to 0 everywhere; `balanced`
    gives hard and easy tasks equal total weight.

    >>> model = DifficultyRegressor(eta=0.2).fit([[0], [1], [2], [3]], [0, 0, 1 / 3, 4 / 9])
    >>> (model.predict([[0.5], [2.5]]) > 0.2).tolist()
    [False, True]
    """

    def __init__(
        self,
        eta: float = 0.2,
        alpha: float = PAPER_ALPHA,
        beta: float = PAPER_BETA,
        *,
        balanced: bool = False,
        kernel: Kernel = "linear",
        landmarks: int = LANDMARK_COUNT,
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Any = 0,
    ) -> None:
        self.eta = eta
        self.alpha = alpha
        self.beta = beta
        self.balanced = balanced
        self.kernel = kernel
        self.landmarks = landmarks
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Minimise `compute_loss` by L-BFGS. `X` has shape (tasks, features), and `y` holds each task's d̂."""
        if self.kernel not in ("linear", "rbf") or min(self.alpha, self.beta) < 0:
            raise ValueError(
                f"Expected kernel 'linear' or 'rbf', alpha >= 0 and beta >= 0; "
                f"got kernel={self.kernel!r}, alpha={self.alpha}, beta={self.beta}."
            )
        rows, observed = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.map_ = fit_feature_map(self.kernel, rows, self.landmarks, self.random_state)
        phi = self.map_.transform(rows)
        phi_mean = phi.mean(axis=0)  # centring speeds convergence; b is unpenalised, so the minimum is unchanged
        is_hard = observed > self.eta
        task_beta = np.full(len(rows), float(self.beta))
        if self.balanced:
            task_beta *= (
                len(rows) / (2 * np.where(is_hard, is_hard.sum(), (~is_hard).sum())) * (0 < is_hard.sum() < len(rows))
            )
        initial_weights = np.append(logit(np.clip(observed.mean(), 0.01, 0.99)), np.zeros(phi.shape[1]))
        arguments = (phi - phi_mean, observed, self.eta, self.alpha, task_beta)
        options = {"maxiter": self.max_iter, "ftol": self.tol}
        result = minimize(compute_loss, initial_weights, arguments, method="L-BFGS-B", jac=True, options=options)
        if result.nit >= self.max_iter:
            warnings.warn(
                f"L-BFGS did not converge in max_iter={self.max_iter} iterations: {result.message}",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.coef_, self.intercept_, self.n_iter_ = result.x[1:], result.x[0] - phi_mean @ result.x[1:], result.nit
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return f(x) in (0, 1), of shape (tasks,)."""
        check_is_fitted(self)
        phi = self.map_.transform(validate_data(self, X, dtype=np.float64, reset=False))
        return np.asarray(expit(phi @ self.coef_ + self.intercept_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # on the generic checks' targets, which lie outside the sigmoid's range
        return tags
