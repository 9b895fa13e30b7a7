"""This module captions photos with a SavedModel.

On a CPU, OpenVINO runs a large encoder between two stages of the graph. Otherwise the model's
signatures are called, as TensorFlow Serving would.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from captions.errors import InputError, ShowtellError
from captions.storage import wildcards
from captions.text.context import Context, padded
from trainer.captioners import older
from trainer.captioners.captioner import Captioner, captions_in
from trainer.captioners.text_ids import text_ids
from trainer.hardware import devices, machine
from trainer.request import (
    SAMPLE,
    SEARCH,
    SERVING_DEFAULT,
    Caption,
    Request,
    Row,
    defaults,
    input_names,
    signature_inputs,
)
from trainer.stored import manifest
from trainer.stored.card import read_card


class Attention(NamedTuple):
    caption: Caption
    words: list[str]
    maps: np.ndarray  # [words, G, G], rows from the top of the photo


class ServedModel(Captioner):
    _signatures: Mapping[str, Any] = {}
    _older: older.Older | None = None
    _knows_other_decoding = True

    def __init__(self, model_dir: str | Path, accelerate: bool = True) -> None:
        """Load a SavedModel. Without `accelerate`, it uses neither OpenVINO nor bfloat16."""
        self.card, self._folder = read_card(model_dir), Path(model_dir)
        manifest.require_intact(model_dir)
        self._name = f"The model in {model_dir}"
        devices.configure()
        try:
            with wildcards.avoided(model_dir) as plain, devices.unoptimized():
                self._model = tf.saved_model.load(str(plain))
        except (MemoryError, tf.errors.ResourceExhaustedError):
            raise
        except Exception as error:  # a damaged file can raise almost any exception
            cause = str(error).strip().partition("\n")[0]
            raise ShowtellError(
                f"{self._name} does not load ({type(error).__name__}: {cause}). "
                "If it is a copy, copy it again."
            ) from error
        machine.release_memory()  # frees the buffers that the weights were read into
        self._signatures = self._model.signatures
        self._require_signatures()
        self._use_stages(getattr(self._model, "stages", {}).get, accelerate)
        may_round = self._is_accelerated and self.card.cpu_precision == "bfloat16"
        if may_round and machine.has_fast_bfloat16() and hasattr(self._model, "use_bfloat16"):
            self._model.use_bfloat16()
            machine.release_memory()
        if older.FEATURES in self._signatures:
            self._older = older.Older(self._signatures, self._folder)
            self._knows_other_decoding = False

    def measure(self, photos: Mapping[str, Any], contexts: Sequence[Context]) -> list[Row]:
        """Return each photo's best caption and raw scores, given its `image` or stored features."""
        inputs = defaults(self.card.search) | {"values": self._values(contexts), **photos}
        if "image" in photos and self._is_accelerated:
            function = self._stage(SERVING_DEFAULT)
            inputs |= self.encoded(photos["image"])
        elif not self._older:
            function = self._model.measured["from_photos" if "image" in photos else "from_features"]
        else:
            function = self._signatures[SERVING_DEFAULT if "image" in photos else older.FEATURES]
        return self._with_signals(self._call(function, inputs))

    def check(
        self, photos: Sequence[bytes], contexts: Sequence[Context], texts: Sequence[str]
    ) -> list[Row]:
        """Score how well another model's captions, `texts`, fit the photos and their table rows."""
        if not self._stage("check"):
            raise InputError(
                f"{self._name} is from an earlier release, and cannot check another model's "
                "captions. Repeat your `showtell run` to export it again."
            )
        inputs = self.encoded(photos, "vector") | {"values": self._values(contexts)}
        inputs["ids"] = padded([self._text_ids(text) for text in texts])
        rows = self._with_signals(self._call(self._stage("check"), inputs))
        return [row | {"caption": text} for row, text in zip(rows, texts, strict=True)]

    def with_signals(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        return self.measure({"image": [r.photo for r in requests]}, [r.context for r in requests])

    def log_probs(
        self, photos: Mapping[str, Any], contexts: Sequence[Context], ids: Sequence[list[list[int]]]
    ) -> list[list[list[float]]]:
        if "image" in photos:
            photos = (self.encoded if self._is_accelerated else self.features)(photos["image"])
        function, found = self._model.measured["log_probs"], [list[list[float]]() for _ in ids]
        inputs = {**photos, "values": self._values(contexts)}
        for place in range(max(map(len, ids))):
            captions = [each[place] if place < len(each) else each[0] for each in ids]
            longest = max(map(len, captions))
            inputs["ids"] = [each + each[-1:] * (longest - len(each)) for each in captions]
            rows = self._call(function, inputs)["log_probs"]
            for own, row, so_far in zip(ids, rows, found, strict=True):
                so_far += [row[: len(each)].tolist() for each in own[place : place + 1]]
        return found

    def attend(self, photos: Sequence[bytes]) -> list[Attention]:
        if not self.card.has_attention:
            raise InputError(
                f"{self._name} has no attention maps. To get them, train a model with "
                "decoder.name=attention."
            )
        if not photos:
            return []
        outputs = self._signature("attend", photos, [{}] * len(photos), {})
        words = [[word.decode() for word in row if word] for row in outputs["words"]]
        found = zip(self._captions(outputs), words, outputs["attention"], strict=True)
        return [Attention(best, its, maps[: len(its)]) for (best,), its, maps in found]

    def features(self, photos: Sequence[bytes]) -> dict[str, np.ndarray]:
        """Encode the photos with TensorFlow in float32, even if the model is accelerated."""
        return self._call(self._model.measured["features"], {"image": list(photos)})

    def as_served(self, requests: Sequence[Request[bytes]]) -> list[str]:
        photos, contexts = [each.photo for each in requests], [each.context for each in requests]
        inputs = {"image": photos, "context": self._values(contexts)}
        outputs = self._call(self._signatures[SERVING_DEFAULT], inputs)
        return [text.decode() for text in outputs["caption"]]

    def without_strings(self) -> Mapping[str, Any]:
        assert not self._is_accelerated, "an accelerated model's weights may have been rounded"
        return self._model.without_strings

    def _options_taken(self, signature: str) -> Collection[str]:
        names = input_names(signature)
        taken = self._older.inputs_of(signature) if self._older else names.values()
        return [option for option, name in names.items() if name in taken]

    def _find(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]:
        options = requests[0].options
        photos, contexts = [each.photo for each in requests], [each.context for each in requests]
        outputs = self._signature(options.signature, photos, contexts, options.given)
        return self._captions(outputs, options.max_length)

    def _use_stages(self, stage: Callable[[str], Any], accelerate: bool = True) -> None:
        """Set up captioning in stages, such as decoding and encoding. `stage(name)` finds each."""
        self._stage, self._compiling = stage, Lock()
        self._is_accelerated = (
            bool(accelerate and self.card.cpu_precision) and not devices.configure()
        )
        self._encoders: dict[tuple[str, ...], Callable] = {}

    def _signature(
        self, name: str, photos: Sequence[bytes], contexts: Sequence[Context], given: Mapping
    ) -> dict[str, np.ndarray]:
        inputs = signature_inputs(name, defaults(self.card.search) | dict(given))
        if self._is_accelerated or not self._signatures:
            each = {
                option: [inputs[key]] * len(photos) for option, key in input_names(name).items()
            }
            inputs = each | self.encoded(photos) | {"values": self._values(contexts)}
            return self._call(self._stage(name), inputs)
        inputs |= {"image": list(photos), "context": self._values(contexts)}
        if self._older and name != "attend":
            return self._call(*self._older.call(name, inputs))
        return self._call(self._signatures[name], inputs)

    def encoded(self, photos: Sequence[bytes], *names: str) -> dict[str, Any]:
        """Decode and encode photos, and return their pixels, features and flags such as `empty`."""
        prepared = self._call(self._stage("prepare"), {"image": list(photos)})
        if not self._is_accelerated:
            return prepared | self._call(self._stage("network"), prepared)
        with self._compiling:
            if names not in self._encoders:
                from trainer.hardware.accelerated import AcceleratedEncoder

                network, precision = self._stage("network"), str(self.card.cpu_precision)
                self._encoders[names] = AcceleratedEncoder(network, precision, names)
        return prepared | self._encoders[names](prepared["pixels"])

    @cached_property
    def _text_ids(self) -> Callable[[str], list[int]]:
        return text_ids(self._folder)

    def _with_signals(self, outputs: Mapping[str, np.ndarray]) -> list[Row]:
        signals = outputs.keys() & {"evidence", "distance"}
        return [
            best.row() | {name: outputs[name][photo].item() for name in signals}
            for photo, (best,) in enumerate(self._captions(outputs))
        ]

    def _values(self, contexts: Sequence[Context]) -> list[list[str]]:
        return [list(self.context_of(each).values()) for each in contexts]

    def _captions(self, outputs: Any, max_length: int | None = None) -> list[list[Caption]]:
        found, limit = captions_in(outputs), max_length or int(self.card.search["max_length"])
        if self._older:
            return [[self._older.with_cut_short(each, limit) for each in its] for its in found]
        return found

    def _call(self, function: Any, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Call a graph function. Inputs that it does not take are left out."""
        taken = function.structured_input_signature[1]
        try:
            outputs = function(**{name: tf.constant(inputs[name]) for name in taken})
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().splitlines()
            said = [line for line in cause if line.strip() and not line.lstrip().startswith("[[")]
            raise InputError(f"The model refused its input: {said[-1].strip()}") from error
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _require_signatures(self) -> None:
        for name in (SERVING_DEFAULT, SEARCH, SAMPLE):
            if name not in self._signatures:
                raise ShowtellError(
                    f"{self._name} has unexpected signatures: it lacks `{name}`. "
                    "If it is a copy, copy it again."
                )
            inputs = set(self._signatures[name].structured_input_signature[1])
            outputs = set(self._signatures[name].structured_outputs)
            others = inputs - {*input_names(name).values()}
            if others - {"context"} != {"image"} or not outputs >= {"caption", "log_prob"}:
                raise ShowtellError(
                    f"{self._name} has unexpected signatures: `{name}` takes "
                    f"{', '.join(sorted(inputs))} and gives {', '.join(sorted(outputs))}. "
                    "If it is a copy, copy it again."
                )
