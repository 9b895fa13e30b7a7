import json
import os

import pytest

from captions.storage import atomic


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "new/state.json"
    atomic.write_json(target, {"version": 1})
    with pytest.raises(OSError, match="full"), atomic.staged(target) as stage:
        stage.write_text("half")
        raise OSError("The disk is full")
    assert json.loads(target.read_text()) == {"version": 1}
    assert list(target.parent.iterdir()) == [target]


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with atomic.staged(tmp_path / "model") as stage:
        stage.mkdir()
        (stage / "weights").write_text("all")
        assert not (tmp_path / "model").exists()
    assert (tmp_path / "model/weights").read_text() == "all"


def test_many_writes_sync_each_file_before_it_is_named_and_the_rest_once(tmp_path, monkeypatch):
    synced, log = [], tmp_path / "log"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    files = [tmp_path / name for name in "abc"]
    log.touch()
    with pytest.raises(KeyboardInterrupt), atomic.syncing_once():
        for file in files:
            atomic.write_bytes(file, b"whole")
            atomic.sync(log)
        raise KeyboardInterrupt
    atomic.sync(log)  # which is no longer postponed
    assert synced == [path.stat().st_ino for path in (*files, tmp_path, log, log)]


def test_removing_follows_no_link(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "doomed").mkdir()
    for link in ("link", "doomed/link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    for name in ("link", "doomed", "absent"):
        atomic.remove(tmp_path / name)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path, mode):
    target = tmp_path / "private.csv"
    target.touch()
    target.chmod(mode)
    with atomic.staged(target) as stage:
        assert not stage.stat().st_mode & 0o077
        stage.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", mode)


def test_the_longest_name_can_be_written(tmp_path):
    atomic.write_json(tmp_path / f"a.{'b' * 248}.json", 1)
    assert len(list(tmp_path.iterdir())) == 1
