"""This module writes and verifies the checksums of exported models and of feature stores."""

import json
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from captions import progress
from captions.errors import ShowtellError
from captions.storage import atomic, checksums, safe_json
from trainer.stored import card, migration

_FILE = "manifest.json"
MANIFEST = f"{card.EXTRAS}/{_FILE}"
# The Pusher adds these files to record how a model was released. They are not part of the model.
RELEASE = f"{card.EXTRAS}/release.json"
RELEASE_FILES = (RELEASE, f"{RELEASE}.copy")


def write(model: Path) -> None:
    for name in RELEASE_FILES:  # they would describe the model that this one was copied from
        atomic.remove(model / name)
    atomic.write_json(model / MANIFEST, checksums.of_folder(model, [MANIFEST]))


def replace(model: Path, about: card.ModelCard, contents: Mapping[str, bytes]) -> None:
    """Replace a model's metadata and some of its small files, and update their checksums.

    If this is interrupted, the checksums do not match and the model counts as damaged.
    """
    listed = dict(checksums.parse((model / MANIFEST).read_bytes()))
    described = json.dumps(about.model_dump(), indent=1).encode()
    for name, data in {**contents, f"{card.EXTRAS}/{card.CARD}": described}.items():
        atomic.write_bytes(model / name, data)  # never in place, since it might be a link
        listed[name] = checksums.of_file(model / name)
    for name in RELEASE_FILES:
        atomic.remove(model / name)
    atomic.write_json(model / MANIFEST, listed)


def files(model: Path) -> checksums.Manifest:
    if released := safe_json.get(model / RELEASE).get("files"):
        return released
    if not (model / MANIFEST).exists() and migration.is_of_format_1(model):
        return {}
    listed = checksums.parse((model / MANIFEST).read_bytes())
    if f"{card.EXTRAS}/{card.CARD}" not in listed:
        raise ValueError("it does not list the model's files")
    return listed


def damage(model: Path) -> str | None:
    try:
        return checksums.damage(model, files(model))
    except FileNotFoundError:
        return f"{MANIFEST} is missing"
    except (OSError, ValueError) as error:
        return f"{MANIFEST} cannot be read ({error})"


def require_intact(model: str | Path) -> None:
    if found := damage(Path(model)):
        raise ShowtellError(
            f"The model in {model} is damaged: {found}. If it is a copy, copy it again."
        )


def verify_features(store: Path, quick: bool = False) -> str:
    """Delete a feature cache's damaged files, and return its id. The caller must lock the home.

    The id changes whenever features were lost, so that pipeline steps that used them run again.
    `quick` hashes only a sample of the files.
    """
    safe_json.repair(path := store / _FILE)
    if not (stored := safe_json.get(path)) and path.exists():
        progress.warn(
            f"The feature cache's list of checksums, {path}, is damaged, so it will be rebuilt."
        )
    chunks = stored.get("chunks", {})
    found = checksums.faults(store, chunks, quick)
    for name, words in found.items():
        progress.warn(
            f"{store / name} {words}. The photos whose features it held will be encoded again."
        )
        atomic.remove(store / name)
        del chunks[name]
    if found or not stored.get("id"):
        stored |= {"id": uuid.uuid4().hex, "chunks": chunks}
        safe_json.write(path, stored)
    return stored["id"]


def note_dropped(store: Path, outdated: Iterable[str]) -> None:
    """Give a feature store a new id after deleting the features of the `outdated` photos.

    An earlier release decoded those photos' colours wrongly. Their hashes are recorded and become
    part of checkpoint names, so that training on them is redone.
    """
    stored = safe_json.get(store / _FILE)
    dropped = sorted({*stored.get("dropped", ()), *outdated})
    safe_json.write(store / _FILE, stored | {"id": uuid.uuid4().hex, "dropped": dropped})


def list_features(store: Path, chunks: Iterable[Path]) -> None:
    """Record the checksums of a feature store's new files. Call `verify_features` first."""
    stored = safe_json.get(store / _FILE)
    known = stored.get("chunks", {})
    now = {path.name: known.get(path.name) or checksums.of_file(path) for path in chunks}
    if now != known:
        safe_json.write(store / _FILE, stored | {"chunks": now})
