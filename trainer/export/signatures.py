"""The exported model's graph: photo bytes in, text out."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from captions.text.tokenizer import GLUE
from trainer.decoders.adapter import Captioner
from trainer.decoders.base import Nest
from trainer.decoders.layers import Dropout
from trainer.decoders.words import END, SPECIAL, START
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Options, beam_search
from trainer.encoders.photo_encoder import PhotoEncoder
from trainer.settings import MAX_BEAM_SIZE, MAX_CAPTION_LENGTH, SearchSettings

Tensors = dict[str, tf.Tensor]

_IMAGE = {"image": tf.TensorSpec([None], tf.string)}
_INTEGER, _REAL = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
_SEARCH = Options(_INTEGER, _INTEGER, _REAL, _REAL, _INTEGER)._asdict()
_SAMPLE = {"count": _INTEGER, "max_length": _INTEGER, "temperature": _REAL, "seed": _INTEGER}
_BOUNDS = {
    "beam_size": (1, MAX_BEAM_SIZE),
    "n_best": (1, MAX_BEAM_SIZE),
    "count": (1, MAX_BEAM_SIZE),
    "max_length": (1, MAX_CAPTION_LENGTH),
    "length_penalty": (0.0, 4.0),
    "word_bonus": (-10.0, 10.0),
    "temperature": (0.001, 100.0),
}


def signatures(
    encoder: PhotoEncoder, model: Captioner, words: Sequence[str], defaults: SearchSettings
) -> dict[str, Callable]:
    """The encoder and the search are each traced once, and the signatures call those."""
    tokens = ["" for _ in SPECIAL] + list(words)
    feature_specs = {"vector": tf.TensorSpec([None, encoder.vector_size])}
    if encoder.grid_shape is not None:
        feature_specs["grid"] = tf.TensorSpec([None, *encoder.grid_shape])

    def start(features: Tensors) -> tuple[Nest, Nest]:
        return model.start(features["vector"], features.get("grid"))

    @_traced(_IMAGE)
    def encode(inputs: Tensors) -> Tensors:
        return dict(zip(feature_specs, encoder(inputs["image"]), strict=False))

    @_traced({"ids": tf.TensorSpec([None, None, None], tf.int32)})
    def spell(inputs: Tensors) -> Tensors:
        spelt = tf.gather(tf.constant(tokens), inputs["ids"])
        text = tf.strings.regex_replace(
            tf.strings.reduce_join(spelt, axis=-1, separator=" "), f" ?{GLUE}| +$", ""
        )
        return {"caption": text, "words": tf.strings.regex_replace(spelt, GLUE, "")}

    def described(found: Captions) -> Tensors:
        return {"caption": spell(ids=found.tokens)["caption"], "log_prob": found.log_prob}

    @_traced(feature_specs, _SEARCH)
    def find(inputs: Tensors) -> Tensors:
        options = Options(**{name: inputs[name] for name in _SEARCH})
        return beam_search(model.decoder, *start(inputs), options)._asdict()

    def find_best(features: Tensors) -> Captions:
        options = {**defaults.model_dump(), "n_best": 1}
        given = {name: tf.constant(options[name], spec.dtype) for name, spec in _SEARCH.items()}
        return Captions(**find(**features, **given))

    def only(outputs: Tensors) -> Tensors:
        return {name: values[:, 0] for name, values in outputs.items()}

    @_traced(_IMAGE)
    def serving_default(inputs: Tensors) -> Tensors:
        return only(described(find_best(encode(**inputs))))

    @_traced(_IMAGE, _SEARCH)
    def search(inputs: Tensors) -> Tensors:
        return described(Captions(**find(**encode(image=inputs.pop("image")), **_checked(inputs))))

    @_traced(feature_specs, _SEARCH)
    def search_features(inputs: Tensors) -> Tensors:
        return described(Captions(**find(**_checked(inputs))))

    @_traced(_IMAGE, _SAMPLE)
    def sample_captions(inputs: Tensors) -> Tensors:
        memory, state = start(encode(image=inputs.pop("image")))
        inputs = _checked(inputs)
        seed = tf.stack([inputs.pop("seed"), 0])
        return described(sample(model.decoder, memory, state, seed=seed, **inputs))

    offered = {
        "serving_default": serving_default,
        "search": search,
        "search_features": search_features,
        "sample": sample_captions,
    }
    if not model.has_attention or encoder.grid_shape is None:
        return offered
    side = round(encoder.grid_shape[0] ** 0.5)

    @_traced(_IMAGE)
    def attend(inputs: Tensors) -> Tensors:
        features = encode(**inputs)
        found = find_best(features)
        ids = found.tokens[:, 0]  # [B, max_length]
        fed = tf.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=START)
        maps = model.decoder.unroll(fed, *start(features), Dropout(), "attention")
        maps *= tf.cast(ids != END, tf.float32)[:, :, None]
        return {
            **only({**spell(ids=found.tokens), "log_prob": found.log_prob}),
            "attention": tf.reshape(maps, [-1, defaults.max_length, side, side]),
        }

    return {**offered, "attend": attend}


def _traced(*groups: dict[str, tf.TensorSpec]) -> Callable[[Callable], Callable]:
    """Trace a function of a dict of tensors, as one that takes them by name."""
    specs = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name)
        for group in groups
        for name, spec in group.items()
    }

    def trace(function: Callable[[Tensors], Tensors]) -> Callable:
        def by_name(**inputs: tf.Tensor) -> Tensors:
            return function(inputs)

        by_name.__name__ = function.__name__
        return tf.function(by_name, autograph=False).get_concrete_function(**specs)

    return trace


def _checked(inputs: Tensors) -> Tensors:
    """The same tensors, which fail a request whose options could exhaust the server's memory."""
    checks = [
        tf.Assert(
            (inputs[name] >= low) & (inputs[name] <= high), [f"{name} must be from {low} to {high}"]
        )
        for name, (low, high) in _BOUNDS.items()
        if name in inputs
    ]
    with tf.control_dependencies(checks):
        return {name: tf.identity(value) for name, value in inputs.items()}
