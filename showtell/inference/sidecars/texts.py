"""Implement `--format sidecar`: write a .txt file beside each photo, one caption per line."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from captions.readers.containers.texts import SUFFIXES, Mark, digests, marks_in, sidecar_names
from captions.records import PERSON
from captions.storage import atomic
from captions.storage.files import LocalFiles
from showtell.inference.people import JUDGED_WRONG
from showtell.inference.sidecars.writer import Writer, existing, outcome
from trainer.request import Row

_ANSWERS = ".showtell-answers"


class Texts(Writer):
    WROTE = "Wrote {:,} .txt files."

    def store_path(self) -> Path | None:
        photos = [item.photo for item in self.wanted if not item.problem]
        return _path(photos[0]).with_name(_ANSWERS) if photos else None

    def _paths(self, photo: str) -> list[Path]:
        return [_path(photo)] if self._mark(photo) or self._is_free(photo) else []

    def _update(self, row: Row, captions: list[Row]) -> str:
        path = _path(row["file"])
        mark, before = self._mark(row["file"]), _digests(path)
        if not (mark or self._is_free(row["file"])):
            return "theirs"
        if not captions:
            # Release 0.3 did not mark its files, so recognise them by their text.
            is_wrong = row.get("reason") == JUDGED_WRONG and before == digests([row["caption"]])
            if mark or is_wrong:
                path.unlink()
            return outcome(False, bool(mark) or is_wrong)
        lines = [" ".join(each["caption"].split()) for each in captions]
        new = Mark(path.name, digests(lines), captions[0]["source"])
        if new != mark:  # save the mark first, so a crash never leaves an unmarked text
            new.save(path.parent)
            self._marks[path.parent].setdefault(path.name, []).append(new)
        if new.digests != before:
            atomic.write_bytes(path, "".join(f"{line}\n" for line in lines).encode())
        return outcome(True, new.digests != before)

    def _is_free(self, photo: str) -> bool:
        names = sidecar_names(photo, *SUFFIXES)
        return self._overwrite or not (os.path.islink(_path(photo)) or any(map(existing, names)))

    def _mark(self, photo: str) -> Mark | None:
        """Return the record that showtell wrote the photo's .txt file, if it may be replaced."""
        if (path := _path(photo)).parent not in self._marks:
            self._marks[path.parent] = marks_in(str(path.parent), LocalFiles())
        marks = self._marks[path.parent].get(path.name, [])
        now = _digests(path) if marks else None
        mark = next((each for each in reversed(marks) if each.digests == now), None)
        is_protected = mark and mark.source == PERSON and not self._has_verdict(photo)
        return None if is_protected and not self._overwrite else mark

    @cached_property
    def _marks(self) -> dict[Path, dict[str, list[Mark]]]:
        return {}


def _path(photo: str) -> Path:
    return Path(os.path.abspath(photo)).with_suffix(".txt")


def _digests(path: Path) -> list[str] | None:
    with suppress(OSError, UnicodeError):
        return digests(path.read_text("utf-8-sig").split("\n"))
    return None
