"""Sentence embeddings from any model with an ONNX file, or from a BERT checkpoint."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from label_triage.features.encoder import Matrix, ModelUnavailableError, pack_vector
from label_triage.features.hub import create_session, load_weights, resolve_model_file

QUANTISED_ONNX_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx")
FLOAT_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
CHECKPOINT_FILE = "model.safetensors"
MAX_TOKENS = 512

Network = Callable[[NDArray[np.int64]], Matrix]
"""Maps token ids, of shape (1, tokens), to the last hidden state."""


class SentenceModel:
    """Embeds a text by mean pooling of a transformer's last hidden state."""

    def __init__(self, name: str) -> None:
        from tokenizers import Tokenizer, Truncation

        try:
            tokenizer = Tokenizer.from_file(str(resolve_model_file(name, ["tokenizer.json"])))
            config = json.loads(resolve_model_file(name, ["config.json"]).read_bytes())
            max_tokens = min(MAX_TOKENS, config.get("max_position_embeddings", MAX_TOKENS))
            tokenizer.padding, tokenizer.truncation = None, Truncation(max_tokens)
            self._tokenizer = tokenizer.compile()
            checkpoint_files = [CHECKPOINT_FILE] if config.get("model_type") == "bert" else []
            # A graph built from a checkpoint is quantised, and so is twice as fast as a float ONNX file.
            path = resolve_model_file(name, [*QUANTISED_ONNX_FILES, *checkpoint_files, *FLOAT_ONNX_FILES])
            self._network = (
                _load_bert_network(path, config) if path.name == CHECKPOINT_FILE else _load_onnx_network(path)
            )
        except Exception as error:  # these libraries raise plain Exception for a corrupt file
            raise ModelUnavailableError(
                f"Text is encoded with n-grams only, because the model {name} could not be loaded ({error}). "
                "Set LABEL_TRIAGE_TEXT_MODEL to a directory with the model's files, or to none."
            ) from error
        self._prefix = "query: " if "e5-" in Path(name).name else ""  # the E5 models were trained with this prefix

    def encode(self, passages: list[str]) -> bytes:
        """Return the packed mean embedding of `passages`."""
        # Batch size 1: dynamic quantisation scales by the whole batch, so other passages would change the result.
        token_ids = [np.array([self._tokenizer.encode(self._prefix + passage).ids], np.int64) for passage in passages]
        return pack_vector(np.mean([np.atleast_2d(self._network(ids)[0]).mean(axis=0) for ids in token_ids], axis=0))


def _load_onnx_network(path: Path) -> Network:
    session = create_session(path)
    input_names = [model_input.name for model_input in session.get_inputs()]

    def run_network(ids: NDArray[np.int64]) -> Matrix:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        hidden_states: Matrix = session.run(None, {name: inputs[name] for name in input_names})[0]
        return hidden_states

    return run_network


def _load_bert_network(path: Path, config: dict[str, Any]) -> Network:
    from label_triage.features.onnx_graph import GraphBuilder

    weights = load_weights(path, "bert")
    graph = GraphBuilder(weights, config["num_attention_heads"], config["layer_norm_eps"])
    x = graph.add_layer_norm("tokens", "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        residual = graph.add_attention(x, f"{layer}.attention.self", f"{layer}.attention.output.dense")
        x = graph.add_layer_norm(graph.add_node("Add", x, residual), f"{layer}.attention.output.LayerNorm")
        residual = graph.add_feed_forward(x, f"{layer}.intermediate.dense", f"{layer}.output.dense")
        x = graph.add_layer_norm(graph.add_node("Add", x, residual), f"{layer}.output.LayerNorm")
    session = create_session(graph.serialize_model(x, config["hidden_size"]))
    word_embeddings = weights["embeddings.word_embeddings.weight"]
    position_embeddings = (
        weights["embeddings.position_embeddings.weight"] + weights["embeddings.token_type_embeddings.weight"][0]
    )
    return lambda ids: session.run(None, {"tokens": word_embeddings[ids] + position_embeddings[: ids.shape[1]]})[0]
