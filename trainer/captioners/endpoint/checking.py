"""This module uses a local model to score how well a remote model's captions fit their photos."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from captions.metrics.facts import words
from captions.text.context import Context
from captions.text.tokenizer import tokenize
from trainer.captioners import kinds
from trainer.confidence import reasons
from trainer.request import Row
from trainer.stored import card

_UNKNOWN_WORD = math.log(0.02)  # the log probability that the Checker gives an unknown word


class Checking:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def signals(self, written: Sequence[tuple[bytes, Context, str]]) -> list[Row]:
        """Return the local model's uncalibrated scores for each (photo, column values, caption)."""
        return list(map(self._signals_in, self._model.check(*zip(*written, strict=True))))

    @cached_property
    def _model(self) -> Any:
        return kinds.load(self._folder)

    @cached_property
    def _vocabulary(self) -> set[str] | None:
        """Return the local model's vocabulary, or None if its subwords can spell any word."""
        has_subwords = (self._folder / card.EXTRAS / card.TOKENIZER).exists()
        return None if has_subwords else set(card.vocabulary(self._folder))

    def _signals_in(self, checked: Row) -> Row:
        """Keep the local model's raw scores for a remote model's caption, but not its confidence.

        That confidence was calibrated on the local model's own captions. Words outside its
        vocabulary lower the score, or a caption made only of such words would get the best score.
        """
        names = ["doubt", "evidence", "distance"]
        names += ["reason"] if checked.get("reason") in reasons.OWN_FAULTS else []
        signals = {name: checked[name] for name in names if name in checked}
        if self._vocabulary is None:
            return signals
        tokens = tokenize(checked["caption"], self._model.card.keep_case)
        if unknown := sum(each not in self._vocabulary for each in filter(words, tokens)):
            log_prob = unknown * _UNKNOWN_WORD - float(np.logaddexp(0, -signals["evidence"]))
            signals["evidence"] = log_prob - math.log(-math.expm1(log_prob))
        return signals
