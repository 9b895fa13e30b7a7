"""Why a caption goes to review. No TensorFlow."""

NO_CONFIDENCE = -1.0  # NaN would make TensorFlow Serving's JSON invalid

# A graph computes the place in this table. ONNX exports store it, so add only at the end.
EXPLANATIONS = {
    "": "",
    "low confidence": "The confidence is too low for the precision asked (confidence.precision).",
    "unfamiliar photo": "The photo is unlike those that the model was trained on.",
    "empty photo": "The photo seems to show nothing: it is blank, or noise.",
    "too few eval photos": "The model had too few eval photos to learn how sure it is.",
    "uncalibrated": (
        "This model cannot tell how sure it is: it is untuned, or from release 0.1. "
        "A new run makes one that can."
    ),
    "cut short": "The caption reached the length limit (max_length), so it may be unfinished.",
    "other decoding": "The confidence holds only for the caption that the default search gives.",
}
REASONS = tuple(EXPLANATIONS)
NONE, LOW_CONFIDENCE, UNFAMILIAR, EMPTY, TOO_FEW_PHOTOS, UNCALIBRATED, CUT_SHORT, OTHER_DECODING = (
    range(len(REASONS))
)
