"""The parts that Keras also has, each beside Keras's: the LSTM, the optimizers and Inception V3."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.rates import Row, rate, row, with_the_better_compiler
from benchmarks.training import BATCH, DECODER, FEATURES, TOKENIZER, TOKENS, WIDTH
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.decoders.lstm import Lstm, LstmState
from trainer.encoders.network import FrozenNetwork, weight_shapes
from trainer.training.optimizers import Optimizer

_TURNS, _PHOTOS, _SECONDS = 12, 8, 2
_OPTIMIZERS = {
    "adam": keras.optimizers.Adam,
    "sgd": keras.optimizers.SGD,
    "momentum": partial(keras.optimizers.SGD, momentum=0.9),
    "adagrad": keras.optimizers.Adagrad,
    "rmsprop": keras.optimizers.RMSprop,
}


def measure() -> list[Row]:
    return [_lstm(), *map(_optimizer, _OPTIMIZERS), _inception()]


def _compare(name: str, unit: str, count: int, ours: Callable, theirs: Callable, given: Any) -> Row:
    """Each function does `count` items of work on `given`, and returns tensors."""

    def timed(function: Callable, jit_compile: bool) -> float:
        traced = tf.function(function, jit_compile=jit_compile)

        def work() -> int:
            traced(given)
            tf.test.experimental.sync_devices()
            return count

        return rate(work, _SECONDS)

    baseline = with_the_better_compiler(name, partial(timed, theirs))
    return row(name, unit, timed(ours, False), baseline)


def _lstm() -> Row:
    """Forwards and backwards, over captions of one length."""
    inputs, zeros = tf.random.normal([BATCH, _TURNS, WIDTH]), tf.zeros([BATCH, WIDTH])
    ours, theirs = Lstm(WIDTH, WIDTH, "float32"), keras.layers.LSTM(WIDTH, return_sequences=True)
    theirs.build(inputs.shape)

    def gradients(layer: keras.layers.Layer, forward: Callable, inputs: tf.Tensor) -> list:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = forward(inputs)
        return tape.gradient(outputs, [inputs, *(weight.value for weight in layer.weights)])

    return _compare(
        "lstm",
        "captions/s",
        BATCH,
        lambda given: gradients(ours, lambda x: ours.sequence(x, LstmState(zeros, zeros)), given),
        lambda given: gradients(theirs, theirs, given),
        inputs,
    )


def _optimizer(name: str) -> Row:
    variables = DecoderModel(Spec(DECODER, TOKENS, FEATURES), TOKENIZER).trainable
    copies = [keras.Variable(variable.numpy()) for variable in variables.values()]
    ours, theirs = Optimizer(name, variables, 1e-3, 0.0), _OPTIMIZERS[name](1e-3)
    theirs.build(copies)
    return _compare(
        name,
        "updates/s",
        1,
        lambda given: ours.apply(given, tf.constant(1.0), tf.constant(10)),
        lambda given: theirs.apply(given, copies),
        [tf.random.normal(variable.shape) for variable in copies],
    )


def _inception() -> Row:
    """Frozen, with random weights, which cost the same as the published ones."""
    generator, shapes = np.random.default_rng(0), weight_shapes("inception_v3")
    arrays = {name: generator.random(shape, np.float32) / 1e3 for name, shape in shapes.items()}
    ours = FrozenNetwork("inception_v3", arrays, "float32")
    theirs = keras.applications.InceptionV3(weights=None, include_top=False, pooling="avg")
    return _compare(
        "inception_v3",
        "photos/s",
        _PHOTOS,
        lambda pixels: ours(pixels)[0],
        lambda pixels: theirs(pixels / 127.5 - 1, training=False),
        tf.random.uniform([_PHOTOS, 299, 299, 3], 0, 255),
    )
