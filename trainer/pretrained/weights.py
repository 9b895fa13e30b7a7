"""This module loads frozen weights, either immediately or when an exported SavedModel is loaded.

A layer declares the published weights that it needs, and how to turn them into what it computes
with. It gets back functions that give those tensors inside any graph.
"""

import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open

from captions.errors import InputError
from trainer.encoders.layers import Layers, Prepare, Shapes
from trainer.encoders.network import trace_weight_requests
from trainer.hardware.freeze import PORTABLE_BRANCH
from trainer.pretrained.shared import shared

Weight = Callable[[], tf.Tensor]
Header = Mapping[str, Mapping[str, Any]]  # of a safetensors file

_DTYPES = {"BF16": tf.bfloat16, "F16": tf.float16, "F32": tf.float32}
_LAYER = re.compile(r"layers\.\d+")


class FrozenWeights(Protocol):
    variables: list[tf.Variable]

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]: ...

    def declare_kernel(self, shapes: Shapes, prepare: Prepare) -> Weight:
        """Declare a weight matrix that is only ever multiplied by this class's `product` method."""
        return self.declare(shapes, prepare)[0]

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, kernel)


class LoadedWeights(FrozenWeights):
    def __init__(self, path: Path, dtype: str) -> None:
        self.variables: list[tf.Variable] = []
        self._path, self._dtype = path, dtype
        self._loaded: dict[tuple[str, ...], list[Weight]] = {}

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]:
        if tuple(shapes) not in self._loaded:
            self._loaded[tuple(shapes)] = self._load(shapes, prepare)
        return self._loaded[tuple(shapes)]

    def _load(self, shapes: Shapes, prepare: Prepare) -> list[Weight]:
        try:
            with safe_open(self._path, "np") as file:
                arrays = [file.get_tensor(name).astype("float32") for name in shapes]
            for (name, shape), array in zip(shapes.items(), arrays, strict=True):
                if array.shape != shape:
                    raise ValueError(f"{name} has shape {array.shape}, not {shape}")
        except (OSError, SafetensorError, ValueError) as error:
            raise InputError(
                f"{self._path} does not hold the weights that its config describes: {error}. "
                "Download the model's files again."
            ) from error
        made = [tf.Variable(tf.cast(v, self._dtype), trainable=False) for v in prepare(*arrays)]
        self.variables += made
        return [partial(tf.convert_to_tensor, variable) for variable in made]


class DeferredWeights(tf.saved_model.experimental.TrackableResource):
    """Frozen weights that are saved as empty variables, and filled from asset files on loading.

    The frozen weights have files of their own, so that all versions of a model can share them.
    """

    def __init__(self, files: Mapping[str, Header]) -> None:
        super().__init__()
        self._is_packed = tf.Variable(0.0, trainable=False)
        self.variables = [self._is_packed]
        # Saving copies each asset. These are empty, and export puts the real ones in their place.
        self._stand_ins = tempfile.TemporaryDirectory()
        paths = [Path(self._stand_ins.name, name) for name in files]
        for path in paths:
            path.touch()
        self.assets = [tf.saved_model.Asset(path) for path in paths]
        self._headers = list(files.values())
        self._declared: list[tuple[list[str], Prepare, list[tf.Variable]]] = []
        self._kernels: list[tf.Variable] = []

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]:
        return [partial(_with_shape, *pair) for pair in self._variables_for(shapes, prepare)]

    def declare_kernel(self, shapes: Shapes, prepare: Prepare) -> Weight:
        [(variable, shape)] = self._variables_for(shapes, prepare)
        self._kernels.append(variable)
        return partial(_with_shape, variable, [None, shape[1]])

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Multiply `x` by the kernel in float32, or in bfloat16 after `pack` has been called."""

        def in_bfloat16() -> tf.Tensor:
            unpacked = tf.reshape(tf.bitcast(kernel, tf.bfloat16), [-1, kernel.shape[1]])
            return tf.cast(tf.matmul(tf.cast(x, tf.bfloat16), unpacked), tf.float32)

        # Use a flag, not the kernel's shape: TensorFlow's optimizer assumes that the shape fits
        # `x`.
        is_whole = self._is_packed.value() == 0
        return tf.cond(is_whole, lambda: tf.matmul(x, kernel), in_bfloat16, name=PORTABLE_BRANCH)

    def pack(self) -> None:
        """Round the kernels to bfloat16. Call this once after loading, if the CPU has bfloat16.

        A variable cannot change its type, so each float32 then holds two of the rounded numbers.
        """
        packed = shared(_packed)
        self._is_packed.assign(1.0, read_value=False)
        for variable in self._kernels:
            variable.assign(packed(variable.value()), read_value=False)

    def _variables_for(
        self, shapes: Shapes, prepare: Prepare
    ) -> list[tuple[tf.Variable, tf.TensorShape]]:
        with tf.Graph().as_default():
            blanks = (tf.raw_ops.Placeholder(dtype="float32", shape=s) for s in shapes.values())
            final = [value.shape for value in prepare(*blanks)]
        made = [tf.Variable(tf.zeros([0]), False, shape=tf.TensorShape(None)) for _ in final]
        self.variables += made
        self._declared.append((list(shapes), prepare, made))
        return list(zip(made, final, strict=True))

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="deferred_weights")

    @tf.autograph.experimental.do_not_convert
    def _initialize(self) -> None:
        files = [tf.io.read_file(asset) for asset in self.assets]
        loaders: dict[str, Callable] = {}
        last: list[tf.Operation] = []
        for names, prepare, variables in self._declared:
            (file,) = (n for n, header in enumerate(self._headers) if names[0] in header)
            entries = [self._headers[file][name] for name in names]
            kinds = [(entry["dtype"], entry["shape"]) for entry in entries]
            key = _LAYER.sub("", f"{names}{kinds}")
            load = loaders.setdefault(key, shared(partial(_prepared, kinds, prepare)))
            with tf.control_dependencies(last):  # one at a time, to need less memory
                values = load(files[file], np.array([e["data_offsets"] for e in entries], "int64"))
            last = [v.assign(x, read_value=False) for v, x in zip(variables, values, strict=True)]


def bound(
    network: Callable[[Layers, tf.Tensor], tf.Tensor], weights: FrozenWeights, shape: Sequence[int]
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return `network` as a function of its input alone. `shape` is an example input's shape."""
    declared = {
        next(iter(use.shapes)): weights.declare(use.shapes, use.prepare)
        for use in trace_weight_requests(network, shape)
    }

    def fetch(shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        return [weight() for weight in declared[next(iter(shapes))]]

    return lambda inputs: network(Layers(fetch), inputs)


def stacked(*weights: tf.Tensor) -> list[tf.Tensor]:
    return [tf.stack(weights)]


def header_of(start: bytes) -> Header:
    """Parse a safetensors file's first bytes, to get byte offsets that the library omits."""
    return json.loads(start[8 : 8 + int.from_bytes(start[:8], "little")])


def _prepared(
    kinds: Sequence[tuple[str, list[int]]], prepare: Prepare, file: tf.Tensor, spans: tf.Tensor
) -> Sequence[tf.Tensor]:
    """Decode the weights at the byte ranges `spans` of a safetensors file, and apply `prepare`."""
    start = 8 + tf.io.decode_raw(tf.strings.substr(file, 0, 8), tf.int64)[0]
    parts = tf.strings.substr(file, start + spans[:, 0], spans[:, 1] - spans[:, 0])
    weights: list[tf.Tensor] = []
    for (dtype, shape), alike in groupby(kinds):
        count = len(list(alike))
        values = tf.io.decode_raw(parts[len(weights) : len(weights) + count], _DTYPES[dtype])
        weights += tf.unstack(tf.reshape(tf.cast(values, tf.float32), [count, *shape]))
    return prepare(*weights)


def _packed(kernel: tf.Tensor) -> tf.Tensor:
    pairs = tf.reshape(tf.cast(kernel, tf.bfloat16), [-1, tf.shape(kernel)[1], 2])
    return tf.bitcast(pairs, tf.float32)


def _with_shape(variable: tf.Variable, shape: tf.TensorShape) -> tf.Tensor:
    return tf.ensure_shape(tf.convert_to_tensor(variable), shape)
