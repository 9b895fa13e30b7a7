"""The gate's checks that hold a candidate against the served model."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from captions.evidence.audit import KEPT_SHARE
from captions.evidence.promise import is_beyond_luck
from components.gate.evidence import (
    TITLES,
    Evidence,
    Figures,
    Finding,
    Gain,
    ScoredModel,
    Tip,
    check,
)
from trainer.stored.card import Calibration

_TELLS_APART = 1.0  # standard errors. Under that, the model that learnt from more is preferred.
_FIND_THE_CAUSE = [
    Tip("See which settings differ from the served model's", "compare"),
    Tip("Look for wrong captions in the newest data", "check"),
]
_AUDIT_OR_SERVE = [
    Tip("Judge its captions, and then run again", "audit"),
    Tip("To serve it all the same, and review more", "serve anyway", {"gate.keep_promise": False}),
]


def _compare(
    evidence: Evidence, other: ScoredModel, metric: str, is_close: bool = False
) -> tuple[Gain, str, dict]:
    """The candidate against a pushed model. A close call is made on the photos that choose."""
    role = "the served model" if other is evidence.baselines[-1] else "the best kept model"
    ours, theirs, photos = evidence.candidate, other, "the same photos"
    if is_close and ours.choosing:
        ours, theirs = ours.choosing, other.in_close_calls
        photos = f"the {len(ours.captions):,} eval photos that choose between models"
    who = f"{role} (version {other.version}) on {photos}"
    gain, words, figures = ours.against(theirs, who, metric)
    return gain, words, figures | {"version": other.version}


def _after_losing(figures: Figures, settings: Figures) -> list[Tip]:
    if not figures["within_noise"]:
        return _FIND_THE_CAUSE
    margin = min(math.floor(10 * (figures["score"] - figures["baseline"])) / 10, 0)
    why = "The gap in the score is within noise. To serve the newer model all the same"
    return [Tip(why, "serve anyway", {"gate.min_gain": margin})]


def _how_it_lost(figures: Figures) -> str:
    if figures.get("decided_by") == "data":
        return f"Learnt from less than version {figures['version']}"
    is_worse = figures.get("decided_by") in ("likelihood", "clear fall")
    is_worse |= figures["score"] < figures["baseline"]
    return f"{'Worse than' if is_worse else 'Too little gain on'} version {figures['version']}"


@check(_after_losing, _how_it_lost, named="no worse than now")
def no_worse_than_served(evidence: Evidence) -> Iterator[Finding]:
    """The model must beat the served model on the same photos, or be that model recalibrated."""
    if version := evidence.served_as:
        yield Finding(True, f"This model is already served, as version {version}.")
    elif version := evidence.weights_served_as:  # with a margin, it would never be served
        sentence = f"These are version {version}'s weights and captions, with a new confidence."
        yield Finding(True, sentence)
    elif not evidence.baselines:
        yield Finding(True, "There is no served model to compare with.")
    elif evidence.gate.goes_by_score:
        yield _by_the_margin(evidence)
    else:
        yield _by_all_the_evidence(evidence)


def _by_the_margin(evidence: Evidence) -> Finding:
    best, margin = evidence.best_baseline, evidence.gate.margin
    gain, words, figures = _compare(evidence, best, evidence.metric)
    if gain.low <= margin <= gain.high:
        gain, words, figures = _compare(evidence, best, evidence.metric, is_close=True)
    passed = figures["score"] >= figures["baseline"] + margin
    meets = "meets" if passed else "is short of"
    sentence = f"{words}, which {meets} the {margin:+g} required (gate.min_gain)."
    return Finding(passed, sentence, figures | {"decided_by": "margin"})


def _by_all_the_evidence(evidence: Evidence) -> Finding:
    served, metrics = evidence.baselines[-1], (evidence.metric, evidence.other_metric)
    if evidence.best_baseline is not served:  # so that small losses cannot add up
        gain, words, figures = _compare(evidence, evidence.best_baseline, evidence.metric)
        if gain.high < 0:
            sentence = f"It is clearly worse than an earlier model: {words}."
            return Finding(False, sentence, figures | {"decided_by": "clear fall"})
    found = {metric: _compare(evidence, served, metric) for metric in metrics}
    if ours := evidence.candidate.right:
        gain = Gain.of(list(map(operator.sub, ours, served.right)), served.scorer.groups)
        words = (
            f"{sum(ours):,} of its {len(ours):,} captions are wholly right, against "
            f"{sum(served.right):,} for the served model (version {served.version})"
        )
        found["right"] = gain, words, found[evidence.metric][2] | {"within_noise": False}
    close, likelihood = _compare(evidence, served, evidence.metric, is_close=True), None
    if not isinstance(evidence.likelihood, str):
        likelihood = Gain.of(evidence.likelihood, served.in_close_calls.scorer.groups)
    gains = {metric: gain for metric, (gain, _, _) in found.items()}
    passed, by, metric = decide(gains, close[0], likelihood, evidence.more_data)
    _, words, figures = close if by == "score" else found[metric]
    if by == "likelihood" and likelihood:
        sentence = (
            f"It finds the held-out references {'more' if passed else 'less'} likely than the "
            f"served model does, by {abs(likelihood.standard_errors):.1f} standard errors. "
            f"That decides, since the scores are within noise: {words}."
        )
    elif by == "data":
        sentence = (
            f"Nothing tells the two models apart, and {'this' if passed else 'the served'} one "
            f"has learnt from {abs(evidence.more_data):,} more photos and corrections: {words}."
        )
    elif by == "score":
        sentence = (
            f"{TITLES[metric]} decides, though it is within noise: {words}. "
            f"The references' likelihood is not used, since {evidence.likelihood}."
        )
    else:
        sentence = f"It is clearly {'better' if passed else 'worse'}: {words}."
    more = {"decided_by": by, "likelihood": likelihood and likelihood.standard_errors}
    return Finding(passed, sentence, figures | more)


class Decision(NamedTuple):
    is_better: bool
    by: Literal["clear fall", "clear gain", "likelihood", "score", "data"]
    metric: str  # that showed it, or else the first


def decide(
    scores: Mapping[str, Gain], close_score: Gain, likelihood: Gain | None, more_data: int
) -> Decision:
    """`scores` has the deciding metric first. `more_data` is negative if the candidate had less.

    Only a clear difference in `scores` counts. `close_score` and `likelihood` are of the photos
    that choose, so that a model does not stay served for its luck on those that calibrate.
    """
    for metric, gain in scores.items():
        if gain.high < 0:
            return Decision(False, "clear fall", metric)
    for metric, gain in scores.items():
        if gain.low > 0:
            return Decision(True, "clear gain", metric)
    first = next(iter(scores))
    lean = (likelihood or close_score).standard_errors
    if more_data and abs(lean) < _TELLS_APART:
        return Decision(more_data > 0, "data", first)
    return Decision(lean >= 0, "likelihood" if likelihood else "score", first)


@check(_FIND_THE_CAUSE, "The other metric fell", named="other metric holds")
def other_metric(evidence: Evidence) -> Iterator[Finding]:
    """Whichever of BLEU and CIDEr does not decide must not clearly fall (by its 95% interval).

    A negative `gate.min_gain` allows a fall here too.
    """
    if not evidence.baselines:
        return
    gain, words, figures = _compare(evidence, evidence.best_baseline, evidence.other_metric)
    # The margin is in the deciding metric's points, which may be much larger than this one's.
    scale = figures["baseline"] / max(evidence.best_baseline.scores[evidence.metric], 1)
    allowed = min(evidence.gate.margin, 0) * max(scale, 1)
    passed = gain.high >= allowed
    beyond = f"noise and the {allowed:+.2f} that gate.min_gain allows" if allowed else "noise"
    yield Finding(passed, f"{words}: {'no' if passed else 'a'} fall beyond {beyond}.", figures)


@check(_FIND_THE_CAUSE, "States fewer facts rightly", rejects=lambda gate: gate.margin >= 0)
def facts_hold(evidence: Evidence) -> Iterator[Finding]:
    """The number of `data.facts` stated correctly must not clearly fall below the served model's.

    With a negative `gate.min_gain`, this check only warns.
    """
    if not (evidence.baselines and (ours := evidence.candidate.facts)):
        return
    served = evidence.baselines[-1]
    gain = Gain.of([a - b for a, b in zip(ours, served.facts, strict=True)], served.scorer.groups)
    sentence = (
        f"It states {sum(ours):,} facts rightly, and the served model {sum(served.facts):,}: "
        f"{'no' if gain.high >= 0 else 'a'} fall beyond noise."
    )
    yield Finding(gain.high >= 0, sentence, {"right": sum(ours), "served": sum(served.facts)})


@check(_AUDIT_OR_SERVE, "Would publish less")
def keeps_the_promise(evidence: Evidence) -> Iterator[Finding]:
    """The model must publish at least three quarters as many captions as the served model.

    This applies only if the served promise rests on an audit or on very strong evidence. A model
    that fails only this check waits for an audit, unless `gate.keep_promise` is false.
    """
    theirs, fitted = evidence.served_calibration, evidence.calibration
    if not (theirs and (served := theirs.promise)):
        return
    share = fitted.promise.published_share if fitted and fitted.promise else 0.0
    passed, why = share >= KEPT_SHARE * served.published_share, ""
    if not passed:
        if fitted and fitted.precision > served.precision:
            why = ", since confidence.precision was raised"
        elif evidence.weights_served_as:
            why = ", since the evidence no longer backs more"
        elif not evidence.gate.keep_promise:
            why = ", which gate.keep_promise allows"
        elif not holds_its_place(theirs, fitted.to_judge if fitted else 0):
            why = ". That does not hold it back, because the served promise may be luck"
    sentence = (
        f"It would publish {share:.0%} of the photos, where the served model publishes "
        f"{served.published_share:.0%}{why}."
    )
    figures = {"published_share": share, "served_share": served.published_share}
    yield Finding(passed or bool(why), sentence, figures)


def holds_its_place(served: Calibration, candidate_to_judge: int) -> bool:
    """Whether a served promise may keep out a candidate that would publish less.

    If any promise could, the luckiest model of all the runs would be served for good.
    """
    if not (made := served.promise):
        return False
    awaits_an_audit = served.needs_verdicts and candidate_to_judge > 0
    return awaits_an_audit or is_beyond_luck(made.photos, made.wrong, made.precision)
