"""Restoring what no step can make again: the home's records and the pushed models.

The caller holds the home. Everything else is checked by whoever reads it, and made again.
"""

import json
import random
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captions import atomic, checksums, progress
from captions.errors import InputError
from captions.files import HOME_MARKER
from components.artifacts import layout
from components.artifacts.serving import Version, stamp
from pipeline.home.folder import Home
from trainer import manifest
from trainer.registry import MODELS

if TYPE_CHECKING:
    from trainer.backbone import Backbone

_EARLIER_VERSIONS = 2  # read in each run, chosen at random: a home may hold hundreds


def records(home: Home) -> None:
    """The small files that say what the home is, and how each version came to be served."""
    checksums.mend_pair(home.path / HOME_MARKER)
    for version in home.serving.versions():
        checksums.mend_pair(version.release_file)
    _photo_ids(home)
    _scene_list(home)


def models(home: Home, backbone: "Backbone | None" = None, also: Version | None = None) -> None:
    """The base weights, then the served model, `also`, a sample of the others, and the backup."""
    if backbone:
        store = home.features / backbone.feature_key
        copies = store / layout.BASE_WEIGHTS
        if copies.exists() or (store.exists() and MODELS[backbone.model].pretrained):
            backbone.copied_to(copies)
    versions = home.serving.versions()
    earlier = random.sample(versions[:-1], min(_EARLIER_VERSIONS, len(versions[:-1])))
    checked = [*versions[-1:], *filter(None, [also]), *earlier]
    damaged = [version for version in checked if _mend(home, version)]
    if damaged:
        for version in versions:  # they may share the damaged file
            if version not in checked:
                _mend(home, version)
    back_up_served(home)


def back_up_served(home: Home) -> None:
    """Keep a second copy of the served model, since pruning deletes the Trainer's in time."""
    served = home.serving.current()
    if served is None or not (files := served.release.get("files")):
        return
    backup = home.serving_backup / served.release["stamp"]
    found = checksums.faults(backup, files)
    if not found or served.faults():
        return
    if backup.exists():
        for name, words in found.items():
            progress.warn(f"{backup / name} {words}. It is restored from {served.path}.")
    try:
        for path in list(home.serving_backup.glob("*")):
            atomic.remove(path)
        with atomic.staged(backup) as stage:
            atomic.copy_folder(served.path, stage)
            for name in manifest.RELEASE_FILES:
                atomic.remove(stage / name)
    except OSError as error:
        progress.warn(f"The served model has no backup: {error}")


def _mend(home: Home, version: Version) -> bool:
    """Replace each damaged file with one that has its checksum. Returns whether any was damaged."""
    for path in list(version.path.rglob(f"{atomic.STAGING_PREFIX}*")):
        atomic.remove(path)
    if "files" not in version.release:
        _note_checksums(home, version)
    files = version.release.get("files", {})
    found = checksums.faults(version.path, files)
    for name, words in found.items():
        if source := _find(home, name, files[name]):
            is_shared = source.is_relative_to(home.features) or source.stat().st_nlink > 1
            with atomic.staged(version.path / name) as stage:
                (atomic.link if is_shared else shutil.copy2)(source, stage)
            progress.warn(f"{version.path / name} {words}. It is restored from {source}.")
        else:
            progress.warn(f"{version.path / name} {words}, and the home has no intact copy of it.")
    return bool(found)


def _find(home: Home, name: str, entry: Mapping[str, Any]) -> Path | None:
    base_weights = home.features.glob(f"*/{layout.BASE_WEIGHTS}/{Path(name).name}")
    candidates = [*base_weights, *(model / name for model in _models(home))]
    return next((path for path in candidates if not checksums.fault(path, entry)), None)


def _models(home: Home) -> Iterator[Path]:
    yield from home.serving_backup.glob("*")
    yield from (version.path for version in reversed(home.serving.versions()))
    yield from map(layout.saved_model, home.artifacts.glob("Trainer/model/[0-9]*"))


def _note_checksums(home: Home, version: Version) -> None:
    """Release 0.1 noted only sizes and times. Any copy that still has those gives the checksums."""
    if noted := version.release.get("stamp"):
        for model in [version.path, *_models(home)]:
            if stamp(model) == noted:
                version.note_files_of(model)
                return


def _photo_ids(home: Home) -> None:
    """In a home of release 0.1. The served model knows those that it must not be judged on."""
    if home.hashes_files:
        return
    from trainer import card  # slow to import

    served: dict[str, str] = {}
    with suppress(InputError):
        if (current := home.serving.current()) and not current.faults():
            served = card.photo_ids(current.path).noted
    try:
        noted = layout.read(home.photo_ids_file) if home.photo_ids_file.exists() else {}
        if noted | served == noted:
            return
    except (ValueError, TypeError):
        noted = {}
    atomic.write_json(home.photo_ids_file, noted | served)
    progress.warn(f"{home.photo_ids_file} was damaged. It is restored from the served model.")


def _scene_list(home: Home) -> None:
    """A run without data draws the scenes again, but it adds to their list."""
    path = home.scenes / "metadata.jsonl"
    try:
        names = [json.loads(line)["file_name"] for line in path.read_bytes().splitlines()]
        if all(name.startswith("scene-") and (home.scenes / name).exists() for name in names):
            return
    except FileNotFoundError:
        return
    except (ValueError, KeyError, TypeError):
        pass
    atomic.remove(path)
    progress.warn(f"{path} does not list the synthetic scenes, and is made again.")
