"""The gate is the list CHECKS. A check is a function of the evidence, with advice for a failure."""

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

_PRETRAINED = Tip("Tune the pretrained model, which needs few captions", "pretrained")


def _better_model(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield _PRETRAINED
    limit = "train.max_steps" if settings["train.max_steps"] else "train.epochs"
    yield Tip("Train for longer", settings={limit: math.ceil(2 * settings[limit])})


def _better_model_or_usual_floor(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield from _better_model(figures, settings)
    if figures["score"] >= (usual := getattr(GateSettings(), figures["setting"])):
        why = "If that floor was meant for other data, use the default"
        yield Tip(why, "serve anyway", {f"gate.{figures['setting']}": usual})


@check(_better_model_or_usual_floor, "Below the floor")
def floor(evidence: Evidence) -> Iterator[Finding]:
    """The model's score must reach `gate.min_bleu4`, or `gate.min_cider` if CIDEr decides."""
    metric, why = evidence.metric, ""
    if evidence.prefers_cider:
        why = (
            f" CIDEr decides, because on eval's {evidence.references:,} references (under "
            f"{evidence.few_references:,}) BLEU-4 is mostly noise; gate.metric overrides that."
        )
    elif metric not in ("bleu4", "cider"):
        why = f" {TITLES[metric]} decides, because the references are too short for more."
    yield _reaches_floor(evidence, metric, why)


@check(_better_model_or_usual_floor, "Below the floor for BLEU", named="floor for BLEU-4")
def bleu_floor(evidence: Evidence) -> Iterator[Finding]:
    """If you changed `gate.min_bleu4`, BLEU must reach it even where showtell chose CIDEr."""
    if evidence.prefers_cider and evidence.gate.min_bleu4 != GateSettings().min_bleu4:
        yield _reaches_floor(evidence, evidence.bleu)


def _reaches_floor(evidence: Evidence, metric: str, why: str = "") -> Finding:
    setting = "min_cider" if metric == "cider" else "min_bleu4"
    score, least = evidence.candidate.scores[metric], getattr(evidence.gate, setting)
    sentence = (
        f"{TITLES[metric]} {score:.2f} {'reaches' if score >= least else 'is below'} "
        f"the floor of {least:g} (gate.{setting}).{why}"
    )
    return Finding(score >= least, sentence, {"score": score, "floor": least, "setting": setting})


def _check_the_data(figures: Figures, settings: Figures) -> Iterator[Tip]:
    if "shuffled_photos" in figures:
        yield Tip("If a row says all that a caption needs", "serve anyway", {"gate.min_lift": 1})
    yield Tip("See whether the captions belong to their photos", "check")
    yield from _better_model(figures, settings)


@check(
    _check_the_data, "May not look at the photo", named="looks at the photo", explains_the_rest=True
)
def depends_on_photo(evidence: Evidence) -> Iterator[Finding]:
    """The captions must score better on their own photos than on shuffled photos.

    They must beat all 99 shuffles and reach `gate.min_lift` times their mean score. For a model
    with `data.context`, the right photo must add a clear gain to what the row alone gives.
    """
    if len(evidence.candidate.captions) < 2:
        yield Finding(False, "One eval photo cannot show that captions depend on the photo.")
        return
    if evidence.shuffled_photos:
        yield _beyond_the_context(evidence, evidence.shuffled_photos)
        return
    first = _permutation_test(evidence, evidence.metric)
    beats_all = first.figures["score"] > first.figures["permuted_best"]
    was_raised = evidence.gate.min_lift > GateSettings().min_lift
    if first.passed or not beats_all or evidence.metric == "cider" or was_raised:
        yield first
        return
    # A template earns BLEU on any photo. CIDEr gives no weight to words in all references.
    why = " BLEU cannot show it, since the captions share most of their words."
    second = _permutation_test(evidence, "cider", why)
    yield second if second.passed else first


def _beyond_the_context(evidence: Evidence, shuffled: ScoredModel) -> Finding:
    """Permuted captions would lose their rows too, and so prove nothing of the photo."""
    who = "the same rows with shuffled photos"
    gain, words, figures = evidence.candidate.against(shuffled, who, "cider")
    adds, is_waived = gain.low > 0, evidence.gate.min_lift <= 1
    if evidence.photo_likelihood:  # a few photos can show in this what they cannot in a score
        finer = Gain.of(evidence.photo_likelihood, shuffled.scorer.groups)
        adds = finer.low > 0 and gain.mean > 0
        words += (
            f", and of {finer.mean:+.2f} in a reference's log probability "
            f"({finer.low:+.2f} to {finer.high:+.2f})"
        )
    found = "That is what the photo adds" if adds else "The photo adds nothing clear"
    waived = ", which gate.min_lift allows" if is_waived and not adds else ""
    figures = {"score": figures["score"], "shuffled_photos": figures["baseline"]}
    return Finding(adds or is_waived, f"{words}. {found} to the context{waived}.", figures)


def _permutation_test(evidence: Evidence, metric: str, why: str = "") -> Finding:
    candidate, lift = evidence.candidate, evidence.gate.min_lift
    permuted = candidate.scorer.permuted(candidate.captions, metric, PERMUTATIONS)
    score, mean, best = candidate.scores[metric], fmean(permuted), max(permuted)
    passed = score > best and score >= lift * mean
    sentence = (
        f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
        f"{TITLES[metric]} is {score:.2f}, and in {PERMUTATIONS} permutations among the "
        f"photos they score {mean:.2f} on average and {best:.2f} at best. They must beat every "
        f"permutation and reach {lift:g} times the average (gate.min_lift).{why}"
    )
    figures = {"metric": metric, "score": score, "permuted_mean": mean, "permuted_best": best}
    return Finding(passed, sentence, figures)


@check(
    [Tip("Score from exact features", settings={"encoder.precision": "float32"})],
    "Serves other captions than were scored",
)
def serves_what_was_scored(evidence: Evidence) -> Iterator[Finding]:
    """The exported model must write the captions that were scored, for a sample of raw photos."""
    if served := evidence.from_photos:
        same = sum(a == b for a, b in zip(evidence.candidate.captions, served, strict=False))
        sentence = (
            f"From the photos themselves, the serving signature repeats {same} of "
            f"{len(served)} sampled captions."
        )
        # Batches of other sizes round differently, which can tip one near-tie in the search.
        passed = same >= max(1, len(served) - 1)
        yield Finding(passed, sentence, {"same": same, "sample": len(served)})


@check(
    [
        Tip("Training made it worse, so read what it was taught", "check"),
        Tip("Use the model as it was published", "untuned"),
    ],
    "Worse than untuned",
)
def no_worse_than_untuned(evidence: Evidence) -> Iterator[Finding]:
    """A home's first fine-tuned model must score at least as well as it did before training."""
    if evidence.untuned:
        who = "the pretrained model before any training"
        gain, words, figures = evidence.candidate.against(evidence.untuned, who, evidence.metric)
        rule = " A first model must not score below it; `caption --pretrained` uses it as it is."
        yield Finding(gain.mean >= 0, f"{words}.{'' if gain.mean >= 0 else rule}", figures)


def _start_again(figures: Figures, settings: Figures) -> Iterator[Tip]:
    changes = {"train.warm_start": False, "train.seed": settings["train.seed"] + 1}
    yield Tip("Train another model, from the start", settings=changes)


@check(_start_again, "Was rolled back")
def not_rolled_back(evidence: Evidence) -> Iterator[Finding]:
    """The model must not be one that was rolled back, or be warm-started from one."""
    if evidence.was_withdrawn:
        yield Finding(
            False,
            "This model, or one that it was warm-started from, was rolled back from. "
            "Only `showtell rollback VERSION` serves such a model again.",
        )


@warning(_better_model, is_always_shown=True)
def takes_in_corrections(evidence: Evidence) -> Iterator[Finding]:
    """The model should repeat the reviewer's words for at least one corrected training photo."""
    if evidence.corrections:
        same, tried = evidence.corrections
        sentence = f"It captions {same:,} of {tried:,} corrected photos as the person did."
        yield Finding(same > 0, sentence, {"same": same, "photos": tried})


def _more_words(figures: Figures, settings: Figures) -> Iterator[Tip]:
    yield _PRETRAINED
    if settings["vocabulary.min_count"] > 1:
        yield Tip("Keep rarer words", settings={"vocabulary.min_count": 1})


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
    sentence = too_few or f"The model's {words:,} words lack {rate:.1%} of those in the references."
    passed = not too_few if limit is None else rate <= limit
    if limit is not None:
        sentence += f" That is {'within' if passed else 'over'} {limit:g} (gate.max_unknown_rate)."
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
            way = "A template that is filled from the row, with no photo,"
        sentence = (
            f"{way} scores {TITLES[metric]} {other:.2f}, and the model's {score:.2f} "
            f"{'reaches' if score >= other else 'is below'} that (gate.require_yardstick)."
        )
        yield Finding(score >= other, sentence, {"score": score, "baseline": other})


def _more_room(figures: Figures, settings: Figures) -> Iterator[Tip]:
    room = min(2 * int(figures["max_length"]), MAX_CAPTION_TOKENS)
    yield Tip("Let captions be longer", settings={"search.max_length": room})


@warning(_more_room)
def room_to_finish(evidence: Evidence) -> Iterator[Finding]:
    """`search.max_length` should cut off at most 1% of the eval captions."""
    if evidence.cut:
        (cut, limit), photos = evidence.cut, len(evidence.candidate.captions)
        sentence = (
            f"{cut:,} of {photos:,} eval captions were cut by the limit of {limit:g} tokens "
            "(search.max_length)."
        )
        # One in a hundred may be a caption that loops, which more room would not fix.
        yield Finding(cut <= photos // 100, sentence, {"cut": cut, "max_length": limit})


@warning([Tip("List the photos that are copies, and keep each in one split", "check")])
def unseen_photos(evidence: Evidence) -> Iterator[Finding]:
    """No eval or test photo should have to be left out because a model was trained on it."""
    for split, left_out, photos, trained in evidence.left_out:
        sentence = (
            f"{left_out} of {photos} {split} photos are left out of the scores, "
            f"because {trained} was trained on them, their near-duplicates or their products."
        )
        yield Finding(not left_out, sentence, {"split": split, "left_out": left_out})


@warning([Tip(f"Add captioned photos until this shows {FEW_PHOTOS} in eval", "check")])
def enough_photos(evidence: Evidence) -> Iterator[Finding]:
    """The eval split should have at least 200 photos, or its scores are noisy."""
    photos = len(evidence.candidate.captions)
    sentence = f"With only {photos} eval photos (under {FEW_PHOTOS}), these scores are noisy."
    yield Finding(photos >= FEW_PHOTOS, sentence, {"photos": photos})


# Of the warnings, those that say most about the model come first.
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


def judge(evidence: Evidence) -> dict[str, Any]:
    """The gate's part of a run's result. `checks` decide, and `remarks` do not."""
    found: dict[str, list[Any]] = {"checks": [], "remarks": [], "notes": [], "warnings": []}
    for each in CHECKS:
        rejects = each.rejects(evidence.gate)
        for finding in each.judge(evidence):
            entry = {"id": each.id, "name": each.name, **finding._asdict()}
            found["checks" if rejects else "remarks"].append(entry)
            if not rejects and (each.is_always_shown or not finding.passed):
                found["notes" if finding.passed else "warnings"].append(finding.sentence)
    blessed = all(entry["passed"] for entry in found["checks"])
    return {"blessed": blessed, "metric": evidence.metric, **found}


def check_of(entry: Figures) -> Check:
    """The one that made an entry of `checks` or `remarks`, in any release."""
    key = "id" if "id" in entry else "name"
    return next(each for each in CHECKS if getattr(each, key) == entry[key])
