"""Looking after a home. One test takes a copy of a home through each of these in turn."""

import errno
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

from captions.storage import atomic
from pipeline.home.folder import Home
from pipeline.home.lock import locked
from tests.runs import ran, run, run_arguments, showtell, showtell_process
from trainer.stored import manifest

SECOND = ("search.beam_size=1", "gate.min_gain=-100", "gate.keep_promise=false")


@pytest.fixture(scope="module")
def team(scenes, pushed_home, tmp_path_factory):
    home = shutil.copytree(pushed_home, tmp_path_factory.mktemp("moved") / "home")
    return SimpleNamespace(data=scenes, home=home, serving=Home(home).serving)


def listing(folder):
    return sorted(path for path in folder.rglob("*") if path.name != "lock")


def a_copied_home_reuses_its_own_work_and_never_the_originals(team, first_run):
    again = run(team.data, team.home)
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("unchanged", 0)
    assert again["training_seconds"] == first_run["training_seconds"]
    assert Path(again["model"]).is_relative_to(team.home)


def a_second_run_is_refused_and_names_the_first(team):
    with locked(Home(team.home), "run number-one"):
        outcome = showtell_process(*run_arguments(team.data, team.home))
    assert (outcome.status, "run number-one" in outcome.err) == (2, True)


def a_model_blessed_before_the_disk_filled_is_pushed_next_time(team, monkeypatch):
    copy = atomic.copy_folder

    def fill_the_disk(source, target):
        if target.parent != team.serving.folder:
            return copy(source, target)
        target.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "copy_folder", fill_the_disk)
        outcome = showtell(*run_arguments(team.data, team.home, *SECOND))
    assert (outcome.status, "The disk is full" in outcome.json["error"]) == (1, True)
    assert [path.name for path in team.serving.folder.iterdir()] == ["1"]

    retry = run(team.data, team.home, *SECOND)
    assert (ran(retry), retry["pushed"]) == ({"Pusher"}, str(team.serving.folder / "2"))


def status_fails_when_the_home_is_stale(team):
    assert showtell("status", "--home", team.home, "--max-age", "7d").status == 0
    stale = showtell("status", "--home", team.home, "--max-age", "0s", "--json")
    assert (stale.status, len(stale.json["problems"])) == (1, 2)


def the_model_rolled_back_from_is_not_pushed_again(team, first_run):
    assert showtell("rollback", "--home", team.home).status == 0
    current = team.serving.current()
    assert (current.number, current.model_id) == (3, first_run["model_id"])
    again = run(team.data, team.home, *SECOND)
    assert (again["pushed"], again["served_scores"]["version"]) == (None, 3)
    assert "rolled back" in again["reasons"][0]


def a_prune_clears_whatever_a_killed_one_left(team, tmp_path, monkeypatch):
    home = shutil.copytree(team.home, tmp_path / "home")
    prune = ["prune", "--home", home, "--set=retention.versions=1", "--set=retention.runs=1"]
    with monkeypatch.context() as killed:  # between renaming each folder and deleting it
        killed.setattr(shutil, "rmtree", lambda path: None)
        assert showtell(*prune).status == 0
    assert list(home.glob("artifacts/*/.staging-*")) and list(home.glob("serving/.staging-*"))
    assert showtell(*prune).status == 0
    assert not list(home.rglob(".staging-*"))


def prune_spares_what_is_served_and_what_is_outside(team, tmp_path):
    (tmp_path / "precious").write_text("mine")
    (team.home / "checkpoints" / "link").symlink_to(tmp_path)
    prune = ["prune", "--home", team.home, "--json", "--set", "retention.versions=1"]
    prune += ["--set", "retention.runs=1"]
    before = listing(team.home)
    planned = showtell(*prune, "--dry-run").json
    assert listing(team.home) == before

    done = showtell(*prune).json
    assert (done["removed"], done["bytes"]) == (planned["removed"], planned["bytes"])
    assert not any(Path(path).exists() for path in done["removed"])
    assert len(list(team.home.glob("artifacts/Trainer/model/*"))) == 1
    assert team.serving.current().number == 3 and len(team.serving.versions()) < 3
    assert (tmp_path / "precious").read_text() == "mine"
    assert showtell(*prune).json["removed"] == []


def the_cache_does_not_offer_what_was_pruned(team):
    assert "Trainer" not in ran(run(team.data, team.home, *SECOND))
    first_again = run(team.data, team.home)
    assert "Trainer" in ran(first_again) and first_again["outcome"] == "unchanged"


def a_served_model_with_other_signatures_names_the_way_out(team):
    foreign = team.serving.folder / "4"
    module = tf.Module()
    module.echo = tf.function(lambda text: {"text": text}, [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(foreign), module.echo)
    shutil.copytree(
        team.serving.folder / "3" / "assets.extra",
        foreign / "assets.extra",
        ignore=shutil.ignore_patterns("manifest.json", "release.json*"),
    )
    manifest.write(foreign)
    outcome = showtell(*run_arguments(team.data, team.home))
    assert outcome.status == 1
    assert "has other signatures" in outcome.json["error"]
    assert "gate.skip_broken_baseline" in outcome.json["error"]
    mended = run(team.data, team.home, "gate.skip_broken_baseline=true")
    assert mended["pushed"] == str(team.serving.folder / "5")


def test_a_home_over_time(team, first_run, tmp_path, monkeypatch):
    a_copied_home_reuses_its_own_work_and_never_the_originals(team, first_run)
    a_second_run_is_refused_and_names_the_first(team)
    a_model_blessed_before_the_disk_filled_is_pushed_next_time(team, monkeypatch)
    status_fails_when_the_home_is_stale(team)
    the_model_rolled_back_from_is_not_pushed_again(team, first_run)
    a_prune_clears_whatever_a_killed_one_left(team, tmp_path, monkeypatch)
    prune_spares_what_is_served_and_what_is_outside(team, tmp_path)
    the_cache_does_not_offer_what_was_pruned(team)
    a_served_model_with_other_signatures_names_the_way_out(team)
