"""These functions restore a home's damaged files from copies. Call them with the home locked."""

import json
import random
from functools import partial
from pathlib import Path

from captions import progress
from captions.evidence import authorship
from captions.photos import pictures
from captions.storage import atomic, checksums, safe_json
from captions.storage.files import HOME_MARKER
from captions.storage.ledger import Ledger
from components.artifacts import layout
from components.artifacts.serving import Version
from pipeline.home import files, migration, splits
from pipeline.home.folder import Home
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.stored import certificates, manifest

_EARLIER_VERSIONS = 2  # how many older versions each run verifies; a home may hold hundreds


def records(home: Home) -> None:
    """Migrate the home if needed, and restore its small files, such as splits, from backups."""
    migration.migrate(home)
    for name in (HOME_MARKER, certificates.FILE):
        safe_json.repair(home.path / name)
    for version in home.serving.versions():
        safe_json.repair(version.path / manifest.RELEASE)
    splits.repair(home)
    for name in (authorship.FOLDER, pictures.FOLDER):
        Ledger(home.path, name).repair()
    _scene_list(home)


def models(home: Home, backbone: Backbone | None = None, also: Version | None = None) -> None:
    """Restore damaged files of the pretrained weights, the served model and some older models."""
    if backbone:
        store = home.features / backbone.store_key
        copies = store / layout.BASE_WEIGHTS
        if copies.exists() or (store.exists() and family(backbone.model).links_weights):
            backbone.copied_to(copies)
    versions = home.serving.versions()
    earlier = random.sample(versions[:-1], min(_EARLIER_VERSIONS, len(versions[:-1])))
    checked = [*versions[-1:], *filter(None, [also]), *earlier]
    damaged = [version for version in checked if _restore(home, version)]
    if damaged:
        for version in versions:  # they may share the damaged file
            if version not in checked:
                _restore(home, version)
    back_up_served(home)


def back_up_served(home: Home) -> None:
    """Keep a second copy of the served model, since pruning later deletes the Trainer's copy."""
    served = home.serving.current()
    if served is None or not (listed := served.release.get("files")):
        return
    backup = home.serving_backup / served.release["stamp"]
    if not checksums.damage(backup, listed) or served.damage():
        return
    try:
        if home.serving_backup.is_symlink():
            raise OSError(f"{home.serving_backup} is a link")
        atomic.tidy(home.serving_backup)
        for path in files.made(home.path, home.serving_backup.name):
            if path != backup:
                atomic.remove(path)
        checksums.restore(backup, listed, lambda name: [served.path / name], _copy)
    except OSError as error:
        progress.warn(f"The served model could not be backed up: {error}")


def _restore(home: Home, version: Version) -> bool:
    """Repair a pushed model's files from copies in the home. Return whether any was damaged."""
    listed = version.release.get("files", {})
    if not listed or version.path.is_symlink():  # it was put there by hand
        return False
    return checksums.restore(version.path, listed, partial(_copies, home), _copy)


def _copies(home: Home, name: str) -> list[Path]:
    models = [
        *home.serving_backup.glob("*"),
        *(version.path for version in reversed(home.serving.versions())),
        *map(layout.saved_model, home.artifacts.glob("*/model/[0-9]*")),
    ]
    base_weights = home.features.glob(f"*/{layout.BASE_WEIGHTS}/{Path(name).name}")
    return [*base_weights, *(model / name for model in models)]


def _copy(source: Path, target: Path) -> None:
    """Copy a model file, or hard-link it if it is part of the base weights that models share."""
    (atomic.link if source.parent.name == layout.BASE_WEIGHTS else atomic.copy_file)(source, target)


def _scene_list(home: Home) -> None:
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
    progress.warn(f"The list of synthetic scenes, {path}, is damaged and will be rewritten.")
