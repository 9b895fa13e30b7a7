"""Encoding photos in bulk."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from captions.errors import ShowtellError
from trainer import devices
from trainer.encoders import ENCODERS
from trainer.encoders.photo_encoder import PhotoEncoder
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights

_GPU_BATCH = 64
# One batch's decoding and copying overlap with the other's arithmetic.
_BATCHES_IN_FLIGHT = 2


class FrozenEncoder:
    """Any number of photos -> features, as NumPy arrays. Threads may share one.

    With `exact` it computes in float32, as a served model does. Without, it may use 16 bits;
    the attribute `exact` says what it does.
    """

    def __init__(
        self, settings: EncoderSettings, weights: Weights, grid: bool, exact: bool
    ) -> None:
        spec = ENCODERS[settings.name]
        on_gpu = bool(devices.configure())
        self.dtype = "float32"
        if not exact and settings.precision == "auto" and spec.pretrained:
            if on_gpu:
                self.dtype = "float16"
            elif devices.has_fast_bfloat16():
                self.dtype = "bfloat16"
        self.exact = self.dtype == "float32"
        self._batch_size = settings.batch_size or (_GPU_BATCH if on_gpu else spec.cpu_batch)
        grid_size = settings.grid_size if grid else None
        self._encoder = PhotoEncoder(settings.name, weights.path, grid_size, self.dtype)
        self._encode = tf.function(self._encode_batch, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.string)
        )

    def __call__(self, photos: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray | None]:
        """Vectors, float32 [N, D], and grids, float16 [N, G*G, C], if they were asked for."""
        grid_shape = self._encoder.grid_shape
        vectors = np.empty((len(photos), self._encoder.vector_size), np.float32)
        grids = None if grid_shape is None else np.empty((len(photos), *grid_shape), np.float16)

        def fill(start: int) -> None:
            rows = slice(start, start + self._batch_size)
            vectors[rows], grid = self._encode(tf.constant(list(photos[rows]), tf.string))
            if grids is not None:
                grids[rows] = grid

        with ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool:
            list(pool.map(fill, range(0, len(photos), self._batch_size)))
        if not np.isfinite(vectors).all():
            raise ShowtellError(
                f"{self._encoder.name} gave features that are not finite in {self.dtype}. Check "
                "encoder.weights, or set encoder.precision=float32."
            )
        return vectors, grids

    def _encode_batch(self, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        vector, grid = self._encoder(photos)
        return vector, None if grid is None else tf.cast(grid, tf.float16)
