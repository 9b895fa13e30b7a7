"""The checksums of a feature store's chunks. Only the holder of the home calls these."""

import uuid
from collections.abc import Set
from pathlib import Path
from typing import Any

from captions import progress
from captions.storage import atomic, checksums
from trainer.data import features

_FILE = "manifest.json"


def verify(store: Path, quick: bool = False) -> str:
    """Delete the damaged chunks, and return the store's id.

    The id changes whenever features were lost, so that no cached output points at them.
    """
    stored = _read(store)
    found = checksums.faults(store, stored["chunks"], quick)
    for chunk, words in found.items():
        progress.warn(f"{store / chunk} {words}. Its photos are encoded again.")
        atomic.remove(store / chunk)
        del stored["chunks"][chunk]
    if found or not stored["id"]:
        stored["id"] = uuid.uuid4().hex
        checksums.write_json(store / _FILE, stored)
    return stored["id"]


def update(store: Path) -> None:
    """List the chunks that were added since `verify`, and forget those that were pruned."""
    stored = _read(store)
    now = {
        path.name: stored["chunks"].get(path.name) or checksums.of_file(path)
        for path in features.readable_chunks(store)
    }
    if now != stored["chunks"]:
        checksums.write_json(store / _FILE, stored | {"chunks": now})


def drop_once(store: Path, photos: Set[str]) -> None:
    """Delete these photos' features, the first time that each is named: they are out of date."""
    done = set(_read(store).get("dropped", []))
    if stale := photos - done:
        features.keep_only(store, lambda photo: photo not in stale)
        update(store)
        checksums.write_json(store / _FILE, _read(store) | {"dropped": sorted(done | stale)})


def _read(store: Path) -> dict[str, Any]:
    try:
        stored = checksums.read_json(store / _FILE)
        return stored | {"id": stored["id"], "chunks": stored["chunks"]}
    except FileNotFoundError:
        pass
    except (OSError, ValueError, KeyError) as error:
        progress.warn(f"{store / _FILE} is damaged ({error}), and is made again.")
    return {"id": None, "chunks": {}}
