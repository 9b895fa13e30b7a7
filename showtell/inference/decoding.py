"""What a user may ask of the search or the sampling, from a command, Python or a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from captions.errors import InputError
from trainer.export.captioner import Captioner
from trainer.settings import MAX_BANNED_BYTES, MAX_SEED, SEARCH_BOUNDS, UNCONSTRAINED

BOUNDS = {**SEARCH_BOUNDS, "seed": (0, MAX_SEED)}


@dataclass(frozen=True)
class Search:
    """By default, the one caption that the model's serving signature gives."""

    beam_size: int | None = None
    n_best: int = 1
    temperature: float | None = None
    seed: int | None = None
    max_length: int | None = None
    top_k: int | None = None
    top_p: float | None = None
    diversity: float | None = None
    min_length: int | None = None
    no_repeat_ngram: int | None = None
    banned_words: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "banned_words", _words(self.banned_words))
        for name, value in vars(self).items():
            if name in BOUNDS and (value is not None or name == "n_best"):
                _require_within_bounds(name, value)
        if self.samples and self.beam_size is not None:
            raise InputError(
                "Give a beam size to search, or a temperature, top_k or top_p to sample, not both."
            )
        if not self.samples and self.seed is not None:
            raise InputError("A seed is for sampling. Give a temperature too.")
        if self.diversity and (self.samples or self.n_best == 1):
            raise InputError("Diversity is for a search with an n_best of 2 or more.")

    @property
    def samples(self) -> bool:
        return (self.temperature, self.top_k, self.top_p) != (None, None, None)

    @property
    def constraints(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in UNCONSTRAINED}
        return {name: v for name, v in given.items() if v not in (None, UNCONSTRAINED[name])}

    def arguments(self) -> dict[str, Any]:
        """For `Captioner.search`."""
        plain = {name: value for name, value in vars(self).items() if name not in UNCONSTRAINED}
        temperature = (self.temperature or 1.0) if self.samples else None
        return plain | self.constraints | {"temperature": temperature}

    def require_support(self, model: Captioner) -> None:
        if self.samples and not model.offers("sample"):
            raise InputError(
                "An ONNX model searches, and cannot sample. Leave out the temperature."
            )
        if self.constraints and not model.offers("search_constrained"):
            way = (
                "Use the SavedModel that it was made from."
                if model.card.onnx
                else "It is from an earlier release: `showtell run` exports it again."
            )
            raise InputError(f"This model does not take {', '.join(self.constraints)}. {way}")
        longest = self.max_length or model.card.search["max_length"]
        if self.min_length and self.min_length > longest:
            raise InputError(f"min_length is {self.min_length}, and max_length only {longest}.")


def _require_within_bounds(name: str, value: Any) -> None:
    low, high = BOUNDS[name]
    kind: Any = Integral if isinstance(low, int) else Real
    if not (isinstance(value, kind) and low <= value <= high):
        whole = " and whole" if kind is Integral else ""
        raise InputError(f"{name} must be from {low:,.10g} to {high:,.10g}{whole}, not {value!r}.")


def _words(given: Any) -> tuple[str, ...]:
    words = (given,) if isinstance(given, str) else given
    if not isinstance(words, list | tuple | set | frozenset):
        raise InputError(f"banned_words must be a list of texts, not {given!r}.")
    for word in words:
        if not (isinstance(word, str) and word.strip() and word.strip().isprintable()):
            raise InputError(f"banned_words holds {word!r}, which is no word or phrase.")
    if sum(len(word.encode()) for word in words) > MAX_BANNED_BYTES:
        raise InputError(f"banned_words may hold {MAX_BANNED_BYTES:,} bytes in all.")
    return tuple(sorted({word.strip() for word in words}))


AS_SERVED = Search()
