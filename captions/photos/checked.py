"""One photo that has been opened and found usable."""

from dataclasses import dataclass, field

from captions.records import Photo


@dataclass(frozen=True, slots=True)
class Checked:
    """`hash` is its identity, and `size` is that of its normalised bytes."""

    photo: Photo
    hash: str
    size: int
    split: str
    file_hash: str = ""  # after `place`, the hash that its file had when the home first saw it
    converted: bool = False
    fingerprint: bytes = field(default=b"", repr=False)  # dropped once its copies are known
    group: str = ""  # shared by near-duplicates, and empty for a photo that has none
    review: str = ""  # "corrected" or "accepted", if a verdict gave it a caption
    recoloured: bool = False  # releases before 0.3 prepared other pixels of it
    picture: str = ""  # a digest that a change of metadata leaves as it is
    read_as: str = ""  # the hash of its file as it is now
