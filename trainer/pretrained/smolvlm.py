"""SmolVLM as a CaptionModel: a prompt with the photo's tokens in it, and then the caption.

L counts the prompt's tokens, with the padding of a context, which has no position and which no
token sees. All K captions of a photo lie in one sequence behind it, each seeing
only the prompt and itself. So the prompt is computed once a photo, and moving a beam moves only
its row of a mask, never keys and values.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import safetensors.numpy
import tensorflow as tf

from captions.context import NO_TOKEN
from trainer.backbone import Backbone
from trainer.dropout import Dropout
from trainer.encoders.weights import FILE_NAME
from trainer.interface import Arrays, CaptionModel, Features, ModelSpec, Servable, growing
from trainer.pretrained import files
from trainer.pretrained.adapters import Adapters, merged
from trainer.pretrained.language import LanguageModel
from trainer.pretrained.tokenizer import SubwordTokenizer
from trainer.pretrained.vision import VisionEncoder
from trainer.pretrained.weights import DeferredWeights, FrozenWeights, LoadedWeights, header_of

_HIDDEN = -1e9  # added to the score of what a token must not see
_LONGEST_HEADER = 2**22


class _Memory(NamedTuple):
    keys: list[tf.Tensor]  # the prompt's, [P, G, L, D] for each layer
    values: list[tf.Tensor]
    is_real: tf.Tensor  # [P, L]: not padding
    copies: tf.Tensor  # K


class _State(NamedTuple):
    keys: list[tf.Tensor]  # of every caption's tokens so far, [P, G, T * K, D] for each layer
    values: list[tf.Tensor]
    own: tf.Tensor  # [R, T * K]: which of those are a row's own


class SmolVlm(CaptionModel):
    weights_file = "assets/adapters.safetensors"
    photos_per_batch = 16
    fits_float16 = False  # a few of its activations pass float16's range
    tokenizer: SubwordTokenizer

    def __init__(
        self, spec: ModelSpec, weights: FrozenWeights, adapters: Adapters | None, precision: str
    ) -> None:
        self._sizes = files.sizes_of(spec.backbone).language
        self.tokenizer, self.precision = self.load_tokenizer(spec), precision
        self.variables = adapters.variables if adapters else {}
        self._language = LanguageModel(self._sizes, weights, adapters, precision)

    @classmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "SmolVlm":
        adapters = Adapters(files.sizes_of(spec.backbone).language, spec.settings, seed)
        return cls(spec, _loaded(spec.backbone, precision), adapters, precision)

    @classmethod
    def untuned(cls, spec: ModelSpec, precision: str = "float32") -> "SmolVlm":
        return cls(spec, _loaded(spec.backbone, precision), None, precision)

    @classmethod
    def load_tokenizer(cls, spec: ModelSpec) -> SubwordTokenizer:
        size = files.sizes_of(spec.backbone).language.vocabulary
        path = files.path_of(spec.backbone, files.TOKENIZER)
        return SubwordTokenizer(path, size, spec.settings.prompt)

    @classmethod
    def load_encoder(cls, backbone: Backbone, precision: str = "float32") -> VisionEncoder:
        return VisionEncoder(files.sizes_of(backbone), _loaded(backbone, precision))

    @classmethod
    def servable(cls, spec: ModelSpec, weights: Arrays, tuned: Path | None) -> Servable:
        base = files.path_of(spec.backbone, FILE_NAME)
        with base.open("rb") as file:
            headers = {
                FILE_NAME: header_of(file.read(_LONGEST_HEADER)),
                Path(cls.weights_file).name: header_of(safetensors.numpy.save(dict(weights))),
            }
        deferred = DeferredWeights(headers, partial(merged, spec.settings))
        encoder = VisionEncoder(files.sizes_of(spec.backbone), deferred)
        model = cls(spec, deferred, None, "float32")
        tracked = [deferred, *deferred.variables, *deferred.assets]
        return Servable(encoder, model, tracked, {f"assets/{FILE_NAME}": base})

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        settings = spec.settings.model_dump(include={"prompt", "rank", "alpha"})
        settings |= {"alpha": float(settings["alpha"]), "targets": sorted({*spec.settings.targets})}
        context = {"data.context": list(spec.context)} if spec.context else {}
        return super().architecture(spec) | {f"model.{k}": v for k, v in settings.items()} | context

    @classmethod
    def recipe(cls, spec: ModelSpec) -> list[Any]:
        return [*super().recipe(spec), spec.settings.dropout]

    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        prompt, is_real = self._prompt(features)
        photos, each, length = tf.unstack(tf.shape(tokens))
        words = self._language.embed(tf.reshape(tokens, [photos, each * length]))
        inputs, first = tf.concat([prompt, words], 1), tf.shape(prompt)[1]
        places, positions = tf.range(each * length), _positions(is_real)
        positions = tf.concat([positions, positions[:, -1:] + 1 + places % length], 1)
        caption = tf.pad(places // length, [[first, 0]], constant_values=-1)
        is_real = tf.concat([is_real, tf.fill([photos, each * length], True)], 1)
        mask = self._mask(_causal(is_real) & ((caption < 0) | (caption == caption[:, None])))

        def attend(layer: int, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            return _attend(query, key, value, mask)

        outputs = self._language(inputs, positions, attend, dropout)[:, first:]
        return tf.reshape(outputs, [photos * each, length, self._sizes.width])

    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[_Memory, _State]:
        (prompt, is_real), keys, values = self._prompt(features), [], []
        mask = self._mask(_causal(is_real))

        def attend(layer: int, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            keys.append(key)
            values.append(value)
            return _attend(query, key, value, mask)

        self._language(prompt, _positions(is_real), attend, dropout)
        photos, sizes = tf.shape(prompt)[0], self._sizes
        empty = tf.zeros([photos, sizes.key_heads, 0, sizes.head_width], self.precision)
        empty = growing(empty, [None, sizes.key_heads, None, sizes.head_width])
        own = growing(tf.zeros([photos * copies, 0], tf.bool), [None, None])
        state = _State([empty] * sizes.layers, [empty] * sizes.layers, own)
        return _Memory(keys, values, is_real, tf.convert_to_tensor(copies)), state

    def step(self, tokens: tf.Tensor, memory: _Memory, state: _State) -> tuple[tf.Tensor, _State]:
        photos, _, first, _ = tf.unstack(tf.shape(memory.keys[0]))
        copies, written = memory.copies, tf.shape(state.own)[1]
        newest = tf.range(photos * copies)[:, None] % copies == tf.range(copies)
        after = _State([], [], tf.concat([state.own, newest], 1))
        mask = self._mask(tf.reshape(after.own, [photos, 1, copies, written + copies]))
        padding = tf.cast(tf.where(memory.is_real, 0.0, _HIDDEN), self.precision)[:, None, None]

        def attend(layer: int, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            after.keys.append(_like(tf.concat([state.keys[layer], key], 2), state.keys[layer]))
            after.values.append(
                _like(tf.concat([state.values[layer], value], 2), state.keys[layer])
            )
            scores = [
                tf.matmul(query, memory.keys[layer], transpose_b=True) + padding,
                tf.matmul(query, after.keys[layer], transpose_b=True) + mask,
            ]
            sizes = [first, written + copies]  # tf2onnx gets a -1 here wrong
            on_prompt, on_own = tf.split(tf.nn.softmax(tf.concat(scores, 3)), sizes, 3)
            return tf.matmul(on_prompt, memory.values[layer]) + tf.matmul(
                on_own, after.values[layer]
            )

        inputs = self._language.embed(tf.reshape(tokens, [photos, copies]))
        positions = _positions(memory.is_real)[:, -1:] + 1 + written // copies
        outputs = self._language(inputs, positions, attend, Dropout())
        return tf.reshape(outputs, [-1, self._sizes.width]), after

    def reorder(self, state: _State, rows: tf.Tensor) -> _State:
        return state._replace(own=tf.gather(state.own, rows))

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._language.logits(outputs)

    def bonus_tokens(self, lengths: Sequence[int]) -> int:
        # It is fluent enough to earn an endless bonus with details that it makes up.
        return round(fmean(lengths))

    def _prompt(self, features: Features) -> tuple[tf.Tensor, tf.Tensor]:
        """[P, L, width], and which of those [P, L] are no padding."""
        photo, tokenizer = tf.cast(features["grid"], tf.float32), self.tokenizer
        before, after = (
            tf.tile(tf.constant([ids]), [tf.shape(photo)[0], 1])
            for ids in (tokenizer.before, tokenizer.after)
        )
        if "context" in features:
            place = tokenizer.context_place
            after = tf.concat([after[:, :place], features["context"], after[:, place:]], 1)
        opening = tf.fill([tf.shape(photo)[0], len(tokenizer.before) + photo.shape[1]], True)
        embed = self._language.embed
        prompt = tf.concat([embed(before), photo, embed(tf.maximum(after, 0))], 1)
        return prompt, tf.concat([opening, after != NO_TOKEN], 1)

    def _mask(self, visible: tf.Tensor) -> tf.Tensor:
        """[..., S, keys] -> what to add to the scores [..., Q * S, keys]"""
        mask = tf.cast(tf.where(visible, 0.0, _HIDDEN), self.precision)
        return tf.concat([mask] * (self._sizes.heads // self._sizes.key_heads), -2)


def _loaded(backbone: Backbone, precision: str) -> LoadedWeights:
    return LoadedWeights(files.path_of(backbone, FILE_NAME), precision)


def _positions(is_real: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(is_real, tf.int32), 1) - 1


def _causal(is_real: tf.Tensor) -> tf.Tensor:
    """[P, S] -> whether each token sees each other, [P, 1, S, S]"""
    places = tf.range(tf.shape(is_real)[1])
    return (places <= places[:, None]) & is_real[:, None, None]


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.matmul(tf.nn.softmax(tf.matmul(query, key, transpose_b=True) + mask), value)


def _like(tensor: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tensor, [None, other.shape[1], None, other.shape[3]])
