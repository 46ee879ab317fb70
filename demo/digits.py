"""scikit-learn's handwritten digits, a share of them degraded, with the votes of simulated annotators.

The images are from E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits" (UCI, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from label_triage.replay.loaders import Dataset, load_dataset_from_frames

DEGRADED_SHARE = 0.2
VOTES_PER_TASK = 9
IMAGE_SIZE = 96  # pixels
CLEAR_ERROR_RATE, DEGRADED_ERROR_RATE = 0.01, 0.5  # of a simulated annotator
CONFUSED_DIGITS = (6, 7, 3, 8, 9, 6, 5, 1, 3, 4)  # the most frequent wrong label of each digit


def build_digits_dataset(directory: Path, count: int, seed: int = 0) -> Dataset:
    """Return a dataset of `count` digits, whose images are written under `directory`."""
    random, source = np.random.default_rng(seed), load_digits()
    (directory / "images").mkdir(parents=True, exist_ok=True)
    items, votes = [], []
    for item, row in enumerate(random.permutation(len(source.target))[:count]):
        pixels, digit, is_degraded = source.images[row] / 16, int(source.target[row]), random.random() < DEGRADED_SHARE
        if is_degraded:
            pixels = gaussian_filter(pixels, 0.8) * 0.7 + random.normal(0.15, 0.18, pixels.shape)
        image = Image.fromarray((255 * (1 - pixels.clip(0, 1))).astype(np.uint8))
        image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC).save(directory / f"images/{item}.png")
        items.append((item, f"{item}.png", digit))
        for _ in range(VOTES_PER_TASK):
            wrong_label = CONFUSED_DIGITS[digit] if random.random() < 0.6 else random.integers(10)
            is_wrong = random.random() < (DEGRADED_ERROR_RATE if is_degraded else CLEAR_ERROR_RATE)
            votes.append((item, wrong_label if is_wrong else digit))
    frames = pd.DataFrame(items, columns=["item", "image", "gold"]), pd.DataFrame(votes, columns=["item", "label"])
    return load_dataset_from_frames(*frames, directory)
