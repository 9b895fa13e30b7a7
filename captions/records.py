"""What reading a data set gives."""

from dataclasses import dataclass, field

SPLITS = ("train", "eval", "test")

# HEIC cannot be decoded, and is here so that such photos are reported and not overlooked.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
)


@dataclass(frozen=True, slots=True)
class Photo:
    id: str
    path: str
    captions: tuple[str, ...]
    split: str | None = None
    """The split that the data gives; None leaves it to the stable hash."""
    labels: dict[str, str] = field(default_factory=dict)
    choices: tuple[str, ...] = SPLITS
    """The splits that the stable hash chooses among."""


@dataclass(frozen=True, slots=True)
class Skip:
    item: str
    reason: str
    whole_photo: bool = True
    """False if only a caption was left out."""


@dataclass(frozen=True, slots=True)
class DataSet:
    format: str
    photos: tuple[Photo, ...]
    skipped: tuple[Skip, ...]
    drops: tuple[str, ...] = ()
    """The drops that were read, oldest first."""
