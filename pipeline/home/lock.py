"""These locks allow only one writer at a time in a home.

A command holds a file lock, which the system frees when its process dies. A Kubeflow run is many
processes with gaps between them, so it holds a lease instead: a file that names the run, and that
expires unless it is touched regularly. A lock blocks a lease, and a lease blocks a lock.
"""

import _thread
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone

import filelock

from captions import periodic, progress
from captions.errors import InputError
from captions.storage import atomic
from components.artifacts import layout
from pipeline.home.folder import Home

# Parallel tasks of one Kubeflow run each take the lock briefly, so they wait this long for it.
SECONDS_TO_WAIT = 5.0
REFRESHES_PER_TERM = 20
_BRIEF_WAIT_SECONDS = 0.2  # longer than `is_running` holds the lock


@contextmanager
def locked(home: Home, holder: str) -> Iterator[None]:
    """Lock the home for the block, or raise InputError if another command or run is using it."""
    note = home.path / "lock-holder"
    with _file_lock(home, _BRIEF_WAIT_SECONDS):
        _refuse_if_leased(home)
        try:
            with suppress(OSError):  # `prune` must still work on a full disk
                note.write_text(
                    f"{holder} (process {os.getpid()} on {socket.gethostname()})", "utf-8"
                )
            yield
        finally:
            atomic.remove(note)


@contextmanager
def leased(home: Home, run_id: str, seconds: float) -> Iterator[None]:
    """Lock the home for a Kubeflow run, until `seconds` after this process last renews it."""
    with _file_lock(home, SECONDS_TO_WAIT):
        if not _refresh(home, run_id):
            _refuse_if_leased(home)
            atomic.write_json(home.path / "lease", {"run_id": run_id, "seconds": seconds})
    lost = False

    def keep_fresh() -> None:
        nonlocal lost
        with suppress(OSError):  # a stalled volume may have recovered by the next renewal
            if not lost and not _refresh(home, run_id):
                lost = True
                progress.warn(
                    f"Run {run_id} lost its lease (its lock) on {home.path}, so it is stopping."
                )
                # Send SIGTERM, because a process started in the background ignores SIGINT.
                _thread.interrupt_main(signal.SIGTERM)

    with periodic.every(seconds / REFRESHES_PER_TERM, keep_fresh):
        yield


def release(home: Home, run_id: str) -> None:
    """Unlock the home, if it is the Kubeflow run `run_id` that has locked it."""
    if _lease(home)[0] == run_id:
        with _file_lock(home, SECONDS_TO_WAIT):
            if _lease(home)[0] == run_id:
                atomic.remove(home.path / "lease")


def is_running(home: Home, run_id: str) -> bool:
    """Return whether a run is still in progress, judging by whether it has the home locked.

    A killed Kubeflow run counts as running until its lock expires.
    """
    holder, end = _lease(home)
    if holder == run_id:
        return end > time.time()
    try:
        if (home.path / "lock-holder").read_text(encoding="utf-8").startswith(f"run {run_id} "):
            with filelock.FileLock(home.path / "lock", timeout=0):
                pass
    except filelock.Timeout:
        return True
    except (OSError, ValueError):
        pass
    return False


@contextmanager
def _file_lock(home: Home, wait: float) -> Iterator[None]:
    if not os.access(home.path, os.W_OK):
        raise InputError(
            f"The home {home.path} is read-only for user {os.getuid()}. Make it writable, or give "
            "--home a copy of it. `caption`, `serve`, `status` and `history` only read it."
        )
    lock, note = filelock.FileLock(home.path / "lock"), home.path / "lock-holder"
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        first = "another command"
        with suppress(OSError, ValueError):
            first = note.read_text(encoding="utf-8") or first
        raise InputError(f"{home.path} is in use by {first}. Try again when it ends.") from None
    try:
        yield
    finally:
        lock.release()


def _lease(home: Home) -> tuple[str | None, float]:
    """Return the id of the Kubeflow run that has reserved the home, and when that expires."""
    path = home.path / "lease"
    try:
        lease = layout.read(path)
        return lease["run_id"], path.stat().st_mtime + lease["seconds"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None, 0


def _refresh(home: Home, run_id: str) -> bool:
    is_ours = _lease(home)[0] == run_id
    if is_ours:
        os.utime(home.path / "lease")  # unlike a write, this works on a full disk
    return is_ours


def _refuse_if_leased(home: Home) -> None:
    run_id, end = _lease(home)
    if end > time.time():
        raise InputError(
            f"{home.path} is in use by the Kubeflow run {run_id}. If that run is dead, its lease "
            f"ends at {datetime.fromtimestamp(end, timezone.utc):%H:%M} UTC, or when you delete "
            f"{home.path / 'lease'}."
        )
