"""cuDNN runs only on a GPU. Here its call is held to the one that TensorFlow's own LSTM makes."""

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import gru_lstm_utils

from trainer.decoders import cudnn, lstm
from trainer.hardware import devices

SHAPES = [(5, 3, 7), (3, 4), (3, 4), (7, 16), (4, 16), (16,)]
GIVEN = [tf.random.stateless_normal(shape, [n, 0]) for n, shape in enumerate(SHAPES)]


def test_the_parameters_are_those_that_keras_gives_cudnn_for_the_same_lstm():
    inputs, hidden, cell, kernel, recurrent, bias = GIVEN
    theirs = tf_keras.layers.LSTM(4, return_sequences=True, time_major=True)
    theirs.build(inputs.shape)
    with_forget = bias + np.repeat([0, 1, 0, 0], 4)
    theirs.set_weights([kernel, recurrent, with_forget])
    np.testing.assert_allclose(theirs(inputs, [hidden, cell]), lstm._unroll(*GIVEN), atol=1e-5)

    expected = gru_lstm_utils.canonical_to_params(
        weights=[*tf.split(kernel, 4, 1), *tf.split(recurrent, 4, 1)],
        biases=tf.split(tf.concat([tf.zeros(16), with_forget], 0), 8),
        shape=tf.constant([-1]),
        transpose_weights=True,
    )
    ours = cudnn.parameters(kernel, recurrent, bias)
    np.testing.assert_array_equal(ours[:-32], expected[:-32])
    np.testing.assert_allclose(ours[-32:-16] + ours[-16:], expected[-16:])  # it adds the two


def test_the_op_takes_these_shapes_and_has_a_gradient():
    @tf.function(autograph=False)
    def gradients(*given):
        return tf.gradients(cudnn.unroll(*given), given)

    traced = gradients.get_concrete_function(*GIVEN)
    assert [tuple(each.shape) for each in traced.structured_outputs] == SHAPES
    assert "CudnnRNNBackprop" in {op.type for op in traced.graph.get_operations()}


def test_where_cudnn_fails_or_differs_it_is_not_used(monkeypatch, said):
    monkeypatch.setattr(devices, "configure", lambda: ["a GPU"])
    check = lstm.has_cudnn.__wrapped__
    with tf.device("CPU:0"):
        monkeypatch.setattr(cudnn, "unroll", lambda *given: tf.debugging.assert_equal(0, 1))
        assert not check("float32") and "InvalidArgumentError" in said()
        monkeypatch.setattr(cudnn, "unroll", lambda *given: 1.1 * lstm._unroll(*given))
        assert not check("float32") and "cuDNN's results differ" in said()
        monkeypatch.setattr(cudnn, "unroll", lstm._unroll)
        assert check("float32") and check("bfloat16")
