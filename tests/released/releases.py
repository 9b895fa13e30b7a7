"""Earlier releases: the homes that they made, and their source in git history."""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from filelock import FileLock
from PIL import ExifTags, Image

from captions.synthetic import draw_scene
from tests.needs import ROOT, unavailable


class Release(NamedTuple):
    commit: str
    photos: int  # in its home's data. With 440, eval has enough for a promise.


RELEASES = {
    "0.1": Release("6468ffc", 440),
    "0.2": Release("c9ed134", 440),
    "0.3": Release("e74c4bf", 300),
}


def archive(release):
    return Path(__file__).with_name("homes") / f"{release}.tar.xz"


@contextmanager
def place(release):
    """The empty folder in which a release's home is both made and tested.

    A home records absolute paths. Anywhere else it would be a moved home, whose cache is not used,
    and a user upgrades a home where it is.
    """
    folder = Path(f"/tmp/showtell-fixture-{release}")
    with FileLock(f"{folder}.lock"):
        shutil.rmtree(folder, ignore_errors=True)  # left by a test that was killed
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder)


@contextmanager
def unpacked(release):
    """Works beside a release's `home/` and `photos/`, and gives what that release said of them."""
    with place(release) as folder, pytest.MonkeyPatch.context() as patch:
        shutil.unpack_archive(archive(release), folder)
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))  # a run adds the folder, for a team's decoder
        yield SimpleNamespace(**json.loads(Path("released.json").read_text()))


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)


def source_of(release, folder):
    commit = RELEASES[release].commit
    if (
        not (ROOT / ".git").exists()
        or b"true" in git("rev-parse", "--is-shallow-repository").stdout
    ):
        pytest.skip("this copy of the source has no git history")
    packed = git("archive", commit)
    if packed.returncode:
        unavailable(f"commit {commit} is not in this repository")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as files:
        files.extractall(folder)
    return folder


def programs(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def write_photos(folder, indices):
    """No split is given, so each photo's identity decides it. Half of them must be converted."""
    folder.mkdir(exist_ok=True)
    for index in indices:
        scene, path = draw_scene(index), folder / f"{index:03}.jpg"
        image = Image.open(io.BytesIO(scene.jpeg))
        if index % 4 == 0:
            image.save(path.with_suffix(".webp"), lossless=index % 8 == 0)
        elif index % 4 == 1:
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = 6
            image.rotate(90).save(path, exif=exif)
        else:
            path.write_bytes(scene.jpeg)
        path.with_suffix(".txt").write_text("\n".join(scene.captions))


def holds(now, then):
    """Keys may be added. A score's `signature` names the release's tokens, which have changed."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], then[key]) for key in then.keys() - {"signature"})
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then)
