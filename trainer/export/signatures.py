"""The exported model's graph: photo bytes in, text out."""

from collections.abc import Callable, Iterator, Mapping

import tensorflow as tf

from trainer.confidence.decision import Fitted, decide, in_words, undecided
from trainer.confidence.reasons import UNCALIBRATED
from trainer.confidence.signals import is_empty
from trainer.decoding.constraints import Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Options, beam_search
from trainer.encoders import pixels
from trainer.export import batching
from trainer.interface import CaptionModel, Encoder
from trainer.settings import MAX_BANNED_BYTES, SEARCH_BOUNDS, UNCONSTRAINED, SearchSettings

Tensors = dict[str, tf.Tensor]
Specs = dict[str, tf.TensorSpec]

_IMAGE = {"image": tf.TensorSpec([None], tf.string)}
_IDS = {"ids": tf.TensorSpec([None, None, None], tf.int32)}
_JUDGED = {"log_prob": tf.TensorSpec([None, None]), "empty": tf.TensorSpec([None], tf.bool)}
_INTEGER, _REAL = tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)
_SEARCH = Options(_INTEGER, _INTEGER, _REAL, _REAL, _INTEGER)._asdict()
_SAMPLE = {"count": _INTEGER, "max_length": _INTEGER, "temperature": _REAL, "seed": _INTEGER}
_CONSTRAINTS = {
    "min_length": _INTEGER,
    "no_repeat_ngram": _INTEGER,
    "banned_words": tf.TensorSpec([None], tf.string),
}
_CONSTRAINED_SEARCH = _SEARCH | _CONSTRAINTS | {"diversity": _REAL}
_CONSTRAINED_SAMPLE = _SAMPLE | _CONSTRAINTS | {"top_k": _INTEGER, "top_p": _REAL}


class Signatures(Mapping[str, Callable]):
    """Each is traced on first use. They share the traces of the encoder and the decoding."""

    def __init__(
        self,
        encoder: Encoder,
        model: CaptionModel,
        defaults: SearchSettings,
        bonus_tokens: int | None = None,
        confidence: Fitted | int = UNCALIBRATED,
    ) -> None:
        """`confidence` is what was fitted, or the reason why nothing was."""
        self._encoder, self._model, self._defaults = encoder, model, defaults
        self._bonus_tokens, self._confidence = bonus_tokens, confidence
        self._features = {"vector": tf.TensorSpec([None, encoder.vector_size])}
        if encoder.grid_shape is not None:
            self._features["grid"] = tf.TensorSpec([None, *encoder.grid_shape])
        self._pixels = {"pixels": tf.TensorSpec([None, encoder.side, encoder.side, 3])}
        self._offered: dict[str, tuple[Callable[[Tensors], Tensors], Specs]] = {
            "serving_default": (self._serving_default, _IMAGE),
            "search": (self._search, _IMAGE | _SEARCH),
            "search_features": (self._search_features, self._features | _SEARCH),
            "sample": (self._sample, _IMAGE | _SAMPLE),
            "search_constrained": (self._search_constrained, _IMAGE | _CONSTRAINED_SEARCH),
            "sample_constrained": (self._sample_constrained, _IMAGE | _CONSTRAINED_SAMPLE),
            "search_batched": (self._search_batched, _IMAGE | batching.for_each_photo(_SEARCH)),
            "sample_batched": (self._sample_batched, _IMAGE | batching.for_each_photo(_SAMPLE)),
        }
        if model.has_attention:
            self._offered["attend"] = (self._attend, _IMAGE)
        self._traces: dict[str, Callable] = {}

    def __getitem__(self, name: str) -> Callable:
        return self._traced(*self._offered[name])

    def __contains__(self, name: object) -> bool:
        return name in self._offered  # without tracing it

    def __iter__(self) -> Iterator[str]:
        return iter(self._offered)

    def __len__(self) -> int:
        return len(self._offered)

    def without_strings(self) -> dict[str, Callable]:
        """The search from pixels to token ids, and the ids' spellings: what ONNX is made from."""

        def search_pixels(inputs: Tensors) -> Tensors:
            inputs = self._seen(inputs["pixels"]) | inputs
            found = self._found(inputs)
            return found._asdict() | self._decided(found, inputs)

        def spellings(inputs: Tensors) -> Tensors:
            return {"spellings": tf.constant(self._model.tokenizer.spellings())}

        return {
            "search_pixels": self._traced(search_pixels, self._pixels | _SEARCH),
            "spellings": self._traced(spellings, {}),
        }

    def _serving_default(self, inputs: Tensors) -> Tensors:
        inputs = self._encoded(inputs)
        return _first(self._described(self._best(inputs), inputs))

    def _search(self, inputs: Tensors) -> Tensors:
        return self._search_features(self._encoded(inputs))

    def _search_features(self, inputs: Tensors) -> Tensors:
        return self._described(self._found(_checked(inputs)), inputs)

    def _sample(self, inputs: Tensors) -> Tensors:
        inputs = _checked(self._encoded(inputs))
        return self._described(self._drawn(inputs), inputs)

    def _search_constrained(self, inputs: Tensors) -> Tensors:
        # A search of its own: ONNX is made from the plain one, and cannot match text.
        inputs = _checked(self._encoded(inputs))
        found = beam_search(
            self._model,
            _only(inputs, self._features),
            Options(**_only(inputs, _SEARCH)),
            self._bonus_tokens,
            Constraints(self._model.tokenizer, **_only(inputs, _CONSTRAINTS)),
            inputs["diversity"],
        )
        return self._described(found, inputs)

    def _sample_constrained(self, inputs: Tensors) -> Tensors:
        return self._sample(inputs)

    def _search_batched(self, inputs: Tensors) -> Tensors:
        inputs = _checked(self._encoded(inputs))
        groups = batching.equal_options(_only(inputs, _SEARCH))
        return self._by_group(self._found, inputs, _SEARCH, groups, inputs["n_best"])

    def _sample_batched(self, inputs: Tensors) -> Tensors:
        inputs = _checked(self._encoded(inputs))
        alone = tf.range(tf.size(inputs["seed"]))  # or other requests would change its draws
        return self._by_group(self._drawn, inputs, _SAMPLE, alone, inputs["count"])

    def _by_group(
        self,
        decode: Callable[[Tensors], Captions],
        inputs: Tensors,
        options: Specs,
        groups: tf.Tensor,
        counts: tf.Tensor,
    ) -> Tensors:
        given = _only(inputs, self._features), _only(inputs, options)
        found = batching.by_group(decode, *given, groups, counts, self._model.tokenizer.end)
        return self._described(found, inputs)

    def _attend(self, inputs: Tensors) -> Tensors:
        features, tokenizer = self._encoded(inputs), self._model.tokenizer
        found = self._best(features)
        ids = found.tokens[:, 0]  # [P, max_length]
        fed = tf.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start)
        maps = self._model.attention(_only(features, self._features), fed)
        maps *= tf.cast(ids != tokenizer.end, tf.float32)[:, :, None]
        side = round(self._features["grid"].shape[1] ** 0.5)
        return {
            **_first(self._described(found, features)),
            "words": tokenizer.pieces(ids),
            "attention": tf.reshape(maps, [-1, self._defaults.max_length, side, side]),
        }

    def _encoded(self, inputs: Tensors) -> Tensors:
        """The inputs, with the photos' features."""

        def decode(inputs: Tensors) -> Tensors:
            encoder = self._encoder
            return {"pixels": pixels.decode(inputs["image"], encoder.side, encoder.resampling)}

        return self._seen(self._traced(decode, _IMAGE)(image=inputs["image"])["pixels"]) | inputs

    def _seen(self, images: tf.Tensor) -> Tensors:
        def encode(inputs: Tensors) -> Tensors:
            features = zip(
                self._features, self._encoder.from_pixels(inputs["pixels"]), strict=False
            )
            return dict(features, empty=is_empty(inputs["pixels"]))

        return self._traced(encode, self._pixels)(pixels=images)

    def _drawn(self, inputs: Tensors) -> Captions:
        def draw(inputs: Tensors) -> Tensors:
            features = {name: inputs.pop(name) for name in self._features}
            given = {name: inputs.pop(name) for name in _CONSTRAINTS}
            inputs["constraints"] = Constraints(self._model.tokenizer, **given)
            inputs["seed"] = tf.stack([inputs["seed"], 0])
            return sample(self._model, features, **inputs)._asdict()

        specs = self._features | _CONSTRAINED_SAMPLE
        off = {
            n: tf.constant(UNCONSTRAINED[n], s.dtype) for n, s in specs.items() if n not in inputs
        }
        return Captions(**self._traced(draw, specs)(**_only(inputs | off, specs)))

    def _found(self, inputs: Tensors) -> Captions:
        def find(inputs: Tensors) -> Tensors:
            options = Options(**{name: inputs.pop(name) for name in _SEARCH})
            return beam_search(self._model, inputs, options, self._bonus_tokens)._asdict()

        specs = self._features | _SEARCH
        return Captions(**self._traced(find, specs)(**_only(inputs, specs)))

    def _best(self, features: Tensors) -> Captions:
        options = {**self._defaults.model_dump(), "n_best": 1}
        given = {name: tf.constant(options[name], spec.dtype) for name, spec in _SEARCH.items()}
        return self._found(features | given)

    def _described(self, found: Captions, inputs: Tensors) -> Tensors:
        def spell(inputs: Tensors) -> Tensors:
            return {"caption": self._model.tokenizer.text(inputs["ids"])}

        texts = self._traced(spell, _IDS)(ids=found.tokens)
        decided = self._decided(found, inputs)
        return texts | {"log_prob": found.log_prob} | decided | in_words(decided["reason"])

    def _decided(self, found: Captions, inputs: Tensors) -> Tensors:
        fitted = self._confidence
        if isinstance(fitted, int):
            return undecided(found, fitted)

        def judge(inputs: Tensors) -> Tensors:
            captions = Captions(inputs["ids"], inputs["log_prob"])
            return decide(self._model, fitted, inputs, inputs["empty"], captions)

        features = _only(inputs, self._features)
        empty = inputs.get("empty", tf.zeros(tf.shape(inputs["vector"])[:1], tf.bool))
        traced = self._traced(judge, self._features | _IDS | _JUDGED)
        return traced(**features, ids=found.tokens, log_prob=found.log_prob, empty=empty)

    def _traced(self, function: Callable[[Tensors], Tensors], specs: Specs) -> Callable:
        """A function of a dict of tensors, traced once as one that takes them by name."""

        def by_name(**inputs: tf.Tensor) -> Tensors:
            return function(inputs)

        name = by_name.__name__ = function.__name__.lstrip("_")
        if name not in self._traces:
            named = {key: tf.TensorSpec(s.shape, s.dtype, key) for key, s in specs.items()}
            with tf.init_scope():  # one trace may first be needed inside another
                traced = tf.function(by_name, autograph=False)
                self._traces[name] = traced.get_concrete_function(**named)
        return self._traces[name]


def _only(inputs: Tensors, specs: Specs) -> Tensors:
    return {name: inputs[name] for name in specs}


def _first(outputs: Tensors) -> Tensors:
    return {name: values[:, 0] for name, values in outputs.items()}


def _checked(inputs: Tensors) -> Tensors:
    """The same tensors, which fail a request whose options could exhaust the server's memory."""
    checks = [
        tf.Assert(
            tf.reduce_all((inputs[name] >= low) & (inputs[name] <= high)),
            [f"{name} must be from {low} to {high}"],
        )
        for name, (low, high) in SEARCH_BOUNDS.items()
        if name in inputs
    ]
    if "banned_words" in inputs:
        size = tf.reduce_sum(tf.strings.length(inputs["banned_words"]))
        limit = f"banned_words must be from 0 to {MAX_BANNED_BYTES} bytes"
        checks.append(tf.Assert(size <= MAX_BANNED_BYTES, [limit]))
    with tf.control_dependencies(checks):
        return {name: tf.identity(value) for name, value in inputs.items()}
