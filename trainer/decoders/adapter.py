"""This module joins an encoder, feature scaling and a `Decoder` into one CaptionModel."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from captions.errors import InputError, ShowtellError
from trainer.decoders import decoder_class, source_file
from trainer.decoders.base import Spec
from trainer.decoders.layers import Standardize
from trainer.encoders import ENCODERS
from trainer.encoders.photo_encoder import PhotoEncoder, Tuning
from trainer.model.backbone import Backbone
from trainer.model.dropout import Dropout
from trainer.model.interface import (
    Arrays,
    CaptionModel,
    Features,
    ModelSpec,
    Nest,
    Servable,
    repeat_rows,
)
from trainer.model.words import SPECIAL, START, WordTokenizer
from trainer.registry import DECODERS
from trainer.settings import FineTunePhase

_UNIFORM_RANGE = 0.08


class DecoderModel(CaptionModel):
    tokenizer: WordTokenizer

    def __init__(self, spec: Spec, tokenizer: WordTokenizer, seed: int = 0) -> None:
        keras.utils.set_random_seed(seed)
        self.spec, self.tokenizer, self.precision = spec, tokenizer, spec.precision
        self._scaling = {"vector": Standardize(spec.vector_size)}
        if spec.grid_channels:
            self._scaling["grid"] = Standardize(spec.grid_channels)
        decoder = decoder_class(spec.settings.name)
        try:
            self.decoder = decoder(spec)
            self.has_attention = self._try_one_step()
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"The decoder {spec.settings.name} (decoder.name) failed on a trial step. "
                f"{type(error).__name__}: {error}"
            ) from error
        named = [pair for name, layer in self._scaling.items() for pair in _by_name(name, layer)]
        # Name a custom decoder's weights by position, since Keras's names differ between runs.
        naming = _by_name if spec.settings.name in DECODERS else _by_position
        named += naming("decoder", self.decoder)
        self.variables = {name: weight.value for name, weight in named}

    @classmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "DecoderModel":
        tokenizer, encoder = cls.load_tokenizer(spec), ENCODERS[spec.backbone.encoder.name]
        channels = encoder.grid_channels if spec.backbone.grid_size else None
        sizes = Spec(spec.decoder, tokenizer.size, encoder.vector_size, channels, precision)
        return cls(sizes, tokenizer, seed)

    @classmethod
    def load_tokenizer(cls, spec: ModelSpec) -> WordTokenizer:
        if not spec.words:
            raise InputError(
                "The vocabulary has no words. Lower vocabulary.min_count, or add captions."
            )
        return WordTokenizer(spec.words, spec.keep_case)

    @classmethod
    def load_encoder(cls, backbone: Backbone, precision: str = "float32") -> PhotoEncoder:
        return _photo_encoder(backbone, dtype=precision)

    @classmethod
    def tunable_encoder(
        cls, backbone: Backbone, tuned: Path | None, phase: FineTunePhase
    ) -> PhotoEncoder:
        augmentation = phase.crop, phase.colour, phase.flip
        tuning = Tuning(phase.layers, phase.train_batch_norm, phase.encoder_dropout, *augmentation)
        return _photo_encoder(backbone, tuning=tuning, tuned_path=tuned)

    @classmethod
    def servable(cls, spec: ModelSpec, weights: Arrays, tuned: Path | None) -> Servable:
        encoder, model = _photo_encoder(spec.backbone, tuned_path=tuned), cls.build(spec)
        model.set_weights(weights)
        return Servable(encoder, model, [*encoder.variables, *model.variables.values()])

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        decoder = spec.decoder.for_keys()
        for name in ("dropout", "feature_dropout", "init"):
            del decoder[name]
        return {
            "encoder.name": spec.backbone.encoder.name,
            "encoder.weights": spec.backbone.feature_key,
            **{f"decoder.{name}": value for name, value in decoder.items()},
        }

    @classmethod
    def recipe(cls, spec: ModelSpec) -> list[Any]:
        source = source_file(spec.decoder.name)
        return [
            spec.backbone.feature_key,
            spec.backbone.grid_size,
            spec.words,
            spec.decoder.for_keys(),
            source and hashlib.sha256(source.read_bytes()).hexdigest(),
        ]

    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Nest]:
        memory, state = self._start(features, dropout)
        return self.decoder.repeat_memory(memory, copies), repeat_rows(state, copies)

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        step = self.decoder.step(tokens, memory, state, Dropout())
        return step.output, step.state

    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        memory, state = self.prefill(features, tokens.shape[1], dropout)
        rows = tf.reshape(tokens, [-1, tf.shape(tokens)[2]])
        return self.decoder.sequence(rows, memory, state, dropout)

    def read(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        # Step by step: the LSTM's `sequence` needs XLA, which TensorFlow Serving may lack.
        memory, state = self.prefill(features, 1, Dropout())
        return self.decoder.unroll(tokens, memory, state, Dropout(), "output")

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.decoder.logits(outputs)

    def attention(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        memory, state = self._start(features, Dropout())
        return self.decoder.unroll(tokens, memory, state, Dropout(), "attention")

    def initialize(self, sample: Callable[[str], np.ndarray], counts: np.ndarray) -> None:
        if self.spec.settings.standardize:
            for name, layer in self._scaling.items():
                layer.fit(sample(name))
        if self.spec.settings.init == "uniform":
            for variable in self.trainable.values():
                if variable.shape.rank > 1:
                    draw = keras.initializers.RandomUniform(-_UNIFORM_RANGE, _UNIFORM_RANGE)
                    variable.assign(draw(variable.shape))
        else:
            self.decoder.words.bias.assign(np.log((counts + 1) / (counts + 1).sum()))

    def carry_over(self, weights: Arrays, words: Sequence[str]) -> str:
        """Copy an earlier model's weights, mapping its vocabulary `words` to this model's ids."""
        ours, theirs = self.tokenizer, WordTokenizer(words)
        common = sorted(set(words) & set(ours.words))
        old_ids, new_ids = ([*SPECIAL, *each.look_up(common)] for each in (theirs, ours))

        # Find the vocabulary axes by building the model with one more word, and seeing what grows.
        larger = DecoderModel(replace(self.spec, vocabulary_size=ours.size + 1), ours).variables
        merged = self.get_weights()
        for name, new in merged.items():
            by_word = [a != b for a, b in zip(new.shape, larger[name].shape, strict=True)]
            sizes = list(zip(by_word, new.shape, strict=True))
            expected = tuple(theirs.size if counts else size for counts, size in sizes)
            if weights.keys() != merged.keys() or weights[name].shape != expected:
                raise ShowtellError(
                    "The served decoder's weights have different shapes from this run's."
                )
            source = np.ix_(*(old_ids if counts else range(size) for counts, size in sizes))
            target = np.ix_(*(new_ids if counts else range(size) for counts, size in sizes))
            merged[name] = np.array(new)
            merged[name][target] = weights[name][source]
        self.set_weights(merged)
        return f"{len(common)} of {len(ours.words)} words carried over"

    def _start(self, features: Features, dropout: Dropout) -> tuple[Nest, Nest]:
        scaled = {
            name: layer(tf.cast(features[name], tf.float32))
            for name, layer in self._scaling.items()
        }
        vector = dropout(scaled["vector"], self.spec.settings.feature_dropout)
        return self.decoder.start(vector, scaled.get("grid"), dropout)

    def _try_one_step(self) -> bool:
        """Run one trial step to build and check the decoder. Return whether it uses attention."""
        spec = self.spec
        grid = tf.zeros([2, 4, spec.grid_channels or 0])
        memory, state = self._start(
            {"vector": tf.zeros([2, spec.vector_size]), "grid": grid}, Dropout()
        )
        step = self.decoder.step(tf.constant([START, START]), memory, state, Dropout())
        tf.nest.assert_same_structure(state, step.state)
        if not tf.nest.flatten(state):
            raise ValueError("the decoder's state must hold at least one tensor")
        shape, self.output_size = self.decoder.logits(step.output).shape, step.output.shape[1]
        if shape != [2, spec.vocabulary_size]:
            raise ValueError(
                f"logits have shape {shape}, but must have (2, {spec.vocabulary_size})"
            )
        return bool(spec.grid_channels) and step.attention is not None


def _photo_encoder(backbone: Backbone, **options: Any) -> PhotoEncoder:
    return PhotoEncoder(backbone.encoder.name, backbone.weights.path, backbone.grid_size, **options)


def _by_position(prefix: str, layer: keras.layers.Layer) -> list[tuple[str, keras.Variable]]:
    return [(f"{prefix}.{index:03}", weight) for index, weight in enumerate(layer.weights)]


def _by_name(prefix: str, layer: keras.layers.Layer) -> list[tuple[str, keras.Variable]]:
    def paths(path: str, value: Any) -> Iterator[tuple[int, str]]:
        if isinstance(value, keras.Variable):
            yield id(value), path
        elif isinstance(value, keras.layers.Layer | list):
            for name, part in enumerate(value) if isinstance(value, list) else vars(value).items():
                if not str(name).startswith("_"):
                    yield from paths(f"{path}.{name}", part)

    names = dict(paths(prefix, layer))
    return [(names[id(weight)], weight) for weight in layer.weights]
