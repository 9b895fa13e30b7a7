"""Earlier releases, from git history."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest
from PIL import ExifTags, Image

from captions.synthetic import draw_scene
from tests.needs import ROOT, unavailable


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)


def source_of(commit, folder):
    if (
        not (ROOT / ".git").exists()
        or b"true" in git("rev-parse", "--is-shallow-repository").stdout
    ):
        pytest.skip("this copy of the source has no git history")
    archive = git("archive", commit)
    if archive.returncode:
        unavailable(f"commit {commit} is not in this repository")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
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


def build(script, release, folder):
    """Runs a script with that release's code, and gives what it said in `released.json`."""
    done = subprocess.run(
        [sys.executable, script.__file__],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(release)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    said = SimpleNamespace(**json.loads((folder / "released.json").read_text()))
    assert said.code.startswith(str(release))
    return said


def holds(now, then):
    """Keys may be added. A score's `signature` names the release's tokens, which have changed."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], then[key]) for key in then.keys() - {"signature"})
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then)
