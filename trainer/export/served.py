"""Captioning with an exported model, through its signatures, as a server would."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from captions import wildcards
from captions.errors import InputError, ShowtellError
from trainer import devices, manifest
from trainer.card import read_card
from trainer.export import contract
from trainer.export.captioner import Caption, Captioner, captions_in


class Attention(NamedTuple):
    caption: Caption
    words: list[str]
    maps: np.ndarray  # [words, G, G], rows from the top of the photo


class ServedModel(Captioner):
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
        self._signatures: Mapping[str, Any] = self._model.signatures
        contract.require_signatures(self._signatures, self._name)

    def caption(self, photos: Sequence[bytes], max_length: int | None = None) -> list[Caption]:
        if max_length or not photos:
            return super().caption(photos, max_length)
        outputs = self._call("serving_default", image=list(photos))
        return captions_in(outputs)

    def caption_features(
        self, vectors: np.ndarray, grids: np.ndarray | None, max_length: int | None = None
    ) -> list[Caption]:
        """What `caption` gives for the photos that these features are of."""
        if not len(vectors):
            return []
        outputs = self._call(
            "search_features",
            vector=vectors,
            grid=grids,
            n_best=1,
            **self._options(max_length=max_length),
        )
        return captions_in(outputs, np.s_[:, 0])

    def attend(self, photos: Sequence[bytes]) -> list[Attention]:
        if not self.card.has_attention:
            raise InputError(
                f"{self._name} has no attention maps. Train one with decoder.name=attention."
            )
        if not photos:
            return []
        outputs = self._call("attend", image=list(photos))
        captions = captions_in(outputs)
        words = [[word.decode() for word in row if word] for row in outputs["words"]]
        return [
            Attention(caption, its_words, maps[: len(its_words)])
            for caption, its_words, maps in zip(captions, words, outputs["attention"], strict=True)
        ]

    def offers(self, signature: str) -> bool:
        return signature in self._signatures

    def without_strings(self) -> Mapping[str, Any]:
        """See `Signatures.without_strings`."""
        return self._model.without_strings

    def _call(self, name: str, **offered: Any) -> dict[str, np.ndarray]:
        signature = self._signatures[name]
        inputs = {}
        for key, spec in signature.structured_input_signature[1].items():
            value = offered[key]
            if value is None:
                raise InputError(f"{self._name} needs each photo's {key}.")
            if spec.dtype == tf.int32 and not -(2**31) <= value < 2**31:
                raise InputError(f"{key} is {value}, which does not fit in 32 bits.")
            is_text = spec.dtype == tf.string
            inputs[key] = tf.constant(
                value if is_text else np.asarray(value, spec.dtype.name), spec.dtype
            )
        try:
            return {key: tensor.numpy() for key, tensor in signature(**inputs).items()}
        except tf.errors.InvalidArgumentError as error:
            if bound := re.search(r"\[(\w+ must be from .*?)\]", error.message):
                raise InputError(f"{bound[1]}.") from error
            cause = error.message.strip().splitlines()
            said = [line for line in cause if line.strip() and not line.lstrip().startswith("[[")]
            raise InputError(f"The model refused its input: {said[-1].strip()}") from error
