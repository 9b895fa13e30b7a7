"""This module holds the layers that encoders are built from. Activations are channels-last."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

Shapes = dict[str, tuple[int, ...]]
# A function that converts published weights into the tensors that a layer computes with.
Prepare = Callable[..., Sequence[tf.Tensor]]


@dataclass
class Layers:
    """The layer operations of one forward pass, which fetch weights by their published names.

    A convolution computes in the precision of the weights that it is given.
    """

    fetch: Callable[[Shapes, Prepare], Sequence[tf.Tensor]]
    # The batch norm statistics that this batch updates, and the rate of that update.
    statistics: Mapping[str, tf.Variable] = field(default_factory=dict)
    statistics_rate: float | tf.Tensor = 0.0
    block: int = 0

    def next_block(self) -> None:
        self.block += 1

    def standardise(
        self, pixels: tf.Tensor, mean: float | Sequence[float], deviation: float | Sequence[float]
    ) -> tf.Tensor:
        """Standardise pixels in 0..255, with a `mean` and `deviation` given on a scale of 0..1."""
        return (pixels - 255 * tf.constant(mean)) / (255 * tf.constant(deviation))

    def weight(self, name: str, shape: tuple[int, ...]) -> tf.Tensor:
        return self.fetch({name: shape}, lambda value: [value])[0]

    def conv_norm(
        self,
        x: tf.Tensor,
        conv: str,
        norm: str,
        channels: int,
        size: int | tuple[int, int],
        stride: int = 1,
        padded: bool = True,
        epsilon: float = 1e-5,
    ) -> tf.Tensor:
        height, width = (size, size) if isinstance(size, int) else size
        # Pad as PyTorch does. TensorFlow's SAME pads unevenly when there is a stride.
        padding: str | list[list[int]] = "SAME" if padded else "VALID"
        if padded and stride > 1 and size != 1:
            padding = [[0, 0], [height // 2] * 2, [width // 2] * 2, [0, 0]]
        shapes: Shapes = {
            f"{conv}.weight": (channels, x.shape[-1], height, width),
            f"{norm}.weight": (channels,),
            f"{norm}.bias": (channels,),
        }
        mean, variance = f"{norm}.running_mean", f"{norm}.running_var"

        if mean in self.statistics:
            kernel, scale, offset = self.fetch(shapes, lambda k, *rest: [_channels_last(k), *rest])
            x = tf.nn.conv2d(tf.cast(x, kernel.dtype), kernel, stride, padding)
            x = self._normalise_batch(x, (mean, variance), epsilon)
            return x * scale + offset

        def fold(*weights: tf.Tensor) -> list[tf.Tensor]:
            kernel, scale, offset, mean, variance = weights
            scale = scale * tf.math.rsqrt(variance + epsilon)
            return [_channels_last(kernel) * scale, offset - mean * scale]

        kernel, bias = self.fetch(shapes | {mean: (channels,), variance: (channels,)}, fold)
        return tf.nn.bias_add(tf.nn.conv2d(tf.cast(x, kernel.dtype), kernel, stride, padding), bias)

    def conv(self, x: tf.Tensor, name: str, channels: int, size: int, stride: int) -> tf.Tensor:
        shapes: Shapes = {
            f"{name}.weight": (channels, x.shape[-1], size, size),
            f"{name}.bias": (channels,),
        }
        kernel, bias = self.fetch(shapes, lambda kernel, bias: [_channels_last(kernel), bias])
        return tf.nn.bias_add(tf.nn.conv2d(tf.cast(x, kernel.dtype), kernel, stride, "VALID"), bias)

    def _normalise_batch(self, x: tf.Tensor, names: tuple[str, str], epsilon: float) -> tf.Tensor:
        """Apply batch norm with this replica's batch, and update the running mean and variance."""
        values = tf.cast(x, tf.float32)
        mean, variance = tf.nn.moments(values, [0, 1, 2])
        for name, moment in zip(names, (mean, variance), strict=True):
            running = self.statistics[name]
            running.assign_add(self.statistics_rate * (moment - running))
        return tf.cast((values - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)


def _channels_last(kernel: tf.Tensor) -> tf.Tensor:
    return tf.transpose(kernel, [2, 3, 1, 0])  # [out, in, H, W] -> [H, W, in, out]
