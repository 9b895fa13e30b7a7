"""A model captions new photos, and a student in another home learns from what it wrote."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from captions.evidence import authorship
from captions.records import MODEL
from captions.synthetic import write_scenes
from components.artifacts.encoded import Encoded
from components.gate.held_out import HeldOut
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell.commands.run_summary import summary
from tests import sharing
from tests.captions.photos.test_copies import photo
from tests.runs import ran, run, run_arguments, showtell
from trainer.stored import card

NEW = 300


@pytest.fixture(scope="module")
def student(pushed_home):
    """A run on 80 scenes with captions, whose folder also holds the scenes that were taught."""

    def make(folder):
        data, labels = folder / "data", folder / "teacher.jsonl"
        write_scenes(data, NEW, start=1000)
        (data / "metadata.jsonl").unlink()
        write_scenes(data, 80, start=2000)
        options = "--n-best", 2, "--home", pushed_home, "--output", labels
        assert showtell("caption", data, *options).status == 0
        return run(data, folder / "home", f"data.pseudo_labels={labels}")

    return sharing.fixture("student", make)


def home_of(result):
    return Path(result["pushed"]).parents[1]


def test_the_student_learns_from_the_teacher_and_is_judged_by_people(student):
    assert student["outcome"] == "pushed"
    assert student["data"]["taught"] == {"images": NEW, "captions": 2 * NEW}
    assert student["data"]["skipped"] == 0
    assert card.read_card(student["pushed"]).taught_photos == NEW

    home = home_of(student)
    steps = Metadata(Home(home)).steps(student["run_id"])
    encoded = Encoded(steps["ImageEncoder"].outputs["encoded"])
    assert sum(record.is_taught for record in HeldOut(encoded).train) == NEW
    rows = map(json.loads, (home.parent / "data/metadata.jsonl").read_text().splitlines())
    written = {
        Path(row["file_name"]).stem: row["caption"] for row in rows if row["split"] != "train"
    }
    held_out = [*encoded.captions.records("eval"), *encoded.captions.records("test")]
    assert {record.id: record.captions for record in held_out} == written

    assert sum(line.author == MODEL for line in authorship.lines(home)) == 2 * NEW
    assert f"a teacher wrote for {NEW} photos" in " ".join(summary(student, Home(home)))
    assert f"({NEW} of them captioned by a teacher model)" in Path(student["report"]).read_text()


def test_the_home_remembers_the_teacher_only_for_its_student(student, pushed_home, tmp_path):
    home = home_of(student)
    data, labels = home.parent / "data", str(home.parent / "teacher.jsonl")

    def chosen(home, *options):
        outcome = showtell("config", "--data", data, "--home", home, "--json", *options)
        return outcome.json["model.name"]["value"], outcome.json["data.pseudo_labels"]["value"]

    assert chosen(home) == ("scratch", labels)
    assert chosen(home, "--config", "pretrained") == ("smolvlm-256m", None)
    assert chosen(tmp_path, "--set", f"data.pseudo_labels={labels}") == ("scratch", labels)

    teachers = shutil.copytree(pushed_home, tmp_path / "teacher", symlinks=True)
    shutil.copy(home / "showtell-home.json", teachers)  # as after a student that was rejected
    assert chosen(teachers) == ("scratch", None)


@pytest.mark.long
def test_an_edited_copy_of_an_eval_photo_is_not_taught(pushed_home, tmp_path):
    data, new, home = tmp_path / "data", tmp_path / "new", tmp_path / "home"
    write_scenes(data, 80, start=2000)
    write_scenes(new, 50, start=1000)
    rows = map(json.loads, (data / "metadata.jsonl").read_text().splitlines())
    original = next(row["file_name"] for row in rows if row["split"] == "eval")
    photo(0).save(data / original, quality=95)  # a flat scene's crop would not be recognised
    ImageOps.crop(Image.open(data / original), 4).save(new / "cropped.jpg", quality=95)
    assert showtell("backfill", new, tmp_path / "labels", "--home", pushed_home).status == 0

    result = run(data, home, f"data.pseudo_labels={tmp_path / 'labels'}", flags=["--no-push"])
    assert card.read_card(result["model"]).taught_photos == 50
    assert all(each["passed"] for each in result["remarks"] if each["id"] == "unseen_photos")
    again = run(data, home, flags=["--no-push"])
    assert "CaptionExampleGen" not in ran(again) and again["model_id"] == result["model_id"]


@pytest.mark.long
def test_a_worse_student_replaces_its_teacher_only_within_a_margin(scenes, pushed_home, tmp_path):
    home, labels = tmp_path / "home", tmp_path / "teacher.csv"
    shutil.copytree(pushed_home, home, symlinks=True)
    write_scenes(tmp_path / "new", 50, start=1000)
    assert showtell("caption", tmp_path / "new", "--home", home, "--output", labels).status == 0
    student = f"data.pseudo_labels={labels}", "train.epochs=3", "gate.min_bleu4=20"

    rejected = showtell(*run_arguments(scenes, home, *student)).json
    loss = rejected["served_scores"]["cider"] - rejected["scores"]["eval"]["cider"]
    assert rejected["outcome"] == "rejected" and loss > 0
    margin = "gate.metric=cider", f"gate.min_gain={-2 * loss}", "gate.keep_promise=false"
    accepted = run(scenes, home, *student, *margin)
    assert accepted["outcome"] == "pushed" and "Trainer" not in ran(accepted)
