"""This module builds the exported model's signatures, from photo bytes to captions."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import tensorflow as tf

from captions.text.context import NO_TOKEN
from trainer.confidence import reasons, signals
from trainer.confidence.checker import Checker
from trainer.confidence.decision import decide
from trainer.decoding.constraints import IMPOSSIBLE, Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Limits, Options, beam_search, chosen, score
from trainer.export.batching import Tensors, by_group
from trainer.export.context import context_texts
from trainer.export.photo_stages import HASH, IMAGE, LOOKS, PhotoStages
from trainer.export.stored_calibration import StoredCalibration
from trainer.export.tracing import SharedSteps, Specs, Traces, only, signature
from trainer.model.interface import CaptionModel, Encoder
from trainer.request import OPTIONS, SEARCH, defaults, input_names, signature_inputs
from trainer.settings import SearchSettings

_TOKENS = {"tokens": tf.TensorSpec([None, None, None], tf.int32)}
_CAPTION = {"ids": tf.TensorSpec([None, None], tf.int32)}
_SIGNALS = ("evidence", "distance")  # raw scores for the Calibrator; the signatures omit them
_DTYPES = {int: tf.int32, float: tf.float32, str: tf.string}
_PLAIN = {name: tf.TensorSpec([], _DTYPES[OPTIONS[name].kind]) for name in Options._fields}


class Signatures:
    """The functions of an exported model, traced on first use and sharing sub-graphs."""

    def __init__(
        self,
        encoder: Encoder,
        model: CaptionModel,
        search: SearchSettings,
        limits: Limits = Limits(),  # noqa: B008
        known: signals.TrainingPhotos | None = None,
        checker: Checker | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        """Set up the exported graph. `columns` names the table columns given with each photo.

        To compute confidence, it needs `known` (the training photos' statistics) and `checker`.
        """
        self._defaults, self._traces = defaults(search.model_dump()), Traces()
        self._photos = PhotoStages(encoder, known, self._traces)
        self._stored, self._pixels = self._photos.features, self._photos.pixels
        self._limits, self._known, self._checker, self._columns = limits, known, checker, columns
        self.calibration = StoredCalibration()
        # A context arrives as the strings `values`, and the model reads its token ids, `context`.
        self._values, self._context = Specs(), Specs()
        if columns:
            self._values["values"] = tf.TensorSpec([None, len(columns)], tf.string)
            self._context["context"] = tf.TensorSpec([None, None], tf.int32)
        self._features = self._stored | self._context
        self._model = cast(CaptionModel, SharedSteps(model, self._features))
        methods = {"serving_default": self._serving_default, "search": self._search}
        methods |= {"sample": self._sample}
        if model.has_attention:
            methods["attend"] = self._attend
        self._methods = methods
        self.offered = {name: self._signature(name) for name in methods}

    def stages(self) -> dict[str, Callable]:
        return {name: self.stage(name) for name in ("prepare", "network", "check", *self._methods)}

    def stage(self, name: str) -> Callable:
        """Return one stage of the graph, so that OpenVINO can run the encoder between two stages.

        `prepare` decodes photos, and `network` encodes them. A signature's name gives its outputs
        and raw scores from features. `check` scores captions that another model wrote.
        """

        def prepare(inputs: Tensors) -> Tensors:
            decoded = self._photos.decoded(inputs["image"])
            return decoded | self._photos.looks(decoded["pixels"])

        def check_captions(inputs: Tensors) -> Tensors:
            ids = tf.pad(inputs["ids"], [[0, 0], [0, 1]], constant_values=NO_TOKEN)[:, None]
            inputs, ids = self._read(inputs), tf.where(ids < 0, self._model.tokenizer.end, ids)
            photos, length = tf.shape(ids)[0], tf.shape(ids)[2]
            if "grid" in self._stored:  # which the Checker does not read
                inputs["grid"] = tf.zeros([photos, *self._stored["grid"].shape[1:]])
            written = Captions(ids, tf.zeros([photos, 1]), tf.zeros([photos, 1, length + 1]))
            return self._described(written, inputs | {"max_length": length})

        if name == "prepare":
            return self._traces.of(prepare, IMAGE)
        if name == "check":
            vector = {"vector": self._stored["vector"]}
            return self._traces.of(check_captions, vector | LOOKS | self._values | _CAPTION)
        return self._photos.network() if name == "network" else self._from_features(name)

    def measured(self) -> dict[str, Callable]:
        """Return the graph functions that evaluation uses for features, scores and likelihoods."""

        def from_features(inputs: Tensors) -> Tensors:
            inputs = self._read(inputs)
            return self._described(self._found(inputs), inputs)

        def from_photos(inputs: Tensors) -> Tensors:
            inputs = self._read(self._encoded(inputs))
            return self._described(self._found(inputs), inputs)

        def features(inputs: Tensors) -> Tensors:
            return only(
                self._photos.seen(self._photos.decoded(inputs["image"])["pixels"]), self._stored
            )

        def log_probs(inputs: Tensors) -> Tensors:
            inputs = self._read(inputs)
            return {"log_probs": signals.log_probs(self._model, inputs, inputs.pop("ids"))}

        return {
            "features": self._traces.of(features, IMAGE),
            "log_probs": self._traces.of(log_probs, self._stored | self._values | _CAPTION),
            "from_features": self._traces.of(from_features, self._stored | self._values | _PLAIN),
            "from_photos": self._traces.of(from_photos, IMAGE | self._values | _PLAIN),
        }

    def without_strings(self) -> dict[str, Callable]:
        """Return the string-free functions that the ONNX export is converted from."""

        def search_features(inputs: Tensors) -> Tensors:
            inputs = self._photos.looks(inputs["pixels"]) | inputs
            found = self._found(inputs)
            return {"tokens": found.tokens} | self._decided(found, inputs)

        def spellings(inputs: Tensors) -> Tensors:
            return {"spellings": tf.constant(self._model.tokenizer.spellings())}

        return {
            "network": self._photos.network(),
            "search_features": self._traces.of(
                search_features, self._pixels | self._features | _PLAIN
            ),
            "spellings": self._traces.of(spellings, {}),
        }

    def _serving_default(self, inputs: Tensors, options: Tensors) -> Tensors:
        inputs |= self._as_exported()
        return _first(self._described(self._found(inputs), inputs))

    def _search(self, inputs: Tensors, options: Tensors) -> Tensors:
        def find(features: Tensors, options: Tensors) -> Captions:
            # This is traced apart from the plain search, because ONNX cannot match banned words.
            plain = Options(**{name: options.pop(name) for name in _PLAIN})
            rules = self._constraints(options)
            return self._searched(features, plain, rules, **options)

        # If options may change a photo's best caption, run the default search too, and compare.
        usual, count = signature_inputs(SEARCH, self._defaults), tf.size(inputs["hash"])
        steered = [options[name] != usual[name] for name in options if name != "n_best"]
        steered.append(options["n_best"] > usual["beam_size"])
        may_publish = self.calibration.read().threshold <= 1
        again = tf.where(tf.reduce_any(steered, 0) & may_publish)  # [A, 1]
        both = by_group(
            find,
            {n: tf.concat([inputs[n], tf.gather_nd(inputs[n], again)], 0) for n in self._features},
            {n: tf.concat([options[n], tf.fill([tf.size(again)], usual[n])], 0) for n in options},
            self._model.tokenizer.end,
        )
        is_same = tf.reduce_all(tf.gather_nd(both.tokens, again)[:, 0] == both.tokens[count:, 0], 1)
        inputs["is_usual"] = tf.tensor_scatter_nd_update(tf.fill([count], True), again, is_same)
        return self._described(Captions(*(part[:count] for part in both)), inputs | options)

    def _sample(self, inputs: Tensors, options: Tensors) -> Tensors:
        def draw(features: Tensors, options: Tensors) -> Captions:
            seed, count = features.pop("seed"), options.pop("n_best")
            rules = self._constraints(options)
            return sample(self._model, features, count, seed=seed, constraints=rules, **options)

        inputs["is_usual"] = tf.fill(tf.shape(inputs["hash"]), False)
        seeds = tf.stack([options.pop("seed"), inputs["hash"]], 1)
        features = only(inputs, self._features) | {"seed": seeds}
        found = by_group(draw, features, options, self._model.tokenizer.end)
        return self._described(found, inputs | options)

    def _attend(self, inputs: Tensors, options: Tensors) -> Tensors:
        inputs, tokenizer = inputs | self._as_exported(), self._model.tokenizer
        found = self._found(inputs)
        ids = found.tokens[:, 0]  # [P, max_length]
        fed = tf.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start)
        maps = self._model.attention(only(inputs, self._features), fed)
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
        names = [name for name in options if OPTIONS[name].is_constraint]
        return Constraints(self._model.tokenizer, **{name: options.pop(name) for name in names})

    def _encoded(self, given: Tensors) -> Tensors:
        """Add the photos' features to the `given` inputs, after validating their column values."""
        checks = list(only(self._read(given), self._context).values())
        if self._columns:
            is_paired = tf.shape(given["values"])[0] == tf.size(given["image"])
            checks.append(tf.Assert(is_paired, ["context must have one row for each image"]))
        with tf.control_dependencies(checks):
            decoded = self._photos.decoded(given["image"])
        return given | decoded | self._photos.seen(decoded["pixels"])

    def _read(self, given: Tensors) -> Tensors:
        if not self._columns:
            return given

        def read(inputs: Tensors) -> Tensors:
            texts = context_texts(self._columns, inputs["values"])
            return {"context": self._model.tokenizer.context_ids_in_graph(texts)}

        return given | self._traces.call(read, self._values, given)

    def _found(self, inputs: Tensors) -> Captions:
        def find(inputs: Tensors) -> Tensors:
            options = Options(**{name: inputs.pop(name) for name in _PLAIN})
            return self._searched(inputs, options)._asdict()

        return Captions(**self._traces.call(find, self._features | _PLAIN, inputs))

    def _searched(
        self,
        features: Tensors,
        options: Options,
        rules: Constraints | None = None,
        diversity: tf.Tensor | None = None,
    ) -> Captions:
        """Run beam search, favouring captions whose facts, such as a colour, match the photo."""
        checker, model, limits = self._checker, self._model, self._limits
        if not (checker and checker.steers):
            return beam_search(model, features, options, limits, rules, diversity)

        def steer(inputs: Tensors) -> Tensors:
            return {"bias": checker.bias(inputs)}

        strength, count = self.calibration.read().steering, options.n_best
        bias = strength * self._traces.call(steer, self._features, features)["bias"]
        every = tf.maximum(options.beam_size, count)
        every = every if diversity is None else tf.where(diversity > 0, count, every)
        tokens, log_prob, terms = beam_search(
            model, features, options._replace(n_best=every), limits, rules, diversity, bias
        )
        # A caption's log_prob is the model's own, so the bias is taken out again.
        is_written = tokens != model.tokenizer.end
        added = tf.gather(
            bias, tf.reshape(tokens, [tf.shape(bias)[0], every * options.max_length]), batch_dims=1
        )
        added = tf.reshape(added, tf.shape(tokens))
        log_prob -= tf.reduce_sum(added, 2)
        terms -= tf.pad(added, [[0, 0], [0, 0], [0, 1]])
        scores = score(log_prob, tf.reduce_sum(tf.cast(is_written, tf.int32), 2), options, limits)
        scores += strength * self._checked(tokens, features)["preference"]
        return chosen((tokens, log_prob, terms), tf.math.top_k(scores, count).indices)

    def _checked(self, tokens: tf.Tensor, features: Tensors) -> Tensors:

        def check(inputs: Tensors) -> Tensors:
            assert self._checker
            shape = tf.shape(inputs["tokens"])
            found = self._checker.check(tf.reshape(inputs["tokens"], [-1, shape[2]]), inputs)
            parts = found._asdict().items()
            return {name: tf.reshape(part, shape[: part.shape.rank + 1]) for name, part in parts}

        return self._traces.call(check, self._features | _TOKENS, features | {"tokens": tokens})

    def _described(self, found: Captions, inputs: Tensors) -> Tensors:
        """Return the `found` captions as text, with their scores, decisions and reasons."""

        def spell(inputs: Tensors) -> Tensors:
            return {"text": self._model.tokenizer.text(inputs["tokens"])}

        def text(tokens: tf.Tensor) -> tf.Tensor:
            return self._traces.call(spell, _TOKENS, {"tokens": tokens})["text"]

        outputs = self._decided(found, inputs) | {"caption": text(found.tokens)}
        outputs["decision"] = tf.where(outputs["reason"] == reasons.NONE, "publish", "review")
        outputs["reason"] = tf.gather(reasons.REASONS, outputs["reason"])
        if self._checker:
            outputs["doubt_words"] = text(outputs.pop("doubt_tokens"))
            outputs["alternative"] = tf.gather(self._checker.alternatives, outputs["alternative"])
        return outputs

    def _decided(self, found: Captions, inputs: Tensors) -> Tensors:
        """Compute each `found` caption's scores, confidence and reason for review.

        `inputs` holds the features and `max_length`. It may also flag photos as `empty` (blank) or
        `unfamiliar` (unlike the training photos), and requests with default decoding as `is_usual`.
        """
        end, numbers = self._model.tokenizer.end, self.calibration.read()
        log_prob = tf.maximum(found.log_prob, IMPOSSIBLE)  # JSON has no infinity
        yes, zeros = tf.fill(tf.shape(log_prob)[:1], True), tf.zeros_like(log_prob)
        lengths = tf.reduce_sum(tf.cast(found.tokens != end, tf.int32), 2)
        faults = {
            reasons.LOW_CONFIDENCE: log_prob <= IMPOSSIBLE / 2,
            reasons.CUT_SHORT: lengths >= tf.reshape(inputs["max_length"], [-1, 1]),
            reasons.EMPTY: inputs.get("empty", ~yes)[:, None],
        }
        outputs = {"log_prob": log_prob, "evidence": zeros, "distance": zeros}
        if self._known and self._checker:
            checked = self._checked(found.tokens, inputs)
            distance = signals.distance(inputs["vector"], self._known)
            distance = tf.where(inputs.get("unfamiliar", ~yes), signals.FAR, distance)
            outputs["evidence"] = signals.evidence(found, inputs, end, checked["log_prob"])
            outputs["distance"] = distance[:, None] + zeros
            outputs |= {n: checked[n] for n in ("doubt_tokens", "doubt_probability", "alternative")}
            if self._columns:
                is_required = numbers.required // [2**n for n in range(len(self._columns))] % 2 == 1
                lacks = self._checker.is_empty(inputs["context"]) & is_required
                faults[reasons.MISSING_CONTEXT] = tf.reduce_any(lacks, 1, keepdims=True)
                faults[reasons.CONTRADICTS] = checked["contradicts"]
        is_usual = inputs.get("is_usual", yes)[:, None] & (tf.range(tf.shape(log_prob)[1]) == 0)
        outputs["confidence"], outputs["reason"] = decide(
            tf, numbers, outputs["evidence"], outputs["distance"], faults, is_usual
        )
        return outputs

    def _from_features(self, name: str) -> Any:
        """Trace the part of the signature `name` that runs after the photo encoder."""
        kinds = {option: _DTYPES[OPTIONS[option].kind] for option in input_names(name)}
        options = {option: tf.TensorSpec([None], dtype) for option, dtype in kinds.items()}

        def finish(inputs: Tensors) -> Tensors:
            given = {option: inputs.pop(option) for option in options}
            return self._methods[name](self._read(inputs), given)

        finish.__name__ = f"{name}_from_features"
        return self._traces.of(finish, self._stored | LOOKS | HASH | self._values | options)

    def _signature(self, name: str) -> Callable:
        def body(given: Tensors, options: Tensors) -> Tensors:
            if self._columns:
                given["values"] = given.pop("context")
            finish, inputs = self._from_features(name), self._encoded(given) | options
            return _without_signals(finish(**only(inputs, finish.structured_input_signature[1])))

        required: dict[str, Any] = {"context": self._values["values"]} if self._columns else {}
        return signature(name, body, IMAGE | required, self._defaults)


def _without_signals(outputs: Tensors) -> Tensors:
    return {name: values for name, values in outputs.items() if name not in _SIGNALS}


def _first(outputs: Tensors) -> Tensors:
    return {name: values[:, 0] for name, values in outputs.items()}
