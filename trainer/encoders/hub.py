"""This module fetches pretrained weight files from the Hugging Face Hub or its local cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from captions import progress
from captions.errors import InputError, ShowtellError, explaining
from captions.storage import atomic
from captions.storage.checksums import sha256_of


@dataclass(frozen=True)
class File:
    model: str  # the name to give to `showtell download`
    setting: str  # the setting that names a local folder to use instead of the hub
    repository: str
    name: str
    sha256: str | None = None  # the expected checksum, if it is known
    revision: str | None = None

    def is_at(self, path: Path) -> bool:
        return self.sha256 is None or sha256_of(path) == self.sha256


def fetch(file: File) -> Path:
    """Return the file's path in the hub's local cache, downloading it only if it is not there."""
    import huggingface_hub  # slow to import, and not needed for a folder

    place = file.repository, file.name
    found = huggingface_hub.try_to_load_from_cache(*place, revision=file.revision)
    cached = isinstance(found, str)
    if not cached or not file.is_at(Path(found)):
        progress.say(f"Downloading {file.name} for {file.model} from {file.repository}, once.")
        try:
            with progress.working(f"Downloading {file.name}"):
                found = huggingface_hub.hf_hub_download(
                    *place, revision=file.revision, force_download=cached
                )
        except Exception as error:  # its HTTP client, and so what it raises, varies by version
            cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise ShowtellError(
                f"Could not download the weights of {file.model} from {file.repository}: {cause}. "
                f"On a machine that can reach the hub, run `showtell download {file.model} DIR`. "
                f"Then copy DIR here, and set {file.setting} to that folder."
            ) from error
    if not file.is_at(Path(found)):
        raise ShowtellError(
            f"{found}, from {file.repository}, does not have the SHA-256 {file.sha256} that "
            f"showtell expects. To use the file anyway, set {file.setting} to its folder."
        )
    return Path(found)


def download(file: File, folder: Path) -> Path:
    target = folder / file.name
    if target.is_file() and sha256_of(target) == file.sha256:
        return target
    source = fetch(file)
    if target.is_file() and sha256_of(target) != sha256_of(source):
        raise InputError(f"{target} holds other weights. Delete it, or choose another folder.")
    with explaining(f"Cannot write {target}", ShowtellError), atomic.staged(target) as stage:
        shutil.copyfile(source, stage)
    return target
