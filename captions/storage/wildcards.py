"""TensorFlow and Beam read `[`, `*` and `?` in a path as a pattern, and share no way to escape."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def avoided(folder: str | Path) -> Iterator[Path]:
    """The folder or, if its path has a wildcard as `x [1]` does, a link to it."""
    if glob.escape(str(folder)) == str(folder):
        yield Path(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(Path(folder).absolute())
        yield link
