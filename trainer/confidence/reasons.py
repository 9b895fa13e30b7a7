"""This module lists the reasons why a caption goes to review, each with its explanation."""

import re
import shlex
from pathlib import Path

NO_CONFIDENCE = -1.0  # NaN would make TensorFlow Serving's JSON invalid

# Exported graphs give a reason as its index in this table, so add new reasons only at the end.
EXPLANATIONS = {
    "": "",
    "low confidence": "The caption's confidence is too low to meet confidence.precision.",
    "unfamiliar photo": "The photo is unlike those that the model was trained on.",
    "empty photo": "The photo seems to show nothing: it is blank, or noise.",
    "too few eval photos": (
        "The eval split has too few photos to certify a precision. Add captioned photos: "
        "`showtell check PATH` says how many are needed."
    ),
    "uncalibrated": (
        "This model is not calibrated, so its captions have no confidence. `showtell run` trains a "
        "calibrated model, and `showtell certify --model openai:NAME` calibrates an endpoint."
    ),
    "cut short": "The caption reached the length limit (max_length), so it may be unfinished.",
    "other decoding": "Only the best caption of the default beam search can be published.",
    "needs an audit": (
        "Too few of this model's captions have been checked by a person. Check a sample with "
        "`showtell review --audit`. The next `showtell run` certifies the model if they are right."
    ),
    "needs a better model": (
        "Too many of the model's most confident eval captions are wrong. Correct more captions "
        "and train again, or lower confidence.precision."
    ),
    "contradicts its context": "The caption contradicts a context column, such as the row's brand.",
    "int8 model": (
        "This int8 export is not certified, and its captions differ from the float32 model's. "
        "`showtell export DIR --format onnx --int8` makes a new export and certifies it on eval."
    ),
    "promise withdrawn": (
        "Spot checks showed that too many published captions are wrong. Correct more captions with "
        "`showtell review PHOTOS`, and train a new model with `showtell run`."
    ),
    "model rolled back": (
        "`showtell rollback` withdrew this model. Use the served model, or a new export of it."
    ),
    "missing context": (
        "A context column is empty in this row, so the model may have invented its value."
    ),
    "needs spot checks": (
        "An earlier model's promise was withdrawn, so this model needs spot checks on new photos. "
        "Do them with `showtell review PHOTOS`, and then repeat `showtell run` to certify it."
    ),
}
REASONS = tuple(EXPLANATIONS)
(
    NONE,
    LOW_CONFIDENCE,
    UNFAMILIAR,
    EMPTY,
    TOO_FEW_PHOTOS,
    UNCALIBRATED,
    CUT_SHORT,
    OTHER_DECODING,
    NEEDS_AUDIT,
    NEEDS_BETTER_MODEL,
    CONTRADICTS,
    INT8,
    WITHDRAWN,
    ROLLED_BACK,
    MISSING_CONTEXT,
    NEEDS_SPOT_CHECKS,
) = range(len(REASONS))
# These reasons depend only on the photo and its caption, and not on the calibration.
OWN_FAULTS = tuple(REASONS[each] for each in (EMPTY, CUT_SHORT, CONTRADICTS))


def explain(reason: str, home: str | Path | None) -> str:
    """Return a reason's explanation, with `--home` added to the commands that it suggests."""
    option = f" --home {shlex.quote(str(home))}" if home else ""
    # A command without arguments, such as `showtell run`, refers to the one that the user runs.
    return re.sub(r"`(showtell \w+ [^`]+)`", lambda m: f"`{m[1]}{option}`", EXPLANATIONS[reason])
