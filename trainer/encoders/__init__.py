"""This package holds the photo encoders. This file lists them without importing TensorFlow."""

from dataclasses import dataclass, replace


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
    resampling: str = "bicubic"
    # The 16-bit types that it can run in when frozen. bfloat16 is too coarse for a ResNet.
    reduced_precisions: tuple[str, ...] = ("float16",)

    @property
    def gflop(self) -> float:
        return 2 * self.multiply_adds / 1e9

    @property
    def pretrained(self) -> bool:
        return self.repository is not None


@dataclass(frozen=True)
class TowerSizes:
    width: int
    hidden: int
    blocks: int
    heads: int
    patch: int
    pixels: int  # the side of the input image
    epsilon: float = 1e-6

    @property
    def side(self) -> int:
        return self.pixels // self.patch

    @property
    def multiply_adds(self) -> int:
        # For each patch of a block: four projections, the MLP, attention's scores and its sums.
        block = self.width * (4 * self.width + 2 * self.hidden + 2 * self.side**2)
        return self.side**2 * (3 * self.patch**2 * self.width + self.blocks * block)


SIGLIP_BASE = TowerSizes(width=768, hidden=3072, blocks=12, heads=12, patch=16, pixels=224)
_SIGLIP = SIGLIP_BASE.multiply_adds + 196 * 2 * 768**2  # and the pooling head's keys and values

ENCODERS = {
    "tiny": EncoderSpec("tiny:TINY", 128, 32, 7, 3.376e6, None, size=64, cpu_batch=64),
    "resnet18": EncoderSpec("resnet:RESNET18", 512, 512, 7, 1.814e9, "timm/resnet18.a1_in1k"),
    "resnet50": EncoderSpec("resnet:RESNET50", 2048, 2048, 7, 4.087e9, "microsoft/resnet-50"),
    "resnet101": EncoderSpec("resnet:RESNET101", 2048, 2048, 7, 7.799e9, "timm/resnet101.a1_in1k"),
    "resnet152": EncoderSpec("resnet:RESNET152", 2048, 2048, 7, 11.51e9, "timm/resnet152.a1_in1k"),
    "inception_v3": EncoderSpec(
        "inception:V3", 2048, 2048, 8, 5.711e9, "timm/inception_v3.tf_in1k", size=299, margin=47
    ),
    "siglip": EncoderSpec(
        "siglip:BASE",
        768,
        768,
        14,
        _SIGLIP,
        "google/siglip-base-patch16-224",
        reduced_precisions=("float16", "bfloat16"),
    ),
}
ENCODERS["siglip2"] = replace(
    ENCODERS["siglip"], repository="google/siglip2-base-patch16-224", resampling="bilinear"
)
