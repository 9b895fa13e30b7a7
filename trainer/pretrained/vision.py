"""This module encodes photos as SmolVLM's photo tokens, with its vision tower and connector."""

from pathlib import Path

import tensorflow as tf

from trainer.encoders import pixels, siglip
from trainer.encoders.layers import Layers
from trainer.pretrained import contrastive
from trainer.pretrained.connector import connect
from trainer.pretrained.sizes import Sizes
from trainer.pretrained.weights import FrozenWeights, bound


class VisionEncoder:
    """SmolVLM's photo encoder, which gives a photo's prompt tokens and one embedding vector.

    The vector comes from SigLIP 2 if `checker` has its weights, and is otherwise the tokens' mean.
    """

    def __init__(
        self, sizes: Sizes, weights: FrozenWeights, checker: tuple[Path, FrozenWeights] | None
    ) -> None:
        def forward(layers: Layers, images: tf.Tensor) -> tf.Tensor:
            patches = siglip.tower(layers, images, sizes.vision, "model.vision_model.")
            return connect(layers, patches, sizes)

        self.side, self.resampling = sizes.vision.pixels, "lanczos3"
        self.vector_size = contrastive.width(checker[0]) if checker else sizes.language.width
        self.grid_shape = (sizes.grid_side**2, sizes.language.width)
        self._tokens = bound(forward, weights, [1, self.side, self.side, 3])
        self._vectors = contrastive.photo_tower(*checker, self.side) if checker else None
        self.variables = [*weights.variables, *(checker[1].variables if checker else [])]

    def __call__(self, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.from_pixels(pixels.decode(photos, self.side, self.resampling))

    def from_pixels(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # The store keeps grids in half precision, and serving must see the same numbers.
        grid = tf.cast(tf.cast(self._tokens(images), tf.float16), tf.float32)
        return self._vectors(images) if self._vectors else tf.reduce_mean(grid, 1), grid
