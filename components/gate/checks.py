"""The gate is the list CHECKS. Each check has its id, its sentence and its advice."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Any

from captions.limits import MAX_CAPTION_TOKENS
from captions.text.vocabulary import unknown_warning
from components.gate.against_served import (
    FactsHold,
    KeepsThePromise,
    NoWorseThanNow,
    OtherMetricHolds,
)
from components.gate.comparison import Gain
from components.gate.evidence import TITLES, Check, Evidence, Figures, Finding, ScoredModel, Tip
from components.settings import GateSettings

PERMUTATIONS = 99
FEW_PHOTOS = 200

_PRETRAINED = Tip("Tune the pretrained model, which needs few captions", "pretrained")


def _better_model(settings: Figures) -> Iterator[Tip]:
    yield _PRETRAINED
    limit = "train.max_steps" if settings["train.max_steps"] else "train.epochs"
    yield Tip("Train for longer", settings={limit: math.ceil(2 * settings[limit])})


class Floor(Check):
    id, name, failure = "floor", "floor", "Below the floor"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        why = ""
        if evidence.prefers_cider:
            why = (
                f" CIDEr decides, because on eval's {evidence.references:,} references (under "
                f"{evidence.few_references:,}) BLEU-4 is mostly noise; gate.metric overrides that."
            )
        elif (metric := evidence.metric) not in ("bleu4", "cider"):
            why = f" {TITLES[metric]} decides, because the references are too short for more."
        yield self._reaches(evidence, evidence.metric, why)

    def _reaches(self, evidence: Evidence, metric: str, why: str = "") -> Finding:
        setting = "min_cider" if metric == "cider" else "min_bleu4"
        score, floor = evidence.candidate.scores[metric], getattr(evidence.gate, setting)
        sentence = (
            f"{TITLES[metric]} {score:.2f} {'reaches' if score >= floor else 'is below'} "
            f"the floor of {floor:g} (gate.{setting}).{why}"
        )
        return Finding(
            score >= floor, sentence, {"score": score, "floor": floor, "setting": setting}
        )

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield from _better_model(settings)
        if figures["score"] >= (usual := getattr(GateSettings(), figures["setting"])):
            why = "If that floor was meant for other data, use the default"
            yield Tip(why, "serve anyway", {f"gate.{figures['setting']}": usual})


class BleuFloor(Floor):
    """One that the user set holds although CIDEr was chosen for them."""

    id, name, failure = "bleu_floor", "floor for BLEU-4", "Below the floor for BLEU"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.prefers_cider and evidence.gate.min_bleu4 != GateSettings().min_bleu4:
            yield self._reaches(evidence, evidence.bleu)


class DependsOnThePhoto(Check):
    id, name, failure = "depends_on_photo", "looks at the photo", "May not look at the photo"
    explains_the_rest = True

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if len(evidence.candidate.captions) < 2:
            yield Finding(False, "One eval photo cannot show that captions depend on the photo.")
            return
        if evidence.shuffled_photos:
            yield self._beyond_the_context(evidence, evidence.shuffled_photos)
            return
        first = self._permutation_test(evidence, evidence.metric)
        beats_all = first.figures["score"] > first.figures["permuted_best"]
        was_raised = evidence.gate.min_lift > GateSettings().min_lift
        if first.passed or not beats_all or evidence.metric == "cider" or was_raised:
            yield first
            return
        # A template earns BLEU on any photo. CIDEr gives no weight to words in all references.
        why = " BLEU cannot show it, since the captions share most of their words."
        second = self._permutation_test(evidence, "cider", why)
        yield second if second.passed else first

    def _beyond_the_context(self, evidence: Evidence, shuffled: ScoredModel) -> Finding:
        """Permuted captions would lose their rows too, and so prove nothing of the photo."""
        words, figures = evidence.against(shuffled, "the same rows with shuffled photos", "cider")
        adds, is_waived = figures["interval"][0] > 0, evidence.gate.min_lift <= 1
        if evidence.photo_likelihood:  # a few photos can show in this what they cannot in a score
            finer = Gain.of(evidence.photo_likelihood, evidence.scorer.groups)
            adds = finer.low > 0 and figures["score"] > figures["baseline"]
            words += (
                f", and of {finer.mean:+.2f} in a reference's log probability "
                f"({finer.low:+.2f} to {finer.high:+.2f})"
            )
        found = "That is what the photo adds" if adds else "The photo adds nothing clear"
        waived = ", which gate.min_lift allows" * (is_waived and not adds)
        gain = {"score": figures["score"], "shuffled_photos": figures["baseline"]}
        return Finding(adds or is_waived, f"{words}. {found} to the context{waived}.", gain)

    def _permutation_test(self, evidence: Evidence, metric: str, why: str = "") -> Finding:
        score, lift = evidence.candidate.scores[metric], evidence.gate.min_lift
        permuted = evidence.scorer.permuted(evidence.candidate.captions, metric, PERMUTATIONS)
        mean, best = fmean(permuted), max(permuted)
        passed = score > best and score >= lift * mean
        sentence = (
            f"The captions {'depend' if passed else 'do not clearly depend'} on the photo: "
            f"{TITLES[metric]} is {score:.2f}, and in {PERMUTATIONS} permutations among the "
            f"photos they score {mean:.2f} on average and {best:.2f} at best. They must beat every "
            f"permutation and reach {lift:g} times the average (gate.min_lift).{why}"
        )
        figures = {"metric": metric, "score": score, "permuted_mean": mean, "permuted_best": best}
        return Finding(passed, sentence, figures)

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        if "shuffled_photos" in figures:
            yield Tip(
                "If a row says all that a caption needs", "serve anyway", {"gate.min_lift": 1}
            )
        yield Tip("See whether the captions belong to their photos", "check")
        yield from _better_model(settings)


class NoWorseThanUntuned(Check):
    id, name, failure = "no_worse_than_untuned", "no worse than untuned", "Worse than untuned"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.untuned:
            who = "the pretrained model before any training"
            words, figures = evidence.against(evidence.untuned, who, evidence.metric)
            passed = figures["score"] >= figures["baseline"]
            rule = (
                " A first model must not score below it; `caption --pretrained` uses it as it is."
            )
            yield Finding(passed, f"{words}.{'' if passed else rule}", figures)

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip("Training made it worse, so read what it was taught", "check")
        yield Tip("Use the model as it was published", "untuned")


class NotRolledBack(Check):
    id, name, failure = "not_rolled_back", "not rolled back", "Was rolled back"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.was_withdrawn:
            yield Finding(
                False,
                "This model, or one that it was warm-started from, was rolled back from. "
                "Only `showtell rollback VERSION` serves such a model again.",
            )

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        changes = {"train.warm_start": False, "train.seed": settings["train.seed"] + 1}
        yield Tip("Train another model, from the start", settings=changes)


class ServesWhatWasScored(Check):
    id, name = "serves_what_was_scored", "serves what was scored"
    failure = "Serves other captions than were scored"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if served := evidence.from_photos:
            same = sum(a == b for a, b in zip(evidence.candidate.captions, served, strict=False))
            sentence = (
                f"From the photos themselves, the serving signature repeats {same} of "
                f"{len(served)} sampled captions."
            )
            # Batches of other sizes round differently, which can tip one near-tie in the search.
            passed = same >= max(1, len(served) - 1)
            yield Finding(passed, sentence, {"same": same, "sample": len(served)})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip("Score from exact features", settings={"encoder.precision": "float32"})


class KnowsTheWords(Check):
    id, name, failure = "knows_the_words", "knows the words", "Knows too few words"
    is_always_shown = True

    def rejects(self, gate: GateSettings) -> bool:
        return gate.max_unknown_rate is not None

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if not evidence.vocabulary:
            return
        (words, rate), limit = evidence.vocabulary, evidence.gate.max_unknown_rate
        warning = unknown_warning(words, rate)
        sentence = (
            warning or f"The model's {words:,} words lack {rate:.1%} of those in the references."
        )
        passed = not warning if limit is None else rate <= limit
        if limit is not None:
            sentence += (
                f" That is {'within' if passed else 'over'} {limit:g} (gate.max_unknown_rate)."
            )
        yield Finding(passed, sentence, {"words": words, "unknown_rate": rate})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield _PRETRAINED
        if settings["vocabulary.min_count"] > 1:
            yield Tip("Keep rarer words", settings={"vocabulary.min_count": 1})


class BeatsNearestNeighbour(Check):
    id, name, is_always_shown = "nearest_neighbour", "yardstick", True

    def rejects(self, gate: GateSettings) -> bool:
        return gate.require_yardstick

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.nearest:
            metric = evidence.metric
            score, other = evidence.candidate.scores[metric], evidence.nearest.scores[metric]
            way = "Copying the caption of the nearest training photo"
            if evidence.shuffled_photos:
                way = "A template that is filled from the row, with no photo,"
            sentence = (
                f"{way} scores {TITLES[metric]} "
                f"{other:.2f}, and the model's {score:.2f} "
                f"{'reaches' if score >= other else 'is below'} that (gate.require_yardstick)."
            )
            yield Finding(score >= other, sentence, {"score": score, "baseline": other})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        return _better_model(settings)

    def heading(self, passed: bool, figures: Figures) -> str:
        return f"{'Reaches' if passed else 'Below'} the baseline that needs no model"


class _Warning(Check):
    def rejects(self, gate: GateSettings) -> bool:
        return False


class TakesInCorrections(_Warning):
    id, name, is_always_shown = "takes_in_corrections", "takes in corrections", True

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.corrections:
            same, tried = evidence.corrections
            sentence = f"It captions {same:,} of {tried:,} corrected photos as the person did."
            yield Finding(same > 0, sentence, {"same": same, "photos": tried})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        return _better_model(settings)


class RoomToFinish(_Warning):
    id, name = "room_to_finish", "room to finish"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if evidence.cut:
            (cut, limit), photos = evidence.cut, len(evidence.candidate.captions)
            sentence = (
                f"{cut:,} of {photos:,} eval captions were cut by the limit of {limit:g} tokens "
                "(search.max_length)."
            )
            # One in a hundred may be a caption that loops, which more room would not mend.
            yield Finding(cut <= photos // 100, sentence, {"cut": cut, "max_length": limit})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        room = min(2 * int(figures["max_length"]), MAX_CAPTION_TOKENS)
        yield Tip("Let captions be longer", settings={"search.max_length": room})


class UnseenPhotos(_Warning):
    id, name = "unseen_photos", "unseen photos"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        for split, left_out, photos, trained in evidence.left_out:
            sentence = (
                f"{left_out} of {photos} {split} photos are left out of the scores, "
                f"because {trained} was trained on them, their near-duplicates or their products."
            )
            yield Finding(not left_out, sentence, {"split": split, "left_out": left_out})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip("List the photos that are copies, and keep each in one split", "check")


class EnoughPhotos(_Warning):
    id, name = "enough_photos", "enough photos"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        photos = len(evidence.candidate.captions)
        sentence = f"With only {photos} eval photos (under {FEW_PHOTOS}), these scores are noisy."
        yield Finding(photos >= FEW_PHOTOS, sentence, {"photos": photos})

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip(f"Add captioned photos until this shows {FEW_PHOTOS} in eval", "check")


# Of the warnings, those that say most about the model come first.
CHECKS: list[Check] = [
    *(Floor(), BleuFloor(), DependsOnThePhoto(), NoWorseThanNow(), ServesWhatWasScored()),
    *(OtherMetricHolds(), FactsHold(), NoWorseThanUntuned(), NotRolledBack(), KeepsThePromise()),
    *(TakesInCorrections(), KnowsTheWords(), BeatsNearestNeighbour(), RoomToFinish()),
    *(UnseenPhotos(), EnoughPhotos()),
]


def judge(evidence: Evidence) -> dict[str, Any]:
    """The gate's part of a run's result. `checks` decide, and `remarks` do not."""
    found: dict[str, list[Any]] = {"checks": [], "remarks": [], "notes": [], "warnings": []}
    for check in CHECKS:
        rejects = check.rejects(evidence.gate)
        for finding in check.judge(evidence):
            entry = {"id": check.id, "name": check.name, **asdict(finding)}
            found["checks" if rejects else "remarks"].append(entry)
            if not rejects and (check.is_always_shown or not finding.passed):
                found["notes" if finding.passed else "warnings"].append(finding.sentence)
    blessed = all(entry["passed"] for entry in found["checks"])
    return {"blessed": blessed, "metric": evidence.metric, **found}


def check_of(entry: Figures) -> Check:
    """The one that made an entry of `checks` or `remarks`, in any release."""
    key = "id" if "id" in entry else "name"
    return next(check for check in CHECKS if getattr(check, key) == entry[key])
