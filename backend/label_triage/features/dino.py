"""Image embeddings from DINOv2 (Oquab et al. 2023)."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from label_triage.features.encoder import Matrix, ModelUnavailableError, pack_vector
from label_triage.features.hub import create_session, load_weights, resolve_model_file

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
GRID_SIZE = 16  # patches per side; small images are upscaled, because the model needs its training resolution


class DinoModel:
    """A Dinov2Model checkpoint in the format of the transformers library, run with ONNX Runtime."""

    def __init__(self, name: str) -> None:
        try:
            config = json.loads(resolve_model_file(name, ["config.json"]).read_bytes())
            weights = load_weights(resolve_model_file(name, ["model.safetensors"]), "dinov2")
            self._session = create_session(_build_graph(config, weights))
        except Exception as error:  # each library raises its own exception type for a corrupt file
            raise ModelUnavailableError(
                f"Images are encoded without DINOv2, because the model {name} could not be loaded ({error}). "
                "Set LABEL_TRIAGE_IMAGE_MODEL to a directory with config.json and model.safetensors, or to none."
            ) from error
        self._patch_size: int = config["patch_size"]
        projection = weights["embeddings.patch_embeddings.projection.weight"]
        self._projection = projection.reshape(len(projection), -1).T
        self._bias = weights["embeddings.patch_embeddings.projection.bias"]
        self._cls_token = weights["embeddings.cls_token"][0] + weights["embeddings.position_embeddings"][0, :1]
        self._position_embeddings = _interpolate_positions(weights["embeddings.position_embeddings"][0, 1:])

    def encode(self, image: Image) -> bytes:
        """Return the packed CLS token and mean patch token. `image` is resized to a square, so nothing is cropped."""
        square = image.resize((GRID_SIZE * self._patch_size,) * 2)
        pixels = (np.asarray(square, np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        patches = pixels.reshape(GRID_SIZE, self._patch_size, GRID_SIZE, self._patch_size, 3).transpose(0, 2, 4, 1, 3)
        tokens = patches.reshape(GRID_SIZE**2, -1) @ self._projection + self._bias + self._position_embeddings
        hidden_states = self._session.run(None, {"tokens": np.vstack([self._cls_token, tokens])[None]})[0][0]
        pooled = hidden_states[0], hidden_states[1:].mean(axis=0)
        return pack_vector(np.concatenate([vector / np.linalg.norm(vector) for vector in pooled]))


def _interpolate_positions(embeddings: Matrix) -> Matrix:
    """Resample position embeddings to GRID_SIZE², as in training: Keys' bicubic with a = -0.75, no antialiasing."""
    source_size = round(len(embeddings) ** 0.5)
    centres = (np.arange(GRID_SIZE)[:, None] + 0.5) * source_size / GRID_SIZE - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t = np.abs(centres - taps)
    kernel = np.where(t <= 1, (1.25 * t - 2.25) * t**2 + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    axis_weights = np.zeros((GRID_SIZE, source_size), np.float32)
    np.add.at(axis_weights, (np.arange(GRID_SIZE)[:, None], taps.clip(0, source_size - 1)), kernel)
    return np.asarray(np.kron(axis_weights, axis_weights) @ embeddings, np.float32)


def _build_graph(config: dict[str, Any], weights: dict[str, Any]) -> bytes:
    from label_triage.features.onnx_graph import GraphBuilder

    graph = GraphBuilder(weights, config["num_attention_heads"], config["layer_norm_eps"])
    x = "tokens"
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        normalised = graph.add_layer_norm(x, f"{layer}.norm1")
        residual = graph.add_attention(normalised, f"{layer}.attention.attention", f"{layer}.attention.output.dense")
        x = graph.add_node("Add", x, graph.add_node("Mul", residual, weights[f"{layer}.layer_scale1.lambda1"]))
        normalised = graph.add_layer_norm(x, f"{layer}.norm2")
        residual = graph.add_feed_forward(normalised, f"{layer}.mlp.fc1", f"{layer}.mlp.fc2")
        x = graph.add_node("Add", x, graph.add_node("Mul", residual, weights[f"{layer}.layer_scale2.lambda1"]))
    return graph.serialize_model(graph.add_layer_norm(x, "layernorm"), config["hidden_size"])
