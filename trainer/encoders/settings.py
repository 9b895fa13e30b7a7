"""The `encoder` section of the config."""

from typing import Literal

from pydantic import Field, field_validator

from captions.section import Section
from trainer.encoders import ENCODERS


class EncoderSettings(Section):
    """The network that turns a photo into features."""

    name: str = "siglip"
    """siglip, siglip2, resnet18, resnet50, resnet101, resnet152, inception_v3, or tiny, which
    is not pretrained."""

    weights: str | None = Field(default=None, min_length=1)
    """A folder that holds model.safetensors; unset, the weights come from the model hub, once."""

    grid_size: int = Field(default=7, ge=1, le=64)
    """The grid that attention reads is pooled to at most this many cells a side."""

    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """Photos that pass through the network at once; unset, what suits the device."""

    precision: Literal["auto", "float32"] = "auto"
    """auto encodes photos in 16 bits where the hardware makes that faster, in a run and when
    showtell captions with the model. float32 gives the same arithmetic on every machine."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in ENCODERS:
            raise ValueError(f"there is no encoder {name!r}; choose from {', '.join(ENCODERS)}")
        return name
