"""This module defines the `encoder` section of the config."""

from typing import Literal

from pydantic import Field, field_validator

from captions.section import Section
from trainer.encoders import ENCODERS


class EncoderSettings(Section):
    """The network that turns a photo into features, for a model trained from scratch."""

    name: str = "siglip"
    """The encoder: siglip, siglip2, resnet18, resnet50, resnet101, resnet152, inception_v3, or tiny
    (not pretrained, for tests)."""

    weights: str | None = Field(default=None, min_length=1)
    """A folder with the encoder's model.safetensors. If unset, the weights are downloaded once."""

    grid_size: int = Field(default=7, ge=1, le=64)
    """The most cells on each side of the feature grid that attention decoders read."""

    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """How many photos are encoded at once. If unset, showtell chooses a number for the device."""

    precision: Literal["auto", "float32"] = "auto"
    """`auto` encodes photos in 16 bits where that is faster, both in a run and when captioning.
    `float32` uses the same arithmetic on every machine."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in ENCODERS:
            raise ValueError(f"there is no encoder {name!r}; choose from {', '.join(ENCODERS)}")
        return name
