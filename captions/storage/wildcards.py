"""This module hides `[`, `*` and `?` in paths from TensorFlow and Beam, which expand them."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def avoided(folder: str | Path) -> Iterator[Path]:
    """Yield the folder, or a temporary link to it if its path has a wildcard, as `x [1]` does."""
    if glob.escape(str(folder)) == str(folder):
        yield Path(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(Path(folder).absolute())
        yield link
