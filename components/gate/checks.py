"""The checks that a candidate must pass. Each gives its figures and a sentence, passed or not."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from captions.metrics import Scorer
from captions.text.vocabulary import unknown_warning
from components.settings import GateSettings

NAMES = {"bleu4": "BLEU-4", "cider": "CIDEr"}  # the metrics that a user can choose
TITLES = {f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3)} | NAMES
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


def with_metric(
    gate: GateSettings, pretrained: bool, references: int, bleu: str = "bleu4"
) -> tuple[GateSettings, str]:
    """The settings with the metric that decides, and why if the user did not expect it.

    `bleu` is the highest order that the references have.
    """
    if "metric" not in gate.model_fields_set and pretrained and references < FEW_REFERENCES:
        return gate.model_copy(update={"metric": "cider"}), (
            f" CIDEr decides, because on eval's {references:,} references (under "
            f"{FEW_REFERENCES:,}) BLEU-4 is mostly noise; gate.metric overrides that."
        )
    if gate.metric == "cider" or gate.metric == bleu:
        return gate, ""
    return gate.model_copy(update={"metric": bleu}), (
        f" {TITLES[bleu]} decides, because the references are too short for a higher order."
    )


def floors(
    candidate: ScoredModel, gate: GateSettings, why_metric: str = "", bleu: str = "bleu4"
) -> list[Check]:
    """The deciding metric's floor. One that the user set for BLEU holds if CIDEr was chosen."""
    made = [_floor("floor", candidate, gate.metric, gate.floor, why_metric)]
    if why_metric and gate.metric == "cider" and "min_bleu4" in gate.model_fields_set:
        made.append(_floor("floor for BLEU-4", candidate, bleu, gate.min_bleu4))
    return made


def _floor(name: str, candidate: ScoredModel, metric: str, floor: float, why: str = "") -> Check:
    score, setting = candidate.scores[metric], "min_cider" if metric == "cider" else "min_bleu4"
    sentence = (
        f"{TITLES[metric]} {score:.2f} {'reaches' if score >= floor else 'is below'} "
        f"the floor of {floor:g} (gate.{setting}).{why}"
    )
    return Check(
        name, score >= floor, sentence, {"score": score, "floor": floor, "setting": setting}
    )


def looks_at_the_photo(candidate: ScoredModel, scorer: Scorer, gate: GateSettings) -> Check:
    if len(candidate.captions) < 2:
        sentence = "One eval photo cannot show that captions depend on the photo."
        return Check("looks at the photo", False, sentence)
    check = _lift(candidate, scorer, gate.metric, gate.min_lift)
    beats_permutations = check.figures["score"] > check.figures["dealt_best"]
    was_raised = gate.min_lift > GateSettings().min_lift
    if check.passed or not beats_permutations or gate.metric == "cider" or was_raised:
        return check
    # A template earns BLEU on any photo. CIDEr gives no weight to words that all references have.
    why = f" {TITLES[gate.metric]} cannot show it, since the captions share most of their words."
    second = _lift(candidate, scorer, "cider", gate.min_lift, why)
    return second if second.passed else check


def _lift(
    candidate: ScoredModel, scorer: Scorer, metric: str, min_lift: float, why: str = ""
) -> Check:
    score = candidate.scores[metric]
    permuted = scorer.permuted(candidate.captions, metric, PERMUTATIONS)
    mean, best = fmean(permuted), max(permuted)
    passed = score > best and score >= min_lift * mean
    sentence = (
        f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
        f"{TITLES[metric]} is {score:.2f}, and in {PERMUTATIONS} permutations among the "
        f"photos they score {mean:.2f} on average and {best:.2f} at best. They must beat every "
        f"permutation and reach {min_lift:g} times the average (gate.min_lift).{why}"
    )
    figures = {"metric": metric, "score": score, "dealt_mean": mean, "dealt_best": best}
    return Check("looks at the photo", passed, sentence, figures)


def no_worse_than_now(
    candidate: ScoredModel, baselines: list[ScoredModel], scorer: Scorer, gate: GateSettings
) -> Check:
    """`baselines` is the served model, preceded by the kept versions if the margin is negative."""
    name = "no worse than now"
    if not baselines:
        return Check(name, True, "There is no served model to compare with.")
    words, figures = _against(candidate, baselines, scorer, gate, gate.metric)
    passed = figures["score"] >= figures["baseline"] + gate.min_gain
    sentence = (
        f"{words}, which {'meets' if passed else 'is short of'} the {gate.min_gain:+g} "
        "required (gate.min_gain)."
    )
    return Check(name, passed, sentence, figures)


def other_metric_holds(
    candidate: ScoredModel,
    baselines: list[ScoredModel],
    scorer: Scorer,
    gate: GateSettings,
    metric: str,
) -> Check:
    """Fails only if the whole interval of the gain in `metric` lies below what is allowed."""
    words, figures = _against(candidate, baselines, scorer, gate, metric)
    # The margin is in the deciding metric's points, which may be much larger than this one's.
    scale = figures["baseline"] / max(_best(baselines, gate).scores[gate.metric], 1)
    allowed = min(gate.min_gain, 0) * max(scale, 1)
    passed = figures["interval"][1] >= allowed
    beyond = f"noise and the {allowed:+.2f} that gate.min_gain allows" if allowed else "noise"
    sentence = f"{words}: {'no' if passed else 'a'} fall beyond {beyond} (gate.check_other_metric)."
    return Check("other metric holds", passed, sentence, figures)


def _best(baselines: list[ScoredModel], gate: GateSettings) -> ScoredModel:
    return max(reversed(baselines), key=lambda model: model.scores[gate.metric])


def _against(
    candidate: ScoredModel,
    baselines: list[ScoredModel],
    scorer: Scorer,
    gate: GateSettings,
    metric: str,
) -> tuple[str, dict[str, Any]]:
    baseline = _best(baselines, gate)
    score, other = candidate.scores[metric], baseline.scores[metric]
    low, high = scorer.paired_interval(candidate.captions, baseline.captions, metric)
    role = "the served model" if baseline is baselines[-1] else "the best kept model"
    words = (
        f"{TITLES[metric]} {score:.2f} against {other:.2f} for {role} (version {baseline.version}) "
        f"on the same photos is a gain of {score - other:+.2f} (95% interval {low:+.2f} to "
        f"{high:+.2f})"
    )
    figures = {"metric": metric, "score": score, "baseline": other, "version": baseline.version}
    return words, figures | {"interval": [low, high], "within_noise": low <= 0 <= high}


def beats_yardstick(candidate: ScoredModel, nearest: ScoredModel, gate: GateSettings) -> Check:
    score, other = candidate.scores[gate.metric], nearest.scores[gate.metric]
    passed = score >= other
    sentence = (
        f"Copying the caption of the nearest training photo scores {TITLES[gate.metric]} "
        f"{other:.2f}, and the model's {score:.2f} {'reaches' if passed else 'is below'} that "
        "yardstick (gate.require_yardstick)."
    )
    return Check("yardstick", passed, sentence, {"score": score, "baseline": other})


def knows_the_words(words: int, rate: float, gate: GateSettings) -> Check:
    """Without gate.max_unknown_rate, failing this is only a warning."""
    warning, limit = unknown_warning(words, rate), gate.max_unknown_rate
    sentence = warning or f"The model's {words:,} words lack {rate:.1%} of those in the references."
    passed = not warning if limit is None else rate <= limit
    if limit is not None:
        sentence += f" That is {'within' if passed else 'over'} {limit:g} (gate.max_unknown_rate)."
    return Check("knows the words", passed, sentence, {"words": words, "unknown_rate": rate})


def no_worse_than_untuned(
    candidate: ScoredModel, untuned: ScoredModel, scorer: Scorer, gate: GateSettings
) -> Check:
    score, other = candidate.scores[gate.metric], untuned.scores[gate.metric]
    low, high = scorer.paired_interval(candidate.captions, untuned.captions, gate.metric)
    sentence = (
        f"{TITLES[gate.metric]} {score:.2f} against {other:.2f} for the pretrained model before "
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


def exported_again(version: int) -> Check:
    sentence = f"These are version {version}'s weights and captions, with a new confidence."
    return Check("no worse than now", True, sentence)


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


def enough_photos(photos: int) -> Check:
    sentence = f"With only {photos} eval photos (under {FEW_PHOTOS}), these scores are noisy."
    return Check("enough photos", photos >= FEW_PHOTOS, sentence, {"photos": photos})


def room_to_finish(cut: int, photos: int, max_length: float) -> Check:
    limit = f"the limit of {max_length:g} tokens (search.max_length)"
    sentence = f"{cut:,} of {photos:,} eval captions were cut by {limit}."
    return Check("room to finish", not cut, sentence, {"cut": cut, "max_length": max_length})


def unseen_photos(split: str, left_out: int, photos: int, by: str) -> Check:
    sentence = (
        f"{left_out} of {photos} {split} photos are left out of the scores, "
        f"because {by} was trained on them or on near-duplicates."
    )
    return Check("unseen photos", not left_out, sentence, {"split": split, "left_out": left_out})
