"""A home's `splits.json`: what each photo is known by, where it went, and whether it was learnt."""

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
    """Without the file, what the pushed models know."""
    stored = migration.splits(home) or safe_json.get(home.splits_file)
    if "trained" in stored:
        return PhotoIds.from_json(stored)
    if home.splits_file.exists():
        progress.warn(f"{home.splits_file} and its copy are damaged. Trained photos stay in train.")
    return card.photo_ids_of(version.path for version in home.serving.versions())


def repair(home: Home) -> None:
    """Also takes in a model that was copied into `serving/` by hand."""
    safe_json.repair(home.splits_file)
    _add(home, card.photo_ids_of(version.path for version in home.serving.versions()[-1:]))


def record(home: Home, outputs: Mapping[str, Path]) -> None:
    """What a step's outputs say of the photos."""
    if captions := outputs.get("captions"):
        _add(home, PhotoIds(**layout.read(captions / layout.PHOTO_IDS)))
    if model := outputs.get("model"):
        _add(home, card.photo_ids(layout.saved_model(model)))


def _add(home: Home, later: PhotoIds) -> None:
    known = read(home).updated(later).to_json()
    if known != safe_json.get(home.splits_file):
        safe_json.write(home.splits_file, known)
