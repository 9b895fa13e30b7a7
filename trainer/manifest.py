"""The sizes and checksums of an exported model's files, which travel with it. No TensorFlow."""

from pathlib import Path

from captions import atomic, checksums
from captions.errors import ShowtellError

MANIFEST = "assets.extra/manifest.json"
# How a copy came to be served. The Pusher adds these, and they are no part of the model.
RELEASE_FILES = ("assets.extra/release.json", "assets.extra/release.json.copy")


def write(model: Path) -> None:
    """Call this last, and again after any change to the model's files."""
    atomic.write_json(model / MANIFEST, checksums.of_folder(model, (MANIFEST, *RELEASE_FILES)))


def faults(model: Path) -> dict[str, str]:
    """What is wrong with each damaged file. A model of release 0.1 has no manifest to tell."""
    try:
        return checksums.faults(model, checksums.parse((model / MANIFEST).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        return {MANIFEST: f"cannot be read ({error})"}


def require_intact(model: str | Path) -> None:
    if found := faults(Path(model)):
        raise ShowtellError(f"The model in {model} is damaged: {checksums.describe(found)}.")
