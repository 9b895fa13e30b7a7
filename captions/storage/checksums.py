"""Noticing that a stored file is no longer what was written."""

import hashlib
import json
import random
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from captions import progress
from captions.storage import atomic

# By path within a folder: {"size": bytes, "sha256": digest}
Manifest = Mapping[str, Mapping[str, Any]]

# What a quick check reads of one folder. Each takes another sample, and knows every file's size.
SAMPLE_BYTES = 2**30
_REMEMBERED_BYTES = 2**24  # a smaller file is quick to read again
_CHECKSUM = "checksum"


def sha256_of(path: Path) -> str:
    """A large file is read once per process, however many hard links it has."""
    status = path.stat()
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    known = _remembered(version) if status.st_size >= _REMEMBERED_BYTES else []
    if not known:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        known.append(digest.hexdigest())
    return known[0]


@cache
def _remembered(version: tuple[int, ...]) -> list[str]:
    return []


def of_file(path: Path) -> Mapping[str, Any]:
    return {"size": path.stat().st_size, "sha256": sha256_of(path)}


def of_folder(folder: Path, without: Iterable[str] = ()) -> Manifest:
    files = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    left_out = set(without)
    return {name: of_file(path) for name, path in files.items() if name not in left_out}


def fault(path: Path, entry: Mapping[str, Any], read: bool = True) -> str | None:
    """How a file differs from its entry in a manifest, as words that follow its name."""
    try:
        if (size := path.stat().st_size) != entry["size"]:
            return f"has {size:,} bytes, and not {entry['size']:,}"
        return "has changed" if read and sha256_of(path) != entry["sha256"] else None
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def faults(folder: Path, manifest: Manifest, quick: bool = False) -> dict[str, str]:
    """The `fault` of each file that has one. Files that were added do not count."""
    read = sample({name: entry["size"] for name, entry in manifest.items()}) if quick else manifest
    found = {name: fault(folder / name, entry, name in read) for name, entry in manifest.items()}
    return {name: words for name, words in found.items() if words}


def describe(found: Mapping[str, str]) -> str:
    name, words = next(iter(found.items()))
    others = f", and {len(found) - 1:,} more of its files are damaged" if len(found) > 1 else ""
    return f"{name} {words}{others}"


def sample(sizes: Mapping[str, int]) -> set[str]:
    """All of these files, or as many, chosen at random, as make SAMPLE_BYTES."""
    chosen, total = set(), 0
    for name in random.SystemRandom().sample(list(sizes), len(sizes)):
        if total < SAMPLE_BYTES:
            chosen.add(name)
            total += sizes[name]
    return chosen


def parse(text: str | bytes) -> Manifest:
    """Raises ValueError for what is not a manifest."""
    manifest = json.loads(text)
    if not isinstance(manifest, dict) or not all(
        isinstance(entry, dict) and isinstance(entry.get("size"), int) and "sha256" in entry
        for entry in manifest.values()
    ):
        raise ValueError("it does not list sizes and checksums")
    return manifest


def write_json(target: Path, value: Mapping[str, Any]) -> None:
    """A JSON object that holds its own checksum."""
    atomic.write_json(target, {**value, _CHECKSUM: _of_json(value)})


def read_json(path: Path) -> dict[str, Any]:
    """Raises OSError or ValueError. Release 0.1 wrote no checksum, so none is demanded."""
    value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise ValueError("it does not hold a JSON object")
    if value.pop(_CHECKSUM, None) not in (None, _of_json(value)):
        raise ValueError("its checksum is wrong")
    return value


def write_pair(target: Path, value: Mapping[str, Any]) -> None:
    """`write_json`, twice: for the few records that nothing could rebuild."""
    write_json(target, value)
    write_json(_second(target), value)


def read_pair(path: Path) -> dict[str, Any]:
    """Either copy. If neither can be read, raises what the first does."""
    try:
        return read_json(path)
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            return read_json(_second(path))
        raise


def mend_pair(path: Path) -> None:
    """Write a copy that is damaged, missing or out of date again, from the other."""
    try:
        value = read_pair(path)
    except (OSError, ValueError):
        return
    for copy, other in ((path, _second(path)), (_second(path), path)):
        try:
            if read_json(copy) == value:
                continue
        except (OSError, ValueError):
            if copy == path or copy.exists():
                progress.warn(f"{copy} was damaged or missing. It is restored from {other.name}.")
        write_json(copy, value)


def _second(path: Path) -> Path:
    return path.with_name(f"{path.name}.copy")


def _of_json(value: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
