"""This module measures how accurate a model's confidence and publish decisions turned out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.request import Caption
from trainer.stored.card import Calibration

_BINS = 5  # of equal size: `eval` may hold 50 photos


def measure(
    calibration: Calibration, captions: Sequence[Caption], judged: Sequence[bool | None]
) -> dict[str, Any]:
    """Measure how well confidences predict which captions are right. Unjudged ones are wrong."""
    right = np.array([bool(each) for each in judged])
    confidence = np.array([caption.confidence for caption in captions], float)
    published = np.array([caption.decision == "publish" for caption in captions])
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(_BINS, len(captions)))

    def at(precision: float, threshold: float | None) -> dict[str, float | None]:
        chosen = confidence >= (np.inf if threshold is None else threshold)
        return {"precision": precision, "published": _mean(chosen), "reached": _mean(right[chosen])}

    gaps = (abs((confidence[photos] - right[photos]).sum()) for photos in bins)
    return {
        "photos": len(captions),
        "right": _mean(right),
        "undecided": _mean(np.array([each is None for each in judged])),
        "calibration_error": float(sum(gaps) / len(captions)),
        "published": _mean(published),
        "published_precision": _mean(right[published]),
        "unfamiliar": _mean(np.array([each.reason == "unfamiliar photo" for each in captions])),
        "reliability": [
            {"confidence": _mean(confidence[b]), "right": _mean(right[b]), "photos": len(b)}
            for b in bins
        ],
        "by_precision": [at(*pair) for pair in calibration.thresholds.items()],
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
