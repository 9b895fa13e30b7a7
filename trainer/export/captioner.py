"""What a loaded model offers, whether TensorFlow or ONNX Runtime runs it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.card import ModelCard
from trainer.confidence.reasons import NO_CONFIDENCE, REASONS, UNCALIBRATED
from trainer.settings import UNCONSTRAINED

OUTPUTS = ("caption", "log_prob", "confidence", "decision", "reason")  # 0.1 has the first two


class Caption(NamedTuple):
    text: str
    log_prob: float
    confidence: float | None = None  # the chance that it is right, if the model can tell
    decision: str = "review"  # or "publish"
    reason: str | None = REASONS[UNCALIBRATED]  # for review


class Captioner(ABC):
    """Each method takes one batch of JPEG or PNG photos."""

    card: ModelCard

    def caption(self, photos: Sequence[bytes], max_length: int | None = None) -> list[Caption]:
        return [best for (best,) in self.search(photos, max_length=max_length)]

    def search(
        self,
        photos: Sequence[bytes],
        beam_size: int | None = None,
        n_best: int = 1,
        temperature: float | None = None,
        seed: int = 0,
        max_length: int | None = None,
        **constraints: Any,
    ) -> list[list[Caption]]:
        """Each photo's `n_best` captions, best first; or, at a temperature, so many samples.

        `constraints` are any of UNCONSTRAINED's keys.
        """
        if not photos:
            return []
        options = self._options(beam_size=beam_size, max_length=max_length, image=list(photos))
        options |= UNCONSTRAINED | constraints
        options |= {"n_best": n_best, "count": n_best, "temperature": temperature, "seed": seed}
        name = "search" if temperature is None else "sample"
        outputs = self._call(f"{name}_constrained" if constraints else name, **options)
        found = [
            [each for each in captions_in(outputs, photo) if math.isfinite(each.log_prob)]
            for photo in range(len(photos))
        ]
        if options["diversity"]:  # two groups may still come to one caption
            return [list({each.text: each for each in photo}.values()) for photo in found]
        return found

    @abstractmethod
    def offers(self, signature: str) -> bool: ...

    def _options(self, **given: Any) -> dict[str, Any]:
        return self.card.search | {name: v for name, v in given.items() if v is not None}

    @abstractmethod
    def _call(self, name: str, **offered: Any) -> dict[str, np.ndarray]:
        """Call a signature with those of the values that it takes."""


def captions_in(outputs: Mapping[str, np.ndarray], part: Any = np.s_[:]) -> list[Caption]:
    """From that part of a signature's outputs."""
    columns = (outputs[name][part].tolist() for name in OUTPUTS if name in outputs)
    return [_caption(*row) for row in zip(*columns, strict=True)]


def _caption(text: bytes, log_prob: float, *judged: Any) -> Caption:
    if not judged:
        return Caption(text.decode(), log_prob)
    confidence, decision, reason = judged
    known = None if confidence == NO_CONFIDENCE else confidence
    return Caption(text.decode(), log_prob, known, decision.decode(), reason.decode() or None)
