"""BERT checkpoints in each published layout, with tiny random weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from label_triage.features.sentence import SentenceModel

HIDDEN_SIZE = 8
POSITION_COUNT = 16
VOCABULARY = {"[UNK]": 0, "red": 1, "fox": 2, "hen": 3}


def save_model(directory, prefix="", norm_names=("weight", "bias")):
    """Write a one-layer BERT checkpoint with `prefix` on its tensor names, and return its directory."""
    shapes = {"embeddings.word_embeddings.weight": (len(VOCABULARY), HIDDEN_SIZE)}
    shapes |= {"embeddings.position_embeddings.weight": (POSITION_COUNT, HIDDEN_SIZE)}
    shapes |= {"embeddings.token_type_embeddings.weight": (2, HIDDEN_SIZE)}
    projections = [f"attention.self.{role}" for role in ("query", "key", "value")]
    for layer in (*projections, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes |= {
            f"encoder.layer.0.{layer}.weight": (HIDDEN_SIZE, HIDDEN_SIZE),
            f"encoder.layer.0.{layer}.bias": (HIDDEN_SIZE,),
        }
    for layer in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{layer}.LayerNorm.{name}": (HIDDEN_SIZE,) for name in norm_names}
    rng = np.random.default_rng(0)
    weights = {prefix + name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    config = {"model_type": "bert", "hidden_size": HIDDEN_SIZE, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"layer_norm_eps": 1e-12, "max_position_embeddings": POSITION_COUNT}
    model = {"type": "WordPiece", "vocab": VOCABULARY, "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}}
    directory.mkdir()
    save_file(weights, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "tokenizer.json").write_text(
        json.dumps(tokenizer | {"model": model | {"max_input_chars_per_word": 99}})
    )
    return str(directory)


@pytest.mark.parametrize(
    ("prefix", "norm_names"), [("bert.", ("gamma", "beta")), ("bert.", ("weight", "bias")), ("", ("gamma", "beta"))]
)
def test_tensor_names_do_not_change_the_embedding(tmp_path, prefix, norm_names):
    base = SentenceModel(save_model(tmp_path / "base"))
    renamed = SentenceModel(save_model(tmp_path / "renamed", prefix, norm_names))
    assert renamed.encode(["red fox"]) == base.encode(["red fox"]) != base.encode(["red hen"])


def test_passage_is_truncated_to_max_position_embeddings(tmp_path):
    model = SentenceModel(save_model(tmp_path / "model"))
    assert model.encode(["fox " * POSITION_COUNT + "hen"]) == model.encode(["fox " * POSITION_COUNT])
