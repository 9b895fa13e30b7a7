"""This module defines the records for a photo, a skipped photo or caption, and a data set."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

SPLITS = ("train", "eval", "test")

# These say who wrote a caption. A DRAFT is a model's caption that a person accepted or edited. A
# TEACHER's is a model's caption from data.pseudo_labels. Both are trained on, but are never
# references (captions to score against). Any other MODEL caption is not even trained on.
PERSON, DRAFT, MODEL, TEACHER = "person", "draft", "model", "teacher"

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)


@dataclass(frozen=True, slots=True)
class Photo:
    id: str
    path: str
    """The path to give `read_file`: a file, or a position inside a container such as a tar."""
    captions: tuple[str, ...]
    split: str | None = None
    """The split that the data names. If None, a hash of the photo chooses the split."""
    labels: dict[str, str] = field(default_factory=dict)
    choices: tuple[str, ...] = SPLITS
    """The splits that the photo's hash may choose from, if the data names no split."""
    product: str = ""
    """An id that all photos of one product share. It is empty if the data names no product."""
    sources: dict[str, str] = field(default_factory=dict)
    """The origin (DRAFT, MODEL or TEACHER) of each caption that a model wrote or drafted."""
    saved: float = field(default=0, compare=False)
    """The time at which the files that hold this photo's captions were last modified."""

    @property
    def references(self) -> tuple[str, ...]:
        """The photo's human-written captions, against which a model may be evaluated."""
        return tuple(caption for caption in self.captions if caption not in self.sources)

    @property
    def is_taught(self) -> bool:
        """Whether the captions come from a teacher model. Such a photo has no other captions."""
        return TEACHER in self.sources.values()


@dataclass(frozen=True, slots=True)
class Checked:
    """A photo that was opened and is usable. `size` is its byte count as a JPEG or PNG."""

    photo: Photo
    hash: str
    size: int
    split: str
    file_hash: str = ""  # after `place`, the hash that its file had when the home first saw it
    converted: bool = False
    fingerprint: bytes = field(default=b"", repr=False)  # cleared after finding near-duplicates
    group: str = ""  # shared by near-duplicates, and empty for a photo that has none
    review: str = ""  # "corrected" or "accepted", if a verdict gave it a caption
    picture: str = ""  # a digest of the image alone, without its metadata
    read_as: str = ""  # the hash of its file as it is now


class Cause(Enum):
    """A reason for skipping a photo or caption, for the cases that other code handles specially."""

    NO_CAPTION = auto()
    PHOTO_NOT_FOUND = auto()


@dataclass(frozen=True, slots=True)
class Skip:
    item: str
    reason: str
    whole_photo: bool = True
    """False if only one caption was skipped, and not the whole photo."""
    fault: bool = True
    """Whether the skip counts towards data.max_skipped. An intended exclusion does not."""
    cause: Cause | None = None


@dataclass(frozen=True, slots=True)
class DataSet:
    format: str
    photos: tuple[Photo, ...]
    skipped: tuple[Skip, ...]
    spans: tuple[str, ...] = ()
    """The numbered or dated data folders or files that were read, such as `day-1`, oldest first."""
    notes: tuple[str, ...] = ()
    """Warnings about anything in the data that was repaired, guessed or left out."""
    options: tuple[dict[str, Any], ...] = ()
    """Untested `data` settings under which the data might be read more correctly."""
    remarks: tuple[str, ...] = field(default=(), compare=False)
    """Messages about other files in the data's folder. They do not affect the data set."""
    uncaptioned: tuple[Photo, ...] = field(default=(), compare=False)
    """Photos that the annotations list with no caption. A teacher model may caption them."""
    by_model: tuple[Photo, ...] = ()
    """Photos that are left out, because a model wrote all their captions."""
