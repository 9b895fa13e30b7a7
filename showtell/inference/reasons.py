"""Why a caption goes to review: the model's codes, in words for people."""

REASONS = {
    "uncalibrated": (
        "This model cannot tell how sure it is: it is untuned, or from release 0.1. "
        "A new run makes one that can."
    ),
    "too few eval photos": "The model had too few eval photos to learn how sure it is.",
    "empty photo": "The photo seems to show nothing: it is blank, or noise.",
    "unfamiliar photo": "The photo is unlike those that the model was trained on.",
    "low confidence": "The confidence is too low for the precision asked (confidence.precision).",
}
