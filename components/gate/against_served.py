"""The gate's checks that hold a candidate against the served model."""

import math
from collections.abc import Iterator

from captions.evidence.audit import KEPT_SHARE
from components.gate.comparison import Gain, decide, holds_its_place
from components.gate.evidence import TITLES, Check, Evidence, Figures, Finding, Tip
from components.settings import GateSettings


class OtherMetricHolds(Check):
    """Fails only if the whole interval of the gain lies below what is allowed."""

    id, name, failure = "other_metric", "other metric holds", "The other metric fell"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if not evidence.baselines:
            return
        words, figures = evidence.against_version(evidence.best_baseline, evidence.other_metric)
        # The margin is in the deciding metric's points, which may be much larger than this one's.
        scale = figures["baseline"] / max(evidence.best_baseline.scores[evidence.metric], 1)
        allowed = min(evidence.gate.margin, 0) * max(scale, 1)
        passed = figures["interval"][1] >= allowed
        beyond = f"noise and the {allowed:+.2f} that gate.min_gain allows" if allowed else "noise"
        yield Finding(passed, f"{words}: {'no' if passed else 'a'} fall beyond {beyond}.", figures)

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip("See which settings differ from the served model's", "compare")
        yield Tip("Look for wrong captions in the newest data", "check")


class NoWorseThanNow(OtherMetricHolds):
    id, name = "no_worse_than_served", "no worse than now"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if version := evidence.served_as:
            yield Finding(True, f"This model is already served, as version {version}.")
        elif version := evidence.weights_served_as:  # with a margin, it would never be served
            sentence = f"These are version {version}'s weights and captions, with a new confidence."
            yield Finding(True, sentence)
        elif not evidence.baselines:
            yield Finding(True, "There is no served model to compare with.")
        elif evidence.gate.goes_by_score:
            yield self._by_the_margin(evidence)
        else:
            yield self._by_all_the_evidence(evidence)

    def _by_the_margin(self, evidence: Evidence) -> Finding:
        words, figures = evidence.against_version(evidence.best_baseline, evidence.metric)
        margin, (low, high) = evidence.gate.margin, figures["interval"]
        if low <= margin <= high:
            words, figures = evidence.against_version(evidence.best_baseline, evidence.metric, True)
        passed = figures["score"] >= figures["baseline"] + margin
        meets = "meets" if passed else "is short of"
        sentence = f"{words}, which {meets} the {margin:+g} required (gate.min_gain)."
        return Finding(passed, sentence, figures | {"decided_by": "margin"})

    def _by_all_the_evidence(self, evidence: Evidence) -> Finding:
        served, metrics = evidence.baselines[-1], (evidence.metric, evidence.other_metric)
        if evidence.best_baseline is not served:  # so that small losses cannot add up
            words, figures = evidence.against_version(evidence.best_baseline, evidence.metric)
            if figures["interval"][1] < 0:
                sentence = f"It is clearly worse than an earlier model: {words}."
                return Finding(False, sentence, figures | {"decided_by": "clear fall"})
        found = {metric: evidence.against_version(served, metric) for metric in metrics}
        scores = {metric: _gain(figures) for metric, (_, figures) in found.items()}
        close, likelihood = evidence.against_version(served, evidence.metric, is_close=True), None
        if not isinstance(evidence.likelihood, str):
            likelihood = Gain.of(evidence.likelihood, evidence.close_calls.scorer.groups)
        passed, by, metric = decide(scores, _gain(close[1]), likelihood, evidence.more_data)
        (words, figures), title = close if by == "score" else found[metric], TITLES[metric]
        unused = f"The references' likelihood is not used, since {evidence.likelihood}."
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
            sentence = f"{title} decides, though it is within noise: {words}. {unused}"
        else:
            sentence = f"It is clearly {'better' if passed else 'worse'}: {words}."
        more = {"decided_by": by, "likelihood": likelihood and likelihood.standard_errors}
        return Finding(passed, sentence, figures | more)

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        if figures["within_noise"]:
            margin = min(math.floor(10 * (figures["score"] - figures["baseline"])) / 10, 0)
            why = "The gap in the score is within noise. To serve the newer model all the same"
            yield Tip(why, "serve anyway", {"gate.min_gain": margin})
        else:
            yield from super().advise(figures, settings)

    def heading(self, passed: bool, figures: Figures) -> str:
        if passed:
            return super().heading(passed, figures)
        if figures.get("decided_by") == "data":
            return f"Learnt from less than version {figures['version']}"
        is_worse = (
            figures["score"] < figures["baseline"] or figures.get("decided_by") == "likelihood"
        )
        return f"{'Worse than' if is_worse else 'Too little gain on'} version {figures['version']}"


def _gain(figures: Figures) -> Gain:
    return Gain(figures["score"] - figures["baseline"], *figures["interval"])


class FactsHold(OtherMetricHolds):
    id, name, failure = "facts_hold", "facts hold", "States fewer facts rightly"

    def rejects(self, gate: GateSettings) -> bool:
        return gate.margin >= 0

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
        if not (evidence.baselines and (ours := evidence.candidate.facts)):
            return
        served = evidence.baselines[-1]
        gains = [a - b for a, b in zip(ours, served.facts, strict=True)]
        gain = Gain.of(gains, evidence.scorer.groups)
        sentence = (
            f"It states {sum(ours):,} facts rightly, and the served model {sum(served.facts):,}: "
            f"{'no' if gain.high >= 0 else 'a'} fall beyond noise."
        )
        yield Finding(gain.high >= 0, sentence, {"right": sum(ours), "served": sum(served.facts)})


class KeepsThePromise(Check):
    """A candidate that fails only this one waits for an audit."""

    id, name, failure = "keeps_the_promise", "keeps the promise", "Would publish less"

    def judge(self, evidence: Evidence) -> Iterator[Finding]:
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

    def advise(self, figures: Figures, settings: Figures) -> Iterator[Tip]:
        yield Tip("Judge its captions, and then run again", "audit")
        why = "To serve it all the same, and review more"
        yield Tip(why, "serve anyway", {"gate.keep_promise": False})
