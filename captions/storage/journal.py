"""This module keeps an append-only text file and a backup, and repairs each from the other."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from captions import progress
from captions.errors import InputError, writing_to
from captions.storage import atomic

UNREADABLE = "unreadable-lines.txt"
_HAS_BACKUP = ".has-backup"  # lies beside the file, to reveal that a backup has been deleted
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Journal:
    """An append-only file with a backup. Edited lines stay edited, and lost lines are restored.

    `identify` returns a key that a line keeps when it is edited, or None if the line is unreadable.
    """

    def __init__(
        self, file: Path, backup: Path, identify: Callable[[str], Hashable | None]
    ) -> None:
        self.file, self.backup, self._identify = file, backup, identify

    @contextmanager
    def locked(self) -> Iterator[None]:
        with writing_to(self.file.parent):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.file.with_name("lock")):
                yield

    def has_backup(self) -> bool:
        """Whether the journal's backup was ever made. Until then, reading writes nothing."""
        return self.backup.parent.exists() or self.file.with_name(_HAS_BACKUP).exists()

    def stamp(self) -> list[tuple[int, ...] | None]:
        return [_stamp(self.file), _stamp(self.backup)]

    def read(self, has_lock: bool = False) -> list[str]:
        """Return the merged lines of the journal and its backup, and repair both if possible."""
        data, spare = _read(self.file), _read(self.backup)
        if data == spare or not (has_lock or self.has_backup()):
            return list(_decode(data))
        if not has_lock:  # a writer may have updated only one of the two files so far
            with suppress(OSError), self.locked():
                return self.read(has_lock=True)
        lines, saved = self._identified(data), self._identified(spare)
        texts, merged = [text for _, text in lines], _merged(lines, saved)
        lost = len(merged) - sum(key is not None for key, _ in lines)
        unsaved = len(merged) - sum(key is not None for key, _ in saved)
        if lost:
            progress.warn(
                f"{self.file} has lost {lost:,} of its {len(merged):,} lines. They are restored "
                f"from {self.backup}."
            )
            texts, data = merged, "".join(f"{text}\n" for text in merged).encode()
        if has_lock:
            with suppress(OSError):  # on a full disk, the next reader tries again
                had_backup = self.has_backup()
                self._set_aside({text for key, text in lines + saved if key is None} - {*texts})
                for path in (self.file, self.backup) if lost else (self.backup,):
                    atomic.write_bytes(path, data)
                self.create()
                if unsaved > 0 and had_backup:
                    progress.warn(
                        f"Restored {unsaved:,} missing lines to the backup {self.backup}."
                    )
        return texts

    def create(self) -> None:
        """Create the journal and its backup, or raise OSError. The caller must hold the lock."""
        for path in (self.file, self.backup, self.file.with_name(_HAS_BACKUP)):
            if not path.exists():
                with atomic.staged(path) as stage:  # which puts its name on disk too
                    stage.touch()
            with writing_to(path.parent):
                path.open("ab").close()

    def append(self, text: str) -> None:
        """Append a line to the journal and its backup, and sync. The caller must hold the lock."""
        self.create()
        for path in (self.file, self.backup):
            with writing_to(path.parent), path.open("a+b") as file:
                size = file.tell()
                file.seek(0)
                encoding = _UTF_16.get(file.read(2), "utf-8")  # as an editor may have left it
                newline = "\n".encode(encoding)
                file.seek(max(size - len(newline), 0))
                if size and file.read() != newline:  # first end any half-written line
                    file.write(b"\0" * (size % len(newline)) + newline)
                file.write(text.encode(encoding) + newline)
            atomic.sync(path)

    def _identified(self, data: bytes) -> list[tuple[Hashable | None, str]]:
        return [(self._identify(text) if text.strip() else None, text) for text in _decode(data)]

    def _set_aside(self, texts: set[str]) -> None:
        """Save unreadable lines in a separate file, since they may be a person's mistyped edits."""
        if kept := sorted(filter(str.strip, texts)):
            with self.file.with_name(UNREADABLE).open("a", encoding="utf-8") as file:
                file.writelines(f"{text}\n" for text in kept)
            progress.warn(f"Lines of {self.file} that cannot be read were moved to {file.name}.")


def _merged(
    lines: list[tuple[Hashable | None, str]], saved: list[tuple[Hashable | None, str]]
) -> list[str]:
    """Merge a file's readable `lines` with those that only its backup (`saved`) has, in order."""
    present = {key for key, _ in lines}
    following: dict[Hashable | None, list[str]] = defaultdict(list)
    previous = None
    for key, text in (line for line in saved if line[0] is not None):
        if key in present:
            previous = key
        else:
            following[previous].append(text)
    merged = following.pop(None, [])
    for key, text in lines:
        if key is not None:
            merged += [text, *following.pop(key, [])]
    return merged


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except OSError:  # reading it gives the reason
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _decode(data: bytes) -> Iterator[str]:
    """Decode each line separately, since UTF-8 lines may follow lines saved as Windows-1252."""
    if data[:2] in _UTF_16:
        data = data.decode("utf-16", errors="replace").encode()
    for line in data.removeprefix(codecs.BOM_UTF8).splitlines():
        try:
            yield line.decode()
        except UnicodeDecodeError:
            yield line.decode("cp1252", errors="replace")
