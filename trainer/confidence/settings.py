"""The `confidence` section of the config."""

from pydantic import Field

from captions.section import Section


class ConfidenceSettings(Section):
    """Which captions a model marks `publish`."""

    precision: float = Field(default=0.9, gt=0, lt=1)
    """The share of published captions that are right, with 90% certainty."""
