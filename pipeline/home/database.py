"""These functions back up and restore a home's SQLite database. Call them with the home locked."""

import gzip
import sqlite3
import zlib
from contextlib import closing, suppress

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.storage import atomic
from pipeline.home.folder import Home
from pipeline.home.metadata import RESTORE_HINT, Metadata

_CHANGE_COUNTER = slice(24, 28)  # bytes of SQLite's header that every transaction increments


def back_up(home: Home) -> None:
    """Back up the database. If it is damaged or the disk is full, keep the earlier backup."""
    if not home.mysql and not _fault(home, None):
        with suppress(OSError), atomic.staged(home.sqlite_backup) as stage:
            stage.write_bytes(gzip.compress(home.sqlite.read_bytes(), compresslevel=1))


def require_intact(home: Home) -> None:
    """Raise if the database is damaged, since files in use could then be pruned as unused."""
    if fault := _fault(home, _read_backup(home)):
        raise InputError(f"{home.sqlite} {fault}, so nothing was deleted. {RESTORE_HINT}")


def repair(home: Home) -> None:
    """Replace a damaged database with its backup or, if there is none, with an empty database."""
    backup = _read_backup(home)
    if not (fault := _fault(home, backup)):
        return
    atomic.remove(home.sqlite.with_name(f"{home.sqlite.name}-journal"))
    if home.sqlite.exists():
        home.sqlite.replace(home.sqlite.with_name(f"{home.sqlite.name}.damaged"))
    if backup:
        atomic.write_bytes(home.sqlite, backup)
        progress.warn(f"{home.sqlite} {fault}. It was restored from the last run's backup.")
    else:
        Metadata(home).create()
        progress.warn(
            f"{home.sqlite} {fault}, and has no backup, so the history of runs starts again. "
            "The served models, features, checkpoints and reports are kept."
        )


def _read_backup(home: Home) -> bytes | None:
    try:
        return gzip.decompress(home.sqlite_backup.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, EOFError, zlib.error) as error:
        progress.warn(f"{home.sqlite_backup} is damaged ({error}). The next backup replaces it.")
        return None


def _fault(home: Home, backup: bytes | None) -> str | None:
    if home.mysql:
        return None
    if not home.sqlite.exists():  # as in a home where nothing has run yet
        return "is missing" if home.artifacts.exists() or home.sqlite_backup.exists() else None
    try:
        # Connecting also rolls back any transaction that a killed run left open.
        with closing(sqlite3.connect(home.sqlite)) as connection:
            (integrity,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        # That check misses changed values, so compare with the backup if no write came after it.
        now = home.sqlite.read_bytes()
        if backup and now[_CHANGE_COUNTER] == backup[_CHANGE_COUNTER] and now != backup:
            return "differs from its backup, although no run has written to it"
        if integrity != "ok":
            return "is damaged"
        Metadata(home).runs()
    except (sqlite3.OperationalError, ShowtellError) as error:
        # A lock, a full disk or an I/O error does not mean that the file is damaged.
        if any(sign in str(error) for sign in ("is locked", "disk is full", "disk I/O error")):
            return None
        return "is damaged"
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return "is damaged"
    return None
