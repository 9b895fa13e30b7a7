"""Captioning with an exported model, through its signatures, as a server would."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from captions.errors import InputError, ShowtellError
from captions.storage import wildcards
from captions.text.context import Context
from trainer.captioners import older
from trainer.captioners.captioner import Captioner, captions_in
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
    _older: older.Older | None = None
    _knows_other_decoding = True

    def __init__(self, model_dir: str | Path) -> None:
        self.card = read_card(model_dir)
        manifest.require_intact(model_dir)
        self._name = f"The model in {model_dir}"
        devices.configure()
        try:
            with wildcards.avoided(model_dir) as plain:
                self._model = tf.saved_model.load(str(plain))
        except (MemoryError, tf.errors.ResourceExhaustedError):
            raise
        except Exception as error:  # what a damaged file raises depends on where the damage is
            cause = str(error).strip().partition("\n")[0]
            raise ShowtellError(
                f"{self._name} does not load ({type(error).__name__}: {cause})."
            ) from error
        machine.release_memory()  # what the weights were read through
        self._signatures: Mapping[str, Any] = self._model.signatures
        self._require_signatures()
        if older.FEATURES in self._signatures:
            self._older = older.Older(self._signatures, self.card, Path(model_dir))
            self._knows_other_decoding = False

    def measure(self, photos: Mapping[str, Any], contexts: Sequence[Context]) -> list[Row]:
        """Each best caption with its signals, from `image` or from stored `vector` and `grid`."""
        inputs = defaults(self.card.search) | {"values": self._values(contexts), **photos}
        if not self._older:
            function = self._model.measured["from_photos" if "image" in photos else "from_features"]
        else:
            function = self._signatures[SERVING_DEFAULT if "image" in photos else older.FEATURES]
        outputs = self._call(
            function, {n: inputs[n] for n in function.structured_input_signature[1]}
        )
        signals = outputs.keys() & {"evidence", "distance"}
        return [
            best.row() | {name: float(outputs[name][photo, 0]) for name in signals}
            for photo, (best,) in enumerate(self._captions(outputs))
        ]

    def log_probs(
        self, photos: Mapping[str, Any], contexts: Sequence[Context], ids: Sequence[list[list[int]]]
    ) -> list[list[list[float]]]:
        """Of each token of each photo's captions. `photos` is as for `measure`."""
        if "image" in photos:
            photos = self._call(self._model.measured["features"], photos)
        function, found = self._model.measured["log_probs"], [list[list[float]]() for _ in ids]
        inputs = {**photos, "values": self._values(contexts)}
        for place in range(max(map(len, ids))):
            captions = [each[place] if place < len(each) else each[0] for each in ids]
            longest = max(map(len, captions))
            inputs["ids"] = [each + each[-1:] * (longest - len(each)) for each in captions]
            given = {name: inputs[name] for name in function.structured_input_signature[1]}
            for own, row, so_far in zip(
                ids, self._call(function, given)["log_probs"], found, strict=True
            ):
                so_far += [row[: len(each)].tolist() for each in own[place : place + 1]]
        return found

    def attend(self, photos: Sequence[bytes]) -> list[Attention]:
        if not self.card.has_attention:
            raise InputError(
                f"{self._name} has no attention maps. Train one with decoder.name=attention."
            )
        if not photos:
            return []
        outputs = self._call(self._signatures["attend"], {"image": list(photos)})
        words = [[word.decode() for word in row if word] for row in outputs["words"]]
        found = zip(self._captions(outputs), words, outputs["attention"], strict=True)
        return [Attention(best, its, maps[: len(its)]) for (best,), its, maps in found]

    def without_strings(self) -> Mapping[str, Any]:
        """See `Signatures.without_strings`."""
        return self._model.without_strings

    def _options_taken(self, signature: str) -> Collection[str]:
        names = input_names(signature)
        taken = self._older.inputs_of(signature) if self._older else names.values()
        return [option for option, name in names.items() if name in taken]

    def _find(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]:
        options = requests[0].options
        inputs = signature_inputs(options.signature, defaults(self.card.search) | options.given)
        inputs["image"] = [request.photo for request in requests]
        if self.card.context:
            inputs["context"] = self._values([request.context for request in requests])
        function = self._signatures[options.signature]
        if self._older:
            function, inputs = self._older.call(options.signature, inputs)
        return self._captions(self._call(function, inputs), options.max_length)

    def _values(self, contexts: Sequence[Context]) -> list[list[str]]:
        return [list(self.context_of(each).values()) for each in contexts]

    def _captions(self, outputs: Any, max_length: int | None = None) -> list[list[Caption]]:
        found, limit = captions_in(outputs), max_length or int(self.card.search["max_length"])
        if self._older:
            return [[self._older.with_cut_short(each, limit) for each in its] for its in found]
        return found

    def _call(self, function: Any, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        try:
            outputs = function(**{name: tf.constant(value) for name, value in inputs.items()})
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().splitlines()
            said = [line for line in cause if line.strip() and not line.lstrip().startswith("[[")]
            raise InputError(f"The model refused its input: {said[-1].strip()}") from error
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _require_signatures(self) -> None:
        """What a model of any release has."""
        for name in (SERVING_DEFAULT, SEARCH, SAMPLE):
            if name not in self._signatures:
                raise ShowtellError(f"{self._name} has other signatures: it lacks `{name}`.")
            inputs = set(self._signatures[name].structured_input_signature[1])
            outputs = set(self._signatures[name].structured_outputs)
            others = inputs - {*input_names(name).values()}
            if others - {"context"} != {"image"} or not outputs >= {"caption", "log_prob"}:
                raise ShowtellError(
                    f"{self._name} has other signatures: its `{name}` takes "
                    f"{', '.join(sorted(inputs))} and gives {', '.join(sorted(outputs))}."
                )
