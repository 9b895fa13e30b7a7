"""What the gate's checks are given, and what they give."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from captions.metrics import Scorer
from components.settings import GateSettings
from trainer.stored.card import Calibration

NAMES = {"bleu4": "BLEU-4", "cider": "CIDEr"}  # the metrics that a user can choose
TITLES = {f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3)} | NAMES

Figures = Mapping[str, Any]


@dataclass(frozen=True)
class ScoredModel:
    """A model's captions for the photos that judge it, and their scores."""

    captions: list[str]
    scores: dict[str, float]
    version: int | None = None  # None for the candidate
    facts: Sequence[int] = ()  # how many each caption states rightly, if there are any to state


class LeftOut(NamedTuple):
    split: str
    count_left_out: int
    photos: int
    trained: str  # which model was trained on them, in words


@dataclass(frozen=True)
class Evidence:
    """What is None was not measured, and its check says nothing."""

    gate: GateSettings
    scorer: Scorer
    candidate: ScoredModel
    # The served model, preceded by the kept versions if the margin is negative.
    baselines: Sequence[ScoredModel] = ()
    # The same models on the photos that choose, which settle whatever is within noise.
    choosing: "Evidence | None" = None
    # Over the served model: each choosing photo's gain in likelihood, or why that would mislead.
    likelihood: Sequence[float] | str = "it was not measured"
    more_data: int = 0  # photos and corrections that only the candidate learnt; negative if fewer
    corrections: tuple[int, int] | None = None  # those that it repeats, and those that were tried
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
    references: int = 0

    @property
    def bleu(self) -> str:
        """The highest order that the references have."""
        return f"bleu{self.scorer.highest_order}"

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

    @property
    def best_baseline(self) -> ScoredModel:
        """The one that scores best on the photos that choose."""
        best = max(reversed(self.close_calls.baselines), key=lambda one: one.scores[self.metric])
        return next(model for model in reversed(self.baselines) if model.version == best.version)

    @property
    def close_calls(self) -> "Evidence":
        return self.choosing or self

    @property
    def best_version(self) -> int | None:
        """None if it is the candidate."""
        models = [self.close_calls.candidate, *self.close_calls.baselines]
        return max(models, key=lambda model: model.scores[self.metric]).version

    def against(self, other: ScoredModel, who: str, metric: str) -> tuple[str, dict[str, Any]]:
        """The candidate's gain, in words and in figures."""
        score, theirs = self.candidate.scores[metric], other.scores[metric]
        low, high = self.scorer.paired_interval(self.candidate.captions, other.captions, metric)
        words = (
            f"{TITLES[metric]} {score:.2f} against {theirs:.2f} for {who} is a gain of "
            f"{score - theirs:+.2f} (95% interval {low:+.2f} to {high:+.2f})"
        )
        figures = {"metric": metric, "score": score, "baseline": theirs, "interval": [low, high]}
        return words, figures | {"within_noise": low <= 0 <= high}

    def against_version(
        self, other: ScoredModel, metric: str, is_close: bool = False
    ) -> tuple[str, dict[str, Any]]:
        """If the call `is_close`, the gain on the photos that choose."""
        role = "the served model" if other is self.baselines[-1] else "the best kept model"
        evidence, photos = self, "the same photos"
        if is_close and self.choosing:
            evidence = self.choosing
            other = next(m for m in reversed(evidence.baselines) if m.version == other.version)
            photos = f"the {len(other.captions):,} eval photos that choose between models"
        who = f"{role} (version {other.version}) on {photos}"
        words, figures = evidence.against(other, who, metric)
        return words, figures | {"version": other.version}


@dataclass(frozen=True)
class Finding:
    passed: bool
    sentence: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tip:
    """Something to try. pipeline/results/advice.py gives it a command and a time."""

    why: str
    command: Literal[
        "run", "serve anyway", "audit", "check", "compare", "pretrained", "untuned"
    ] = "run"
    settings: dict[str, Any] = field(default_factory=dict)  # that differ from this run's


class Check(ABC):
    id: ClassVar[str]  # never changes
    name: ClassVar[str]  # what it requires. Results before 0.3 have only this.
    failure: ClassVar[str] = ""  # the report's heading, if it fails
    explains_the_rest: ClassVar[bool] = False  # so that its advice comes first
    is_always_shown: ClassVar[bool] = False  # even when it passes and could not have rejected

    def rejects(self, gate: GateSettings) -> bool:
        """Otherwise, failing it is a warning."""
        return True

    @abstractmethod
    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        """Nothing, where it does not apply."""

    @abstractmethod
    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        """After a failure with these figures, in a run with these settings by dotted key."""

    def heading(self, passed: bool, figures: Figures) -> str:
        return self.name[0].upper() + self.name[1:] if passed else self.failure
