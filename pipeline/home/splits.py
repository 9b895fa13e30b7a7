"""This module keeps `splits.json`: each photo's id, its split, and whether it was trained on."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from captions import progress
from captions.photos.identity import PhotoIds
from captions.storage import safe_json
from components.artifacts import layout
from pipeline.home import migration
from pipeline.home.folder import Home
from trainer.stored import card


def read(home: Home) -> PhotoIds:
    return replace(_stored(home), home=home.path if home.exists else None)


def _stored(home: Home) -> PhotoIds:
    """Read `splits.json`. If it is missing or damaged, use the pushed models' splits."""
    stored = migration.splits(home) or safe_json.get(home.splits_file)
    if "trained" in stored:
        return PhotoIds.from_json(stored)
    if home.splits_file.exists():
        progress.warn(
            f"{home.splits_file} and its backup are damaged. Photos that the pushed models were "
            "trained on stay in train, and other photos may change split."
        )
    return card.photo_ids_of(version.path for version in home.serving.versions())


def repair(home: Home) -> None:
    """Restore `splits.json` from its backup, and add the splits of the served model's photos."""
    safe_json.repair(home.splits_file)
    _add(home, card.photo_ids_of(version.path for version in home.serving.versions()[-1:]))


def record(home: Home, outputs: Mapping[str, Path]) -> None:
    if captions := outputs.get("captions"):
        _add(home, PhotoIds(**layout.read(captions / layout.PHOTO_IDS)))
    if model := outputs.get("model"):
        _add(home, card.photo_ids(layout.saved_model(model)))


def _add(home: Home, later: PhotoIds) -> None:
    known = read(home).updated(later).to_json()
    if known != safe_json.get(home.splits_file):
        safe_json.write(home.splits_file, known)
