"""The checks that a candidate must pass. Each gives its figures and a sentence, passed or not."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from captions.metrics import Scorer
from components.settings import GateSettings

NAMES = {"bleu4": "BLEU-4", "cider": "CIDEr"}
PERMUTATIONS = 99
FEW_PHOTOS = 200
FEW_REFERENCES = 1000


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    sentence: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ScoredModel:
    """A model's captions for the photos that judge it, and their scores."""

    captions: list[str]
    scores: dict[str, float]
    version: int | None = None  # None for the candidate


def with_metric(gate: GateSettings, pretrained: bool, references: int) -> tuple[GateSettings, str]:
    """The settings with the metric that decides, and why if the user did not expect it."""
    if "metric" in gate.model_fields_set or not pretrained or references >= FEW_REFERENCES:
        return gate, ""
    return gate.model_copy(update={"metric": "cider"}), (
        f" CIDEr decides, because on eval's {references:,} references (under {FEW_REFERENCES:,}) "
        "BLEU-4 is mostly noise; gate.metric overrides that."
    )


def floors(candidate: ScoredModel, gate: GateSettings, why_metric: str = "") -> list[Check]:
    """The deciding metric's floor. One that the user set for BLEU-4 holds if CIDEr was chosen."""
    made = [_floor("floor", candidate, gate.metric, gate.floor, why_metric)]
    if why_metric and "min_bleu4" in gate.model_fields_set:
        made.append(_floor("floor for BLEU-4", candidate, "bleu4", gate.min_bleu4))
    return made


def _floor(name: str, candidate: ScoredModel, metric: str, floor: float, why: str = "") -> Check:
    score = candidate.scores[metric]
    sentence = (
        f"{NAMES[metric]} {score:.2f} {'reaches' if score >= floor else 'is below'} "
        f"the floor of {floor:g} (gate.min_{metric}).{why}"
    )
    return Check(name, score >= floor, sentence, {"score": score, "floor": floor})


def looks_at_the_photo(candidate: ScoredModel, scorer: Scorer, gate: GateSettings) -> Check:
    name = "looks at the photo"
    if len(candidate.captions) < 2:
        return Check(name, False, "One eval photo cannot show that captions depend on the photo.")
    score = candidate.scores[gate.metric]
    permuted = scorer.permuted(candidate.captions, gate.metric, PERMUTATIONS)
    mean, best = fmean(permuted), max(permuted)
    passed = score > best and score >= gate.min_lift * mean
    sentence = (
        f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
        f"{NAMES[gate.metric]} is {score:.2f}, and in {PERMUTATIONS} permutations among the "
        f"photos they score {mean:.2f} on average and {best:.2f} at best. They must beat every "
        f"permutation and reach {gate.min_lift:g} times the average (gate.min_lift)."
    )
    return Check(name, passed, sentence, {"score": score, "dealt_mean": mean, "dealt_best": best})


def no_worse_than_now(
    candidate: ScoredModel, baselines: list[ScoredModel], scorer: Scorer, gate: GateSettings
) -> Check:
    """`baselines` is the served model, preceded by the kept versions if the margin is negative."""
    name, metric = "no worse than now", gate.metric
    if not baselines:
        return Check(name, True, "There is no served model to compare with.")
    baseline = max(reversed(baselines), key=lambda model: model.scores[metric])
    score, other = candidate.scores[metric], baseline.scores[metric]
    low, high = scorer.paired_interval(candidate.captions, baseline.captions, metric)
    passed = score >= other + gate.min_gain
    role = "the served model" if baseline is baselines[-1] else "the best kept model"
    sentence = (
        f"{NAMES[metric]} {score:.2f} against {other:.2f} for {role} (version {baseline.version}) "
        f"on the same photos is a gain of {score - other:+.2f} (95% interval {low:+.2f} to "
        f"{high:+.2f}), which {'meets' if passed else 'is short of'} the {gate.min_gain:+g} "
        "required (gate.min_gain)."
    )
    figures = {
        "score": score,
        "baseline": other,
        "version": baseline.version,
        "interval": [low, high],
    }
    return Check(name, passed, sentence, figures)


def no_worse_than_untuned(
    candidate: ScoredModel, untuned: ScoredModel, scorer: Scorer, gate: GateSettings
) -> Check:
    score, other = candidate.scores[gate.metric], untuned.scores[gate.metric]
    low, high = scorer.paired_interval(candidate.captions, untuned.captions, gate.metric)
    sentence = (
        f"{NAMES[gate.metric]} {score:.2f} against {other:.2f} for the pretrained model before "
        f"any training is a gain of {score - other:+.2f} (95% interval {low:+.2f} to {high:+.2f})."
    )
    if score < other:
        sentence += (
            " A first model must not score below it; `caption --pretrained` uses it as it is."
        )
    figures = {"score": score, "baseline": other, "interval": [low, high]}
    return Check("no worse than untuned", score >= other, sentence, figures)


def already_served(version: int) -> Check:
    return Check("no worse than now", True, f"This model is already served, as version {version}.")


def rolled_back() -> Check:
    return Check(
        "not rolled back",
        False,
        "This model, or one that it was warm-started from, was rolled back from. "
        "Only `showtell rollback VERSION` serves such a model again.",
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


def length_warnings(cut: int, photos: int, max_length: float) -> list[str]:
    if not cut:
        return []
    limit = f"the limit of {max_length:g} tokens (search.max_length)"
    return [f"{cut:,} of {photos:,} eval captions were cut by {limit}."]
