"""The sizes and checksums of an exported model's files, which travel with it. No TensorFlow."""

from contextlib import suppress
from pathlib import Path

from captions.errors import ShowtellError
from captions.storage import atomic, checksums
from trainer.stored import card

MANIFEST = "assets.extra/manifest.json"
# How a copy came to be served. The Pusher adds these, and they are no part of the model.
RELEASE_FILES = ("assets.extra/release.json", "assets.extra/release.json.copy")


def write(model: Path) -> None:
    """Call this last, and again after any change to the model's files."""
    atomic.write_json(model / MANIFEST, checksums.of_folder(model, (MANIFEST, *RELEASE_FILES)))


def faults(model: Path) -> dict[str, str]:
    """What is wrong with each damaged file."""
    try:
        listed = checksums.parse((model / MANIFEST).read_bytes())
        if f"{card.EXTRAS}/{card.CARD}" not in listed:
            raise ValueError("it does not list the model's files")
    except FileNotFoundError:
        if not card.is_of_format_1(model):
            return {MANIFEST: "is missing"}
        listed = {}  # it had none, but a home notes the checksums of its versions
        with suppress(OSError, ValueError):
            listed = checksums.read_pair(model / RELEASE_FILES[0]).get("files", {})
    except (OSError, ValueError) as error:
        return {MANIFEST: f"cannot be read ({error})"}
    return checksums.faults(model, listed)


def require_intact(model: str | Path) -> None:
    if found := faults(Path(model)):
        raise ShowtellError(f"The model in {model} is damaged: {checksums.describe(found)}.")
