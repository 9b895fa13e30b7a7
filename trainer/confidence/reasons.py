"""Why a caption goes to review, as a model says it. No TensorFlow."""

NO_CONFIDENCE = -1.0  # NaN would make TensorFlow Serving's JSON invalid

# A graph computes the place in this list. ONNX exports store it, so add only at the end.
REASONS = (
    "",
    "low confidence",
    "unfamiliar photo",
    "empty photo",
    "too few eval photos",
    "uncalibrated",
)
NONE, LOW_CONFIDENCE, UNFAMILIAR, EMPTY, TOO_FEW_PHOTOS, UNCALIBRATED = range(len(REASONS))
