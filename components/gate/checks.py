"""The checks that a candidate must pass. Each gives its figures and a sentence, passed or not."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from captions.metrics import Scorer
from components.settings import GateSettings

NAMES = {"bleu4": "BLEU-4", "cider": "CIDEr"}
DEALS = 99
FEW_PHOTOS = 200


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    sentence: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entrant:
    """A model's captions for the photos that judge it, and their scores."""

    captions: list[str]
    scores: dict[str, float]
    version: int | None = None  # None for the candidate


def floor(candidate: Entrant, gate: GateSettings) -> Check:
    score = candidate.scores[gate.metric]
    passed = score >= gate.floor
    sentence = (
        f"{NAMES[gate.metric]} {score:.2f} {'reaches' if passed else 'is below'} "
        f"the floor of {gate.floor:g} (gate.min_{gate.metric})."
    )
    return Check("floor", passed, sentence, {"score": score, "floor": gate.floor})


def looks_at_the_photo(candidate: Entrant, scorer: Scorer, gate: GateSettings) -> Check:
    name = "looks at the photo"
    if len(candidate.captions) < 2:
        return Check(name, False, "One eval photo cannot show that captions depend on the photo.")
    score = candidate.scores[gate.metric]
    dealt = scorer.dealt(candidate.captions, gate.metric, DEALS)
    mean, best = fmean(dealt), max(dealt)
    passed = score > best and score >= gate.min_lift * mean
    sentence = (
        f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
        f"{NAMES[gate.metric]} is {score:.2f}, and dealt to the wrong photos {DEALS} times they "
        f"score {mean:.2f} on average and {best:.2f} at best. They must beat every deal and "
        f"reach {gate.min_lift:g} times the average (gate.min_lift)."
    )
    return Check(name, passed, sentence, {"score": score, "dealt_mean": mean, "dealt_best": best})


def no_worse_than_now(
    candidate: Entrant, rivals: list[Entrant], scorer: Scorer, gate: GateSettings
) -> Check:
    """`rivals` is the served model, preceded by the kept versions if the margin is negative."""
    name, metric = "no worse than now", gate.metric
    if not rivals:
        return Check(name, True, "There is no served model to compare with.")
    rival = max(reversed(rivals), key=lambda entrant: entrant.scores[metric])
    score, other = candidate.scores[metric], rival.scores[metric]
    low, high = scorer.paired_interval(candidate.captions, rival.captions, metric)
    passed = score >= other + gate.min_gain
    role = "the served model" if rival is rivals[-1] else "the best kept model"
    sentence = (
        f"{NAMES[metric]} {score:.2f} against {other:.2f} for {role} (version {rival.version}) "
        f"on the same photos is a gain of {score - other:+.2f} (95% interval {low:+.2f} to "
        f"{high:+.2f}), which {'meets' if passed else 'is short of'} the {gate.min_gain:+g} "
        "required (gate.min_gain)."
    )
    figures = {"score": score, "baseline": other, "version": rival.version, "interval": [low, high]}
    return Check(name, passed, sentence, figures)


def already_served(version: int) -> Check:
    return Check("no worse than now", True, f"This model is already served, as version {version}.")


def rolled_back() -> Check:
    return Check(
        "not rolled back",
        False,
        "This very model was rolled back from. Only `showtell rollback VERSION` serves it again.",
    )


def serves_what_was_scored(scored: list[str], served: list[str]) -> Check:
    same = sum(a == b for a, b in zip(scored, served, strict=True))
    # Batches of other sizes round differently, which can tip one near-tie in the search.
    passed = same >= max(1, len(scored) - 1)
    sentence = (
        f"From the photos themselves, the serving signature repeats {same} of "
        f"{len(scored)} sampled captions."
    )
    return Check("serves what was scored", passed, sentence, {"same": same, "sample": len(scored)})


def noise_warnings(photos: int) -> list[str]:
    if photos >= FEW_PHOTOS:
        return []
    return [f"With only {photos} eval photos (under {FEW_PHOTOS}), these scores are noisy."]
