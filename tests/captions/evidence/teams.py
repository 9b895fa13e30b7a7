"""Simulated teams whose true precision is known, under the product's own threshold and gate."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from captions.evidence import promise
from captions.evidence.audit import KEPT_SHARE
from components.gate.against_served import blocks_candidate, decide
from components.gate.evidence import Gain
from trainer.stored.card import Calibration, Promise

DAYS, SHORT_BY = 365, 0.02
_SCORES = ndtri(np.linspace(1, 0, 10_002)[1:-1])  # of a team's whole future, falling


def simulate(
    photos: int, slope: float, right: float, precision: float, teams: int
) -> tuple[float, float, float]:
    """The share of teams with a false promise, the mean share published, and the most possible."""
    shift = brentq(lambda x: expit(slope * _SCORES + x).mean() - right, -20, 20)
    chances = expit(slope * _SCORES + shift)
    true = np.cumsum(chances) / np.arange(1, len(chances) + 1)  # the precision down to each score
    generator, broken, published = np.random.default_rng(0), 0, 0.0
    photos = promise.calibrating(photos)
    for _ in range(teams):
        drawn = generator.integers(len(_SCORES), size=photos)
        are_right = (generator.random(photos) < chances[drawn]).tolist()
        if made := promise.certify(_SCORES[drawn].tolist(), are_right, precision):
            count = int((made.threshold <= _SCORES).sum())
            broken += true[count - 1] < precision
            published += count / len(_SCORES)
    return broken / teams, published / teams, float((true >= precision).mean())


class Day(NamedTuple):
    """How the models of a year differ."""

    shared: float  # the share of the variance in which photos they get right that is the photos'
    more_data: int  # that each has learnt from than the one before


YEARS = {
    "independent errors, more data each day": Day(0.0, 1),
    "independent errors, the same data": Day(0.0, 0),
    "similar errors, more data each day": Day(0.6, 1),
    "similar errors, the same data": Day(0.6, 0),
}


def year(photos: int, day: Day, precision: float, seed: int) -> float:
    """The share of days on which a promise is served. Every promise is false.

    The gate's score and likelihood are simply whether each caption is right. That is the worst
    case: a model that is lucky with the gate is then lucky with the promise too.
    """
    generator, choosing = np.random.default_rng(seed), photos - promise.calibrating(photos)
    hardness = np.sqrt(day.shared) * generator.normal(size=photos)
    hardness = hardness + np.sqrt(1 - day.shared) * generator.normal(size=(DAYS, photos))
    right = (hardness < ndtri(precision - SHORT_BY)).astype(float)
    order, close_scores = range(photos - choosing), right[:, :choosing].sum(1)

    def calibrated(model: int) -> Calibration:
        found = promise.certify(order, right[model, choosing:].tolist(), precision)
        made = found and Promise(
            precision=precision,
            published_share=found.photos / len(order),
            photos=found.photos,
            wrong=found.wrong,
        )
        return Calibration.model_construct(promise=made)

    def gain(ours: int, theirs: int, count: int = photos) -> Gain:
        gains = right[ours, :count] - right[theirs, :count]
        mean = float(gains.sum()) / count
        half = 1.96 * math.sqrt((float(gains @ gains) / count - mean**2) / (count - 1))
        return Gain(mean, mean - half, mean + half)

    served = best = 0
    theirs = calibrated(served)
    days = int(theirs.promise is not None)
    for model in range(1, DAYS):
        close = gain(model, served, choosing)
        wins = decide({"score": gain(model, served)}, close, close, day.more_data).is_better
        if wins and gain(model, best).high >= 0:
            ours = calibrated(model)
            shares = [c.promise.published_share if c.promise else 0 for c in (ours, theirs)]
            if shares[0] >= KEPT_SHARE * shares[1] or not blocks_candidate(theirs, 1):
                served, theirs = model, ours
                best = model if close_scores[model] >= close_scores[best] else best
        days += theirs.promise is not None
    return days / DAYS
