"""This module implements SmolVLM as a CaptionModel, whose prompt contains the photo's tokens.

All the captions of a photo follow its prompt in one sequence, and each attends only to the prompt
and to itself. So the prompt is computed once for each photo, and reordering beams changes only an
attention mask, never the cached keys and values.
"""

from collections.abc import Hashable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import safetensors.numpy
import tensorflow as tf

from captions.text.context import NO_TOKEN
from trainer.encoders.weights import FILE_NAME
from trainer.model.backbone import CHECKER_FILE, Backbone
from trainer.model.dropout import Dropout
from trainer.model.interface import Arrays, CaptionModel, Features, ModelSpec, Servable, growing
from trainer.pretrained import files
from trainer.pretrained.adapters import Adapters
from trainer.pretrained.language import Cache, LanguageModel, Prompt
from trainer.pretrained.tokenizer import SubwordTokenizer
from trainer.pretrained.vision import VisionEncoder
from trainer.pretrained.weights import DeferredWeights, FrozenWeights, LoadedWeights, header_of

_LONGEST_HEADER = 2**22
# Training and validation each build a model. This cache lets them share the frozen weights.
_IN_USE: WeakValueDictionary[Hashable, LoadedWeights] = WeakValueDictionary()


class _Memory(NamedTuple):
    prompt: Prompt
    copies: tf.Tensor  # K


class _State(NamedTuple):
    cache: Cache  # of every caption's tokens so far, T * K of them
    own: tf.Tensor  # [R, T * K]: which cached tokens belong to each row's caption


class SmolVlm(CaptionModel):
    weights_file = "assets/adapters.safetensors"
    photos_per_batch = 16
    fits_float16 = False  # a few of its activations overflow float16
    tokenizer: SubwordTokenizer

    def __init__(
        self, spec: ModelSpec, weights: FrozenWeights, adapters: Adapters | None, precision: str
    ) -> None:
        self._sizes = files.sizes_of(spec.backbone).language
        self.tokenizer, self.precision = self.load_tokenizer(spec), precision
        self.variables, self._frozen = adapters.variables if adapters else {}, weights
        self._language = LanguageModel(self._sizes, weights, adapters, precision)

    @classmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "SmolVlm":
        adapters = Adapters(files.sizes_of(spec.backbone).language, spec.settings, seed)
        key = spec.backbone.weights, precision, tf.distribute.get_strategy()
        weights = _IN_USE.setdefault(key, _loaded(spec.backbone, precision))
        return cls(spec, weights, adapters, precision)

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
        path = backbone.checker and Path(str(backbone.checker.path))
        checker = (path, LoadedWeights(path, precision)) if path else None
        return VisionEncoder(files.sizes_of(backbone), _loaded(backbone, precision), checker)

    @classmethod
    def servable(cls, spec: ModelSpec, weights: Arrays, tuned: Path | None) -> Servable:
        frozen = {FILE_NAME: files.path_of(spec.backbone, FILE_NAME)}
        if spec.backbone.checker:
            frozen[CHECKER_FILE] = Path(str(spec.backbone.checker.path))
        headers = {Path(cls.weights_file).name: header_of(safetensors.numpy.save(dict(weights)))}
        for name, path in frozen.items():
            with path.open("rb") as file:
                headers[name] = header_of(file.read(_LONGEST_HEADER))
        deferred, sizes = DeferredWeights(headers), files.sizes_of(spec.backbone)
        checker = (frozen[CHECKER_FILE], deferred) if spec.backbone.checker else None
        encoder = VisionEncoder(sizes, deferred, checker)
        adapters = Adapters(sizes.language, spec.settings, fitted=deferred)
        model = cls(spec, deferred, adapters, "float32")
        tracked = [deferred, *deferred.variables, *deferred.assets]
        linked = {f"assets/{name}": path for name, path in frozen.items()}
        return Servable(encoder, model, tracked, linked, deferred.pack)

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        settings = spec.settings.model_dump(include={"prompt", "rank", "alpha"})
        settings |= {"alpha": float(settings["alpha"]), "targets": sorted({*spec.settings.targets})}
        context = {"data.context": list(spec.context)} if spec.context else {}
        if not spec.settings.adapt_prompt:  # stored adapters without this key do adapt it
            settings["adapt_prompt"] = False
        return super().architecture(spec) | {f"model.{k}": v for k, v in settings.items()} | context

    @classmethod
    def recipe(cls, spec: ModelSpec) -> list[Any]:
        return [*super().recipe(spec), spec.settings.dropout]

    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        photos, each, length = tf.unstack(tf.shape(tokens))
        order, tokens = tf.range(each * length), tf.reshape(tokens, [photos, each * length])
        visible = (order <= order[:, None]) & (order // length == order[:, None] // length)
        outputs, _ = self._language.follow(
            self._prompt(features, dropout), tokens, order % length, visible[None], dropout
        )
        return tf.reshape(outputs, [photos * each, length, self._sizes.width])

    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[_Memory, _State]:
        photos, sizes = tf.shape(features["grid"])[0], self._sizes
        empty = tf.zeros([photos, sizes.key_heads, 0, sizes.head_width], self.precision)
        empty = growing(empty, [None, sizes.key_heads, None, sizes.head_width])
        own = growing(tf.zeros([photos * copies, 0], tf.bool), [None, None])
        state = _State([(empty, empty)] * sizes.layers, own)
        return _Memory(self._prompt(features, dropout), tf.convert_to_tensor(copies)), state

    def step(self, tokens: tf.Tensor, memory: _Memory, state: _State) -> tuple[tf.Tensor, _State]:
        (prompt, copies), written = memory, tf.shape(state.own)[1]
        photos = tf.shape(prompt.is_real)[0]
        newest = tf.range(photos * copies)[:, None] % copies == tf.range(copies)
        own = tf.concat([state.own, newest], 1)
        outputs, cache = self._language.follow(
            prompt,
            tf.reshape(tokens, [photos, copies]),
            tf.fill([copies], written // copies),
            tf.reshape(own, [photos, copies, written + copies]),
            Dropout(),
            state.cache,
        )
        return tf.reshape(outputs, [-1, self._sizes.width]), _State(cache, own)

    def reorder(self, state: _State, rows: tf.Tensor) -> _State:
        return state._replace(own=tf.gather(state.own, rows))

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return self._language.logits(outputs)

    def bonus_tokens(self, lengths: Sequence[int]) -> int:
        # Cap the bonus at the mean length, or this fluent model would invent details to earn more.
        return round(fmean(lengths))

    def _prompt(self, features: Features, dropout: Dropout) -> Prompt:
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
        return self._language.read(prompt, tf.concat([opening, after != NO_TOKEN], 1), dropout)


def _loaded(backbone: Backbone, precision: str) -> LoadedWeights:
    return LoadedWeights(files.path_of(backbone, FILE_NAME), precision)
