"""These settings control the data checks before training and the release gate before a push."""

from typing import Literal

from pydantic import Field

from captions.section import Section


class ValidationSettings(Section):
    """The data checks before training. Drift stops the run only if it exceeds a limit set here."""

    schema_file: str | None = None
    """The path of a TensorFlow Data Validation schema that replaces the built-in schema."""
    max_unknown_rate_rise: float | None = Field(default=None, ge=0, le=1)
    """Stop if the share of words unknown to the served model rises by more than this (0 to 1)."""
    max_length_change: float | None = Field(default=None, ge=0)
    """Stop if mean caption length differs from the served model's data by more than this share."""
    max_photo_drop: float | None = Field(default=None, ge=0, le=1)
    """Stop if the number of training photos is below the served model's by more than this share."""


class GateSettings(Section):
    """The checks that a new model must pass on the `eval` split before it is pushed."""

    metric: Literal["bleu4", "cider"] | None = None
    """The only metric that compares models. Unset: both do, and validation loss breaks ties."""
    min_bleu4: float = Field(default=5.0, ge=0)
    """The lowest BLEU-4 that passes. A lower-order BLEU is used if the references are short."""
    min_cider: float = Field(default=10.0, ge=0)
    """The lowest CIDEr that passes, when CIDEr is the deciding metric."""
    min_lift: float = Field(default=1.25, ge=0)
    """The score must be this many times that of the same captions shuffled among the photos."""
    min_gain: float | None = None
    """The score gain needed over the served model. If negative, the loss allowed from the best."""
    keep_promise: bool = True
    """Hold back a new model that would publish far fewer captions than the served model."""
    require_yardstick: bool = False
    """Reject a model that scores below the nearest-neighbour baseline, instead of warning."""
    max_unknown_rate: float | None = Field(default=None, ge=0, le=1)
    """Reject a from-scratch model if more than this share of reference words is unknown to it."""
    skip_broken_baseline: bool = False
    """If the served model no longer loads, continue without comparing to it instead of failing."""

    @property
    def goes_by_score(self) -> bool:
        """Whether `metric` or `min_gain` is set, so that the gate uses no tie-breakers."""
        return self.metric is not None or self.min_gain is not None

    @property
    def margin(self) -> float:
        return self.min_gain or 0.0
