"""What a damaged or busy home says and refuses. end_to_end/test_damage.py has the healing."""

import os
import shutil

import pytest

from captions.errors import ShowtellError
from pipeline.home import database, repair
from pipeline.home.folder import Home
from pipeline.home.lock import locked
from pipeline.home.metadata import Metadata
from pipeline.runners.lifecycle import explain
from tests.damage import WAYS
from tests.runs import run_arguments, showtell
from trainer.export.trial import try_out
from trainer.stored import manifest

WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture
def home(pushed_home, tmp_path):
    return Home(shutil.copytree(pushed_home, tmp_path / "home"))


def files(home):
    return {path for path in home.path.rglob("*") if path.is_file() and path.name != "lock"}


@pytest.mark.parametrize("way", WAYS)
def test_status_fails_on_a_damaged_served_model(home, way):
    WAYS[way](home.served_model() / WEIGHTS)
    outcome = showtell("status", "--home", home.path)
    assert outcome.status == 1 and f"The served model is damaged: {WEIGHTS}" in outcome.out
    repair.models(home)
    assert showtell("status", "--home", home.path).status == 0


def test_a_model_that_is_damaged_or_does_not_load_is_never_served(home, tmp_path):
    model = shutil.copytree(home.served_model(), tmp_path / "model")
    WAYS["truncate"](model / WEIGHTS)
    with pytest.raises(ShowtellError, match="is damaged"):
        home.serving.publish(model, {}, try_out)
    manifest.write(model)  # as if it had been written so
    with pytest.raises(ShowtellError, match="does not load"):
        home.serving.publish(model, {}, try_out)
    assert os.listdir(home.serving.folder) == ["1"]


@pytest.mark.parametrize("way", WAYS)
def test_prune_deletes_nothing_without_sound_metadata(home, way):
    WAYS[way](home.sqlite)
    before = files(home)
    outcome = showtell("prune", "--home", home.path)
    assert outcome.status == 2 and "nothing was deleted" in outcome.err and files(home) == before


def test_metadata_with_no_backup_starts_again_and_keeps_the_rest(home, said):
    home.sqlite_backup.unlink()
    WAYS["truncate"](home.sqlite)
    before = files(home)
    database.repair(home)
    assert "starts again" in said() and Metadata(home).runs() == []
    assert showtell("prune", "--home", home.path).status == 2 and files(home) >= before


def test_prune_keeps_verdicts(home):
    verdicts = home.path / "reviews/verdicts.jsonl"
    verdicts.parent.mkdir()
    verdicts.touch()
    least = [f"--set=retention.{name}=1" for name in ("runs", "versions", "reports")]
    assert showtell("prune", "--home", home.path, *least).status == 0 and verdicts.exists()


def test_a_run_in_progress_is_running_until_it_is_killed(home):
    Metadata(home).begin("going", Metadata(home).runs()[0].config)
    with locked(home, "run going"):
        assert showtell("status", "--home", home.path, "--json").json["last_outcome"] == "running"
    assert showtell("status", "--home", home.path, "--json").json["last_outcome"] == "unfinished"


def test_a_read_only_home_and_too_little_memory_are_named(home, scenes, monkeypatch):
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)  # root may write anywhere
    outcome = showtell(*run_arguments(scenes, home.path))
    assert outcome.status == 2 and f"The home {home.path} is read-only" in outcome.err
    assert "read-only" in explain(OSError(30, "Read-only file system"), home)
    on_a_worker = RuntimeError("Traceback ... MemoryError [while running]")
    assert "too little memory" in explain(on_a_worker, home)
