"""The rule that decides whether a caption is published. No TensorFlow.

It is written once, over the operations that NumPy and TensorFlow share. So the Calibrator, the
SavedModel and the ONNX graph run the same code.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trainer.confidence import reasons
from trainer.request import Caption

# A caption with one of these goes to review, whatever its evidence. Of two, the later is named.
FAULTS = (
    reasons.LOW_CONFIDENCE,  # the padding of a list of captions
    reasons.UNFAMILIAR,
    reasons.MISSING_CONTEXT,
    reasons.CONTRADICTS,
    reasons.CUT_SHORT,
    reasons.EMPTY,
)


class Numbers(NamedTuple):
    """What a model reads from its calibration file. The defaults are an uncalibrated model's."""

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
    """The confidence, and the reason's number. `ops` is the module `numpy` or `tensorflow`.

    `faults` says for each of FAULTS where it is present. `is_usual` is true for the best caption of
    the default search, which is the only one that the promise covers.
    """
    confidence = 1 / (1 + ops.exp(ops.minimum(-numbers.slope * evidence - numbers.intercept, 80.0)))
    is_sure = confidence >= numbers.threshold
    if_sure = ops.where(is_usual, reasons.NONE, reasons.OTHER_DECODING)
    # A model on trial marks the captions that it would publish, so that spot checks can draw them.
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
    """The caption, sent to review for a reason that its model's graph could not see."""
    if reason in FAULTS:
        if caption.reason in [reasons.REASONS[each] for each in FAULTS[FAULTS.index(reason) :]]:
            return caption
        caption = caption._replace(confidence=caption.confidence and 0.0)
    elif caption.decision != "publish":
        return caption
    return caption._replace(decision="review", reason=reasons.REASONS[reason])
