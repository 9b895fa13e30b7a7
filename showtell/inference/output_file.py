"""Write the file of `caption --output`, keeping progress in a `.partial` file until the end."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from captions.errors import InputError, explaining, writing_to
from captions.records import PHOTO_SUFFIXES
from captions.storage import atomic
from trainer.captioners.store import is_store

_OUR_START = re.compile(rb'[\[{\s]*("image_id"|$)')  # how showtell's own output files begin


class OutputFile:
    def __init__(self, output: Path, inputs: Sequence[str | Path]) -> None:
        self._path = output.resolve()
        with explaining(f"Cannot write {output}"), writing_to(self._path.parent):
            if self._path.exists():
                _require_replaceable(output, inputs)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Use the first of these names that is not taken by a file of the user's.
            names = (f"{self._path}.partial{number or ''}" for number in itertools.count())
            self.partial = next(
                path for path in map(Path, names) if is_store(path) or not os.path.lexists(path)
            )
            existed = self.partial.exists()
            self.partial.open("a").close()
            if not existed:
                self.partial.unlink()

    def finish(self, data: bytes) -> None:
        atomic.write_bytes(self._path, data)
        self.partial.unlink(missing_ok=True)


def _require_replaceable(output: Path, inputs: Sequence[str | Path]) -> None:
    if not output.is_file():
        raise InputError(f"{output} is not a plain file. Leave out --output to print.")
    read, path = [Path(each) for each in inputs if os.path.exists(each)], output.resolve()
    if path.suffix.lower() in PHOTO_SUFFIXES or any(map(output.samefile, read)):
        raise InputError(
            f"The output would replace {output}, which is a photo or another input. Give --output "
            "another name."
        )
    with output.open("rb") as file:
        is_ours = _OUR_START.match(file.read(100))
    if not is_ours and any(path.is_relative_to(each.resolve()) for each in read if each.is_dir()):
        raise InputError(
            f"The output would replace {output}, which is in an input folder and was not written "
            "by showtell. Give --output another name."
        )
