"""This module holds the rule that decides whether a caption is published or sent to review.

It is written once, over the operations that NumPy and TensorFlow share. So calibration in Python,
the SavedModel and the ONNX graph run the same code.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trainer.confidence import reasons
from trainer.request import Caption

# A caption with one of these faults goes to review whatever its score. The last one is reported.
FAULTS = (
    reasons.LOW_CONFIDENCE,  # the padding of a list of captions
    reasons.UNFAMILIAR,
    reasons.MISSING_CONTEXT,
    reasons.CONTRADICTS,
    reasons.CUT_SHORT,
    reasons.EMPTY,
)


class Numbers(NamedTuple):
    """The numbers in a model's calibration file. The defaults describe an uncalibrated model."""

    slope: Any = 0.0
    intercept: Any = 0.0
    threshold: Any = 2.0  # no confidence reaches this
    unfamiliar_above: Any = 1e30
    reason: Any = reasons.UNCALIBRATED  # for a caption below the threshold
    required: Any = 0  # a bit for each context column that must not be empty
    steering: Any = 1.0  # 0 keeps the Checker out of the search


def decide(
    ops: Any,
    numbers: Numbers,
    evidence: Any,
    distance: Any,
    faults: Mapping[int, Any],
    is_usual: Any = True,
) -> tuple[Any, Any]:
    """Return a caption's confidence, and a code for why it needs review (0 means publish).

    `ops` is `numpy` or `tensorflow`, and `numbers` is the calibration. `evidence` is the caption's
    score, and `distance` says how unlike the training photos its photo is. `faults` maps reason
    codes to masks. `is_usual` marks the default search's best caption; no other is published.
    """
    confidence = 1 / (1 + ops.exp(ops.minimum(-numbers.slope * evidence - numbers.intercept, 80.0)))
    is_sure = confidence >= numbers.threshold
    if_sure = ops.where(is_usual, reasons.NONE, reasons.OTHER_DECODING)
    # A model that awaits spot checks marks the captions it would publish, so they can be sampled.
    reason = ops.where(
        numbers.reason == reasons.NEEDS_SPOT_CHECKS,
        ops.where(is_sure, numbers.reason, reasons.LOW_CONFIDENCE),
        ops.where(is_sure, if_sure, numbers.reason),
    )
    confidence = ops.where(numbers.slope > 0, confidence, reasons.NO_CONFIDENCE)
    faults = {**faults, reasons.UNFAMILIAR: distance > numbers.unfamiliar_above}
    for fault in sorted(faults, key=FAULTS.index):
        confidence = ops.where(faults[fault], ops.minimum(confidence, 0.0), confidence)
        reason = ops.where(faults[fault], fault, reason)
    return confidence, reason


def reviewed(caption: Caption, reason: int) -> Caption:
    """Return the caption marked for review, for a reason found outside the model's graph."""
    if reason in FAULTS:
        if caption.reason in [reasons.REASONS[each] for each in FAULTS[FAULTS.index(reason) :]]:
            return caption
        caption = caption._replace(confidence=caption.confidence and 0.0)
    elif caption.decision != "publish":
        return caption
    return caption._replace(decision="review", reason=reasons.REASONS[reason])
