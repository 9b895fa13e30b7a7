"""These gate checks compare the candidate (the newly trained model) with the served model."""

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

_MIN_STANDARD_ERRORS = 1.0  # below this, the model that was trained on more data wins
_FIND_THE_CAUSE = [
    Tip("See which settings differ from the served model's", "compare"),
    Tip("Look for wrong captions in a sample of the data", "check"),
]
_AUDIT_OR_SERVE = [
    Tip("Review the new model's eval captions, and then repeat the run", "audit"),
    Tip("Serve the new model, and publish less", "serve anyway", {"gate.keep_promise": False}),
]


def _compare(
    evidence: Evidence, other: ScoredModel, metric: str, is_close: bool = False
) -> tuple[Gain, str, dict]:
    """Return the new model's gain over the pushed model `other`, a sentence and the figures.

    Set `is_close` to break a near tie. It uses only the part of `eval` reserved for selecting
    models, and not the eval photos that the reported scores come from.
    """
    role = "the served model" if other is evidence.baselines[-1] else "the best kept model"
    ours, theirs, photos = evidence.candidate, other, "the same photos"
    if is_close and ours.selection:
        ours, theirs = ours.selection, other.for_tie_breaks
        photos = f"the {len(ours.captions):,} eval photos that are used for model selection"
    who = f"{role} (version {other.version}) on {photos}"
    gain, words, figures = ours.against(theirs, who, metric)
    return gain, words, figures | {"version": other.version}


def _after_losing(figures: Figures, settings: Figures) -> list[Tip]:
    if not figures["within_noise"]:
        return _FIND_THE_CAUSE
    margin = min(math.floor(10 * (figures["score"] - figures["baseline"])) / 10, 0)
    why = "The difference in score could be chance. You can serve the new model anyway"
    return [Tip(why, "serve anyway", {"gate.min_gain": margin})]


def _how_it_lost(figures: Figures) -> str:
    if figures.get("decided_by") == "data":
        return f"Trained on less data than version {figures['version']}"
    is_worse = figures.get("decided_by") in ("likelihood", "clear fall")
    is_worse |= figures["score"] < figures["baseline"]
    return f"{'Worse than' if is_worse else 'Too little gain on'} version {figures['version']}"


@check(_after_losing, _how_it_lost, named="no worse than now")
def no_worse_than_served(evidence: Evidence) -> Iterator[Finding]:
    """The new model must beat the served one on the same photos, unless only recalibrated."""
    if version := evidence.served_as:
        yield Finding(True, f"This model is already served, as version {version}.")
    elif version := evidence.weights_served_as:  # with a margin, it would never be served
        sentence = f"This model is the served version {version}, with a new confidence calibration."
        yield Finding(True, sentence)
    elif not evidence.baselines:
        yield Finding(True, "There is no served model to compare with.")
    elif evidence.gate.goes_by_score:
        yield _by_the_margin(evidence)
    else:
        yield _by_all_measures(evidence)


def _by_the_margin(evidence: Evidence) -> Finding:
    best, margin = evidence.best_baseline, evidence.gate.margin
    gain, words, figures = _compare(evidence, best, evidence.metric)
    if gain.low <= margin <= gain.high:
        gain, words, figures = _compare(evidence, best, evidence.metric, is_close=True)
    passed = figures["score"] >= figures["baseline"] + margin
    meets = "meets" if passed else "is short of"
    sentence = f"{words}. That {meets} the required change of {margin:+g} (gate.min_gain)."
    return Finding(passed, sentence, figures | {"decided_by": "margin"})


def _by_all_measures(evidence: Evidence) -> Finding:
    served, metrics = evidence.baselines[-1], (evidence.metric, evidence.other_metric)
    if evidence.best_baseline is not served:  # so that small losses cannot add up over many pushes
        gain, words, figures = _compare(evidence, evidence.best_baseline, evidence.metric)
        if gain.high < 0:
            sentence = f"The new model is clearly worse than an earlier model: {words}."
            return Finding(False, sentence, figures | {"decided_by": "clear fall"})
    found = {metric: _compare(evidence, served, metric) for metric in metrics}
    if ours := evidence.candidate.right:
        gain = Gain.of(list(map(operator.sub, ours, served.right)), served.scorer.groups)
        words = (
            f"{sum(ours):,} of its {len(ours):,} captions are entirely right, against "
            f"{sum(served.right):,} for the served model (version {served.version})"
        )
        found["right"] = gain, words, found[evidence.metric][2] | {"within_noise": False}
    close, likelihood = _compare(evidence, served, evidence.metric, is_close=True), None
    if not isinstance(evidence.likelihood, str):
        likelihood = Gain.of(evidence.likelihood, served.for_tie_breaks.scorer.groups)
    gains = {metric: gain for metric, (gain, _, _) in found.items()}
    passed, by, metric = decide(gains, close[0], likelihood, evidence.more_data)
    _, words, figures = close if by == "score" else found[metric]
    if by == "likelihood" and likelihood:
        sentence = (
            f"The new model's validation loss is {'lower' if passed else 'higher'} than the "
            f"served model's, by {abs(likelihood.standard_errors):.1f} standard errors. "
            f"The loss decides, because the scores are too close to call: {words}."
        )
    elif by == "data":
        sentence = (
            f"The models are too close to call. The {'new' if passed else 'served'} one wins, as "
            "it "
            f"was trained on {abs(evidence.more_data):,} more photos and corrections. {words}."
        )
    elif by == "score":
        sentence = (
            f"{TITLES[metric]} decides, although the difference could be chance: {words}. "
            f"Validation loss is not compared, because {evidence.likelihood}."
        )
    else:
        sentence = f"The new model is clearly {'better' if passed else 'worse'}: {words}."
    more = {"decided_by": by, "likelihood": likelihood and likelihood.standard_errors}
    return Finding(passed, sentence, figures | more)


class Decision(NamedTuple):
    is_better: bool
    by: Literal["clear fall", "clear gain", "likelihood", "score", "data"]
    metric: str  # the metric that showed a clear difference, or else the main metric


def decide(
    scores: Mapping[str, Gain], close_score: Gain, likelihood: Gain | None, more_data: int
) -> Decision:
    """Decide whether the new model beats the served one, from its gains over that model.

    `scores` has the gain in each metric, the main one first. A significant fall or gain there
    decides. Otherwise the gain in `likelihood` decides or, if it is None, `close_score` (the main
    metric's gain). Both come from eval photos that calibration does not use. If that is close too,
    `more_data` decides: it is positive if the new model had more training photos.
    """
    for metric, gain in scores.items():
        if gain.high < 0:
            return Decision(False, "clear fall", metric)
    for metric, gain in scores.items():
        if gain.low > 0:
            return Decision(True, "clear gain", metric)
    first = next(iter(scores))
    lean = (likelihood or close_score).standard_errors
    if more_data and abs(lean) < _MIN_STANDARD_ERRORS:
        return Decision(more_data > 0, "data", first)
    return Decision(lean >= 0, "likelihood" if likelihood else "score", first)


@check(_FIND_THE_CAUSE, "The other metric fell", named="other metric holds")
def other_metric(evidence: Evidence) -> Iterator[Finding]:
    """The secondary metric (BLEU or CIDEr) must not fall significantly below the served model's.

    A negative `gate.min_gain` allows a fall here too.
    """
    if not evidence.baselines:
        return
    gain, words, figures = _compare(evidence, evidence.best_baseline, evidence.other_metric)
    # The margin is in the main metric's points, so scale it up if this metric's scores are larger.
    scale = figures["baseline"] / max(evidence.best_baseline.scores[evidence.metric], 1)
    allowed = min(evidence.gate.margin, 0) * max(scale, 1)
    passed = gain.high >= allowed
    fell = f"The score has {'not ' if passed else ''}clearly fallen"
    beyond = f" by more than the {-allowed:.2f} that gate.min_gain allows" if allowed else ""
    yield Finding(passed, f"{words}. {fell}{beyond}.", figures)


@check(_FIND_THE_CAUSE, "States fewer facts correctly", rejects=lambda gate: gate.margin >= 0)
def facts_hold(evidence: Evidence) -> Iterator[Finding]:
    """The new model must not get significantly fewer `data.facts` values right than the served one.

    With a negative `gate.min_gain`, this check only warns.
    """
    if not (evidence.baselines and (ours := evidence.candidate.facts)):
        return
    served = evidence.baselines[-1]
    gain = Gain.of([a - b for a, b in zip(ours, served.facts, strict=True)], served.scorer.groups)
    sentence = (
        f"The new model states {sum(ours):,} facts correctly, and the served model states "
        f"{sum(served.facts):,}. The count has {'not ' if gain.high >= 0 else ''}clearly fallen."
    )
    yield Finding(gain.high >= 0, sentence, {"right": sum(ours), "served": sum(served.facts)})


@check(_AUDIT_OR_SERVE, "Would publish less")
def keeps_the_promise(evidence: Evidence) -> Iterator[Finding]:
    """The model must publish at least three quarters as many captions as the served model.

    This applies only if the served model's promise rests on an audit (a person's review of its eval
    captions) or on very strong evidence. A model that fails only this check waits for an audit,
    unless `gate.keep_promise` is false.
    """
    theirs, fitted = evidence.served_calibration, evidence.calibration
    if not (theirs and (served := theirs.promise)):
        return
    share = fitted.promise.published_share if fitted and fitted.promise else 0.0
    passed, why = share >= KEPT_SHARE * served.published_share, ""
    if not passed:
        if fitted and fitted.precision > served.precision:
            why = ". That is accepted, because confidence.precision was raised"
        elif evidence.weights_served_as:
            why = ". The weights are the same, but the eval photos no longer support the old share"
        elif not evidence.gate.keep_promise:
            why = ". That is accepted, because gate.keep_promise is false"
        elif not blocks_candidate(theirs, fitted.to_judge if fitted else 0):
            why = ". That is accepted, because the served model's share may be due to luck"
    sentence = (
        f"The new model would publish {share:.0%} of its captions without review, and the served "
        f"model publishes {served.published_share:.0%}{why}."
    )
    figures = {"published_share": share, "served_share": served.published_share}
    yield Finding(passed or bool(why), sentence, figures)


def blocks_candidate(served: Calibration, candidate_to_judge: int) -> bool:
    """Return whether the served model's promise may block a new model that would publish less.

    `candidate_to_judge` counts the new model's eval captions that a reviewer could still audit. A
    promise that may be luck does not block, or the luckiest model would be served for good.
    """
    if not (made := served.promise):
        return False
    awaits_an_audit = served.needs_verdicts and candidate_to_judge > 0
    return awaits_an_audit or is_beyond_luck(made.photos, made.wrong, made.precision)
