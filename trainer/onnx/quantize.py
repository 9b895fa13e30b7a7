"""Products with a weight matrix in 8-bit integers.

Each block of a column has its own scale, and ONNX Runtime scales the inputs block by block too. A
transformer's few huge activations would ruin one scale for a whole tensor, which would also make a
caption depend on the rest of its batch.

ONNX Runtime's own quantizers do less well. `quantize_dynamic` has that one scale: on a product of
576 by 1,536 with one outlier, the other rows' error was 100%, and here it is 0.9%.
`MatMulNBitsQuantizer` has this kernel and this error, but leaves every Gemm in float32.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from trainer.onnx.graphs import nodes

_DOMAIN = "com.microsoft"
_BLOCK = 128
_IN_INT8 = 4  # the operator's "accuracy level"
_ZERO = 128


def quantize(model: onnx.ModelProto, weights: dict[str, np.ndarray]) -> None:
    """Changes both. Convolutions, look-ups and products of two activations stay in float32."""
    for node in nodes(model.graph):
        if node.op_type == "Transpose" and node.input[0] in weights:  # as of tied embeddings
            order = helper.get_node_attr_value(node, "perm")
            weights[f"{node.output[0]}/folded"] = weights[node.input[0]].transpose(order)
    for node in nodes(model.graph):
        is_plain = not any(each.name.startswith("trans") and each.i for each in node.attribute)
        if node.op_type in ("MatMul", "Gemm") and is_plain:
            name = next((n for n in (node.input[1], f"{node.input[1]}/folded") if n in weights), "")
            if name and weights[name].ndim == 2 and weights[name].dtype == np.float32:
                _quantize_product(node, name, weights)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _quantize_product(node: NodeProto, name: str, weights: dict[str, np.ndarray]) -> None:
    inputs, outputs = weights[name].shape
    if f"{name}/int8" not in weights:
        padded = np.pad(weights[name].T, [(0, 0), (0, -inputs % _BLOCK)])
        blocks = padded.reshape(outputs, -1, _BLOCK)
        scales = np.maximum(np.abs(blocks).max(2, keepdims=True), 1e-12) / 127
        weights[f"{name}/int8"] = (np.rint(blocks / scales) + _ZERO).astype(np.uint8)
        weights[f"{name}/scales"] = scales.ravel().astype(np.float32)
    sizes: dict[str, Any] = {
        "K": inputs,
        "N": outputs,
        "bits": 8,
        "block_size": _BLOCK,
        "accuracy_level": _IN_INT8,
    }
    operands = [node.input[0], f"{name}/int8", f"{name}/scales"]
    operands += ["", "", node.input[2]] if len(node.input) > 2 else []  # a Gemm's bias
    node.CopyFrom(
        helper.make_node("MatMulNBits", operands, node.output, node.name, domain=_DOMAIN, **sizes)
    )
