"""Looking after a home. A copy of one goes through a full disk, a rollback and pruning."""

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


# Each fixture takes the home one step further, and keeps what there was to see at the time.
# So the tests can run alone, and in any order.


@pytest.fixture(scope="module")
def team(scenes, pushed_home, tmp_path_factory):
    home = shutil.copytree(pushed_home, tmp_path_factory.mktemp("moved") / "home")
    return SimpleNamespace(data=scenes, home=home, serving=Home(home).serving)


def listing(folder):
    return sorted(path for path in folder.rglob("*") if path.name != "lock")


@pytest.fixture(scope="module")
def again(team):
    return run(team.data, team.home)


def test_a_copied_home_reuses_its_own_work_and_never_the_originals(team, again, first_run):
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("unchanged", 0)
    assert again["training_seconds"] == first_run["training_seconds"]
    assert Path(again["model"]).is_relative_to(team.home)


def test_a_second_run_is_refused_and_names_the_first(team):
    with locked(Home(team.home), "run number-one"):
        outcome = showtell_process(*run_arguments(team.data, team.home))
    assert (outcome.status, "run number-one" in outcome.err) == (2, True)


@pytest.fixture(scope="module")
def full_disk(team, again):
    copy = atomic.copy_folder

    def fill_the_disk(source, target):
        if target.parent != team.serving.folder:
            return copy(source, target)
        target.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atomic, "copy_folder", fill_the_disk)
        outcome = showtell(*run_arguments(team.data, team.home, *SECOND))
    return SimpleNamespace(
        outcome=outcome,
        left=[path.name for path in team.serving.folder.iterdir()],
        retry=run(team.data, team.home, *SECOND),
        fresh=showtell("status", "--home", team.home, "--max-age", "7d"),
        stale=showtell("status", "--home", team.home, "--max-age", "0s", "--json"),
        old_push=showtell("status", "--home", team.home, "--max-age=0s", "--max-run-age=1d"),
        old_run=showtell("status", "--home", team.home, "--max-run-age=0s"),
    )


def test_a_model_blessed_before_the_disk_filled_is_pushed_next_time(team, full_disk):
    outcome, retry = full_disk.outcome, full_disk.retry
    assert (outcome.status, "The disk is full" in outcome.json["error"]) == (1, True)
    assert full_disk.left == ["1"]
    assert (ran(retry), retry["pushed"]) == ({"Pusher"}, str(team.serving.folder / "2"))


def test_status_fails_when_the_home_is_stale(full_disk):
    assert full_disk.fresh.status == 0
    assert (full_disk.stale.status, len(full_disk.stale.json["problems"])) == (1, 2)
    for outcome, too_old in ((full_disk.old_push, "push"), (full_disk.old_run, "finished run")):
        assert (outcome.status, outcome.out.count("is too old")) == (1, 1)
        assert f"The last {too_old}, at" in outcome.out


@pytest.fixture(scope="module")
def rolled_back(team, full_disk, tmp_path_factory):
    assert showtell("rollback", "--home", team.home).status == 0
    return SimpleNamespace(
        current=(team.serving.current().number, team.serving.current().model_id),
        next_run=run(team.data, team.home, *SECOND),
        copy=shutil.copytree(team.home, tmp_path_factory.mktemp("rolled-back") / "home"),
    )


def test_the_model_rolled_back_from_is_not_pushed_again(rolled_back, first_run):
    assert rolled_back.current == (3, first_run["model_id"])
    result = rolled_back.next_run
    assert (result["pushed"], result["served_scores"]["version"]) == (None, 3)
    assert "rolled back" in result["reasons"][0]


def test_a_prune_clears_whatever_a_killed_one_left(rolled_back, monkeypatch):
    home = rolled_back.copy
    prune = ["prune", "--home", home, "--set=retention.versions=1", "--set=retention.runs=1"]
    with monkeypatch.context() as killed:  # between renaming each folder and deleting it
        killed.setattr(shutil, "rmtree", lambda path: None)
        assert showtell(*prune).status == 0
    assert list(home.glob("artifacts/*/.staging-*")) and list(home.glob("serving/.staging-*"))
    assert showtell(*prune).status == 0
    assert not list(home.rglob(".staging-*"))


@pytest.fixture(scope="module")
def pruned(team, rolled_back, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "precious"
    outside.write_text("mine")
    (team.home / "checkpoints" / "link").symlink_to(outside.parent)
    prune = ["prune", "--home", team.home, "--json", "--set", "retention.versions=1"]
    prune += ["--set", "retention.runs=1"]
    return SimpleNamespace(
        outside=outside,
        before=listing(team.home),
        planned=showtell(*prune, "--dry-run").json,
        after_the_dry_run=listing(team.home),
        done=showtell(*prune).json,
        after=listing(team.home),
        models=list(team.home.glob("artifacts/Trainer/model/*")),
        versions=[version.number for version in team.serving.versions()],
        repeated=showtell(*prune).json,
    )


def test_a_dry_run_deletes_nothing_and_names_what_a_prune_deletes(pruned):
    planned, done = pruned.planned, pruned.done
    assert pruned.after_the_dry_run == pruned.before
    assert (done["removed"], done["bytes"]) == (planned["removed"], planned["bytes"])
    assert done["removed"] and set(map(Path, done["removed"])).isdisjoint(pruned.after)
    assert pruned.repeated["removed"] == []


def test_prune_spares_what_is_served_and_what_is_outside(pruned):
    assert len(pruned.models) == 1
    assert max(pruned.versions) == 3 and len(pruned.versions) < 3
    assert pruned.outside.read_text() == "mine"


@pytest.fixture(scope="module")
def after_pruning(team, pruned):
    """A run with the settings whose outputs were kept, and one with those that were pruned."""
    return run(team.data, team.home, *SECOND), run(team.data, team.home)


@pytest.mark.long
def test_the_cache_does_not_offer_what_was_pruned(after_pruning):
    kept, first_again = after_pruning
    assert "Trainer" not in ran(kept)
    assert "Trainer" in ran(first_again) and first_again["outcome"] == "unchanged"


@pytest.mark.long
def test_a_served_model_with_other_signatures_names_the_way_out(team, after_pruning):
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
    assert "has unexpected signatures" in outcome.json["error"]
    assert "gate.skip_broken_baseline" in outcome.json["error"]
    mended = run(team.data, team.home, "gate.skip_broken_baseline=true")
    assert mended["pushed"] == str(team.serving.folder / "5")
