"""What the gate's checks are given, and what they give."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

from captions.metrics import Scorer
from components.settings import GateSettings
from trainer.stored.card import Calibration

NAMES = {"bleu4": "BLEU-4", "cider": "CIDEr"}  # the metrics that a user can choose
TITLES = {f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3)} | NAMES
_NORMAL_95 = 1.96

Figures = Mapping[str, Any]


class Gain(NamedTuple):
    """The candidate's gain over another model, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, gains: Sequence[float], groups: Sequence[str] = ()) -> "Gain":
        """Average the photos' gains. The photos of one group are first averaged into one gain."""
        by_group = defaultdict(list)
        for group, gain in zip(groups or range(len(gains)), gains, strict=True):
            by_group[group].append(gain)
        gains = list(map(fmean, by_group.values()))
        half = _NORMAL_95 * stdev(gains) / math.sqrt(len(gains)) if gains[1:] else math.inf
        return cls(fmean(gains), fmean(gains) - half, fmean(gains) + half)

    @property
    def standard_errors(self) -> float:
        return self.mean / max((self.high - self.low) / (2 * _NORMAL_95), 1e-4)


@dataclass(frozen=True)
class ScoredModel:
    """A model's captions for the photos that judge it."""

    captions: list[str]
    scorer: Scorer
    version: int | None = None  # None for the candidate
    facts: Sequence[int] = ()  # how many each caption states rightly, if there are any to state
    right: Sequence[bool] = ()  # whether each is wholly right by the rules, if there are facts
    choosing: "ScoredModel | None" = None  # the same model on the photos that choose

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.scorer.score(self.captions)

    @property
    def in_close_calls(self) -> "ScoredModel":
        """The photos that choose settle any difference that is within noise."""
        return self.choosing or self

    def against(self, other: "ScoredModel", who: str, metric: str) -> tuple[Gain, str, dict]:
        """The gain over `other`: as an interval, in words, and as a finding's figures."""
        score, theirs = self.scores[metric], other.scores[metric]
        low, high = self.scorer.paired_interval(self.captions, other.captions, metric)
        words = (
            f"{TITLES[metric]} {score:.2f} against {theirs:.2f} for {who} is a gain of "
            f"{score - theirs:+.2f} (95% interval {low:+.2f} to {high:+.2f})"
        )
        figures = {"metric": metric, "score": score, "baseline": theirs, "interval": [low, high]}
        return Gain(score - theirs, low, high), words, figures | {"within_noise": low <= 0 <= high}


class LeftOut(NamedTuple):
    split: str
    count_left_out: int
    photos: int
    trained: str  # which model was trained on them, in words


@dataclass
class Evidence:
    """What is None was not measured, and its check says nothing."""

    gate: GateSettings
    candidate: ScoredModel
    # The served model, preceded by the best earlier one or, if the margin is negative, by all.
    baselines: Sequence[ScoredModel] = ()
    # Over the served model: each choosing photo's gain in likelihood, or why that would mislead.
    likelihood: Sequence[float] | str = "it was not measured"
    more_data: int = 0  # photos and corrections that only the candidate learnt; negative if fewer
    corrections: tuple[int, int] | None = None  # those that it repeats, and those that were tried
    references: int = 0
    few_references: int = 0  # under this many, CIDEr decides unless the user chose
    served_as: int | None = None  # the version that is this very model
    weights_served_as: int | None = None  # one that has its weights and writes its captions
    was_withdrawn: bool = False
    untuned: ScoredModel | None = None
    nearest: ScoredModel | None = None  # the nearest photos' captions, or else the template's
    shuffled_photos: ScoredModel | None = None  # with context: its captions for each row's values
    # Each reference's gain in likelihood from its own photo, where those captions leave doubt.
    photo_likelihood: Sequence[float] | None = None
    calibration: Calibration | None = None
    served_calibration: Calibration | None = None  # unless spot checks have refuted it
    from_photos: list[str] | None = None  # the serving signature's, for the first photos
    vocabulary: tuple[int, float] | None = None  # its words, and the references' share outside them
    cut: tuple[int, float] | None = None  # the captions that hit the length limit, and that limit
    left_out: Sequence[LeftOut] = ()

    @property
    def bleu(self) -> str:
        """The highest order that the references have."""
        return f"bleu{self.candidate.scorer.highest_order}"

    @property
    def prefers_cider(self) -> bool:
        return self.gate.metric is None and self.references < self.few_references

    @property
    def metric(self) -> str:
        """The one that decides."""
        return "cider" if self.prefers_cider or self.gate.metric == "cider" else self.bleu

    @property
    def other_metric(self) -> str:
        return self.bleu if self.metric == "cider" else "cider"

    def best_of(self, models: Iterable[ScoredModel]) -> ScoredModel:
        """The first of those that score best on the photos that choose."""
        return max(models, key=lambda model: model.in_close_calls.scores[self.metric])

    @property
    def best_baseline(self) -> ScoredModel:
        return self.best_of(reversed(self.baselines))


class Finding(NamedTuple):
    passed: bool
    sentence: str
    figures: Figures = {}


@dataclass(frozen=True)
class Tip:
    """Something to try. pipeline/results/advice.py gives it a command and a time."""

    why: str
    command: Literal[
        "run", "serve anyway", "audit", "check", "compare", "pretrained", "untuned"
    ] = "run"
    settings: dict[str, Any] = field(default_factory=dict)  # that differ from this run's


@dataclass(frozen=True)
class Check:
    """A function that `@check` has described. Its name is the check's id, which never changes."""

    judge: Callable[[Evidence], Iterator[Finding]]  # yields nothing where it does not apply
    # What to try after a failure: tips, or a function of its figures and the run's settings.
    advice: Sequence[Tip] | Callable[[Figures, Figures], Iterable[Tip]]
    failure: str | Callable[[Figures], str] = ""  # the report's heading, if it fails
    success: str = ""  # the heading if it passes, where that is not its name
    named: str = ""  # what it requires, where its id does not say so
    rejects: Callable[[GateSettings], bool] = lambda gate: True  # otherwise it only warns
    explains_the_rest: bool = False  # so that its advice comes first
    is_always_shown: bool = False  # even when it passes and could not have rejected

    @property
    def id(self) -> str:
        return self.judge.__name__

    @property
    def name(self) -> str:
        """Results from before release 0.3 have only this."""
        return self.named or self.id.replace("_", " ")

    def advise(self, figures: Figures, settings: Figures) -> Iterable[Tip]:
        return self.advice(figures, settings) if callable(self.advice) else self.advice

    def heading(self, passed: bool, figures: Figures) -> str:
        if passed:
            return self.success or self.name[0].upper() + self.name[1:]
        return self.failure(figures) if callable(self.failure) else self.failure


def check(*fields: Any, **more: Any) -> Callable[[Callable], Check]:
    """Decorates a function with the other fields of its Check."""
    return lambda judge: Check(judge, *fields, **more)


warning = partial(check, rejects=lambda gate: False)
