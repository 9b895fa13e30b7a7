"""This module defines the interface shared by SavedModels, ONNX exports and remote models."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from captions.errors import InputError
from captions.metrics.facts import Facts
from captions.readers.columns import context_of
from captions.text.context import Context
from trainer.confidence import reasons
from trainer.confidence.decision import reviewed
from trainer.request import AS_EXPORTED, SAMPLE, Caption, Options, Request, Row
from trainer.stored.card import ModelCard, lacks_context

OUTPUTS = ("caption", "log_prob", "confidence", "decision", "reason")  # 0.1 had the first two
DOUBTS = ("doubt_words", "doubt_probability", "alternative")
_LEAST_LOG_PROB = -1e29  # anything lower marks padding


class Captioner(ABC):
    """A loaded model that captions batches of JPEG or PNG photos."""

    card: ModelCard
    _knows_other_decoding = False  # whether the graph itself sets the reason "other decoding"

    def caption(self, photos: Sequence[bytes], max_length: int | None = None) -> list[Caption]:
        options = Options(max_length=max_length)
        return [best for (best,) in self.answer([Request(photo, options) for photo in photos])]

    def answer(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]:
        """Return each request's captions, best first. All requests must have the same options."""
        if not requests:
            return []
        options = requests[0].options
        self.require_support(options)
        found = self._find(requests)
        if not self._knows_other_decoding:
            found = self._with_other_decoding(requests, found)
        found = list(map(self._with_context_faults, requests, found))
        if options.diversity:  # two beam groups may produce the same caption, so remove duplicates
            found = [[*{c.text: c for c in reversed(each)}.values()][::-1] for each in found]
        return found

    def rows(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        """Caption each photo, and return a JSON dict for each, with `error` if it failed."""
        self.require_support(requests[0].options)
        try:
            found = [[caption.row() for caption in each] for each in self.answer(requests)]
        except InputError as error:
            # TensorFlow fails a whole batch on a few photos that Pillow reads, so retry each alone.
            if len(requests) == 1:
                return [{"error": str(error)}]
            return [row for request in requests for row in self.rows([request])]
        if requests[0].options.n_best:
            found = [[rows[0] | {"captions": rows}] if rows else [] for rows in found]
        return [
            each[0]
            if each
            else {
                "error": "no caption meets the constraints (minimum length, repeats, banned words)"
            }
            for each in found
        ]

    def unanswered(self, requests: Iterable[Request[bytes]]) -> int:
        """Count the requests to be captioned. A remote model leaves out those it has cached."""
        return sum(1 for _ in requests)

    def with_signals(self, requests: Sequence[Request[bytes]]) -> list[Row]:
        """Return each photo's best caption, with the scores that `showtell certify` calibrates.

        `evidence` scores the caption, and `distance` says how unlike the training photos the photo
        is. A failed photo's result has `error`. Nothing is calibrated yet, so ignore a result's
        `reason` for review unless it is a fault of the caption itself, such as being cut short.
        """
        raise InputError(
            f"{self.card.model} cannot be certified: it has no Checker (the network that scores "
            "captions against photos). Certify a model that `showtell run` trained."
        )

    def context_of(self, row: Context, place: str = "a photo") -> dict[str, str]:
        return context_of(row, self.card.context, place)

    def require_support(self, options: Options) -> None:
        taken = self._options_taken(options.signature)
        if options.signature == SAMPLE and not taken:
            raise InputError(
                "An ONNX export cannot sample. Leave out temperature, top_k and top_p."
            )
        if others := [name for name in options.changed(self.card.search) if name not in taken]:
            way = (
                "Use the SavedModel that this ONNX model was exported from."
                if self.card.onnx
                else (
                    "An earlier release exported it. Repeat your `showtell run` to export it again."
                )
            )
            raise InputError(f"This model does not take {', '.join(others)}. {way}")
        longest = options.max_length or self.card.search["max_length"]
        if options.min_length and options.min_length > longest:
            raise InputError(
                f"min_length ({options.min_length}) must not be above max_length ({longest})."
            )

    @abstractmethod
    def _options_taken(self, signature: str) -> Collection[str]: ...

    @abstractmethod
    def _find(self, requests: Sequence[Request[bytes]]) -> list[list[Caption]]: ...

    def _with_context_faults(self, request: Request[bytes], found: list[Caption]) -> list[Caption]:
        """Mark captions for review if the photo's table cells are empty or contradict them."""
        fitted, context = self.card.calibration, self.context_of(request.context)
        if fitted and lacks_context(context, fitted.may_be_empty):
            found = [reviewed(each, reasons.MISSING_CONTEXT) for each in found]
        return [
            reviewed(each, reasons.CONTRADICTS)
            if self.card.context_values and self._context_values.contradicts(each.text, context)
            else each
            for each in found
        ]

    @cached_property
    def _context_values(self) -> Facts:
        return Facts(self.card.context_values)

    def _with_other_decoding(
        self, requests: Sequence[Request[bytes]], found: list[list[Caption]]
    ) -> list[list[Caption]]:
        """Mark for review each caption that differs from the best one under default decoding.

        Precision is certified only for the default. Current SavedModels do this in their own graph.
        """
        options = requests[0].options

        def is_usual(request: Request[bytes], best: Caption) -> bool:
            if options.signature == SAMPLE:
                return False
            if not options.steers(self.card.search):
                return True
            [[usual]] = self._find([replace(request, options=AS_EXPORTED)])
            return usual.text == best.text

        return [
            [
                reviewed(caption, reasons.OTHER_DECODING)
                if caption.decision == "publish" and (rank or not is_usual(request, caption))
                else caption
                for rank, caption in enumerate(captions)
            ]
            for request, captions in zip(requests, found, strict=True)
        ]


def captions_in(outputs: Mapping[str, np.ndarray]) -> list[list[Caption]]:
    """Convert a model's batched output arrays to a list of captions for each photo."""
    photos = len(outputs["caption"])
    names = [n for n in (*OUTPUTS, *DOUBTS) if n in outputs and n != "decision"]
    columns = [outputs[name].reshape(photos, -1).tolist() for name in names]
    return [
        [_caption(*row) for row in zip(*photo, strict=True) if row[1] > _LEAST_LOG_PROB]
        for photo in zip(*columns, strict=True)
    ]


def _caption(
    text: bytes,
    log_prob: float,
    confidence: float = reasons.NO_CONFIDENCE,  # models of earlier releases give fewer outputs
    reason: bytes = b"uncalibrated",
    *doubt: Any,
) -> Caption:
    return Caption(
        text.decode(),
        log_prob,
        None if confidence == reasons.NO_CONFIDENCE else confidence,
        "review" if reason else "publish",
        reason.decode() or None,
        _in_words(*doubt) if doubt else None,
    )


def _in_words(doubted: bytes, probability: float, alternative: bytes) -> str | None:
    if not doubted:
        return f"Does not state {alternative.decode()}" if alternative else None
    likely = f'"{doubted.decode()}" is {probability:.0%} likely'
    return f"{likely}; or {alternative.decode()}" if alternative else likely
