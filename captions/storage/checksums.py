"""This module detects damaged files by their checksums, and restores them from intact copies."""

import hashlib
import json
import random
import shutil
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from captions import progress
from captions.storage import atomic

# A manifest maps each path within a folder to {"size": bytes, "sha256": digest}.
Manifest = Mapping[str, Mapping[str, Any]]

# A quick check compares every file's size, but hashes only a random sample of this many bytes.
_SAMPLE_BYTES = 2**30
_REMEMBERED_BYTES = 2**24  # a smaller file is quick to read again
_remembered: dict[tuple[int, ...], str] = {}


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256. A large file is read once per process, even through hard links."""
    status = path.stat()
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if status.st_size < _REMEMBERED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    if version not in _remembered:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        _remembered[version] = digest.hexdigest()
    return _remembered[version]


def of_file(path: Path) -> Mapping[str, Any]:
    return {"size": path.stat().st_size, "sha256": sha256_of(path)}


def of_folder(folder: Path, without: Container[str] = ()) -> Manifest:
    files = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    return {name: of_file(path) for name, path in files.items() if name not in without}


def parse(text: str | bytes) -> Manifest:
    manifest = json.loads(text)
    if not isinstance(manifest, dict) or not all(
        isinstance(entry, dict) and isinstance(entry.get("size"), int) and "sha256" in entry
        for entry in manifest.values()
    ):
        raise ValueError("it does not list sizes and checksums")
    return manifest


def faults(folder: Path, manifest: Manifest, quick: bool = False) -> dict[str, str]:
    """Map each file that differs from the manifest to its fault, such as "is missing"."""
    read = _sample(manifest) if quick else manifest
    found = {name: _fault(folder / name, entry, name in read) for name, entry in manifest.items()}
    return {name: words for name, words in found.items() if words}


def damage(folder: Path, manifest: Manifest, quick: bool = False) -> str | None:
    """Return a sentence about the files that differ from the manifest, or None if none do."""
    found = [f"{name} {words}" for name, words in faults(folder, manifest, quick).items()]
    if len(found) > 1:
        return f"{found[0]}, and {len(found) - 1:,} more files are damaged"
    return found[0] if found else None


def restore(
    folder: Path,
    manifest: Manifest,
    sources: Callable[[str], Iterable[Path]],
    copy: Callable[[Path, Path], object] = shutil.copyfile,
) -> bool:
    """Replace each damaged file with the first intact one in `sources(name)`, and warn of it.

    A folder that does not exist yet is filled silently. Return whether any file was damaged.
    """
    existed, found = folder.exists(), faults(folder, manifest)
    for parent in {(folder / name).parent for name in manifest}:
        atomic.tidy(parent)
    for name, words in found.items():
        if source := next((p for p in sources(name) if not _fault(p, manifest[name])), None):
            with atomic.staged(folder / name) as stage:
                copy(source, stage)
            if existed:
                progress.warn(f"{folder / name} {words}. It is restored from {source}.")
        else:
            progress.warn(
                f"{folder / name} {words}, and the home has no intact copy of it. Restore it from "
                "your own backup."
            )
    return bool(found)


def _fault(path: Path, entry: Mapping[str, Any], read: bool = True) -> str | None:
    try:
        if (size := path.stat().st_size) != entry["size"]:
            return f"has {size:,} bytes instead of {entry['size']:,}"
        return "has changed" if read and sha256_of(path) != entry["sha256"] else None
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _sample(manifest: Manifest) -> set[str]:
    chosen, total = set(), 0
    for name in random.SystemRandom().sample(list(manifest), len(manifest)):
        if total < _SAMPLE_BYTES:
            chosen.add(name)
            total += manifest[name]["size"]
    return chosen
