"""Builds the ONNX graph of a transformer from its checkpoint, so that inference does not need PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

CONTRIB_DOMAIN = "com.microsoft"  # the domain of ONNX Runtime's fused operators
MAX_QUANTISED_WEIGHT = 63  # 7 bits; with 8, sums overflow on processors without VNNI


class GraphBuilder:
    """Builds a graph from the input "tokens" to one output, both of shape (1, tokens, hidden_size).

    Each `add_` method returns the name of its output tensor. `x` is the name of the input tensor, and a `layer` is the
    prefix of that layer's keys in `weights`.
    """

    def __init__(self, weights: Mapping[str, NDArray[Any]], head_count: int, epsilon: float) -> None:
        self._weights = weights
        self._head_count = head_count
        self._epsilon = epsilon
        self._nodes: list[Any] = []
        self._initializers: list[Any] = []

    def add_node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add one operator. Each of `inputs` is a tensor name or a constant array."""
        output = f"node{len(self._nodes)}"
        input_names = [value if isinstance(value, str) else self._add_initializer(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, input_names, [output], **attributes))
        return output

    def _add_initializer(self, array: NDArray[Any]) -> str:
        self._initializers.append(numpy_helper.from_array(array, f"constant{len(self._initializers)}"))
        return str(self._initializers[-1].name)

    def add_linear(self, x: str, layer: str) -> str:
        """Add a dense layer, with its weights quantised to int8 per output channel."""
        weight, bias = self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]
        scale = np.maximum(np.abs(weight).max(axis=1), 1e-12) / MAX_QUANTISED_WEIGHT
        quantised = np.round(weight.T / scale).astype(np.int8)
        return self.add_node("DynamicQuantizeMatMul", x, quantised, scale, "", bias, domain=CONTRIB_DOMAIN)

    def add_layer_norm(self, x: str, layer: str) -> str:
        """Add layer normalisation."""
        scale, bias = self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"]
        return self.add_node("LayerNormalization", x, scale, bias, epsilon=self._epsilon)

    def add_attention(self, x: str, layer: str, output_layer: str) -> str:
        """Add multi-head self-attention and its output projection."""
        projections = [self.add_linear(x, f"{layer}.{role}") for role in ("query", "key", "value")]
        context = self.add_node("MultiHeadAttention", *projections, domain=CONTRIB_DOMAIN, num_heads=self._head_count)
        return self.add_linear(context, output_layer)

    def add_feed_forward(self, x: str, first_layer: str, second_layer: str) -> str:
        """Add two dense layers with a GELU between them."""
        activations = self.add_node("Gelu", self.add_linear(x, first_layer), domain=CONTRIB_DOMAIN)
        return self.add_linear(activations, second_layer)

    def serialize_model(self, output: str, hidden_size: int) -> bytes:
        """Return the ONNX model whose output is the tensor `output`."""
        input_info, output_info = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "n", hidden_size]) for name in ("tokens", output)
        )
        graph = helper.make_graph(self._nodes, "transformer", [input_info], [output_info], self._initializers)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())
