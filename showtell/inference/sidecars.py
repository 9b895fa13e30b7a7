"""`caption --format sidecar`: a .txt beside each photo."""

import errno
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from captions import atomic
from captions.errors import InputError
from trainer.request import Row


class Sidecars:
    def __init__(self, photos: Sequence[str], overwrite: bool) -> None:
        """Refuses before the work whatever could not be written."""
        self._overwrite = overwrite
        self.written = 0
        self.wanted = [photo for photo in photos if self._may_write(photo)]
        sharing = defaultdict(set)
        for photo in self.wanted:
            sharing[_path(os.path.abspath(photo))].add(os.path.abspath(photo))
        for path, its_photos in sharing.items():
            if len(its_photos) > 1 or str(path) in its_photos:
                raise InputError(
                    f"{path} cannot be the caption of {' and '.join(sorted(its_photos))}. "
                    "Give each photo a name of its own, apart from its ending."
                )
            if not os.access(path.parent, os.W_OK) or os.path.isdir(path):
                raise InputError(f"Cannot write {path}. Use --output FILE instead.")

    def write(self, row: Row) -> None:
        """A line for each caption. A file that cannot be written is that photo's `error`."""
        if "caption" in row and self._may_write(row["file"]):  # one may have come meanwhile
            lines = (f"{each['caption']}\n" for each in row.get("captions", [row]))
            try:
                with atomic.staged(_path(row["file"])) as stage:
                    stage.write_text("".join(lines), encoding="utf-8")
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):  # as every later one would be
                    raise
                row["error"] = f"its .txt cannot be written: {error.strerror}"
            else:
                self.written += 1

    def _may_write(self, photo: str) -> bool:
        return self._overwrite or not os.path.lexists(_path(photo))


def _path(photo: str) -> Path:
    return Path(photo).with_suffix(".txt")
