"""This module implements an LSTM with a single step for search and a sequence pass for training.

Keras's LSTM is about as fast in float32. With 16-bit matrix products, however, it also rounds the
cell state at every time step, while this one keeps the cell in float32.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import keras
import tensorflow as tf

from captions import progress
from trainer.decoders import cudnn
from trainer.decoders.layers import multiply
from trainer.hardware import devices

_CACHE_LINE = 16  # float32 values


class LstmState(NamedTuple):
    hidden: tf.Tensor  # [B, H]
    cell: tf.Tensor  # [B, H]


class Lstm(keras.layers.Layer):
    def __init__(self, inputs: int, units: int, precision: str) -> None:
        super().__init__()
        self.precision, self._in_cudnn = precision, has_cudnn(precision)
        self.kernel = self.add_weight(shape=(inputs, 4 * units), initializer="glorot_uniform")
        self.recurrent = self.add_weight(shape=(units, 4 * units), initializer="glorot_uniform")
        self.bias = self.add_weight(shape=(4 * units,), initializer="zeros")
        self.built = True

    def step(self, inputs: tf.Tensor, state: LstmState | None = None) -> LstmState:
        gates = tf.nn.bias_add(multiply(inputs, self.kernel.value, self.precision), self.bias.value)
        if state is None:
            return _cell(gates, 0.0)[0]
        gates += multiply(state.hidden, self.recurrent.value, self.precision)
        return _cell(gates, state.cell)[0]

    def sequence(self, inputs: tf.Tensor, state: LstmState) -> tf.Tensor:
        inputs = tf.cast(tf.transpose(inputs, [1, 0, 2]), self.precision)
        hidden = (cudnn.unroll if self._in_cudnn else _unroll)(
            inputs,
            tf.cast(state.hidden, self.precision),
            state.cell,
            tf.cast(self.kernel.value, self.precision),
            tf.cast(self.recurrent.value, self.precision),
            tf.convert_to_tensor(self.bias.value),
        )
        return tf.cast(tf.transpose(hidden, [1, 0, 2]), tf.float32)


@cache
def has_cudnn(precision: str) -> bool:
    """Test whether cuDNN matches this LSTM's outputs and gradients on this GPU and precision."""
    if not devices.configure():
        return False
    shapes = [(5, 8, 8), (8, 16), (8, 16), (8, 64), (16, 64), (64,)]
    dtypes = [precision, precision, "float32", precision, precision, "float32"]

    def results(unroll: Callable) -> list[tf.Tensor]:
        given = [
            tf.cast(tf.random.stateless_normal(shape, [n, 0], stddev=0.3), dtype)
            for n, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
        ]
        with tf.GradientTape() as tape:
            tape.watch(given)
            outputs = unroll(*given)
        return [tf.cast(each, tf.float32) for each in (outputs, *tape.gradient(outputs, given))]

    try:
        pairs = zip(results(cudnn.unroll), results(_unroll), strict=True)
        if all(tf.norm(theirs - ours) <= 0.03 * tf.norm(ours) for theirs, ours in pairs):
            return True
        cause = "cuDNN's results differ from the built-in LSTM's"
    except tf.errors.OpError as error:
        cause = type(error).__name__
    progress.warn(f"The LSTM trains without cuDNN in {precision}: {cause}.")
    return False


class _TimeStep(NamedTuple):
    input_gate: tf.Tensor
    forget_gate: tf.Tensor
    candidate: tf.Tensor
    output_gate: tf.Tensor
    old_cell: tf.Tensor
    squashed: tf.Tensor


def _cell(gates: tf.Tensor, old_cell: tf.Tensor) -> tuple[LstmState, _TimeStep]:
    input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4, axis=1)
    input_gate, candidate, output_gate = (
        tf.sigmoid(input_gate),
        tf.tanh(candidate),
        tf.sigmoid(output_gate),
    )
    forget_gate = tf.sigmoid(forget_gate + 1.0)  # so that a new LSTM remembers rather than forgets
    cell = forget_gate * old_cell + input_gate * candidate
    squashed = tf.tanh(cell)
    return LstmState(output_gate * squashed, cell), _TimeStep(
        input_gate, forget_gate, candidate, output_gate, old_cell, squashed
    )


# XLA fuses each time step's dozen small operations. The matrix products stay outside, where oneDNN
# or cuBLAS runs them. None of this is exported.
@tf.function(jit_compile=True, autograph=False)
def _forward(
    from_input: tf.Tensor, from_hidden: tf.Tensor, bias: tf.Tensor, cell: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, _TimeStep]:
    from_hidden = from_hidden[:, : bias.shape[0]]  # without the spacing that `_unroll` adds
    gates = tf.cast(from_input, tf.float32) + tf.cast(from_hidden, tf.float32) + bias
    state, saved = _cell(gates, cell)
    return tf.cast(state.hidden, from_input.dtype), state.cell, saved


@tf.function(jit_compile=True, autograph=False)
def _backward(
    saved: _TimeStep, d_output: tf.Tensor, d_hidden: tf.Tensor, d_cell: tf.Tensor
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Backpropagate one time step: return the gradients of the four gates and of the old cell."""
    input_gate, forget_gate, candidate, output_gate, old_cell, squashed = saved
    d_hidden = tf.cast(d_output, tf.float32) + tf.cast(d_hidden, tf.float32)
    d_cell += d_hidden * output_gate * (1 - squashed * squashed)
    d_gates = [
        d_cell * candidate * input_gate * (1 - input_gate),
        d_cell * old_cell * forget_gate * (1 - forget_gate),
        d_cell * input_gate * (1 - candidate * candidate),
        d_hidden * squashed * output_gate * (1 - output_gate),
    ]
    return [tf.cast(each, d_output.dtype) for each in d_gates], d_cell * forget_gate


@tf.custom_gradient
def _unroll(
    inputs: tf.Tensor,  # [T, B, I]
    first_hidden: tf.Tensor,
    first_cell: tf.Tensor,
    kernel: tf.Tensor,
    recurrent: tf.Tensor,
    bias: tf.Tensor,
) -> tuple[tf.Tensor, Callable]:
    """Run the LSTM over a sequence, with a custom gradient that is faster than autodiff.

    Autodiff would compute a gradient of the whole recurrent matrix at every time step. This
    computes it once, as one large product at the end.
    """
    steps, batch = tf.shape(inputs)[0], tf.shape(inputs)[1]
    width, units = inputs.shape[2], recurrent.shape[0]
    flat_inputs = tf.reshape(inputs, [-1, width])
    from_inputs = tf.reshape(tf.matmul(flat_inputs, kernel), [steps, batch, 4 * units])
    # Pad the rows: oneDNN reads a float32 matrix in place, and rows a multiple of 4 kB apart evict
    # each other from the CPU's cache. With AVX2, each product then takes 60% longer.
    spacing = _CACHE_LINE if recurrent.dtype == tf.float32 else 0
    spaced = tf.pad(recurrent, [[0, 0], [0, spacing]])

    def store(dtype: tf.DType, size: int) -> tf.TensorArray:
        return tf.TensorArray(dtype, steps, element_shape=[None, size])

    def advance(
        time: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor, outputs: tf.TensorArray, kept: list
    ) -> tuple:
        hidden, cell, saved = _forward(from_inputs[time], tf.matmul(hidden, spaced), bias, cell)
        kept = [array.write(time, part) for array, part in zip(kept, saved, strict=True)]
        return time + 1, hidden, cell, outputs.write(time, hidden), kept

    stores = store(inputs.dtype, units), [store(tf.float32, units) for _ in _TimeStep._fields]
    *_, outputs, kept = tf.while_loop(
        lambda time, *_: time < steps, advance, (0, first_hidden, first_cell, *stores)
    )
    outputs = outputs.stack()

    def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_outputs = tf.convert_to_tensor(d_outputs)
        transposed = tf.transpose(recurrent)

        def retreat(
            time: tf.Tensor, d_hidden: tf.Tensor, d_cell: tf.Tensor, d_all_gates: tf.TensorArray
        ) -> tuple:
            saved = _TimeStep(*(array.read(time) for array in kept))
            each, d_cell = _backward(saved, d_outputs[time], d_hidden, d_cell)
            d_gates = tf.concat(each, axis=1)  # XLA's concatenation is slower
            d_hidden = tf.matmul(d_gates, transposed)
            return time - 1, d_hidden, d_cell, d_all_gates.write(time, d_gates)

        zeros = tf.zeros_like(first_hidden), tf.zeros_like(first_cell)
        _, d_hidden, d_cell, d_all_gates = tf.while_loop(
            lambda time, *_: time >= 0, retreat, (steps - 1, *zeros, store(inputs.dtype, 4 * units))
        )
        d_gates = tf.reshape(d_all_gates.stack(), [-1, 4 * units])
        earlier = tf.reshape(tf.concat([first_hidden[None], outputs[:-1]], 0), [-1, units])
        return (
            tf.reshape(tf.matmul(d_gates, kernel, transpose_b=True), [steps, batch, width]),
            d_hidden,
            d_cell,
            tf.matmul(flat_inputs, d_gates, transpose_a=True),
            tf.matmul(earlier, d_gates, transpose_a=True),
            tf.raw_ops.BiasAddGrad(out_backprop=tf.cast(d_gates, tf.float32)),  # the fastest sum
        )

    return outputs, gradient
