"""What a photo is known by. That decides its split, and keys its features."""

import hashlib
from dataclasses import dataclass, field


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class PhotoIds:
    """A photo is known by the hash of its file.

    Homes from release 0.1 hashed it after any conversion, which another Pillow may do to other
    bytes. They go on doing so, or trained photos would move into `eval`, and note each answer.
    """

    by_file: bool = True
    noted: dict[str, str] = field(default_factory=dict)  # a converted file's hash -> its identity

    def of(self, file_hash: str, converted_hash: str) -> str:
        return file_hash if self.by_file else self.noted.get(file_hash, converted_hash)
