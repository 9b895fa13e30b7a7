"""This module runs the LSTM over whole sequences with cuDNN, only for training on a GPU."""

import tensorflow as tf


def parameters(kernel: tf.Tensor, recurrent: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Pack the weights into cuDNN's one vector: input kernels, recurrent kernels, two biases.

    cuDNN orders its gates as `Lstm` does: input, forget, candidate, output.
    """
    units = recurrent.shape[0]
    forget = tf.repeat(tf.constant([0, 1, 0, 0], bias.dtype), units)  # `Lstm`'s forget bias of 1
    matrices = [tf.reshape(tf.transpose(each), [-1]) for each in (kernel, recurrent)]
    return tf.concat([*matrices, bias, forget], 0)


def unroll(
    inputs: tf.Tensor,  # [T, B, I]
    first_hidden: tf.Tensor,
    first_cell: tf.Tensor,
    kernel: tf.Tensor,
    recurrent: tf.Tensor,
    bias: tf.Tensor,
) -> tf.Tensor:
    return tf.raw_ops.CudnnRNN(
        input=inputs,
        input_h=first_hidden[None],
        input_c=tf.cast(first_cell, inputs.dtype)[None],
        params=parameters(kernel, recurrent, tf.cast(bias, inputs.dtype)),
        rnn_mode="lstm",
        is_training=True,
    ).output
