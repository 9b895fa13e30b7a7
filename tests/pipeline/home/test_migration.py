"""Homes of earlier formats, made by hand. tests/released/ has the real ones."""

import shutil

import pytest

from captions.errors import InputError
from captions.evidence import verdicts
from captions.photos.identity import PhotoIds, content_hash
from captions.storage import checksums
from captions.synthetic import draw_scene
from pipeline.config import loading
from pipeline.home import migration, splits
from pipeline.home.folder import FORMAT_VERSION, Home
from pipeline.home.lock import locked
from pipeline.home.metadata import PASSWORD_VARIABLE, Metadata
from tests.runs import showtell
from trainer.registry import PRETRAINED

JOB = {"confidence.precision": 0.8, "model.prompt": "Name the shoe."}


def old_home(folder, version):
    """Its last finished run had JOB. A failed one came after it."""
    home = Home(folder / "home")
    home.write_marker(format_version=version, mysql=None)
    home.runs.mkdir()
    runs = [
        ({"confidence.precision": 0.7}, {"outcome": "pushed"}),
        (JOB, {"outcome": "rejected"}),
        ({"confidence.precision": 0.5}, {"outcome": "failed", "error": "No disk."}),
    ]
    for number, (settings, result) in enumerate(runs):
        config = loading.load(None, "photos", settings).for_model(PRETRAINED).without_secrets()
        if version == 1:  # it had one kind of model, and no confidence
            del config["model"], config["confidence"]
        Metadata(home).begin(f"run-{number}", config)
        Metadata(home).end(f"run-{number}", result)
    return home


def add_verdict(home):
    photo = draw_scene(0).jpeg
    line = verdicts.Line(file_hash=content_hash(photo), name="0.jpg", verdict="edit", caption="a")
    (home.reviews / verdicts.PHOTOS).mkdir(parents=True)  # with no backup, as they were then
    (home.reviews / verdicts.PHOTOS / line.file_hash).write_bytes(photo)
    (home.reviews / verdicts.FILE).write_text(f"{line.model_dump_json()}\n")


def contents(home):
    return {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_home_keeps_its_job_and_its_verdicts_get_a_backup(tmp_path, version):
    home, job = old_home(tmp_path, version), JOB if version > 1 else {}
    add_verdict(home)
    before = contents(home)
    shown = showtell("config", "--home", home.path, "--json").json
    assert shown["confidence.precision"]["value"] == job.get("confidence.precision", 0.9)
    assert contents(home) == before

    migration.upgrade(home)
    home.sqlite.unlink()
    shutil.rmtree(home.reviews)
    home = Home(home.path)
    assert (home.format_version, migration.remembered(home)) == (FORMAT_VERSION, job)
    (verdict,) = verdicts.standing(home.reviews)
    assert (verdict.caption, verdict.path.read_bytes()) == ("a", draw_scene(0).jpeg)


def test_the_splits_of_format_3_stay_as_they_are(tmp_path):
    home, ids = old_home(tmp_path, 3), PhotoIds(by_file=False, noted={"a": "b"}, eval_share=0.3)
    checksums.write_pair(home.splits_file, ids.to_json())
    assert splits.read(home) == ids
    migration.upgrade(home)
    assert splits.read(home) == ids and not home.reviews.exists()


def test_a_command_that_started_earlier_does_not_migrate_the_home_again(tmp_path):
    home = old_home(tmp_path, 2)
    waiting = Home(home.path)
    with locked(home, "run 1"):
        with pytest.raises(InputError, match="in use by run 1"):
            migration.upgrade(waiting)
        migration.migrate(home)
        home.write_marker(remembered={"confidence.precision": 0.95})
    migration.upgrade(waiting)
    assert migration.remembered(Home(home.path)) == {"confidence.precision": 0.95}


def test_a_history_that_cannot_be_read_yet_is_read_later(tmp_path, monkeypatch):
    home = old_home(tmp_path, 3)
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    home.write_marker(mysql={"host": "127.0.0.1"})  # with no password, nothing connects
    migration.upgrade(home)
    home.write_marker(mysql=None)
    assert (home.format_version, migration.remembered(home)) == (FORMAT_VERSION, JOB)
