"""These types are the input (Evidence) and the output (Finding, Tip) of the gate's checks."""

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
    """The new model's gain in a score over another model, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, gains: Sequence[float], groups: Sequence[str] = ()) -> "Gain":
        """Average per-photo gains. Photos with the same id in `groups` count as one sample."""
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
    """A model's captions for the held-out photos, with the scorer that holds their references."""

    captions: list[str]
    scorer: Scorer
    version: int | None = None  # None for the candidate
    facts: Sequence[int] = ()  # for each caption, how many of `data.facts` it states correctly
    right: Sequence[bool] = ()  # for each caption, whether it is entirely right; needs `data.facts`
    selection: "ScoredModel | None" = None  # the same model on the model-selection photos

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.scorer.score(self.captions)

    @property
    def for_tie_breaks(self) -> "ScoredModel":
        """This model's results on the eval photos reserved for model selection, or else on all."""
        return self.selection or self

    def against(self, other: "ScoredModel", who: str, metric: str) -> tuple[Gain, str, dict]:
        """Return this model's gain over `other` as a Gain, as a sentence and as a dict for JSON."""
        score, theirs = self.scores[metric], other.scores[metric]
        low, high = self.scorer.paired_interval(self.captions, other.captions, metric)
        change, (least, most) = (
            ("gain", (low, high)) if score >= theirs else ("fall", (-high, -low))
        )
        words = (
            f"{TITLES[metric]} is {score:.2f} against {theirs:.2f} for {who}, a {change} of "
            f"{abs(score - theirs):.2f} (95% interval {least:.2f} to {most:.2f})"
        )
        figures = {"metric": metric, "score": score, "baseline": theirs, "interval": [low, high]}
        return Gain(score - theirs, low, high), words, figures | {"within_noise": low <= 0 <= high}


class LeftOut(NamedTuple):
    split: str
    count_left_out: int
    photos: int
    trained: str  # a phrase that names the model that was trained on them


@dataclass
class Evidence:
    """The measurements that the gate's checks read. A check is skipped if its input is None."""

    gate: GateSettings
    candidate: ScoredModel
    # The served model comes last, after the best earlier one (all, if the margin is negative).
    baselines: Sequence[ScoredModel] = ()
    # Each selection photo's likelihood gain over the served model, or why it was not measured.
    likelihood: Sequence[float] | str = "it was not measured"
    more_data: int = 0  # how many more photos and corrections the candidate trained on
    corrections: tuple[int, int] | None = None  # corrections reproduced, and corrections tried
    references: int = 0
    few_references: int = 0  # with fewer references than this, CIDEr decides by default
    served_as: int | None = None  # the served version's number, if the candidate is that model
    weights_served_as: int | None = None  # the same, if only the calibration differs
    was_withdrawn: bool = False
    untuned: ScoredModel | None = None
    nearest: ScoredModel | None = None  # the nearest photos' captions, or else the template's
    shuffled_photos: ScoredModel | None = None  # its captions when photos are shuffled among rows
    # Each row's likelihood gain from its own photo. It is measured only if CIDEr shows no gain.
    photo_likelihood: Sequence[float] | None = None
    calibration: Calibration | None = None
    served_calibration: Calibration | None = None  # None if spot checks have refuted it
    from_photos: list[str] | None = None  # the exported model's captions for the first photo files
    vocabulary: tuple[int, float] | None = None  # its size, and the references' unknown-word rate
    cut: tuple[int, float] | None = None  # how many captions hit the length limit, and that limit
    left_out: Sequence[LeftOut] = ()

    @property
    def bleu(self) -> str:
        """The name of the highest BLEU order that the references are long enough for."""
        return f"bleu{self.candidate.scorer.highest_order}"

    @property
    def prefers_cider(self) -> bool:
        return self.gate.metric is None and self.references < self.few_references

    @property
    def metric(self) -> str:
        return "cider" if self.prefers_cider or self.gate.metric == "cider" else self.bleu

    @property
    def other_metric(self) -> str:
        return self.bleu if self.metric == "cider" else "cider"

    def best_of(self, models: Iterable[ScoredModel]) -> ScoredModel:
        """Return the model that scores best on the model-selection photos; the first if tied."""
        return max(models, key=lambda model: model.for_tie_breaks.scores[self.metric])

    @property
    def best_baseline(self) -> ScoredModel:
        return self.best_of(reversed(self.baselines))


class Finding(NamedTuple):
    passed: bool
    sentence: str
    figures: Figures = {}


@dataclass(frozen=True)
class Tip:
    """Advice to show when a check fails, with the command and settings that the user should try."""

    why: str
    command: Literal[
        "run", "serve anyway", "audit", "check", "compare", "pretrained", "untuned"
    ] = "run"
    settings: dict[str, Any] = field(default_factory=dict)  # the settings that the command changes


@dataclass(frozen=True)
class Check:
    """One check of the gate, made by `@check`. The function's name is its permanent id."""

    evaluate: Callable[[Evidence], Iterator[Finding]]  # yields nothing where it does not apply
    # What to try after a failure: tips, or a function of the figures and the run's settings.
    advice: Sequence[Tip] | Callable[[Figures, Figures], Iterable[Tip]]
    failure: str | Callable[[Figures], str] = ""  # the report's heading, if it fails
    success: str = ""  # the report's heading if it passes; by default, its name
    named: str = ""  # its name in results; by default, its id with spaces
    rejects: Callable[[GateSettings], bool] = lambda gate: True  # if false, a failure only warns
    explains_the_rest: bool = False  # its failure may cause others, so its advice comes first
    is_always_shown: bool = False  # show its sentence even when it is only a warning that passed

    @property
    def id(self) -> str:
        return self.evaluate.__name__

    @property
    def name(self) -> str:
        """The check's readable name. Results from before release 0.3 have this name but no id."""
        return self.named or self.id.replace("_", " ")

    def advise(self, figures: Figures, settings: Figures) -> Iterable[Tip]:
        return self.advice(figures, settings) if callable(self.advice) else self.advice

    def heading(self, passed: bool, figures: Figures) -> str:
        if passed:
            return self.success or self.name[0].upper() + self.name[1:]
        return self.failure(figures) if callable(self.failure) else self.failure


def check(*fields: Any, **more: Any) -> Callable[[Callable], Check]:
    """Return a decorator that turns a function into a gate Check, passing on the arguments."""
    return lambda evaluate: Check(evaluate, *fields, **more)


warning = partial(check, rejects=lambda gate: False)
