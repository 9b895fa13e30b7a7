"""Why a caption goes to review. No TensorFlow."""

NO_CONFIDENCE = -1.0  # NaN would make TensorFlow Serving's JSON invalid

# A graph computes the place in this table. ONNX exports store it, so add only at the end.
EXPLANATIONS = {
    "": "",
    "low confidence": "The confidence is too low for the precision asked (confidence.precision).",
    "unfamiliar photo": "The photo is unlike those that the model was trained on.",
    "empty photo": "The photo seems to show nothing: it is blank, or noise.",
    "too few eval photos": (
        "The model had too few eval photos to back a promise. `showtell check` says how many it "
        "needs."
    ),
    "uncalibrated": (
        "This model cannot tell how sure it is. `showtell run` makes one that can, and `showtell "
        "certify` calibrates an endpoint."
    ),
    "cut short": "The caption reached the length limit (max_length), so it may be unfinished.",
    "other decoding": "The confidence holds only for the caption that the default search gives.",
    "needs an audit": (
        "Nothing shows yet that this model's captions are right. `showtell review --audit` asks "
        "about a few, and the next `showtell run` makes the promise that they earn."
    ),
    "needs a better model": (
        "Too many of the model's surest eval captions are wrong. Correct more captions and train "
        "again, or lower confidence.precision."
    ),
    "contradicts its context": "The caption states another value of a column than its row has.",
    "int8 model": (
        "This int8 export has not been certified, and it writes other captions than the float32 "
        "model. `showtell export --int8` certifies a new one on the home's eval photos."
    ),
    "promise withdrawn": (
        "Spot checks showed that too many published captions are wrong. Correct more captions with "
        "`showtell review`, and train a new model with `showtell run`."
    ),
    "model rolled back": (
        "`showtell rollback` withdrew this model. Use the served model, or a new export of it."
    ),
    "missing context": (
        "A context column is empty in this row, so the model may have invented its value."
    ),
    "needs spot checks": (
        "An earlier model's promise was withdrawn, so eval alone cannot back a new one. `showtell "
        "review PHOTOS` asks for spot checks, and the next `showtell run` makes the promise."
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
# These hold whatever the calibration.
OWN_FAULTS = tuple(REASONS[each] for each in (EMPTY, CUT_SHORT, CONTRADICTS))
