"""Leave-one-out kernel ridge regression on task content.

The Gaussian kernel is approximated by its leading principal components (Nyström's method).
"""

import numpy as np
from scipy.linalg import cholesky, lapack

from label_triage.features import Features
from label_triage.features.encoder import Matrix
from label_triage.model.base import subsample_evenly
from label_triage.snapshot import Floats

KERNEL_GAMMA = 0.5  # γ in exp(-γ‖x - y‖²), for rows with a mean squared norm of 1
PENALTY_GRID = np.geomspace(0.05, 25, 10)
PENALTY_MULTIPLIER = 1.5  # times the maximum-likelihood penalty, since label errors of similar tasks are correlated

# Limits on training time and memory.
LANDMARK_COUNT = 1200  # for all feature columns together
COMPONENT_COUNT = 384
LARGE_PROJECT_TASK_COUNT = 50_000  # above this, LANDMARK_COUNT and COMPONENT_COUNT are halved
BLOCK_LANDMARK_COUNT = 500  # for the columns of one encoder
BLOCK_COMPONENT_COUNT = 96
MAX_BLOCK_COUNT = 8
MAX_TRAINING_ROWS = 20_000  # more would hardly change COMPONENT_COUNT coefficients
BATCH_ROWS = 4096

MAX_LEVERAGE = 0.999  # keeps the leave-one-out correction finite
MIN_EIGENVALUE = 1e-3  # of the centred landmark kernel; smaller components are dropped


def compute_kernel_pca(features: Features | None) -> list[Matrix]:
    """Return embeddings of shape (tasks, components): one of all columns, then one for each block of `features`.

    Blocks get their own because often only one is predictive. The result is empty without usable features. It depends
    on no label, so it is stored in `features.embedding_cache`.
    """
    if features is None or not features.matrix.shape[1] or len(features.matrix) < 2:
        return []
    if __name__ not in features.embedding_cache:
        divisor = 2 if len(features.matrix) > LARGE_PROJECT_TASK_COUNT else 1
        embeddings = [_compute_embedding(features.matrix, LANDMARK_COUNT // divisor, COMPONENT_COUNT // divisor)]
        if 1 < len(features.blocks) <= MAX_BLOCK_COUNT:
            embeddings += [
                _compute_embedding(features.matrix[:, block.columns], BLOCK_LANDMARK_COUNT, BLOCK_COMPONENT_COUNT)
                for block in features.blocks
            ]
        features.embedding_cache[__name__] = [embedding for embedding in embeddings if embedding.shape[1]]
    return features.embedding_cache[__name__]


def predict_leave_one_out(embedding: Matrix, target: Floats, weight: Floats) -> Floats:
    """Return ridge predictions of `target` minus its weighted mean, of shape (outputs, tasks) like `target`.

    `embedding` has shape (tasks, components), by ascending eigenvalue; `weight` has shape (tasks,), and is 0 where the
    target is unknown. A training task with fitted value f, centred target y and leverage h gets (f - h·y) / (1 - h),
    which equals the prediction of a fit without that task.
    """
    rows = subsample_evenly(np.flatnonzero(weight > 0), MAX_TRAINING_ROWS)
    if len(rows) < 2:
        return np.zeros(target.shape)
    embedding = embedding[:, -2 * len(rows) :]
    sqrt_weight = np.sqrt(weight[rows]).astype(np.float32)
    centred = target[:, rows] - np.average(target[:, rows], 1, weight[rows])[:, None]
    response = (centred * sqrt_weight).astype(np.float32)
    design = embedding[rows] * sqrt_weight[:, None]
    gram, projections = design.T @ design, response @ design
    penalty = _select_penalty(np.diag(gram), projections, float(np.square(response).mean()), weight[rows].mean())
    gram[np.diag_indices_from(gram)] += PENALTY_MULTIPLIER * penalty
    inverse_factor = lapack.strtri(cholesky(gram, lower=True, check_finite=False), lower=True)[0]
    whitened = design @ inverse_factor.T
    leverage = np.minimum(np.einsum("ij,ij->i", whitened, whitened), MAX_LEVERAGE)
    coefficients = inverse_factor.T @ (inverse_factor @ projections.T)
    predicted: Floats = (embedding @ coefficients).T.astype(np.float64, order="C")
    predicted[:, rows] = (predicted[:, rows] - leverage * response / sqrt_weight) / (1 - leverage)
    return predicted


def _select_penalty(squared_norms: Matrix, projections: Matrix, variance: float, mean_weight: float) -> float:
    """Return the penalty that maximises the marginal likelihood of `projections`, assuming orthogonal columns."""
    noise_variance = variance / (1 + mean_weight / PENALTY_GRID[:, None]) + 1e-12
    expected = noise_variance * (1 + squared_norms / PENALTY_GRID[:, None])
    observed = np.square(projections).mean(axis=0) / (squared_norms + 1e-9)
    return float(PENALTY_GRID[(np.log(expected) + observed / expected).sum(axis=1).argmin()])


def _compute_embedding(matrix: Matrix, landmark_count: int, max_components: int) -> Matrix:
    """Return Nyström kernel PCA scores from evenly spaced landmarks, centred, with a mean squared row norm of 1."""
    landmarks = matrix[subsample_evenly(np.arange(len(matrix)), landmark_count)]
    squared_norms = np.square(landmarks).sum(axis=1)
    gamma = np.float32(KERNEL_GAMMA / max(float(squared_norms.mean()), 1e-12))

    def compute_kernel(rows: Matrix) -> Matrix:
        exponent: Matrix = rows @ landmarks.T
        exponent -= squared_norms / 2
        exponent -= np.einsum("ij,ij->i", rows, rows)[:, None] / 2
        exponent *= 2 * gamma
        return np.exp(exponent, out=exponent)

    kernel = compute_kernel(landmarks)
    kernel_mean = kernel.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel - kernel_mean - kernel_mean[:, None] + kernel_mean.mean())
    components = np.flatnonzero(eigenvalues > MIN_EIGENVALUE)[-max_components:]
    projection = eigenvectors[:, components] / np.sqrt(eigenvalues[components])
    batches = np.split(matrix, range(BATCH_ROWS, len(matrix), BATCH_ROWS))
    embedding = np.vstack([compute_kernel(batch) @ projection for batch in batches])
    embedding -= embedding.mean(axis=0, dtype=np.float64).astype(np.float32)
    embedding /= np.sqrt(max(np.einsum("ij,ij->", embedding, embedding, dtype=np.float64) / len(embedding), 1e-12))
    return embedding
