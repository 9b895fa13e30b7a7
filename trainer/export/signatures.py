"""The exported model's graph: photo bytes in, text out."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import tensorflow as tf

from trainer.confidence.decision import Fitted, decide, doubted, in_words, undecided
from trainer.confidence.reasons import UNCALIBRATED
from trainer.confidence.signals import is_empty
from trainer.decoding.constraints import IMPOSSIBLE, Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Options, beam_search
from trainer.export import photos
from trainer.export.batching import Tensors, by_group
from trainer.export.shared_steps import SharedSteps
from trainer.interface import CaptionModel, Encoder
from trainer.request import OPTIONS, SEARCH, Option, defaults, input_names, signature_inputs
from trainer.settings import SearchSettings

Specs = dict[str, tf.TensorSpec]

_IMAGE = {"image": tf.TensorSpec([None], tf.string)}
_IDS = {"ids": tf.TensorSpec([None, None, None], tf.int32)}
_JUDGED = {"log_prob": tf.TensorSpec([None, None]), "empty": tf.TensorSpec([None], tf.bool)}
_DTYPES = {int: tf.int32, float: tf.float32, str: tf.string}
_PLAIN = {name: tf.TensorSpec([], _DTYPES[OPTIONS[name].kind]) for name in Options._fields}


class Signatures:
    """Each is traced on first use. They share the traces of the encoder and the model."""

    def __init__(
        self,
        encoder: Encoder,
        model: CaptionModel,
        search: SearchSettings,
        bonus_tokens: int | None = None,
        confidence: Fitted | int = UNCALIBRATED,
    ) -> None:
        """`confidence` is what was fitted, or the reason why nothing was."""
        self._encoder, self._defaults = encoder, defaults(search.model_dump())
        self._bonus_tokens, self._confidence = bonus_tokens, confidence
        self._features = {"vector": tf.TensorSpec([None, encoder.vector_size])}
        if encoder.grid_shape is not None:
            self._features["grid"] = tf.TensorSpec([None, *encoder.grid_shape])
        self._model = cast(CaptionModel, SharedSteps(model, self._features))
        self._pixels = {"pixels": tf.TensorSpec([None, encoder.side, encoder.side, 3])}
        self._traces: dict[str, Callable] = {}
        methods = [self._serving_default, self._search, self._sample]
        methods += [self._attend] * model.has_attention
        self.offered = {_name(method): self._signature(method) for method in methods}

    def from_features(self) -> Callable:
        """The plain search on stored features, for the gate. It is no signature."""

        def from_features(inputs: Tensors) -> Tensors:
            return self._described(self._found(inputs), inputs)

        return self._traced(from_features, self._features | _PLAIN)

    def without_strings(self) -> dict[str, Callable]:
        """The search from pixels to token ids, and the ids' spellings: what ONNX is made from."""

        def search_pixels(inputs: Tensors) -> Tensors:
            inputs = self._seen(inputs["pixels"]) | inputs
            found = self._found(inputs)
            return {"tokens": found.tokens} | self._decided(found, inputs)

        def spellings(inputs: Tensors) -> Tensors:
            return {"spellings": tf.constant(self._model.tokenizer.spellings())}

        return {
            "search_pixels": self._traced(search_pixels, self._pixels | _PLAIN),
            "spellings": self._traced(spellings, {}),
        }

    def _serving_default(self, image: tf.Tensor, options: Tensors) -> Tensors:
        inputs = self._encoded(image) | self._as_exported()
        return _first(self._described(self._found(inputs), inputs))

    def _search(self, image: tf.Tensor, options: Tensors) -> Tensors:
        def find(features: Tensors, options: Tensors) -> Captions:
            # A search of its own: ONNX is made from the plain one, and cannot match text.
            plain = Options(**{name: options.pop(name) for name in _PLAIN})
            rules = self._constraints(options)
            return beam_search(self._model, features, plain, self._bonus_tokens, rules, **options)

        # A photo whose options steer the search is searched by the defaults too, to compare.
        usual, count = signature_inputs(SEARCH, self._defaults), tf.size(image)
        steered = [options[name] != usual[name] for name in options if OPTIONS[name].steers]
        again = tf.where(tf.reduce_any(steered, 0) & isinstance(self._confidence, Fitted))  # [A, 1]
        inputs = self._encoded(image)
        tokens, log_prob = by_group(
            find,
            {n: tf.concat([inputs[n], tf.gather_nd(inputs[n], again)], 0) for n in self._features},
            {n: tf.concat([options[n], tf.fill([tf.size(again)], usual[n])], 0) for n in options},
            self._model.tokenizer.end,
        )
        is_same = tf.reduce_all(tf.gather_nd(tokens, again)[:, 0] == tokens[count:, 0], 1)
        inputs["is_usual"] = tf.tensor_scatter_nd_update(tf.fill([count], True), again, is_same)
        return self._described(Captions(tokens[:count], log_prob[:count]), inputs | options)

    def _sample(self, image: tf.Tensor, options: Tensors) -> Tensors:
        def draw(features: Tensors, options: Tensors) -> Captions:
            seed, count = features.pop("seed"), options.pop("n_best")
            rules = self._constraints(options)
            return sample(self._model, features, count, seed=seed, constraints=rules, **options)

        inputs = self._encoded(image) | {"is_usual": tf.fill(tf.shape(image), False)}
        own = tf.cast(tf.strings.to_hash_bucket_fast(image, 2**31), tf.int32)
        features = _only(inputs, self._features) | {"seed": tf.stack([options.pop("seed"), own], 1)}
        found = by_group(draw, features, options, self._model.tokenizer.end)
        return self._described(found, inputs | options)

    def _attend(self, image: tf.Tensor, options: Tensors) -> Tensors:
        inputs, tokenizer = self._encoded(image) | self._as_exported(), self._model.tokenizer
        found = self._found(inputs)
        ids = found.tokens[:, 0]  # [P, max_length]
        fed = tf.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start)
        maps = self._model.attention(_only(inputs, self._features), fed)
        maps *= tf.cast(ids != tokenizer.end, tf.float32)[:, :, None]
        side = round(self._features["grid"].shape[1] ** 0.5)
        return {
            **_first(self._described(found, inputs)),
            "words": tokenizer.pieces(ids),
            "attention": tf.reshape(maps, [-1, self._defaults["max_length"], side, side]),
        }

    def _as_exported(self) -> Tensors:
        return {name: tf.constant(self._defaults[name]) for name in _PLAIN}

    def _constraints(self, options: Tensors) -> Constraints:
        """Takes them out of `options`."""
        names = [name for name in options if OPTIONS[name].is_constraint]
        return Constraints(self._model.tokenizer, **{name: options.pop(name) for name in names})

    def _encoded(self, image: tf.Tensor) -> Tensors:
        def decode(inputs: Tensors) -> Tensors:
            encoder = self._encoder
            return {"pixels": photos.decode(inputs["image"], encoder.side, encoder.resampling)}

        return self._seen(self._traced(decode, _IMAGE)(image=image)["pixels"])

    def _seen(self, images: tf.Tensor) -> Tensors:
        def encode(inputs: Tensors) -> Tensors:
            features = zip(
                self._features, self._encoder.from_pixels(inputs["pixels"]), strict=False
            )
            return dict(features, empty=is_empty(inputs["pixels"]))

        return self._traced(encode, self._pixels)(pixels=images)

    def _found(self, inputs: Tensors) -> Captions:
        def find(inputs: Tensors) -> Tensors:
            options = Options(**{name: inputs.pop(name) for name in _PLAIN})
            return beam_search(self._model, inputs, options, self._bonus_tokens)._asdict()

        specs = self._features | _PLAIN
        return Captions(**self._traced(find, specs)(**_only(inputs, specs)))

    def _described(self, found: Captions, inputs: Tensors) -> Tensors:
        def spell(inputs: Tensors) -> Tensors:
            return {"caption": self._model.tokenizer.text(inputs["ids"])}

        decided = self._decided(found, inputs)
        return self._traced(spell, _IDS)(ids=found.tokens) | decided | in_words(decided["reason"])

    def _decided(self, found: Captions, inputs: Tensors) -> Tensors:
        """`inputs` has the features and `max_length`, and may have `empty` and `is_usual` [P]."""
        fitted, yes = self._confidence, tf.fill(tf.shape(inputs["vector"])[:1], True)
        log_prob = tf.maximum(found.log_prob, IMPOSSIBLE)  # JSON has no infinity

        def judge(inputs: Tensors) -> Tensors:
            captions = Captions(inputs["ids"], inputs["log_prob"])
            return decide(self._model, cast(Fitted, fitted), inputs, inputs["empty"], captions)

        if isinstance(fitted, int):
            decided = undecided(found, fitted)
        else:
            decided = self._traced(judge, self._features | _IDS | _JUDGED)(
                **_only(inputs, self._features),
                ids=found.tokens,
                log_prob=log_prob,
                empty=inputs.get("empty", ~yes),
            )
        lengths = tf.reduce_sum(tf.cast(found.tokens != self._model.tokenizer.end, tf.int32), 2)
        is_cut = lengths >= tf.reshape(inputs["max_length"], [-1, 1])
        reason = doubted(decided["reason"], is_cut, inputs.get("is_usual", yes))
        return decided | {"log_prob": log_prob, "reason": reason}

    def _signature(self, method: Callable[[tf.Tensor, Tensors], Tensors]) -> Callable:
        """It takes `image` and its options: each a scalar, or a value for every photo."""
        names, usual = input_names(_name(method)), signature_inputs(_name(method), self._defaults)

        def call(image: tf.Tensor, *values: tf.Tensor) -> Tensors:
            given = zip(names, values, strict=True)
            return method(
                image, {n: _checked(OPTIONS[n], names[n], value, image) for n, value in given}
            )

        # TensorFlow records the defaults in the SignatureDef, if they are those of parameters.
        declared: dict[str, Any] = {"image": inspect.Parameter.empty}
        declared |= {name: tf.constant(value) for name, value in usual.items()}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind, default=d) for name, d in declared.items()]
        call.__name__ = _name(method)
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        specs = [tf.TensorSpec(None, declared[name].dtype, name) for name in usual]
        return tf.function(
            call, [tf.TensorSpec([None], tf.string, "image"), *specs], autograph=False
        )

    def _traced(self, function: Callable[[Tensors], Tensors], specs: Specs) -> Callable:
        """A function of a dict of tensors, traced once as one that takes them by name."""

        def by_name(**inputs: tf.Tensor) -> Tensors:
            return function(inputs)

        name = by_name.__name__ = function.__name__
        if name not in self._traces:
            named = {key: tf.TensorSpec(s.shape, s.dtype, key) for key, s in specs.items()}
            with tf.init_scope():  # one trace may first be needed inside another
                traced = tf.function(by_name, autograph=False)
                self._traces[name] = traced.get_concrete_function(**named)
        return self._traces[name]


def _name(method: Callable) -> str:
    return method.__name__.lstrip("_")


def _only(inputs: Tensors, specs: Specs) -> Tensors:
    return {name: inputs[name] for name in specs}


def _first(outputs: Tensors) -> Tensors:
    return {name: values[:, 0] for name, values in outputs.items()}


def _checked(option: Option, name: str, value: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """An option for each photo [P]. One that could exhaust a server's memory fails the request."""
    size = value
    if option.kind is str:
        size = tf.strings.length(tf.strings.regex_replace(value, "\n", ""))
    is_within = tf.reduce_all((size >= option.low) & (size <= option.high))
    with tf.control_dependencies([tf.Assert(is_within, [f"{name} must be from {option.bounds}"])]):
        return tf.ensure_shape(tf.broadcast_to(value, tf.shape(image)), [None])
