"""This module defines the `confidence` section of the config."""

from pydantic import Field

from captions.section import Section


class ConfidenceSettings(Section):
    """How sure a model must be before it marks a caption `publish`."""

    precision: float = Field(default=0.9, gt=0, lt=1)
    """The share of published captions that must be right. A run certifies it with 90% certainty."""
