"""Image features that need no pretrained model: a grid of gradient histograms and colours, and Fisher vectors.

The paper represents photos by Fisher vectors of local gradient descriptors (Perronnin et al. 2010), with a visual
vocabulary fitted to its dataset. Here all projects share one fixed vocabulary, so that each image is encoded once.
"""

import json
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from label_triage.features.encoder import Matrix, pack_vector

if TYPE_CHECKING:
    from PIL.Image import Image

ORIENTATION_COUNT = 8
CELL_SIDE_PIXELS = 4
LAYOUT_SIDE_PIXELS = 28  # the image size for the spatial layout
DESCRIPTOR_SIDES_PIXELS = (48, 96)  # the image sizes at which local descriptors are extracted
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


def _compute_cells(image: Image, side_pixels: int) -> tuple[Matrix, Matrix]:
    """Return each cell's gradient histogram and mean colour, of shapes (n, n, ORIENTATION_COUNT) and (n, n, 3)."""
    pixels = np.asarray(image.resize((side_pixels, side_pixels)), np.float32) / 255
    gradient_y, gradient_x = np.asarray(np.gradient(pixels @ LUMA_WEIGHTS))
    angles = np.arange(ORIENTATION_COUNT, dtype=np.float32) * (2 * np.pi / ORIENTATION_COUNT)
    projections = gradient_x[..., None] * np.cos(angles) + gradient_y[..., None] * np.sin(angles)
    # Soft binning: 0.7 ≈ cos 45°, so a gradient contributes to its two nearest orientations.
    histograms = np.maximum(projections - 0.7 * np.hypot(gradient_y, gradient_x)[..., None], 0)
    grid_size = side_pixels // CELL_SIDE_PIXELS
    cells = np.concatenate([histograms, pixels], axis=2).reshape(grid_size, CELL_SIDE_PIXELS, -1).mean(axis=1)
    cells = cells.reshape(grid_size, grid_size, CELL_SIDE_PIXELS, -1).mean(axis=2)
    return cells[..., :ORIENTATION_COUNT], cells[..., ORIENTATION_COUNT:]


def encode_spatial_layout(image: Image) -> bytes:
    """Return the packed grid of histograms and colours. It keeps positions, which matter in small or aligned images."""
    histograms, colours = _compute_cells(image, LAYOUT_SIDE_PIXELS)
    norms = histograms.sum(axis=2, keepdims=True) + 3 * histograms.mean() * ORIENTATION_COUNT + 1e-6
    return pack_vector(np.concatenate([np.sqrt(histograms / norms).ravel(), (colours.ravel() - 0.5) / 2]))


def compute_descriptors(image: Image) -> Matrix:
    """Return one row per window of 3 by 3 cells: its histograms normalised as in RootSIFT, contrast and colour."""
    descriptors = []
    for side_pixels in DESCRIPTOR_SIDES_PIXELS:
        histograms, colours = _compute_cells(image, side_pixels)
        windows = sliding_window_view(histograms, (3, 3), axis=(0, 1)).reshape(-1, 9 * ORIENTATION_COUNT)
        contrast = windows.sum(axis=1, keepdims=True)
        descriptors.append(
            np.hstack([np.sqrt(windows / (contrast + 0.01)), np.sqrt(contrast), colours[1:-1, 1:-1].reshape(-1, 3)])
        )
    return np.vstack(descriptors)


@cache
def _load_vocabulary() -> dict[str, Matrix]:
    """Return the PCA axes and the diagonal Gaussian mixture that scripts/fisher_vocabulary.py wrote."""
    stored = json.loads((files(__package__) / "vocabulary.json").read_bytes())
    return {name: np.array(values, np.float32) for name, values in stored.items()}


def encode_fisher_vector(image: Image) -> bytes:
    """Return the packed, power-normalised gradient of the descriptors' log-likelihood.

    The gradient is with respect to the mean and the standard deviation of each mixture component.
    """
    vocabulary = _load_vocabulary()
    weights, means, variances = vocabulary["weights"], vocabulary["means"], vocabulary["variances"]
    x = compute_descriptors(image) @ vocabulary["axes"].T
    logits = x @ (means / variances).T - x**2 @ (0.5 / variances).T
    logits += np.log(weights) - 0.5 * (means**2 / variances + np.log(variances)).sum(axis=1)
    posteriors = np.exp(logits - logits.max(axis=1, keepdims=True))
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    counts, first_moments, second_moments = posteriors.sum(axis=0)[:, None], posteriors.T @ x, posteriors.T @ x**2
    mean_gradient = (first_moments - counts * means) / np.sqrt(variances)
    std_gradient = ((second_moments - 2 * means * first_moments + counts * means**2) / variances - counts) / np.sqrt(2)
    gradient = (np.hstack([mean_gradient, std_gradient]) / np.sqrt(weights)[:, None]).ravel()
    return pack_vector(np.sign(gradient) * np.sqrt(np.abs(gradient)))
