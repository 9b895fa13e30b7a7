"""This module defines the checks that a new model must pass before it is served."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from captions.limits import MAX_CAPTION_TOKENS
from captions.text.vocabulary import unknown_warning
from components.gate import against_served
from components.gate.evidence import (
    TITLES,
    Check,
    Evidence,
    Figures,
    Finding,
    Gain,
    ScoredModel,
    Tip,
    check,
    warning,
)
from components.settings import GateSettings

PERMUTATIONS = 99
FEW_PHOTOS = 200

_PRETRAINED = Tip("Fine-tune a pretrained model, which needs fewer captions", "pretrained")


def _better_model(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield _PRETRAINED
    limit = "train.max_steps" if settings["train.max_steps"] else "train.epochs"
    yield Tip("Train for twice as long", settings={limit: math.ceil(2 * settings[limit])})


def _better_model_or_usual_floor(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield from _better_model(figures, settings)
    if figures["score"] >= (usual := getattr(GateSettings(), figures["setting"])):
        why = "If the minimum score was set for other data, go back to the default minimum"
        yield Tip(why, "serve anyway", {f"gate.{figures['setting']}": usual})


@check(_better_model_or_usual_floor, "Below the minimum score", "Reaches the minimum score")
def floor(evidence: Evidence) -> Iterator[Finding]:
    """The model's main metric must reach its minimum, `gate.min_bleu4` or `gate.min_cider`."""
    metric, why = evidence.metric, ""
    if evidence.prefers_cider:
        why = (
            f" CIDEr decides, because BLEU-4 is too noisy on only {evidence.references:,} eval "
            f"references (under {evidence.few_references:,}). Set gate.metric to choose the metric."
        )
    elif metric not in ("bleu4", "cider"):
        why = f" {TITLES[metric]} decides, because the references are too short for BLEU-4."
    yield _reaches_floor(evidence, metric, why)


@check(_better_model_or_usual_floor, "Below the minimum BLEU", named="floor for BLEU-4")
def bleu_floor(evidence: Evidence) -> Iterator[Finding]:
    """If you changed `gate.min_bleu4`, BLEU must reach it even when CIDEr is the main metric."""
    if evidence.prefers_cider and evidence.gate.min_bleu4 != GateSettings().min_bleu4:
        yield _reaches_floor(evidence, evidence.bleu)


def _reaches_floor(evidence: Evidence, metric: str, why: str = "") -> Finding:
    setting = "min_cider" if metric == "cider" else "min_bleu4"
    score, least = evidence.candidate.scores[metric], getattr(evidence.gate, setting)
    sentence = (
        f"{TITLES[metric]} {score:.2f} {'reaches' if score >= least else 'is below'} "
        f"the minimum of {least:g} (gate.{setting}).{why}"
    )
    return Finding(score >= least, sentence, {"score": score, "floor": least, "setting": setting})


def _check_the_data(figures: Figures, settings: Figures) -> Iterator[Tip]:
    if "shuffled_photos" in figures:
        why = "If the data.context columns are enough to write the captions, skip this check"
        yield Tip(why, "serve anyway", {"gate.min_lift": 1})
    yield Tip("Look at a sample to see whether the captions belong to their photos", "check")
    yield from _better_model(figures, settings)


@check(
    _check_the_data, "May not look at the photo", named="looks at the photo", explains_the_rest=True
)
def depends_on_photo(evidence: Evidence) -> Iterator[Finding]:
    """The captions must score better on their own photos than on shuffled photos.

    They must beat all 99 shuffles and reach `gate.min_lift` times the shuffles' mean score. For a
    model that reads `data.context` columns, the photo must add a clear gain to those columns alone.
    """
    if len(evidence.candidate.captions) < 2:
        yield Finding(False, "One eval photo is too few to test that captions depend on the photo.")
        return
    if evidence.shuffled_photos:
        yield _gain_over_context(evidence, evidence.shuffled_photos)
        return
    first = _permutation_test(evidence, evidence.metric)
    beats_all = first.figures["score"] > first.figures["permuted_best"]
    was_raised = evidence.gate.min_lift > GateSettings().min_lift
    if first.passed or not beats_all or evidence.metric == "cider" or was_raised:
        yield first
        return
    # Templated captions get a high BLEU on any photo. CIDEr ignores words common to all captions.
    why = " CIDEr is used here instead of BLEU, because the captions share most of their words."
    second = _permutation_test(evidence, "cider", why)
    yield second if second.passed else first


def _gain_over_context(evidence: Evidence, shuffled: ScoredModel) -> Finding:
    who = "the same rows with shuffled photos"
    gain, words, figures = evidence.candidate.against(shuffled, who, "cider")
    adds, is_waived = gain.low > 0, evidence.gate.min_lift <= 1
    if evidence.photo_likelihood:  # on few photos, likelihood is more sensitive than a score
        finer = Gain.of(evidence.photo_likelihood, shuffled.scorer.groups)
        adds = finer.low > 0 and gain.mean > 0
        words += (
            f". The right photo changes a reference's log probability by {finer.mean:+.2f} "
            f"(95% interval {finer.low:+.2f} to {finer.high:+.2f})"
        )
    found = f"The photo adds {'clear' if adds else 'no clear'} information"
    waived = ", which gate.min_lift allows" if is_waived and not adds else ""
    figures = {"score": figures["score"], "shuffled_photos": figures["baseline"]}
    return Finding(adds or is_waived, f"{words}. {found} to the context columns{waived}.", figures)


def _permutation_test(evidence: Evidence, metric: str, why: str = "") -> Finding:
    candidate, lift = evidence.candidate, evidence.gate.min_lift
    permuted = candidate.scorer.permuted(candidate.captions, metric, PERMUTATIONS)
    score, mean, best = candidate.scores[metric], fmean(permuted), max(permuted)
    passed = score > best and score >= lift * mean
    sentence = (
        f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
        f"{TITLES[metric]} is {score:.2f}. Shuffled among the photos {PERMUTATIONS} times, the "
        f"same captions score {mean:.2f} on average and {best:.2f} at best. The model must beat "
        f"every shuffle and reach {lift:g} times the average (gate.min_lift).{why}"
    )
    figures = {"metric": metric, "score": score, "permuted_mean": mean, "permuted_best": best}
    return Finding(passed, sentence, figures)


@check(
    [
        Tip(
            "Encode the photos in float32, as serving does",
            settings={"encoder.precision": "float32"},
        )
    ],
    "Serves different captions from those scored",
)
def serves_what_was_scored(evidence: Evidence) -> Iterator[Finding]:
    """The exported model must write the captions that were scored, for a sample of raw photos."""
    if served := evidence.from_photos:
        same = sum(a == b for a, b in zip(evidence.candidate.captions, served, strict=False))
        sentence = (
            f"Given the photo files instead of stored features, the exported model repeats {same} "
            f"of {len(served)} sampled captions that were scored."
        )
        # Allow one difference: another batch size rounds differently, which can flip a near-tie.
        passed = same >= max(1, len(served) - 1)
        yield Finding(passed, sentence, {"same": same, "sample": len(served)})


@check(
    [
        Tip("Training made the model worse. Look for wrong captions in the data", "check"),
        Tip("Use the pretrained model without fine-tuning", "untuned"),
    ],
    "Worse than untuned",
)
def no_worse_than_untuned(evidence: Evidence) -> Iterator[Finding]:
    """A home's first fine-tuned model must score at least as well as its untuned base model."""
    if evidence.untuned:
        who = "the pretrained model before any training"
        gain, words, figures = evidence.candidate.against(evidence.untuned, who, evidence.metric)
        rule = " A home's first fine-tuned model must not score below the untuned model."
        yield Finding(gain.mean >= 0, f"{words}.{'' if gain.mean >= 0 else rule}", figures)


def _start_again(figures: Figures, settings: Figures) -> Iterator[Tip]:
    changes = {"train.warm_start": False, "train.seed": settings["train.seed"] + 1}
    yield Tip("Train a new model with another seed and no warm start", settings=changes)


@check(_start_again, "Was rolled back")
def not_rolled_back(evidence: Evidence) -> Iterator[Finding]:
    """The model must not be one that was rolled back, or be warm-started from one."""
    if evidence.was_withdrawn:
        yield Finding(
            False,
            "This model, or a model that it was warm-started from, was rolled back. "
            "To serve that version again, use `showtell rollback VERSION --home HOME`.",
        )


@warning(_better_model, is_always_shown=True)
def takes_in_corrections(evidence: Evidence) -> Iterator[Finding]:
    """The model should repeat the reviewer's words for at least one corrected training photo."""
    if evidence.corrections:
        same, tried = evidence.corrections
        sentence = (
            f"The model writes the reviewer's caption for {same} of {tried} corrected photos."
        )
        yield Finding(same > 0, sentence, {"same": same, "photos": tried})


def _more_words(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield _PRETRAINED
    if settings["vocabulary.min_count"] > 1:
        yield Tip("Keep rare words in the vocabulary", settings={"vocabulary.min_count": 1})


@check(
    _more_words,
    "Knows too few words",
    rejects=lambda gate: gate.max_unknown_rate is not None,
    is_always_shown=True,
)
def knows_the_words(evidence: Evidence) -> Iterator[Finding]:
    """A model trained from scratch should know at least 90% of the words in the references.

    If `gate.max_unknown_rate` is set, a model with a higher rate of unknown words is rejected.
    """
    if not evidence.vocabulary:
        return
    (words, rate), limit = evidence.vocabulary, evidence.gate.max_unknown_rate
    too_few = unknown_warning(words, rate)
    covers = f"covers {1 - rate:.1%} of the words in the references"
    sentence = too_few or f"The vocabulary ({words:,} words) {covers}."
    passed = not too_few if limit is None else rate <= limit
    if limit is not None:
        sentence += (
            f" The unknown share, {rate:.1%}, is {'within' if passed else 'over'} the limit of "
            f"{limit:.1%} (gate.max_unknown_rate)."
        )
    yield Finding(passed, sentence, {"words": words, "unknown_rate": rate})


@check(
    _better_model,
    failure="Below the baseline that needs no model",
    success="Reaches the baseline that needs no model",
    named="yardstick",
    rejects=lambda gate: gate.require_yardstick,
    is_always_shown=True,
)
def nearest_neighbour(evidence: Evidence) -> Iterator[Finding]:
    """The model should score as well as copying the caption of the nearest training photo.

    With `data.context`, the baseline is a template filled from the row. A lower score rejects the
    model if `gate.require_yardstick` is true.
    """
    if evidence.nearest:
        metric = evidence.metric
        score, other = evidence.candidate.scores[metric], evidence.nearest.scores[metric]
        way = "Copying the caption of the nearest training photo"
        if evidence.shuffled_photos:
            way = "Filling a template from the context columns, without the photo,"
        sentence = (
            f"{way} scores {TITLES[metric]} {other:.2f}. The model's {score:.2f} "
            f"{'reaches' if score >= other else 'is below'} that baseline (gate.require_yardstick)."
        )
        yield Finding(score >= other, sentence, {"score": score, "baseline": other})


def _longer_captions(figures: Figures, settings: Figures) -> Iterator[Tip]:
    room = min(2 * int(figures["max_length"]), MAX_CAPTION_TOKENS)
    yield Tip("Allow longer captions", settings={"search.max_length": room})


@warning(_longer_captions)
def room_to_finish(evidence: Evidence) -> Iterator[Finding]:
    """`search.max_length` should cut off at most 1% of the eval captions."""
    if evidence.cut:
        (cut, limit), photos = evidence.cut, len(evidence.candidate.captions)
        sentence = (
            f"{cut:,} of {photos:,} eval captions were cut off at the limit of {limit:g} tokens "
            "(search.max_length)."
        )
        # Tolerate 1%: those captions may be stuck in a loop, which a higher limit would not fix.
        yield Finding(cut <= photos // 100, sentence, {"cut": cut, "max_length": limit})


@warning([Tip("List the duplicate photos, so that you can keep each in one split", "check")])
def unseen_photos(evidence: Evidence) -> Iterator[Finding]:
    """No eval or test photo should have to be left out because a model was trained on it."""
    for split, left_out, photos, trained in evidence.left_out:
        sentence = (
            f"{left_out} of {photos} {split} photos are left out of the scores, "
            f"because {trained} was trained on them, on near-duplicates or on the same products."
        )
        yield Finding(not left_out, sentence, {"split": split, "left_out": left_out})


@warning([Tip(f"Add captioned photos until eval has {FEW_PHOTOS}, then count them again", "check")])
def enough_photos(evidence: Evidence) -> Iterator[Finding]:
    """The eval split should have at least 200 photos, or its scores are noisy."""
    photos = len(evidence.candidate.captions)
    sentence = f"The scores use {photos} eval photos, and reliable scores need {FEW_PHOTOS}."
    yield Finding(photos >= FEW_PHOTOS, sentence, {"photos": photos})


# Results are shown in this order, so the most informative warnings come first.
CHECKS: list[Check] = [
    floor,
    bleu_floor,
    depends_on_photo,
    against_served.no_worse_than_served,
    serves_what_was_scored,
    against_served.other_metric,
    against_served.facts_hold,
    no_worse_than_untuned,
    not_rolled_back,
    against_served.keeps_the_promise,
    takes_in_corrections,
    knows_the_words,
    nearest_neighbour,
    room_to_finish,
    unseen_photos,
    enough_photos,
]


def evaluate(evidence: Evidence) -> dict[str, Any]:
    """Run every check. Results that can reject go under `checks`, and others under `remarks`."""
    found: dict[str, list[Any]] = {"checks": [], "remarks": [], "notes": [], "warnings": []}
    for each in CHECKS:
        rejects = each.rejects(evidence.gate)
        for finding in each.evaluate(evidence):
            entry = {"id": each.id, "name": each.name, **finding._asdict()}
            found["checks" if rejects else "remarks"].append(entry)
            if not rejects and (each.is_always_shown or not finding.passed):
                found["notes" if finding.passed else "warnings"].append(finding.sentence)
    blessed = all(entry["passed"] for entry in found["checks"])
    return {"blessed": blessed, "metric": evidence.metric, **found}


def check_of(entry: Figures) -> Check:
    """Return the Check that produced `entry`, one of the check results in a run's JSON."""
    key = "id" if "id" in entry else "name"
    return next(each for each in CHECKS if getattr(each, key) == entry[key])
