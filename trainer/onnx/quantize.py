"""This module quantizes the weight matrix products of the beam search graph to 8-bit integers.

Each column of a matrix has its own scale, and so has each row of its input. A transformer's few
huge activations would ruin one scale for a whole tensor, which would also make a caption depend on
the rest of its batch.

ONNX Runtime's own quantizers do less well. `quantize_dynamic` has that one scale, and
`MatMulNBitsQuantizer` has a kernel that is slow on the hundreds of rows of a prompt.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from trainer.onnx.graphs import graphs_in, nodes

_DOMAIN = "com.microsoft"
_LARGEST_WEIGHT = 64  # without VNNI, a CPU sums pairs of products in 16 bits, which could overflow
_CONSTANTS = {
    "last": np.array([-1], np.int64),
    "largest": np.float32(127),
    "least": np.float32(1e-12),
    "one": np.float32(1),
    "zero": np.uint8(128),
}


def quantize(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> None:
    for node in nodes(model.graph):
        if node.op_type == "Transpose" and node.input[0] in weights:  # as with tied embeddings
            order = helper.get_node_attr_value(node, "perm")
            weights[f"{node.output[0]}/folded"] = weights[node.input[0]].transpose(order)
    for graph in graphs_in(model.graph):
        for place in reversed(range(len(graph.node))):
            if name := matrix_of(graph.node[place], weights):
                for step in reversed(_in_int8(graph.node.pop(place), name, weights)):
                    graph.node.insert(place, step)
    for name, value in _CONSTANTS.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"int8/{name}"))
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def rounded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(matrix).max(0), 1e-12) / _LARGEST_WEIGHT
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


def matrix_of(node: NodeProto, weights: dict[str, np.ndarray]) -> str | None:
    is_plain = not any(each.name.startswith("trans") and each.i for each in node.attribute)
    if node.op_type in ("MatMul", "Gemm") and is_plain:
        for name in (node.input[1], f"{node.input[1]}/folded"):
            if name in weights and weights[name].ndim == 2 and weights[name].dtype == np.float32:
                return name
    return None


def _in_int8(product: NodeProto, name: str, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    if f"{name}/int8" not in weights:
        weights[f"{name}/int8"], weights[f"{name}/scales"] = rounded(weights[name])
    steps: list[NodeProto] = []

    def step(op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{product.output[0]}/{len(steps)}"
        steps.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    x, _, *bias = product.input  # only a Gemm has a bias
    largest = step("Max", step("ReduceMax", step("Abs", x), "int8/last"), "int8/least")
    scale = step("Div", largest, "int8/largest")  # [rows, 1]
    rows = step("QuantizeLinear", step("Div", x, scale), "int8/one", "int8/zero")
    operands = rows, f"{name}/int8", "int8/one", f"{name}/scales", "int8/zero"
    result = step("Mul", step("MatMulIntegerToFloat", *operands, domain=_DOMAIN), scale)
    if bias:
        step("Add", result, *bias)
    steps[-1].output[0] = product.output[0]
    return steps
