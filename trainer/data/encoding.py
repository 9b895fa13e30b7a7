"""This module runs the frozen encoder over many photos, on the fastest available hardware."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from captions.errors import ShowtellError
from trainer.encoders import pixels
from trainer.hardware import devices
from trainer.hardware.machine import MOST_STREAMS
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.model.interface import Encoder

_PHOTOS = tf.TensorSpec([None], tf.string)
_GPU_BATCH = 64
# One batch's decoding and copying overlap with the other's arithmetic.
_BATCHES_IN_FLIGHT = 2


class FrozenEncoder:
    """A thread-safe encoder that turns any number of photos into NumPy feature arrays.

    It uses 16 bits where that is faster, unless `exact` or `encoder.precision` asks for float32.
    The attribute `exact` says whether it computes in float32.
    """

    def __init__(self, backbone: Backbone, exact: bool = False) -> None:
        if exact:
            backbone = backbone.model_copy(update={"reduced_precisions": ()})
        settings, on_gpu = backbone.encoder, bool(devices.configure())
        self.dtype, self._name = _gpu_precision(backbone) if on_gpu else "float32", backbone.name
        on_device = min(_GPU_BATCH, 8 * backbone.cpu_batch) if on_gpu else backbone.cpu_batch
        self._batch_size = settings.batch_size or on_device
        if on_gpu or not backbone.cpu_precision:
            self._copies = devices.Copies(partial(self._traced, backbone), _BATCHES_IN_FLIGHT)
        else:
            shared = self._accelerated(backbone, backbone.cpu_precision)
            self._copies = devices.Copies(lambda: shared, _BATCHES_IN_FLIGHT * MOST_STREAMS)
        self.exact = self.dtype == "float32"

    def __call__(self, photos: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray | None]:
        vector_size, grid_shape = self._shapes
        vectors = np.empty((len(photos), vector_size), np.float32)
        grids = None if grid_shape is None else np.empty((len(photos), *grid_shape), np.float16)

        def fill(encode: Callable, start: int) -> None:
            rows = slice(start, start + self._batch_size)
            vectors[rows], grid = encode(tf.constant(list(photos[rows]), tf.string))
            if grids is not None:
                grids[rows] = grid

        self._copies.map(fill, range(0, len(photos), self._batch_size))
        if not np.isfinite(vectors).all():
            raise ShowtellError(
                f"The encoder {self._name} gave features that are not finite in {self.dtype}. "
                "Check its weights, or set encoder.precision=float32."
            )
        return vectors, grids

    def _load(self, backbone: Backbone) -> Encoder:
        encoder = family(backbone.model).model_class.load_encoder(backbone, self.dtype)
        self._shapes = encoder.vector_size, encoder.grid_shape
        return encoder

    def _traced(self, backbone: Backbone) -> Callable:
        encoder = self._load(backbone)

        def encode(photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
            vector, grid = encoder(photos)
            return vector, None if grid is None else tf.cast(grid, tf.float16)

        return tf.function(encode, [_PHOTOS], autograph=False)

    def _accelerated(self, backbone: Backbone, precision: str) -> Callable:
        from trainer.hardware.accelerated import AcceleratedEncoder

        encoder = self._load(backbone)

        def network(images: tf.Tensor) -> dict[str, tf.Tensor]:
            vector, grid = encoder.from_pixels(images)
            return {"vector": vector} if grid is None else {"vector": vector, "grid": grid}

        images = tf.TensorSpec([None, encoder.side, encoder.side, 3])
        traced = tf.function(network, autograph=False).get_concrete_function(images)
        accelerated = AcceleratedEncoder(traced, precision)
        self.dtype = accelerated.precision
        squash = partial(pixels.decode, side=encoder.side, method=encoder.resampling)
        decode = tf.function(squash, autograph=False).get_concrete_function(_PHOTOS)

        def encode(photos: tf.Tensor) -> tuple[np.ndarray, np.ndarray | None]:
            features = accelerated(decode(photos).numpy())
            return features["vector"], features.get("grid")

        return encode


def _gpu_precision(backbone: Backbone) -> str:
    allowed = backbone.reduced_precisions if backbone.encoder.precision == "auto" else ()
    # Prefer float16: every GPU supports it, and it is more precise than bfloat16.
    fastest = "float16" if "float16" in allowed else devices.precision("auto")
    return fastest if fastest in allowed else "float32"
