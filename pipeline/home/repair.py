"""Restoring the precious files of a home, which the caller holds: see files.py."""

import json
import random
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from captions import progress
from captions.evidence import authorship
from captions.photos import pictures
from captions.storage import atomic, checksums
from captions.storage.files import HOME_MARKER
from captions.storage.ledger import Ledger
from components.artifacts import layout
from components.artifacts.serving import Version
from pipeline.home import files, migration, splits
from pipeline.home.folder import Home
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.stored import manifest

_EARLIER_VERSIONS = 2  # read in each run, chosen at random: a home may hold hundreds


def records(home: Home) -> None:
    """The small files that say what the home is, and how each version came to be served."""
    migration.migrate(home)
    checksums.mend_pair(home.path / HOME_MARKER)
    for version in home.serving.versions():
        checksums.mend_pair(version.release_file)
    splits.mend(home)
    for name in (authorship.FOLDER, pictures.FOLDER):
        Ledger(home.path, name).repair()
    _scene_list(home)


def models(home: Home, backbone: Backbone | None = None, also: Version | None = None) -> None:
    """The base weights, then the served model, `also`, a sample of the others, and the backup."""
    if backbone:
        store = home.features / backbone.feature_key
        copies = store / layout.BASE_WEIGHTS
        if copies.exists() or (store.exists() and family(backbone.model).links_weights):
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
    if served is None or not (listed := served.release.get("files")):
        return
    backup = home.serving_backup / served.release["stamp"]
    found = checksums.faults(backup, listed)
    if not found or served.faults():
        return
    if backup.exists():
        for name, words in found.items():
            progress.warn(f"{backup / name} {words}. It is restored from {served.path}.")
    try:
        if home.serving_backup.is_symlink():
            raise OSError(f"{home.serving_backup} is a link")
        atomic.tidy(home.serving_backup)
        for path in files.made(home.path, home.serving_backup.name):
            atomic.remove(path)
        with atomic.staged(backup) as stage:
            atomic.copy_folder(served.path, stage)
            for name in manifest.RELEASE_FILES:
                atomic.remove(stage / name)
    except OSError as error:
        progress.warn(f"The served model has no backup: {error}")


def _mend(home: Home, version: Version) -> bool:
    """Replace each damaged file with one that has its checksum. Returns whether any was damaged."""
    listed = version.release.get("files", {})
    if not listed or version.path.is_symlink():  # it was put there by hand
        return False
    for folder in {(version.path / name).parent for name in listed}:
        atomic.tidy(folder)
    found = checksums.faults(version.path, listed)
    for name, words in found.items():
        if source := _find(home, name, listed[name]):
            is_shared = source.is_relative_to(home.features) or source.stat().st_nlink > 1
            with atomic.staged(version.path / name) as stage:
                (atomic.link if is_shared else shutil.copy2)(source, stage)
            progress.warn(f"{version.path / name} {words}. It is restored from {source}.")
        else:
            progress.warn(f"{version.path / name} {words}, and the home has no intact copy of it.")
    return bool(found)


def _find(home: Home, name: str, entry: Mapping[str, Any]) -> Path | None:
    models = [
        *home.serving_backup.glob("*"),
        *(version.path for version in reversed(home.serving.versions())),
        *map(layout.saved_model, home.artifacts.glob("*/model/[0-9]*")),
    ]
    base_weights = home.features.glob(f"*/{layout.BASE_WEIGHTS}/{Path(name).name}")
    candidates = [*base_weights, *(model / name for model in models)]
    return next((path for path in candidates if not checksums.fault(path, entry)), None)


def _scene_list(home: Home) -> None:
    """A run without data draws the scenes again, but it adds to their list."""
    path = home.scenes / "metadata.jsonl"
    if home.scenes.is_symlink():
        return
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
