"""This module defines caption requests and results. It imports little, so that `--help` is quick.

`Options` is the one table of decoding options. Command-line flags, query keys, Python keywords,
signature inputs and the manual's table are all generated from it.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Generic, NamedTuple, TypeVar, cast

from captions.errors import InputError
from captions.limits import MAX_CAPTION_TOKENS

SERVING_DEFAULT, SEARCH, SAMPLE = "serving_default", "search", "sample"

Photo = TypeVar("Photo")
Other = TypeVar("Other")
Row = dict[str, Any]  # a photo's result as JSON: its best caption's fields, or `error`


class Option(NamedTuple):
    kind: type  # int, float, or str for a list of texts (bounded by their total bytes)
    low: float
    high: float
    default: Any  # None means the model's own search setting
    help: str
    signatures: tuple[str, ...] = (SEARCH, SAMPLE)
    is_constraint: bool = False  # an argument of `Constraints`
    flag: str | None = None  # if it is not the option's name

    @property
    def bounds(self) -> str:
        unit = " bytes" if self.kind is str else ""
        return f"{self.low:,.10g} to {self.high:,.10g}{unit}"


def _option(*facts: Any, **more: Any) -> Any:
    return field(default=None, metadata={"option": Option(*facts, **more)})


@dataclass(frozen=True)
class Options:
    """The decoding options of a request. An option left as None uses the model's default."""

    beam_size: int | None = _option(
        int, 1, 64, None, "Search with this many beams, or n_best if that is more.", (SEARCH,)
    )
    n_best: int | None = _option(int, 1, 64, 1, "Give this many captions for each photo.")
    max_length: int | None = _option(int, 1, MAX_CAPTION_TOKENS, None, "Most tokens in a caption.")
    length_penalty: float | None = _option(
        float, 0, 4, None, "Divide a caption's score by its length to this power.", (SEARCH,)
    )
    word_bonus: float | None = _option(
        float, -10, 10, None, "Add this to a caption's score for each token.", (SEARCH,)
    )
    diversity: float | None = _option(
        float, 0, 100, 0.0, "Make the n_best captions differ from each other; try 2.", (SEARCH,)
    )
    temperature: float | None = _option(
        float, 0.001, 100, 1.0, "Sample at this temperature instead of searching.", (SAMPLE,)
    )
    top_k: int | None = _option(
        int, 0, 1_000_000, 0, "Sample from only this many of the likeliest tokens.", (SAMPLE,)
    )
    top_p: float | None = _option(
        float, 0.001, 1, 1.0, "Sample from the top tokens that sum to this probability.", (SAMPLE,)
    )
    seed: int | None = _option(
        int,
        0,
        2**31 - 1,
        0,
        "Random seed; the same seed gives a photo the same samples.",
        (SAMPLE,),
    )
    min_length: int | None = _option(
        int, 0, MAX_CAPTION_TOKENS, 0, "Fewest tokens in a caption.", is_constraint=True
    )
    no_repeat_ngram: int | None = _option(
        int, 0, 16, 0, "Never repeat a sequence of this many tokens.", is_constraint=True
    )
    banned_words: Sequence[str] | None = _option(
        str, 0, 10_000, (), "Never write this word or phrase.", is_constraint=True, flag="ban"
    )

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            object.__setattr__(self, name, _checked(name, value))
        if self.n_best == 1:  # so that equal requests have one digest
            object.__setattr__(self, "n_best", None)
        if self.signature != SAMPLE and self.seed is not None:
            raise InputError("A seed applies only to sampling. Give a temperature too.")
        if self.diversity and (self.signature == SAMPLE or not self.n_best):
            raise InputError("diversity needs an n_best of 2 or more, and no sampling options.")
        for name, value in self.given.items():
            if self.signature not in OPTIONS[name].signatures and value != OPTIONS[name].default:
                raise InputError(
                    f"Give {name} (for beam search) or temperature, top_k, top_p (to sample), not "
                    "both."
                )

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def signature(self) -> str:
        if any(OPTIONS[name].signatures == (SAMPLE,) for name in self.given.keys() - {"seed"}):
            return SAMPLE
        return SEARCH if self.given else SERVING_DEFAULT

    def steers(self, exported: Mapping[str, Any]) -> bool:
        """Return whether these options can change the best caption from the default one."""
        is_wider = (self.n_best or 1) > exported["beam_size"]
        return is_wider or bool(set(self.changed(exported)) - {"n_best"})

    def changed(self, exported: Mapping[str, Any]) -> list[str]:
        """List the options that differ from their defaults, some of which `exported` supplies."""
        usual = defaults(exported)
        return [name for name, value in self.given.items() if value != usual[name]]


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}
AS_EXPORTED = Options()


def defaults(exported: Mapping[str, Any]) -> dict[str, Any]:
    """Return every decoding option's default, given a model's `exported` search settings."""
    return {
        name: option.kind(exported[name]) if option.default is None else option.default
        for name, option in OPTIONS.items()
    }


def input_names(signature: str) -> dict[str, str]:
    """Map each option that a signature takes to the name of the signature's input for it."""
    names = {name: name for name, option in OPTIONS.items() if signature in option.signatures}
    return names | {"n_best": "count"} if signature == SAMPLE else names


def signature_inputs(signature: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: "\n".join(values[option]) if OPTIONS[option].kind is str else values[option]
        for option, name in input_names(signature).items()
    }


def flag(name: str) -> str:
    return f"--{OPTIONS[name].flag or name.replace('_', '-')}"


def _checked(name: str, value: Any) -> Any:
    option = OPTIONS[name]
    if option.kind is str:
        return _texts(name, value) or None
    kind: Any = Integral if option.kind is int else Real
    if not (isinstance(value, kind) and option.low <= value <= option.high):
        wanted = "a whole number" if kind is Integral else "a number"
        raise InputError(f"{name} must be from {option.bounds} ({wanted}), not {value!r}.")
    return option.kind(value)


def _texts(name: str, given: Any) -> tuple[str, ...]:
    texts = (given,) if isinstance(given, str) else given
    if not isinstance(texts, list | tuple | set | frozenset):
        raise InputError(f"{name} must be a list of texts, not {given!r}.")
    for text in texts:
        if not (isinstance(text, str) and text.strip() and text.strip().isprintable()):
            raise InputError(f"{name} holds {text!r}, but each entry must be a word or phrase.")
    if sum(len(text.encode()) for text in texts) > OPTIONS[name].high:
        raise InputError(
            f"{name} is too long: it may hold {OPTIONS[name].high:,} bytes in all. Give fewer or "
            "shorter entries."
        )
    return tuple(sorted({text.strip() for text in texts}))


@dataclass(frozen=True)
class Request(Generic[Photo]):
    """A request to caption one photo, given as JPEG or PNG bytes or, before loading, by a name."""

    photo: Photo
    options: Options = AS_EXPORTED
    context: Mapping[str, str] = field(default_factory=dict)  # as `Captioner.context_of` gives it

    def with_photo(self, photo: Other) -> "Request[Other]":
        return replace(cast("Request[Other]", self), photo=photo)

    @property
    def digest(self: "Request[str]") -> str:
        """Return the request's cache key. Its `photo` must be a hash or id, and not bytes."""
        facts = vars(self) | {"options": self.options.given}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


class Caption(NamedTuple):
    text: str
    log_prob: float | None  # an endpoint gives none
    confidence: float | None = None  # the chance that it is right, if the model can tell
    decision: str = "review"  # or "publish"
    reason: str | None = "uncalibrated"  # why the caption needs review
    doubt: str | None = None  # its least likely word or fact, and a likelier value

    def row(self) -> Row:
        row = {"caption": self.text, **self._asdict()}
        del row["text"]
        return {k: v for k, v in row.items() if v is not None or k not in ("reason", "doubt")}

    @classmethod
    def from_row(cls, row: Row) -> "Caption":
        return cls(row["caption"], *(row.get(name) for name in cls._fields[1:]))  # type: ignore[arg-type]
