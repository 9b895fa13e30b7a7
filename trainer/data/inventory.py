"""The checksums of a feature store's chunks. Only the holder of the home calls these."""

import uuid
from pathlib import Path

from captions import atomic, checksums, progress
from trainer.data import features

_FILE = "manifest.json"


def verify(store: Path, quick: bool = False) -> str:
    """Delete the damaged chunks, and return the store's id.

    The id changes whenever features were lost, so that no cached output points at them.
    """
    name, listed = _read(store)
    found = checksums.faults(store, listed, quick)
    for chunk, words in found.items():
        progress.warn(f"{store / chunk} {words}. Its photos are encoded again.")
        atomic.remove(store / chunk)
    if found or not name:
        name = uuid.uuid4().hex
        _write(store, name, {chunk: listed[chunk] for chunk in listed if chunk not in found})
    return name


def update(store: Path) -> None:
    """List the chunks that were added since `verify`, and forget those that were pruned."""
    name, listed = _read(store)
    now = {
        path.name: listed.get(path.name) or checksums.of_file(path)
        for path in features.readable_chunks(store)
    }
    if now != listed:
        _write(store, name or uuid.uuid4().hex, now)


def _read(store: Path) -> tuple[str | None, checksums.Manifest]:
    try:
        stored = checksums.read_json(store / _FILE)
        return stored["id"], stored["chunks"]
    except FileNotFoundError:  # a new store, or one of release 0.1
        return None, {}
    except (OSError, ValueError, KeyError) as error:
        progress.warn(f"{store / _FILE} is damaged ({error}), and is made again.")
        return None, {}


def _write(store: Path, name: str, chunks: checksums.Manifest) -> None:
    checksums.write_json(store / _FILE, {"id": name, "chunks": chunks})
