"""Homes of earlier formats, made by hand. tests/released/ has the real ones."""

import shutil

import numpy as np
import pytest
from PIL import Image

from captions.errors import InputError
from captions.evidence import verdicts
from captions.photos.identity import PhotoIds, content_hash
from captions.photos.normalise import identity_bytes_of_format_1
from captions.settings import DataSettings
from captions.storage import safe_json
from captions.synthetic import draw_scene
from pipeline.config import loading
from pipeline.home import migration, splits
from pipeline.home.folder import FORMAT_VERSION, Home
from pipeline.home.lock import locked
from pipeline.home.metadata import PASSWORD_VARIABLE, Metadata
from tests.captions.samples import write
from tests.runs import showtell
from trainer.data.features import FeatureStore
from trainer.registry import PRETRAINED
from trainer.stored.migration import checkpoint_facts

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
    (verdict,) = verdicts.current(home.reviews)
    assert (verdict.caption, verdict.path.read_bytes()) == ("a", draw_scene(0).jpeg)


def test_the_splits_of_format_3_stay_as_they_are(tmp_path):
    home, ids = old_home(tmp_path, 3), PhotoIds(by_file=False, noted={"a": "b"}, eval_share=0.3)
    safe_json.write(home.splits_file, ids.to_json())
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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_features_of_a_photo_whose_colours_have_changed_are_dropped_once(tmp_path, version):
    home, photos = old_home(tmp_path, version), tmp_path / "photos"
    artwork = Image.new("RGBA", (64, 64))  # white on nothing, which is now laid on grey
    artwork.paste("white", (16, 16, 48, 48))
    write(photos, {"plain.jpg": draw_scene(0).jpeg, "plain.txt": "a shape", "logo.txt": "a logo"})
    artwork.save(photos / "logo.png")
    logo = (photos / "logo.png").read_bytes()
    known_as = content_hash(identity_bytes_of_format_1(logo) if version == 1 else logo)
    in_ink = Image.new("CMYK", (64, 64))  # converted in every release, to the same colours
    in_ink.save(write(photos, {"print.txt": "a print"}) / "print.jpg")
    printed = (photos / "print.jpg").read_bytes()
    kept = [draw_scene(0).jpeg, identity_bytes_of_format_1(printed) if version == 1 else printed]
    elsewhere = content_hash(b"a photo that is not in this run's data")
    hashes, store = [*map(content_hash, kept), known_as, elsewhere], home.features / "tiny-0-p1"
    migration.upgrade(home)
    for expected in ([known_as, elsewhere] if version < 3 else [], []):
        FeatureStore(store, None).add(hashes, np.ones((4, 4)), None, exact=True)
        migration.drop_outdated_features(home, DataSettings(path=str(photos)))
        assert FeatureStore(store, None).missing(hashes, exact=True) == expected
        assert checkpoint_facts(store, hashes) == ([[known_as]] if version < 3 else [])
