"""The conditional logit (McFadden, 1974) with a Gaussian prior.

    P(class k | row i) = softmax_k(Σ_j weights[j] · covariates[j, k, i] + offsets[k])

scikit-learn's LogisticRegression has no class-specific covariates, prior means or partially observed classes.

McFadden (1974). Conditional logit analysis of qualitative choice behavior. Frontiers in Econometrics, 105-142.
Louis (1982). Finding the observed information matrix when using the EM algorithm. JRSS B 44(2), 226-233.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import softmax

from label_triage.snapshot import Bools, Floats

MAX_NEWTON_STEPS = 12
MIN_NEWTON_DECREMENT = 0.02  # nats, squared decrement: twice the predicted gain of a step
STEP_LENGTHS = (1, 0.3, 0.1, 0.01)  # backtracking line search, as fractions of the Newton step
MISSING_INFORMATION_WEIGHT = 0.9  # 1 gives the observed information; less keeps it positive definite more often
MIN_PROBABILITY = 1e-200  # keeps the logarithm finite

Prior = tuple[float, float, float]  # mean, precision and lower bound of one weight


@dataclass(frozen=True)
class ConditionalLogit:
    """Fitted coefficients."""

    weights: Floats  # (covariates,); non-negative, since an uninformative leave-one-out covariate is anticorrelated
    offsets: Floats  # (classes,)

    def compute_logits(self, covariates: Floats) -> Floats:
        """Return logits of shape (classes, rows), from `covariates` of shape (covariates, classes, rows)."""
        return np.asarray(np.tensordot(self.weights, covariates, 1) + self.offsets[:, None])


def fit_conditional_logit(
    covariates: Floats, likelihood: Floats, prior_mean: Floats, prior_precision: Floats, offset_precision: float
) -> ConditionalLogit:
    """Maximise Σ_i log Σ_k P(k | i) · likelihood[k, i] plus the log prior, by damped Newton steps.

    `covariates` has shape (covariates, classes, rows). `likelihood`, of shape (classes, rows), is that of each row's
    observations: one-hot for an expert answer, soft for votes. The weights have independent Gaussian priors with
    `prior_mean` and `prior_precision`, both of shape (covariates,); the offsets have mean 0 and `offset_precision`.
    """
    weight_count, class_count, _ = covariates.shape
    mean = np.append(prior_mean, np.zeros(class_count))
    precision = np.append(prior_precision, np.full(class_count, offset_precision))

    def evaluate_objective(coefficients: Floats) -> tuple[float, Floats, Floats]:
        logits = np.tensordot(coefficients[:weight_count], covariates, 1) + coefficients[weight_count:, None]
        probability = softmax(logits, axis=0)
        joint = probability * likelihood + MIN_PROBABILITY
        marginal = joint.sum(axis=0)
        penalty = precision @ np.square(coefficients - mean) / 2
        return float(np.log(marginal).sum() - penalty), probability, joint / marginal

    coefficients = mean
    objective, probability, posterior = evaluate_objective(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        residual = posterior - probability
        gradient = np.append(np.tensordot(covariates, residual, 2), residual.sum(axis=1))
        gradient -= precision * (coefficients - mean)
        # Louis (1982): observed information = complete-data information - missing information.
        complete = _compute_information(covariates, probability) + np.diag(precision)
        observed = complete - MISSING_INFORMATION_WEIGHT * _compute_information(covariates, posterior)
        step = np.linalg.solve(observed if np.linalg.eigvalsh(observed)[0] > 0 else complete, gradient)
        if gradient @ step < MIN_NEWTON_DECREMENT:
            break
        for length in STEP_LENGTHS:
            if (trial := evaluate_objective(coefficients + length * step))[0] > objective:
                coefficients, (objective, probability, posterior) = coefficients + length * step, trial
                break
    return ConditionalLogit(np.maximum(coefficients[:weight_count], 0), coefficients[weight_count:])


def fit_logit_weights(
    covariates: Floats, is_observed: Bools, inverse_link: Callable[[Floats], Floats], priors: tuple[Prior, ...]
) -> Floats:
    """Return the posterior mode for fully observed outcomes in choice sets of any size, without offsets.

    `covariates` has shape (outcomes, covariates). `inverse_link` maps the outcomes' logits to their probabilities.
    """
    mean, precision, lower_bound = np.transpose(priors)

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        probability, prior_gradient = inverse_link(covariates @ weights), precision * (weights - mean)
        loss = prior_gradient @ (weights - mean) / 2 - np.log(probability[is_observed] + MIN_PROBABILITY).sum()
        return float(loss), (probability - is_observed) @ covariates + prior_gradient

    return np.asarray(minimize(compute_loss, mean, jac=True, method="L-BFGS-B", bounds=Bounds(lower_bound)).x)


def _compute_information(covariates: Floats, probability: Floats) -> Floats:
    """Return the covariance of the covariates and the class indicators under `probability`, summed over rows."""
    centred = covariates - np.einsum("jki,ki->ji", covariates, probability)[:, None]
    weighted = centred * probability
    cross_block = weighted.sum(axis=2)
    offset_block = np.diag(probability.sum(axis=1)) - probability @ probability.T
    return np.block([[np.tensordot(weighted, centred, ((1, 2), (1, 2))), cross_block], [cross_block.T, offset_block]])
