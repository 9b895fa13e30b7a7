"""This module runs a photo encoder on the CPU with OpenVINO, about twice as fast as TensorFlow.

This module does not import TensorFlow. Import `openvino` from here, so that it sends no telemetry.
"""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from trainer import without_module
from trainer.hardware import machine

# Importing OpenVINO's model converter sends a usage event. OpenVINO works without the converter.
with without_module("openvino.tools.ovc"):
    import openvino


class CompiledEncoder:
    """A thread-safe photo encoder, compiled by OpenVINO to run on one photo at a time."""

    def __init__(self, model: openvino.Model, precision: str) -> None:
        """Compile the model. It falls back to float32 if this CPU lacks bfloat16."""
        self.precision = precision if machine.has_fast_bfloat16() else "float32"
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.precision == "bfloat16" else "f32",
            "INFERENCE_NUM_THREADS": machine.cores(),
            "NUM_STREAMS": min(machine.cores(), machine.MOST_STREAMS),
            "ENABLE_CPU_PINNING": False,  # or processes would all pin themselves to the first cores
        }
        self._compiled = openvino.Core().compile_model(model, "CPU", settings)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        requests = [self._compiled.create_infer_request() for _ in pixels]
        for request, photo in zip(requests, pixels, strict=True):
            request.start_async([photo[None]])
        for request in requests:
            request.wait()
        return [
            np.concatenate([request.get_output_tensor(place).data for request in requests])
            for place in range(len(self._compiled.outputs))
        ]


def read_frozen(
    graph: bytes, weights: Mapping[str, np.ndarray], outputs: Collection[str]
) -> openvino.Model:
    """Build an OpenVINO model from the serialized GraphDef and weights that `freeze` returns."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.pb")
        path.write_bytes(graph)
        model = openvino.Core().read_model(path)
    inputs = []
    for parameter in model.get_parameters():
        if (array := weights.get(parameter.output(0).get_any_name())) is None:
            inputs.append(parameter)
        else:
            parameter.output(0).replace(_constant(array).output(0))
    model = openvino.Model([model.output(name).get_node() for name in outputs], inputs)
    model.reshape([1, *list(inputs[0].partial_shape)[1:]])
    return model


def _constant(array: np.ndarray) -> openvino.op.Constant:
    """Wrap an array without copying it. OpenVINO never writes to it, but wants it writable."""
    view = SimpleNamespace(owner=array, __array_interface__=array.__array_interface__)
    view.__array_interface__["data"] = array.ctypes.data, False
    return openvino.op.Constant(np.asarray(view), shared_memory=array.ndim > 0)
