"""The settings of the checks that stand before training and before a push."""

from typing import Literal

from pydantic import Field

from captions.section import Section


class ValidationSettings(Section):
    """What stops a run before training. Drift is always reported; a limit makes it stop the run."""

    schema_file: str | None = None
    """A TensorFlow Data Validation schema to use in place of the built-in one."""
    max_unknown_rate_rise: float | None = Field(default=None, ge=0, le=1)
    """Largest rise in the share of words that the served model does not know (0.05 is 5 points)."""
    max_length_change: float | None = Field(default=None, ge=0)
    """Largest change in mean caption length, as a share of that in the served model's data."""
    max_photo_drop: float | None = Field(default=None, ge=0, le=1)
    """Largest fall in the number of training photos, as a share of the served model's."""


class GateSettings(Section):
    """What a candidate must show on the `eval` split to be pushed."""

    metric: Literal["bleu4", "cider"] | None = None
    """The score that decides. Unset, it has a floor, and finer evidence compares two models."""
    min_bleu4: float = Field(default=5.0, ge=0)
    """The floor when the metric is `bleu4`, or the lower order that short references call for."""
    min_cider: float = Field(default=10.0, ge=0)
    """The floor when the metric is `cider`."""
    min_lift: float = Field(default=1.25, ge=0)
    """How many times the score of the same captions, permuted among the photos, it must reach."""
    min_gain: float | None = None
    """If set, the score must gain this much. If negative, it counts from the best version."""
    keep_promise: bool = True
    """A candidate that would publish clearly less than the served model waits for an audit."""
    require_yardstick: bool = False
    """Reject, and not only warn, below the nearest photos' captions, or the template's."""
    max_unknown_rate: float | None = Field(default=None, ge=0, le=1)
    """Reject a model from scratch that lacks a larger share of the references' words."""
    skip_broken_baseline: bool = False
    """Go on without a served model that no longer loads, instead of failing."""

    @property
    def goes_by_score(self) -> bool:
        """Whether the user has said how to compare a candidate with the served model."""
        return self.metric is not None or self.min_gain is not None

    @property
    def margin(self) -> float:
        return self.min_gain or 0.0
