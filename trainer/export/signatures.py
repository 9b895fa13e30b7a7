"""The exported model's graph: photo bytes in, text out."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import tensorflow as tf

from trainer.confidence import reasons, signals
from trainer.confidence.decision import StoredCalibration, decide, in_words, overruled
from trainer.decoding.constraints import IMPOSSIBLE, Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Limits, Options, beam_search
from trainer.export import photos
from trainer.export.batching import Tensors, by_group
from trainer.export.context import Columns
from trainer.export.shared_steps import SharedSteps
from trainer.model.interface import CaptionModel, Encoder
from trainer.request import OPTIONS, SEARCH, Option, defaults, input_names, signature_inputs
from trainer.settings import SearchSettings

Specs = dict[str, tf.TensorSpec]

_IMAGE = {"image": tf.TensorSpec([None], tf.string)}
_IDS = {"ids": tf.TensorSpec([None, None, None], tf.int32)}
_FOUND = {
    "tokens": _IDS["ids"],
    "log_prob": tf.TensorSpec([None, None]),
    "terms": tf.TensorSpec([None, None, None]),
}
_CAPTION = {"ids": tf.TensorSpec([None, None], tf.int32)}
_SIGNALS = ("evidence", "distance")  # what the Calibrator reads, and no signature gives
_DTYPES = {int: tf.int32, float: tf.float32, str: tf.string}
_PLAIN = {name: tf.TensorSpec([], _DTYPES[OPTIONS[name].kind]) for name in Options._fields}


class Signatures:
    """Each is traced on first use. They share the traces of the encoder and the model."""

    def __init__(
        self,
        encoder: Encoder,
        model: CaptionModel,
        search: SearchSettings,
        limits: Limits = Limits(),  # noqa: B008
        known: signals.TrainingPhotos | None = None,
        columns: Columns | None = None,
    ) -> None:
        """Without `known` it has no confidence."""
        self._encoder, self._defaults = encoder, defaults(search.model_dump())
        self._limits, self._known, self._columns = limits, known, columns
        self.calibration = StoredCalibration()
        self._stored = {"vector": tf.TensorSpec([None, encoder.vector_size])}
        if encoder.grid_shape is not None:
            self._stored["grid"] = tf.TensorSpec([None, *encoder.grid_shape])
        # A context comes as `values`, and the model reads their ids.
        self._values, self._context = Specs(), Specs()
        if columns:
            self._values["values"] = tf.TensorSpec([None, len(columns.names)], tf.string)
            self._context["context"] = tf.TensorSpec([None, None], tf.int32)
        self._features = self._stored | self._context
        self._model = cast(CaptionModel, SharedSteps(model, self._features))
        self._pixels = {"pixels": tf.TensorSpec([None, encoder.side, encoder.side, 3])}
        self._traces: dict[str, Callable] = {}
        methods = [self._serving_default, self._search, self._sample]
        methods += [self._attend] * model.has_attention
        self.offered = {_name(method): self._signature(method) for method in methods}

    def measured(self) -> dict[str, Callable]:
        """For the Calibrator and the gate: the plain search with its signals, and likelihoods."""

        def from_features(inputs: Tensors) -> Tensors:
            inputs = self._read(inputs)
            return self._described(self._found(inputs), inputs)

        def from_photos(inputs: Tensors) -> Tensors:
            inputs = self._encoded(inputs)
            return self._described(self._found(inputs), inputs)

        def features(inputs: Tensors) -> Tensors:
            return _only(self._seen(self._decoded(inputs["image"])), self._stored)

        def log_probs(inputs: Tensors) -> Tensors:
            inputs = self._read(inputs)
            return {"log_probs": signals.log_probs(self._model, inputs, inputs.pop("ids"))}

        return {
            "features": self._traced(features, _IMAGE),
            "log_probs": self._traced(log_probs, self._stored | self._values | _CAPTION),
            "from_features": self._traced(from_features, self._stored | self._values | _PLAIN),
            "from_photos": self._traced(from_photos, _IMAGE | self._values | _PLAIN),
        }

    def without_strings(self) -> dict[str, Callable]:
        """The search from pixels to token ids, and the ids' spellings: what ONNX is made from."""

        def search_pixels(inputs: Tensors) -> Tensors:
            inputs = self._seen(inputs["pixels"]) | inputs
            found = self._found(inputs)
            return {"tokens": found.tokens} | _without_signals(self._decided(found, inputs))

        def spellings(inputs: Tensors) -> Tensors:
            return {"spellings": tf.constant(self._model.tokenizer.spellings())}

        return {
            "search_pixels": self._traced(search_pixels, self._pixels | self._context | _PLAIN),
            "spellings": self._traced(spellings, {}),
        }

    def _serving_default(self, given: Tensors, options: Tensors) -> Tensors:
        inputs = self._encoded(given) | self._as_exported()
        return _first(self._described(self._found(inputs), inputs))

    def _search(self, given: Tensors, options: Tensors) -> Tensors:
        def find(features: Tensors, options: Tensors) -> Captions:
            # A search of its own: ONNX is made from the plain one, and cannot match text.
            plain = Options(**{name: options.pop(name) for name in _PLAIN})
            rules = self._constraints(options)
            return beam_search(self._model, features, plain, self._limits, rules, **options)

        # A photo whose options steer the search is searched by the defaults too, to compare.
        usual, count = signature_inputs(SEARCH, self._defaults), tf.size(given["image"])
        steered = [options[name] != usual[name] for name in options if OPTIONS[name].steers]
        may_publish = self.calibration.may_publish()
        again = tf.where(tf.reduce_any(steered, 0) & may_publish)  # [A, 1]
        inputs = self._encoded(given)
        both = by_group(
            find,
            {n: tf.concat([inputs[n], tf.gather_nd(inputs[n], again)], 0) for n in self._features},
            {n: tf.concat([options[n], tf.fill([tf.size(again)], usual[n])], 0) for n in options},
            self._model.tokenizer.end,
        )
        is_same = tf.reduce_all(tf.gather_nd(both.tokens, again)[:, 0] == both.tokens[count:, 0], 1)
        inputs["is_usual"] = tf.tensor_scatter_nd_update(tf.fill([count], True), again, is_same)
        return self._described(Captions(*(part[:count] for part in both)), inputs | options)

    def _sample(self, given: Tensors, options: Tensors) -> Tensors:
        def draw(features: Tensors, options: Tensors) -> Captions:
            seed, count = features.pop("seed"), options.pop("n_best")
            rules = self._constraints(options)
            return sample(self._model, features, count, seed=seed, constraints=rules, **options)

        image = given["image"]
        inputs = self._encoded(given) | {"is_usual": tf.fill(tf.shape(image), False)}
        own = tf.cast(tf.strings.to_hash_bucket_fast(image, 2**31), tf.int32)
        features = _only(inputs, self._features) | {"seed": tf.stack([options.pop("seed"), own], 1)}
        found = by_group(draw, features, options, self._model.tokenizer.end)
        return self._described(found, inputs | options)

    def _attend(self, given: Tensors, options: Tensors) -> Tensors:
        inputs, tokenizer = self._encoded(given) | self._as_exported(), self._model.tokenizer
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

    def _encoded(self, given: Tensors) -> Tensors:
        read = self._read(given)
        checks = list(_only(read, self._context).values())  # reading may refuse
        if self._columns:
            is_paired = tf.shape(given["values"])[0] == tf.size(given["image"])
            checks.append(tf.Assert(is_paired, ["context must have one row for each image"]))
        with tf.control_dependencies(checks):
            pixels = self._decoded(given["image"])
        return read | self._seen(pixels)

    def _decoded(self, image: tf.Tensor) -> tf.Tensor:
        def decode(inputs: Tensors) -> Tensors:
            encoder = self._encoder
            return {"pixels": photos.decode(inputs["image"], encoder.side, encoder.resampling)}

        return self._traced(decode, _IMAGE)(image=image)["pixels"]

    def _read(self, given: Tensors) -> Tensors:
        """With the ids of its context."""
        if not (columns := self._columns):
            return given

        def read(inputs: Tensors) -> Tensors:
            texts = columns.texts(inputs["values"])
            return {"context": self._model.tokenizer.context_ids_in_graph(texts)}

        return given | self._traced(read, self._values)(values=given["values"])

    def _seen(self, images: tf.Tensor) -> Tensors:
        def encode(inputs: Tensors) -> Tensors:
            features = zip(self._stored, self._encoder.from_pixels(inputs["pixels"]), strict=False)
            seen = dict(features, empty=signals.is_empty(inputs["pixels"]))
            if self._known:
                seen["unfamiliar"] = signals.looks_unfamiliar(inputs["pixels"], self._known)
            return seen

        return self._traced(encode, self._pixels)(pixels=images)

    def _found(self, inputs: Tensors) -> Captions:
        def find(inputs: Tensors) -> Tensors:
            options = Options(**{name: inputs.pop(name) for name in _PLAIN})
            return beam_search(self._model, inputs, options, self._limits)._asdict()

        specs = self._features | _PLAIN
        return Captions(**self._traced(find, specs)(**_only(inputs, specs)))

    def _described(self, found: Captions, inputs: Tensors) -> Tensors:
        def spell(inputs: Tensors) -> Tensors:
            texts = self._model.tokenizer.text(inputs["ids"])
            if not self._columns:
                return {"caption": texts}
            return {
                "caption": texts,
                "wrong": self._columns.are_contradicted(texts, inputs["values"]),
            }

        spelt = self._traced(spell, _IDS | self._values)(
            ids=found.tokens, **_only(inputs, self._values)
        )
        decided = self._decided(found, inputs, spelt.pop("wrong", False))
        return spelt | decided | in_words(decided["reason"])

    def _decided(
        self, found: Captions, inputs: Tensors, contradicts: tf.Tensor | bool = False
    ) -> Tensors:
        """`inputs` has the features and `max_length`.

        It may have the context's `values`, and `empty`, `unfamiliar` and `is_usual` [P].
        """
        known, yes = self._known, tf.fill(tf.shape(inputs["vector"])[:1], True)
        log_prob = tf.maximum(found.log_prob, IMPOSSIBLE)  # JSON has no infinity

        def measure(inputs: Tensors) -> Tensors:
            if known is None:
                return dict.fromkeys(_SIGNALS, tf.zeros_like(inputs["log_prob"]))
            captions = Captions(**_only(inputs, _FOUND))
            evidence = signals.evidence(captions, inputs, self._model.tokenizer.end, known)
            distance = signals.distance(inputs["vector"], known)[:, None] + tf.zeros_like(evidence)
            return {"evidence": evidence, "distance": distance}

        features = _only(inputs, self._features)
        measured = self._traced(measure, self._features | _FOUND)(**features, **found._asdict())
        is_far = inputs.get("unfamiliar", ~yes)[:, None]
        measured["distance"] = tf.where(is_far, signals.FAR, measured["distance"])
        decided = decide(self.calibration.numbers.value(), **measured)
        lacks_context = ~yes
        if self._columns and "values" in inputs:
            is_empty = self._columns.are_empty(inputs["values"])
            lacks_context = self.calibration.lacks_context(is_empty)
        # The promise is of the best caption of the default search.
        is_usual = inputs.get("is_usual", yes)[:, None] & (tf.range(tf.shape(log_prob)[1]) == 0)
        is_other = (decided["reason"] == reasons.NONE) & ~is_usual
        decided["reason"] = tf.where(is_other, reasons.OTHER_DECODING, decided["reason"])
        lengths = tf.reduce_sum(tf.cast(found.tokens != self._model.tokenizer.end, tf.int32), 2)
        for where, reason in (
            (lacks_context[:, None], reasons.MISSING_CONTEXT),
            (log_prob <= IMPOSSIBLE / 2, reasons.LOW_CONFIDENCE),  # padding
            (contradicts, reasons.CONTRADICTS),
            (lengths >= tf.reshape(inputs["max_length"], [-1, 1]), reasons.CUT_SHORT),
            (inputs.get("empty", ~yes)[:, None], reasons.EMPTY),
        ):
            decided = overruled(decided, where, reason)
        return measured | decided | {"log_prob": log_prob}

    def _signature(self, method: Callable[[Tensors, Tensors], Tensors]) -> Callable:
        """It takes `image`, any `context`, and its options: each a scalar, or one a photo."""
        names, usual = input_names(_name(method)), signature_inputs(_name(method), self._defaults)
        required = _IMAGE | ({"context": self._values["values"]} if self._values else {})

        def call(*values: tf.Tensor) -> Tensors:
            given = dict(zip([*_IMAGE, *self._values], values, strict=False))
            options = {
                name: _checked(OPTIONS[name], names[name], value, given["image"])
                for name, value in zip(names, values[len(given) :], strict=True)
            }
            return _without_signals(method(given, options))

        # TensorFlow records the defaults in the SignatureDef, if they are those of parameters.
        declared: dict[str, Any] = dict.fromkeys(required, inspect.Parameter.empty)
        declared |= {name: tf.constant(value) for name, value in usual.items()}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind, default=d) for name, d in declared.items()]
        call.__name__ = _name(method)
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in required.items()]
        specs += [tf.TensorSpec(None, declared[name].dtype, name) for name in usual]
        return tf.function(call, specs, autograph=False)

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


def _without_signals(outputs: Tensors) -> Tensors:
    return {name: values for name, values in outputs.items() if name not in _SIGNALS}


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
