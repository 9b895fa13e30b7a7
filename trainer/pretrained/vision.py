"""Photo bytes to photo tokens: SigLIP's vision tower at the model's size, then the connector."""

from collections.abc import Sequence

import tensorflow as tf

from trainer.encoders import pixels, siglip
from trainer.encoders.layers import Layers, Prepare, Shapes
from trainer.encoders.network import survey
from trainer.pretrained.connector import connect
from trainer.pretrained.sizes import Sizes
from trainer.pretrained.weights import FrozenWeights

_PHOTOS_IN_FLIGHT = 2


class VisionEncoder:
    """Its grid is the photo's tokens, and its vector their mean."""

    def __init__(self, sizes: Sizes, weights: FrozenWeights) -> None:
        self._sizes, self.variables = sizes, weights.variables
        self.side, self.resampling = sizes.vision.pixels, "lanczos3"
        self.vector_size = sizes.language.width
        self.grid_shape = (sizes.grid_side**2, sizes.language.width)
        self._weights = {
            next(iter(use.shapes)): weights.declare(use.shapes, use.prepare)
            for use in survey(self._forward, sizes.vision.pixels)
        }

    def __call__(self, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.from_pixels(pixels.decode(photos, self.side, self.resampling))

    def from_pixels(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def encode(image: tf.Tensor) -> tf.Tensor:
            return tf.cast(self._forward(Layers(self._fetch), image[None])[0], tf.float32)

        # One photo is a thousand patches, which fill the processor. More would only take memory.
        grid = tf.map_fn(
            encode,
            images,
            fn_output_signature=tf.TensorSpec(self.grid_shape),
            parallel_iterations=_PHOTOS_IN_FLIGHT,
        )
        # The store keeps grids in half precision, and serving must see the same numbers.
        grid = tf.cast(tf.cast(tf.reshape(grid, [-1, *self.grid_shape]), tf.float16), tf.float32)
        return tf.reduce_mean(grid, axis=1), grid

    def _forward(self, layers: Layers, images: tf.Tensor) -> tf.Tensor:
        patches = siglip.tower(layers, images, self._sizes.vision, "model.vision_model.")
        return connect(layers, patches, self._sizes)

    def _fetch(self, shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        return [weight() for weight in self._weights[next(iter(shapes))]]
