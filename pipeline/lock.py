"""One writer at a time in a home."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from captions import atomic
from captions.errors import InputError
from pipeline.home import Home


@contextmanager
def locked(home: Home, holder: str) -> Iterator[None]:
    """Hold the home, or refuse at once. The system frees the lock when its process dies."""
    lock, note = filelock.FileLock(home.path / "lock", blocking=False), home.path / "lock-holder"
    try:
        lock.acquire()
    except filelock.Timeout:
        first = (note.read_text(encoding="utf-8") if note.exists() else "") or "another command"
        raise InputError(f"{home.path} is in use by {first}.") from None
    try:
        with suppress(OSError):  # `prune` must still work on a full disk
            note.write_text(f"{holder} (process {os.getpid()} on {socket.gethostname()})", "utf-8")
        yield
    finally:
        atomic.remove(note)
        lock.release()
