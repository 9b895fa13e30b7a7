"""What the Checker of an exported model says of an endpoint's captions."""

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

_UNKNOWN_WORD = math.log(0.02)  # what the Checker gives a word that no probe knows


class Checking:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def signals(self, written: Sequence[tuple[bytes, Context, str]]) -> list[Row]:
        """For each photo, context and caption: `evidence`, `distance`, and any doubt or fault."""
        return list(map(self._signals_in, self._model.check(*zip(*written, strict=True))))

    @cached_property
    def _model(self) -> Any:
        """It is loaded after the first answers, so that a wrong key is reported at once."""
        return kinds.load(self._folder)

    @cached_property
    def _vocabulary(self) -> set[str] | None:
        """None for a tokenizer of subwords, which can spell every word."""
        has_subwords = (self._folder / card.EXTRAS / card.TOKENIZER).exists()
        return None if has_subwords else set(card.vocabulary(self._folder))

    def _signals_in(self, checked: Row) -> Row:
        """The model's own confidence and decision say nothing of another model's captions.

        The Checker does not see a word outside the vocabulary. Unless such words count against a
        caption, one that it cannot read at all would be the surest.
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
