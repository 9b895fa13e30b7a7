"""The frozen weights: read from the publisher's file now, or by a SavedModel when it is loaded.

A layer declares the published weights that it needs, and how to turn them into what it computes
with. It gets back functions that give those tensors inside any graph.
"""

import json
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import tensorflow as tf
from safetensors import SafetensorError, safe_open

from captions.errors import InputError
from trainer.encoders.layers import Prepare, Shapes

Weight = Callable[[], tf.Tensor]
Read = Callable[[str], tf.Tensor]  # a float32 weight by name
Header = Mapping[str, Mapping[str, Any]]  # of a safetensors file

_DTYPES = {"BF16": tf.bfloat16, "F16": tf.float16, "F32": tf.float32}


class FrozenWeights(Protocol):
    variables: list[tf.Variable]

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]: ...


class LoadedWeights:
    def __init__(self, path: Path, dtype: str) -> None:
        self.variables: list[tf.Variable] = []
        self._path, self._dtype = path, dtype

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]:
        try:
            with safe_open(self._path, "np") as file:
                arrays = [file.get_tensor(name).astype("float32") for name in shapes]
            for (name, shape), array in zip(shapes.items(), arrays, strict=True):
                if array.shape != shape:
                    raise ValueError(f"{name} has shape {array.shape}, not {shape}")
        except (OSError, SafetensorError, ValueError) as error:
            raise InputError(
                f"{self._path} does not hold the weights that its config describes: {error}."
            ) from error
        made = [tf.Variable(tf.cast(v, self._dtype), trainable=False) for v in prepare(*arrays)]
        self.variables += made
        return [partial(tf.convert_to_tensor, variable) for variable in made]


class DeferredWeights(tf.saved_model.experimental.TrackableResource):
    """Float32 variables that are saved empty, and that every loader fills from two assets.

    One is the publisher's file, unchanged, so that all versions of a model can share it. The other
    holds the adapters, which `merge` adds to the weights that they belong to.
    """

    def __init__(
        self,
        files: Mapping[str, Header],
        merge: Callable[[str, tf.Tensor, Read], tf.Tensor],
    ) -> None:
        """`files` gives the header of the base file and then of the adapters', by name."""
        super().__init__()
        self.variables: list[tf.Variable] = []
        # Saving copies each asset. These are empty, and export puts the real ones in their place.
        self._stand_ins = tempfile.TemporaryDirectory()
        paths = [Path(self._stand_ins.name, name) for name in files]
        for path in paths:
            path.touch()
        self.assets = [tf.saved_model.Asset(path) for path in paths]
        self._headers, self._merge = list(files.values()), merge
        self._declared: list[tuple[list[str], Prepare, list[tf.Variable]]] = []

    def declare(self, shapes: Shapes, prepare: Prepare) -> list[Weight]:
        with tf.Graph().as_default():
            blanks = (tf.raw_ops.Placeholder(dtype="float32", shape=s) for s in shapes.values())
            final = [value.shape for value in prepare(*blanks)]
        made = [tf.Variable(tf.zeros([0]), False, shape=tf.TensorShape(None)) for _ in final]
        self.variables += made
        self._declared.append((list(shapes), prepare, made))
        return [partial(_with_shape, *pair) for pair in zip(made, final, strict=True)]

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="deferred_weights")

    @tf.autograph.experimental.do_not_convert
    def _initialize(self) -> None:
        base, adapters = map(_reader, self.assets, self._headers)
        for names, prepare, variables in self._declared:
            values = prepare(*(self._merge(name, base(name), adapters) for name in names))
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value, read_value=False)


def header_of(start: bytes) -> Header:
    """From the first bytes of a safetensors file. The library does not tell a tensor's place."""
    return json.loads(start[8 : 8 + int.from_bytes(start[:8], "little")])


def _reader(asset: tf.saved_model.Asset, header: Header) -> Read:
    data = tf.io.read_file(asset)
    start = 8 + tf.io.decode_raw(tf.strings.substr(data, 0, 8), tf.int64)[0]

    def read(name: str) -> tf.Tensor:
        first, last = header[name]["data_offsets"]
        raw = tf.strings.substr(data, start + first, tf.constant(last - first, tf.int64))
        values = tf.io.decode_raw(raw, _DTYPES[header[name]["dtype"]])
        return tf.reshape(tf.cast(values, tf.float32), header[name]["shape"])

    return read


def _with_shape(variable: tf.Variable, shape: tf.TensorShape) -> tf.Tensor:
    return tf.ensure_shape(tf.convert_to_tensor(variable), shape)
