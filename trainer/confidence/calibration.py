"""From a caption's evidence to the chance that it is right, fitted on `eval`. No TensorFlow."""

import math

import numpy as np
from sklearn.linear_model import LogisticRegression

from trainer.card import Calibration

FEWEST_PHOTOS = 30
_SHOWN_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
# In log odds for each standard deviation. On few photos the slope may come out negative by chance,
# and review would then start with the best captions.
_LEAST_SLOPE = 0.05
_FEWEST_PUBLISHED = 10  # a few lucky photos at the top prove nothing
_FAMILIAR_SHARE = 0.98  # of eval's photos


def fit(
    evidence: np.ndarray, right: np.ndarray, distances: np.ndarray, precision: float
) -> Calibration:
    """Platt scaling. Each array has a value for every photo."""
    count, positives = len(right), int(right.sum())
    # Platt's targets stop short of 0 and 1, so the fit exists even if every caption is right.
    targets = np.where(right, (positives + 1) / (positives + 2), 1 / (count - positives + 2))
    mean, deviation = float(evidence.mean()), max(float(evidence.std()), 1e-3)
    scaled = np.tile((evidence - mean) / deviation, 2)[:, None]
    weights = np.concatenate([targets, 1 - targets])
    fitted = LogisticRegression().fit(scaled, np.repeat([1, 0], count), weights)
    slope, intercept = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    if slope < _LEAST_SLOPE:
        slope, intercept = _LEAST_SLOPE, math.log(targets.mean() / (1 - targets.mean()))
    slope, intercept = slope / deviation, intercept - slope * mean / deviation
    confidence = 1 / (1 + np.exp(-(slope * evidence + intercept)))
    return Calibration(
        photos=count,
        slope=slope,
        intercept=intercept,
        unfamiliar_above=float(np.quantile(distances, _FAMILIAR_SHARE)),
        precision=precision,
        thresholds={
            each: threshold(confidence, right, each)
            for each in sorted({*_SHOWN_PRECISIONS, precision})
        },
    )


def threshold(confidence: np.ndarray, right: np.ndarray, precision: float) -> float | None:
    """The lowest confidence from which on these captions reach `precision`, if there is one."""
    order = np.argsort(-confidence)
    ranked, counts = confidence[order], np.arange(1, len(order) + 1)
    # As if the next caption were wrong: twenty right ones do not show a precision of 0.99.
    reached = (right[order].cumsum() / (counts + 1) >= precision) & (counts >= _FEWEST_PUBLISHED)
    reached[:-1] &= ranked[:-1] > ranked[1:]  # equal confidences are published together
    if reached[-1]:
        return min(float(ranked[-1]), precision)
    return float(ranked[reached][-1]) if reached.any() else None
