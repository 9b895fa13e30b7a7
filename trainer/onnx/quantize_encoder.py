"""This module quantizes the encoder's weight matrix products to 8-bit integers, with fixed scales.

OpenVINO folds fixed scales into the layer before, so they are faster than a scale for each row. A
few channels have much larger activations than the rest, so part of each channel's range is first
moved into the weights (SmoothQuant, Xiao et al., arXiv 2211.10438).
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from trainer.onnx import runtime
from trainer.onnx.quantize import matrix_of, rounded

Weights = dict[str, np.ndarray]

_LEAST_ROWS = 16  # for each photo. With fewer, a product is cheap and its range is poorly known.
_TINY = 1e-12


def quantize_encoder(
    model: onnx.ModelProto, weights: Weights, photos: Iterable[np.ndarray]
) -> None:
    """Quantize `model` and `weights` in place, measuring activation ranges on `photos`."""
    readers = defaultdict(list)  # the products that read each activation
    for node in model.graph.node:
        if matrix_of(node, weights):
            readers[node.input[0]].append(node)
    ranges = _ranges(model, weights, list(readers), photos)
    steps = {
        readers[name][0].output[0]: _in_int8(readers[name], low, high, weights)
        for name, (low, high) in ranges.items()
    }
    # ONNX Runtime would fuse a product and its Add into a float32 Gemm. A Sum keeps it in integers.
    products = {product.output[0] for name in ranges for product in readers[name]}
    for node in model.graph.node:
        if node.op_type == "Add" and products.intersection(node.input):
            node.op_type = "Sum"
    for place in reversed(range(len(model.graph.node))):
        for step in reversed(steps.get(model.graph.node[place].output[0], [])):
            model.graph.node.insert(place, step)


def _ranges(
    model: onnx.ModelProto, weights: Weights, names: Sequence[str], photos: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the minimum and maximum [2, channels] of each named activation over the photos."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = runtime.session(probe.SerializeToString())
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    feed = {each.name: weights.get(each.name) for each in session.get_inputs()}
    for photo in photos if names else ():
        activations = session.run(names, feed | {"pixels": photo[None]})
        for name, values in zip(names, activations, strict=True):
            if len(rows := values.reshape(-1, values.shape[-1])) >= _LEAST_ROWS:
                seen[name] += [rows.min(0), rows.max(0)]
    return {name: np.stack([np.min(each, 0), np.max(each, 0)]) for name, each in seen.items()}


def _in_int8(
    products: Sequence[NodeProto], low: np.ndarray, high: np.ndarray, weights: Weights
) -> list[NodeProto]:
    """Rewire the matmuls that share one input to use int8, and return the nodes to insert."""
    x, steps = products[0].input[0], list[NodeProto]()

    def step(op: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        output = f"{x}/int8/{len(steps)}"
        names = [
            each if isinstance(each, str) else f"{output}/{n}" for n, each in enumerate(inputs)
        ]
        weights.update({n: a for n, a in zip(names, inputs, strict=True) if not isinstance(a, str)})
        steps.append(helper.make_node(op, names, [output], output, **attributes))
        return output

    # Give each channel at least the median range, since other photos may activate it more.
    extent = np.maximum(-low, high)
    extent = np.maximum(extent, max(np.median(extent), _TINY))
    influence = np.linalg.norm(np.hstack([weights[each.input[1]] for each in products]), axis=1)
    units = np.sqrt(extent / np.maximum(influence, _TINY))
    least, most = min((low / units).min(), 0), max((high / units).max(), _TINY)
    units = (units * (most - least) / 255).astype(np.float32)  # the size of one int8 step
    levels = np.array(1, np.float32), np.array(round(255 * -least / (most - least)), np.uint8)
    rows = step(
        "DequantizeLinear", step("QuantizeLinear", step("Mul", x, 1 / units), *levels), *levels
    )
    for product in products:
        integers, scales = rounded(weights[product.input[1]] * units[:, None])
        zeros = np.zeros(len(scales), np.int8)
        product.input[:2] = rows, step("DequantizeLinear", integers, scales, zeros, axis=1)
    return steps
