"""The encoders, by name. This file imports no TensorFlow, so that a config is checked quickly."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderSpec:
    architecture: str  # "module:name" of its network.Architecture in this package
    vector_size: int
    grid_channels: int
    grid_side: int
    multiply_adds: float  # per photo, in convolutions and matrix products; a test counts them
    repository: str | None  # on the model hub
    size: int = 224  # the side of the network's input
    margin: int = 0  # photos are resized to size + margin, then cropped
    cpu_batch: int = 8

    @property
    def gflop(self) -> float:
        return 2 * self.multiply_adds / 1e9

    @property
    def pretrained(self) -> bool:
        return self.repository is not None


_SIGLIP = (
    196 * 768**2  # 196 patches of 16 x 16 x 3 pixels, embedded 768 wide
    + 12 * 196 * (4 * 768**2 + 2 * 768 * 3072)  # 12 blocks: four projections and the MLP
    + 12 * 2 * 196**2 * 768  # their attention scores and weighted sums
    + 196 * 2 * 768**2  # the pooling head's keys and values
)

ENCODERS = {
    "tiny": EncoderSpec("tiny:TINY", 128, 32, 7, 3.376e6, None, size=64, cpu_batch=64),
    "resnet18": EncoderSpec("resnet:RESNET18", 512, 512, 7, 1.814e9, "timm/resnet18.a1_in1k"),
    "resnet50": EncoderSpec("resnet:RESNET50", 2048, 2048, 7, 4.087e9, "microsoft/resnet-50"),
    "resnet101": EncoderSpec("resnet:RESNET101", 2048, 2048, 7, 7.799e9, "timm/resnet101.a1_in1k"),
    "resnet152": EncoderSpec("resnet:RESNET152", 2048, 2048, 7, 11.51e9, "timm/resnet152.a1_in1k"),
    "inception_v3": EncoderSpec(
        "inception:V3", 2048, 2048, 8, 5.711e9, "timm/inception_v3.tf_in1k", size=299, margin=47
    ),
    "siglip": EncoderSpec("siglip:BASE", 768, 768, 14, _SIGLIP, "google/siglip-base-patch16-224"),
}
