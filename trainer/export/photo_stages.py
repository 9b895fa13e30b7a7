"""This module builds the first half of the exported graph, from a photo's bytes to its features."""

from collections.abc import Callable

import tensorflow as tf

from trainer.confidence import signals
from trainer.export import photos
from trainer.export.batching import Tensors
from trainer.export.tracing import Traces
from trainer.model.interface import Encoder

IMAGE = {"image": tf.TensorSpec([None], tf.string)}
LOOKS = {name: tf.TensorSpec([None], tf.bool) for name in ("empty", "unfamiliar")}
HASH = {"hash": tf.TensorSpec([None], tf.int32)}  # a hash of each photo, to seed its sampling
# One photo this large keeps every core busy, so encoding a whole batch would only use more memory.
_LARGE_SIDE, _LARGE_PHOTOS_IN_FLIGHT = 512, 2


class PhotoStages:
    def __init__(
        self, encoder: Encoder, known: signals.TrainingPhotos | None, traces: Traces
    ) -> None:
        self._encoder, self._known, self._traces = encoder, known, traces
        self.pixels = {"pixels": tf.TensorSpec([None, encoder.side, encoder.side, 3])}
        self.features = {"vector": tf.TensorSpec([None, encoder.vector_size])}
        if encoder.grid_shape is not None:
            self.features["grid"] = tf.TensorSpec([None, *encoder.grid_shape])

    def decoded(self, image: tf.Tensor) -> Tensors:
        def decode(inputs: Tensors) -> Tensors:
            encoder, image = self._encoder, inputs["image"]
            return {
                "pixels": photos.decode(image, encoder.side, encoder.resampling),
                "hash": tf.cast(tf.strings.to_hash_bucket_fast(image, 2**31), tf.int32),
            }

        return self._traces.call(decode, IMAGE, {"image": image})

    def network(self) -> Callable:
        def network(inputs: Tensors) -> Tensors:
            features = self._encoder.from_pixels(inputs["pixels"])
            return dict(zip(self.features, features, strict=False))

        return self._traces.of(network, self.pixels)

    def seen(self, images: tf.Tensor) -> Tensors:
        def of_one(image: tf.Tensor) -> Tensors:
            return {name: part[0] for name, part in self.network()(pixels=image[None]).items()}

        def encode(inputs: Tensors) -> Tensors:
            if self._encoder.side < _LARGE_SIDE:
                return self.network()(**inputs)
            each = {name: tf.TensorSpec(spec.shape[1:]) for name, spec in self.features.items()}
            found = tf.map_fn(
                of_one,
                inputs["pixels"],
                fn_output_signature=each,
                parallel_iterations=_LARGE_PHOTOS_IN_FLIGHT,
            )
            return {name: tf.reshape(found[name], [-1, *each[name].shape]) for name in each}

        return self._traces.call(encode, self.pixels, {"pixels": images}) | self.looks(images)

    def looks(self, images: tf.Tensor) -> Tensors:
        def looks(inputs: Tensors) -> Tensors:
            pixels = inputs["pixels"]
            unfamiliar = tf.fill(tf.shape(pixels)[:1], False)
            if self._known:
                unfamiliar = signals.looks_unfamiliar(pixels, self._known)
            return {"empty": signals.is_empty(pixels), "unfamiliar": unfamiliar}

        return self._traces.call(looks, self.pixels, {"pixels": images})
