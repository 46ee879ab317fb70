"""Image decoding, and the image encoders."""

import io
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from label_triage.errors import TriageError
from label_triage.features.dino import DinoModel
from label_triage.features.encoder import Encoder, compute_pca_projection, compute_unit_differences
from label_triage.features.environment import FeatureEnvironment
from label_triage.features.hub import LazyModel
from label_triage.features.image_descriptors import encode_fisher_vector, encode_spatial_layout

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
MAX_SIDE_PIXELS = 448  # no encoder uses a higher resolution
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "ICO", "PPM")  # none is decoded by a subprocess
DESCRIPTOR_COMPONENT_COUNT = 128  # principal components kept of the Fisher vectors, and of the spatial layout
DINO_COMPONENT_COUNT = 384  # principal components kept of the DINOv2 embeddings


def decode_image(source: Any, max_side: int = MAX_SIDE_PIXELS) -> Image:
    """Return `source`, file bytes or a Pillow image, in RGB, EXIF-rotated and downscaled to `max_side` pixels."""
    from PIL import Image, ImageOps

    try:
        image: Image.Image = Image.open(io.BytesIO(source), formats=FORMATS) if isinstance(source, bytes) else source
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft("RGB", (max_side, max_side))
        image = ImageOps.exif_transpose(image)
        if image.mode[0] in "IF":  # more than 8 bits per pixel, which `convert` would clip to white
            pixels = np.nan_to_num(np.asarray(image, np.float32))
            scale = 255 / max(float(np.ptp(pixels)), 1e-9)
            image = Image.fromarray(((pixels - pixels.min()) * scale).astype(np.uint8))
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.thumbnail((max_side, max_side))
    except Image.DecompressionBombError:
        raise TriageError(f"The image exceeds the limit of {MAX_PIXELS:,} pixels.") from None
    except OSError, ValueError, SyntaxError:
        raise TriageError(f"The file is corrupt, or is not an image in one of {', '.join(FORMATS)}.") from None
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return image


def build_encoders(environment: FeatureEnvironment) -> list[Encoder]:
    """Return the DINOv2 encoder, unless `environment.image_model` is `none`, and the two descriptor encoders."""
    stack_descriptors = partial(compute_pca_projection, component_count=DESCRIPTOR_COMPONENT_COUNT)
    descriptor_encoders = [
        Encoder("fisher", "1", encode_fisher_vector, stack_descriptors, weight=0.2),
        Encoder("layout", "1", encode_spatial_layout, stack_descriptors, weight=0.3),
    ]
    if environment.image_model.lower() == "none":
        return descriptor_encoders
    model = LazyModel(lambda: DinoModel(environment.image_model))
    dino_encoder = Encoder(
        "dinov2",
        f"1 {environment.image_model}",
        lambda image: model.get().encode(image),
        partial(compute_pca_projection, component_count=DINO_COMPONENT_COUNT),
        compare=compute_unit_differences,
    )
    return [dino_encoder, *descriptor_encoders]
