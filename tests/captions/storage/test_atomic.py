import errno
import json
import os
import pickle
from pathlib import Path

import pytest

from captions.errors import InputError, explaining
from captions.storage import atomic, lines
from captions.storage.journal import Journal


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


def fail_with(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def append_to_journal(folder):
    Journal(folder / "log", folder / "backup/log", str).append("line")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize(
    "failing, write",
    [
        ("pathlib.Path.write_bytes", lambda folder: atomic.write_json(folder / "a.json", {})),
        ("pathlib.Path.mkdir", lambda folder: atomic.write_json(folder / "a.json", {})),
        ("os.fsync", lambda folder: atomic.write_json(folder / "a.json", {})),
        ("os.fsync", lambda folder: atomic.sync(folder / "log")),
        ("shutil.copy2", lambda folder: atomic.copy_file(__file__, folder / "copy")),
        ("shutil.copy2", lambda folder: atomic.copy_folder(Path(__file__).parent, folder / "copy")),
        ("pathlib.Path.open", lambda folder: lines.append(folder / "log", ["line"])),
        ("pathlib.Path.open", append_to_journal),
    ],
)
def test_a_full_disk_names_the_folder(tmp_path, monkeypatch, code, failing, write):
    (tmp_path / "log").touch()
    with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
        patch.setattr(failing, fail_with(code))
        patch.setattr(os, "link", fail_with(errno.EXDEV))
        write(tmp_path)
    error = pickle.loads(pickle.dumps(caught.value))  # as it comes back from a worker process
    assert (error.errno, error.filename) == (code, str(tmp_path))
    assert str(error) == (
        f"The disk that holds {tmp_path} is full ({os.strerror(code)}). "
        "Free some space there and try again."
    )


@pytest.mark.parametrize(
    "code, message",
    [
        (errno.ENOSPC, "Cannot write a.csv. The disk that holds {} is full (No space left on"),
        (errno.EACCES, "Cannot write a.csv: Permission denied."),
    ],
)
def test_an_explained_failure_names_the_folder_of_a_full_disk(tmp_path, monkeypatch, code, message):
    monkeypatch.chdir(tmp_path)
    with (
        pytest.raises(InputError) as caught,
        explaining("Cannot write a.csv"),
        atomic.staged(Path("a.csv")),
    ):
        fail_with(code)()
    assert str(caught.value).startswith(message.format(tmp_path))
