"""How well a model's confidence held on photos with references."""

from collections.abc import Sequence
from statistics import median_high
from typing import Any

import numpy as np

from captions.metrics import Scorer
from captions.metrics.support import are_right
from trainer.card import Calibration
from trainer.export.captioner import Caption

_BINS = 5  # of equal size: `eval` may hold 50 photos

Judged = tuple[Sequence[Caption], Sequence[Sequence[str]]]  # captions, and their references


def measure(calibration: Calibration | None, eval: Judged, test: Judged) -> dict[str, Any]:
    if calibration is None:
        return {
            "calibrated": False,
            "precision": None,
            "threshold": None,
            "fitted_on": 0,
            "splits": {},
        }
    # More references make more captions right, so `test` gets as many as the fit had.
    each = median_high(map(len, eval[1]))
    cut = (test[0], [references[:each] for references in test[1]])
    return {
        "calibrated": True,
        "precision": calibration.precision,
        "threshold": calibration.threshold,
        "fitted_on": calibration.photos,
        "splits": {
            name: _figures(calibration, *split) | {"references": each}
            if len(split[0]) > 1
            else None
            for name, split in (("eval", eval), ("test", cut))
        },
    }


def _figures(
    calibration: Calibration, captions: Sequence[Caption], references: Sequence[Sequence[str]]
) -> dict[str, Any]:
    texts = [caption.text for caption in captions]
    right, cider = are_right(texts, references), np.array(Scorer(references).per_photo(texts))
    confidence = np.array([caption.confidence for caption in captions], float)
    familiar = np.array([caption.reason != "unfamiliar photo" for caption in captions])
    published = np.array([caption.decision == "publish" for caption in captions])
    order = np.argsort(confidence, kind="stable")
    bins = np.array_split(order, min(_BINS, len(order)))
    lower, upper = np.array_split(order, 2)

    def at(precision: float, threshold: float | None) -> dict[str, float | None]:
        chosen = familiar & (confidence >= (np.inf if threshold is None else threshold))
        return {"precision": precision, "published": _mean(chosen), "reached": _mean(right[chosen])}

    gaps = (abs((confidence[photos] - right[photos]).sum()) for photos in bins)
    return {
        "photos": len(texts),
        "right": _mean(right),
        "calibration_error": float(sum(gaps) / len(texts)),
        "published": _mean(published),
        "published_precision": _mean(right[published]),
        "unfamiliar": _mean(~familiar),
        "cider_confident_half": _mean(cider[upper]),
        "cider_other_half": _mean(cider[lower]),
        "reliability": [
            {"confidence": _mean(confidence[b]), "right": _mean(right[b]), "photos": len(b)}
            for b in bins
        ],
        "by_precision": [at(*pair) for pair in calibration.thresholds.items()],
    }


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
