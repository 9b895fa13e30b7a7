"""What reading a data set and opening its photos give."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

SPLITS = ("train", "eval", "test")

# Who wrote a caption. A draft is a model's caption that a person accepted or edited: it is trained
# on, but is never a reference. A model's own caption is neither, unless data.pseudo_labels gives it
# as a teacher's: then it too is only trained on.
PERSON, DRAFT, MODEL, TEACHER = "person", "draft", "model", "teacher"

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"),
)


@dataclass(frozen=True, slots=True)
class Photo:
    id: str
    path: str
    """For `read_file`: a file, or a place inside a container."""
    captions: tuple[str, ...]
    split: str | None = None
    """The split that the data gives; None leaves it to the stable hash."""
    labels: dict[str, str] = field(default_factory=dict)
    choices: tuple[str, ...] = SPLITS
    """The splits that the stable hash chooses among."""
    product: str = ""
    """The same for all photos that the data shows to be of one product."""
    sources: dict[str, str] = field(default_factory=dict)
    """DRAFT, MODEL or TEACHER, for each caption that is not a person's own."""
    saved: float = field(default=0, compare=False)
    """When the files that hold its captions were last changed."""

    @property
    def references(self) -> tuple[str, ...]:
        """The captions that a model may be evaluated against."""
        return tuple(caption for caption in self.captions if caption not in self.sources)

    @property
    def is_taught(self) -> bool:
        """Whether its captions are a teacher's. Such a photo has no others."""
        return TEACHER in self.sources.values()


@dataclass(frozen=True, slots=True)
class Checked:
    """A usable photo. `hash` is its identity, and `size` is that of its normalised bytes."""

    photo: Photo
    hash: str
    size: int
    split: str
    file_hash: str = ""  # after `place`, the hash that its file had when the home first saw it
    converted: bool = False
    fingerprint: bytes = field(default=b"", repr=False)  # dropped once its copies are known
    group: str = ""  # shared by near-duplicates, and empty for a photo that has none
    review: str = ""  # "corrected" or "accepted", if a verdict gave it a caption
    picture: str = ""  # a digest that a change of metadata leaves as it is
    read_as: str = ""  # the hash of its file as it is now


class Cause(Enum):
    """The reasons for a `Skip` that other code acts on."""

    NO_CAPTION = auto()
    PHOTO_NOT_FOUND = auto()


@dataclass(frozen=True, slots=True)
class Skip:
    item: str
    reason: str
    whole_photo: bool = True
    """False if only a caption was left out."""
    fault: bool = True
    """False if the data itself rules it out. Then it does not count towards data.max_skipped."""
    cause: Cause | None = None


@dataclass(frozen=True, slots=True)
class DataSet:
    format: str
    photos: tuple[Photo, ...]
    skipped: tuple[Skip, ...]
    drops: tuple[str, ...] = ()
    """The drops that were read, oldest first."""
    notes: tuple[str, ...] = ()
    """What was not taken as written."""
    options: tuple[dict[str, Any], ...] = ()
    """Settings that may give a likelier reading. They have not been tried."""
    remarks: tuple[str, ...] = field(default=(), compare=False)
    """What else lies in the folder. It changes nothing."""
    uncaptioned: tuple[Photo, ...] = field(default=(), compare=False)
    """Photos that have a row with no caption. A teacher may caption them."""
    by_model: tuple[Photo, ...] = ()
    """Photos that are left out, because a model wrote all their captions."""
