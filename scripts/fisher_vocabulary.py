"""Write the visual vocabulary of the Fisher vectors. Afterwards, change the encoder's version in features/image.py.

The vocabulary is fitted to images of the dead leaves model: overlapping shapes with power-law sizes, whose local
statistics are close to those of photographs.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from label_triage.features import image_descriptors

PCA_COMPONENT_COUNT = 24
MIXTURE_COMPONENT_COUNT = 16
IMAGE_COUNT = 150
IMAGE_SIDE_PIXELS = 192
MAX_DESCRIPTORS = 30_000


def generate_dead_leaves_image(rng: np.random.Generator) -> Image.Image:
    """Return random overlapping ellipses and rectangles, at one of three resolutions."""
    image = Image.new("RGB", (IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS), "grey")
    canvas = ImageDraw.Draw(image)
    min_radius = rng.uniform(3, 30)
    for _ in range(int(30_000 / min_radius**2) + 20):
        radii = min(min_radius / np.sqrt(rng.random()), IMAGE_SIDE_PIXELS / 2) * rng.uniform(0.4, 1.6, 2)
        centre = rng.uniform(0, IMAGE_SIDE_PIXELS, 2)
        colour = (rng.uniform(0, 255) + rng.normal(0, 25, 3)).clip(0, 255).astype(int)
        draw_shape = canvas.ellipse if rng.random() < 0.7 else canvas.rectangle
        draw_shape([*(centre - radii), *(centre + radii)], fill=tuple(colour))
    return image.resize((int(rng.choice([32, 64, IMAGE_SIDE_PIXELS])),) * 2)


def main() -> None:
    """Fit PCA and a diagonal Gaussian mixture to local descriptors, and write them to vocabulary.json."""
    rng = np.random.default_rng(0)
    descriptors = [image_descriptors.compute_descriptors(generate_dead_leaves_image(rng)) for _ in range(IMAGE_COUNT)]
    samples = rng.permutation(np.vstack(descriptors))[:MAX_DESCRIPTORS]
    axes = PCA(PCA_COMPONENT_COUNT, random_state=0).fit(samples).components_
    mixture = GaussianMixture(MIXTURE_COMPONENT_COUNT, covariance_type="diag", reg_covar=1e-3, random_state=0)
    mixture.fit(samples @ axes.T)
    arrays = {"axes": axes, "weights": mixture.weights_, "means": mixture.means_, "variances": mixture.covariances_}
    vocabulary = {name: array.astype(float).round(5).tolist() for name, array in arrays.items()}
    Path(image_descriptors.__file__).with_name("vocabulary.json").write_text(json.dumps(vocabulary) + "\n")


if __name__ == "__main__":
    main()
