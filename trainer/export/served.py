"""Captioning with an exported model, through its signatures, as a server would."""

import math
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
from trainer.confidence.decision import NO_CONFIDENCE, UNCALIBRATED
from trainer.export import contract


class Caption(NamedTuple):
    text: str
    log_prob: float
    confidence: float | None = None  # the chance that it is right, if the model can tell
    decision: str = "review"  # or "publish"
    reason: str | None = UNCALIBRATED  # for review


class Attention(NamedTuple):
    caption: Caption
    words: list[str]
    maps: np.ndarray  # [words, G, G], rows from the top of the photo


class ServedModel:
    """Each method takes one batch of JPEG or PNG photos, or of their features."""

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
            return [best for (best,) in self.search(photos, max_length=max_length)]
        outputs = self._call("serving_default", image=list(photos))
        return _captions(outputs)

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
        return _captions(outputs, np.s_[:, 0])

    def search(
        self,
        photos: Sequence[bytes],
        beam_size: int | None = None,
        n_best: int = 1,
        temperature: float | None = None,
        seed: int = 0,
        max_length: int | None = None,
    ) -> list[list[Caption]]:
        """Each photo's `n_best` captions, best first; or, at a temperature, so many samples."""
        if not photos:
            return []
        options = self._options(beam_size=beam_size, max_length=max_length, image=list(photos))
        if temperature is not None:
            outputs = self._call(
                "sample", **options, count=n_best, temperature=temperature, seed=seed
            )
        else:
            outputs = self._call("search", **options, n_best=n_best)
        return [
            [each for each in _captions(outputs, photo) if math.isfinite(each.log_prob)]
            for photo in range(len(photos))
        ]

    def attend(self, photos: Sequence[bytes]) -> list[Attention]:
        if not self.card.has_attention:
            raise InputError(
                f"{self._name} has no attention maps. Train one with decoder.name=attention."
            )
        if not photos:
            return []
        outputs = self._call("attend", image=list(photos))
        captions = _captions(outputs)
        words = [[word.decode() for word in row if word] for row in outputs["words"]]
        return [
            Attention(caption, its_words, maps[: len(its_words)])
            for caption, its_words, maps in zip(captions, words, outputs["attention"], strict=True)
        ]

    def _options(self, **given: Any) -> dict[str, Any]:
        return self.card.search | {name: v for name, v in given.items() if v is not None}

    def _call(self, name: str, **offered: Any) -> dict[str, np.ndarray]:
        """Call a signature with those of the values that it takes."""
        signature = self._signatures[name]
        inputs = {}
        for key, spec in signature.structured_input_signature[1].items():
            value = offered[key]
            if value is None:
                raise InputError(f"{self._name} needs each photo's {key}.")
            if spec.dtype == tf.int32 and not -(2**31) <= value < 2**31:
                raise InputError(f"{key} is {value}, which does not fit in 32 bits.")
            inputs[key] = tf.constant(
                value if key == "image" else np.asarray(value, spec.dtype.name)
            )
        try:
            return {key: tensor.numpy() for key, tensor in signature(**inputs).items()}
        except tf.errors.InvalidArgumentError as error:
            if bound := re.search(r"\[(\w+ must be from .*?)\]", error.message):
                raise InputError(f"{bound[1]}.") from error
            cause = error.message.strip().splitlines()
            said = [line for line in cause if line.strip() and not line.lstrip().startswith("[[")]
            raise InputError(f"The model refused its input: {said[-1].strip()}") from error


def _captions(outputs: Mapping[str, np.ndarray], part: Any = np.s_[:]) -> list[Caption]:
    """From that part of a signature's outputs. Those of release 0.1 have only the first two."""
    names = [n for n in ("caption", "log_prob", "confidence", "decision", "reason") if n in outputs]
    return [_caption(*row) for row in zip(*(outputs[n][part].tolist() for n in names), strict=True)]


def _caption(text: bytes, log_prob: float, *judged: Any) -> Caption:
    if not judged:
        return Caption(text.decode(), log_prob)
    confidence, decision, reason = judged
    known = None if confidence == NO_CONFIDENCE else confidence
    return Caption(text.decode(), log_prob, known, decision.decode(), reason.decode() or None)
