"""Encoding photos in bulk."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from captions.errors import ShowtellError
from trainer.hardware import devices
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.model.interface import Encoder

_GPU_BATCH = 64
# One batch's decoding and copying overlap with the other's arithmetic.
_BATCHES_IN_FLIGHT = 2


class FrozenEncoder:
    """Any number of photos -> features, as NumPy arrays. Threads may share one.

    With `exact` it computes in float32, as a served model does. Without, it may use 16 bits;
    the attribute `exact` says what it does.
    """

    def __init__(self, backbone: Backbone, exact: bool) -> None:
        settings, on_gpu = backbone.encoder, bool(devices.configure())
        # Every GPU has float16, which is the finer of the two.
        fastest = devices.precision("auto")
        if on_gpu and "float16" in backbone.reduced_precisions:
            fastest = "float16"
        reduced = not exact and settings.precision == "auto"
        self.dtype = fastest if reduced and fastest in backbone.reduced_precisions else "float32"
        self.exact, self._name = self.dtype == "float32", backbone.name
        on_device = min(_GPU_BATCH, 8 * backbone.cpu_batch) if on_gpu else backbone.cpu_batch
        self._batch_size = settings.batch_size or on_device
        self._copies = devices.Copies(partial(_traced, backbone, self.dtype), _BATCHES_IN_FLIGHT)
        self._encoder, _ = self._copies.first

    def __call__(self, photos: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray | None]:
        """Vectors, float32 [N, D], and grids, float16 [N, G*G, C], if they were asked for."""
        grid_shape = self._encoder.grid_shape
        vectors = np.empty((len(photos), self._encoder.vector_size), np.float32)
        grids = None if grid_shape is None else np.empty((len(photos), *grid_shape), np.float16)

        def fill(copy: tuple[Encoder, Callable], start: int) -> None:
            rows = slice(start, start + self._batch_size)
            vectors[rows], grid = copy[1](tf.constant(list(photos[rows]), tf.string))
            if grids is not None:
                grids[rows] = grid

        self._copies.map(fill, range(0, len(photos), self._batch_size))
        if not np.isfinite(vectors).all():
            raise ShowtellError(
                f"{self._name} gave features that are not finite in {self.dtype}. Check "
                "its weights, or set encoder.precision=float32."
            )
        return vectors, grids


def _traced(backbone: Backbone, dtype: str) -> tuple[Encoder, Callable]:
    encoder = family(backbone.model).model_class.load_encoder(backbone, dtype)

    def encode(photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        vector, grid = encoder(photos)
        return vector, None if grid is None else tf.cast(grid, tf.float16)

    traced = tf.function(encode, autograph=False)
    return encoder, traced.get_concrete_function(tf.TensorSpec([None], tf.string))
