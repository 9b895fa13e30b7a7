"""The backup of a home's SQLite metadata, and the way back from damage. The caller has the lock."""

import gzip
import sqlite3
import zlib
from contextlib import closing, suppress

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.storage import atomic
from pipeline.home.folder import Home
from pipeline.home.metadata import WAY_BACK, Metadata

_CHANGE_COUNTER = slice(24, 28)  # of SQLite's header: every transaction raises it


def back_up(home: Home) -> None:
    """A database that is damaged, or a full disk, leaves the earlier backup."""
    if not home.mysql and not _fault(home, None):
        with suppress(OSError), atomic.staged(home.sqlite_backup) as stage:
            stage.write_bytes(gzip.compress(home.sqlite.read_bytes(), compresslevel=1))


def require_intact(home: Home) -> None:
    """Before deleting what the database does not list."""
    if fault := _fault(home, _read_backup(home)):
        raise InputError(f"{home.sqlite} {fault}, so nothing was deleted. {WAY_BACK}")


def repair(home: Home) -> None:
    """Put the backup in the place of a damaged database or, without one, start it again."""
    backup = _read_backup(home)
    if not (fault := _fault(home, backup)):
        return
    atomic.remove(home.sqlite.with_name(f"{home.sqlite.name}-journal"))
    if home.sqlite.exists():
        home.sqlite.replace(home.sqlite.with_name(f"{home.sqlite.name}.damaged"))
    if backup:
        atomic.write_bytes(home.sqlite, backup)
        progress.warn(f"{home.sqlite} {fault}. It is restored as the last run left it.")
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
        progress.warn(f"{home.sqlite_backup} is damaged ({error}), and is made again.")
        return None


def _fault(home: Home, backup: bytes | None) -> str | None:
    if home.mysql:
        return None
    if not home.sqlite.exists():  # as in a home where nothing has run yet
        return "is missing" if home.artifacts.exists() or home.sqlite_backup.exists() else None
    try:
        # This also undoes the transaction that a killed run left open.
        with closing(sqlite3.connect(home.sqlite)) as connection:
            (integrity,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        # SQLite checks its structure and not its values. The backup tells, if no run came after it.
        now = home.sqlite.read_bytes()
        if backup and now[_CHANGE_COUNTER] == backup[_CHANGE_COUNTER] and now != backup:
            return "has changed"
        if integrity != "ok":
            return "is damaged"
        Metadata(home).runs()
    except (sqlite3.OperationalError, ShowtellError) as error:
        # Neither says anything against the file.
        if any(sign in str(error) for sign in ("is locked", "disk is full", "disk I/O error")):
            return None
        return "is damaged"
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return "is damaged"
    return None
