"""This module writes atomically, so that a kill or a full disk never leaves a half-written file."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from captions.errors import writing_to

STAGING_PREFIX = ".staging-"
STAGE = rf"{re.escape(STAGING_PREFIX)}[0-9a-f]{{12}}[^/]*"  # matches a staging file's name

_postponed: ContextVar[set[Path] | None] = ContextVar("postponed", default=None)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename it to `target` when the block succeeds.

    A file replaces an existing one and keeps its permissions. A folder needs `target` to be absent.
    """
    # The name keeps its suffix, because NumPy and Keras choose the format by it.
    stage = target.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}{target.suffix[:32]}")
    replaced = target.stat() if target.is_file() else None
    with writing_to(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if replaced:
                stage.touch(0o600)  # the file that it replaces may be private
            yield stage
            if replaced:
                with suppress(PermissionError):
                    os.chown(stage, replaced.st_uid, replaced.st_gid)
                stage.chmod(replaced.st_mode)
            for path in [*stage.rglob("*"), stage] if stage.is_dir() else [stage]:
                _sync(path)
            os.replace(stage, target)
            sync(target.parent)
        finally:
            remove(stage)


def write_bytes(target: Path, data: bytes) -> None:
    with staged(target) as stage:
        stage.write_bytes(data)


def write_if_changed(target: Path, data: bytes) -> None:
    if not target.exists() or target.read_bytes() != data:
        write_bytes(target, data)


def write_json(target: Path, value: Any) -> None:
    write_bytes(target, json.dumps(value, indent=1).encode())


def link(source: str | Path, target: str | Path) -> None:
    """Hard-link a file that never changes, or copy it if the file system cannot link it."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with writing_to(Path(target).parent):
            shutil.copy2(source, target)


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a file, or hard-link it if it already has other hard links."""
    with writing_to(Path(target).parent):
        (link if os.stat(source).st_nlink > 1 else shutil.copy2)(source, target)


def copy_folder(source: Path, target: Path) -> None:
    with writing_to(target.parent):
        shutil.copytree(source, target, copy_function=copy_file)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Renamed first, so that a kill leaves no half-deleted folder under a name that is read.
        doomed = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex[:12]}")
        path.rename(doomed)
        shutil.rmtree(doomed)
    else:
        path.unlink(missing_ok=True)


def leftovers(folder: Path) -> list[Path]:
    return [path for path in folder.glob(f"{STAGING_PREFIX}*") if re.fullmatch(STAGE, path.name)]


def tidy(folder: Path) -> None:
    """Delete a folder's leftover staging files. Call this only while no writer is running."""
    for path in leftovers(folder):
        remove(path)


def sync(path: Path) -> None:
    """Flush a file or a folder to disk. Inside `syncing_once`, wait until that block ends."""
    if (postponed := _postponed.get()) is None:
        _sync(path)
    else:
        postponed.add(path)


@contextmanager
def syncing_once() -> Iterator[None]:
    """Postpone every `sync` to the end of the block, so that many small writes are fast.

    A power failure may undo the block's writes, but still never leaves a staged file half written.
    """
    postponed: set[Path] = set()
    token = _postponed.set(postponed)
    try:
        yield
    finally:
        _postponed.reset(token)
        # Folders first, since a file's new lines may name what is in them.
        for path in sorted(filter(Path.exists, postponed), key=Path.is_file):
            _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with writing_to(path if path.is_dir() else path.parent):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
