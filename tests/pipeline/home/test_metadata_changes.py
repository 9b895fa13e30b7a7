"""A photo keeps its verdicts, split and features when only its metadata changes."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from captions.evidence.verdicts import Line, Verdicts
from captions.photos.identity import content_hash
from captions.photos.normalise import picture_digest
from captions.photos.pictures import Pictures
from captions.synthetic import draw_scene
from pipeline.home.folder import DEFAULT, Home
from tests import needs
from tests.captions.samples import write
from tests.runs import run, showtell
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.review.reviewer import read_sheet, write_sheet

PHOTO = draw_scene(9000).jpeg


def exiftool(*arguments):
    subprocess.run([needs.exiftool(), "-q", "-overwrite_original", *arguments], check=True)


def add_keyword(*paths):
    exiftool("-XMP:Subject+=harbour", "-Artist=Ann", *paths)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif", "heic"])
def test_the_digest_ignores_metadata_but_not_the_picture(ending):
    path, image = Path(f"a.{ending}"), Image.open(io.BytesIO(PHOTO))
    image.save(path)
    before = path.read_bytes()
    add_keyword(path)
    assert path.read_bytes() != before
    assert picture_digest(path.read_bytes()) == picture_digest(before)
    if ending != "heic":  # which keeps its rotation outside EXIF
        exiftool("-Orientation#=6", path)
        assert picture_digest(path.read_bytes()) != picture_digest(before)
    image.paste("white", (0, 0, 4, 4))
    image.save(path)
    assert picture_digest(path.read_bytes()) != picture_digest(before)


def test_an_older_home_knows_its_reviewed_photos_and_keeps_two_of_one_picture_apart():
    Home(DEFAULT).create()
    home, path, copies = Home(DEFAULT), write(Path(), {"a.jpg": PHOTO}) / "a.jpg", []
    for _ in range(3):
        copies.append(path.read_bytes())
        add_keyword(path)
    for photo in copies[:2]:
        line = Line(file_hash=content_hash(photo), name="a.jpg", verdict="edit", caption="mine")
        Verdicts(home.reviews).add(line, photo)
    for _ in range(2):  # from the reviewed copies, and then from the record
        first, second, changed = map(Pictures(home.path).identify, copies)
        assert [first, second] == list(map(content_hash, copies[:2]))
        assert changed in (first, second)


def test_verdicts_survive_embedding_and_a_new_keyword(pushed_home):
    shutil.copytree(pushed_home, DEFAULT)
    write(Path("photos"), {"a.jpg": PHOTO, "b.jpg": draw_scene(9001).jpeg})
    assert showtell("review", "photos", "--export", "q.csv").status == 0
    add_keyword("photos/a.jpg")  # while the sheet is with the reviewer
    first, second = sorted(read_sheet("q.csv"), key=lambda row: row["file"])
    rows = [first | {"caption": "my own words"}, second | {"verdict": "wrong"}]
    assert showtell("review", "--import", write_sheet("q.csv", rows)).status == 0
    for _ in range(2):
        found = showtell("caption", "photos", "--format", "xmp", "--embed", "--json").json
        assert (found[0]["caption"], found[1]["reason"]) == ("my own words", "marked wrong")
        assert b"my own words" in Path("photos/a.jpg").read_bytes()
        add_keyword("photos")
    assert showtell("backfill", "photos", "out").status == 0
    assert [row["source"] for row in rows_in(Path("out"))] == ["person", "model"]
    showtell("review", "photos", "--export", "again.csv")
    assert [row["file"] for row in read_sheet("again.csv")] == ["photos/b.jpg"]


def test_a_run_after_new_keywords_encodes_and_trains_nothing(pushed_home, scenes, first_run):
    shutil.copytree(pushed_home, DEFAULT)
    add_keyword(shutil.copytree(scenes, "data"))
    result = run("data", DEFAULT)
    assert result["data"]["content"] == first_run["data"]["content"]
    assert (result["outcome"], result["data"]["newly_encoded"]) == ("unchanged", 0)
