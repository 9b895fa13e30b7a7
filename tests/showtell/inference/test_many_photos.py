"""`backfill`, a `caption --output` that is stopped, and sidecars."""

import errno
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import filelock
import pytest

from captions.errors import ShowtellError
from captions.storage import atomic
from captions.synthetic import draw_scene
from components.artifacts.serving import Serving
from showtell.backfill import worker
from showtell.backfill.output import Output
from showtell.inference import captioning
from tests.runs import showtell
from trainer.captioners import kinds
from trainer.stored import manifest

COUNT = 50


@pytest.fixture
def model(onnx_export):
    return onnx_export["path"]


@pytest.fixture
def photos(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(Output, "PHOTOS_PER_PART", 8)
    folder = tmp_path / "photos [1]"
    folder.mkdir()
    for path in sorted(scenes.glob("*.jpg"))[:COUNT]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The photos that are decoded. With `reads.stop`, the one after so many raises it."""

    class Reads(list):
        stop = None

    seen, read = Reads(), captioning.normalise

    def spy(data, keep_lossless):
        if seen.stop and len(seen) >= seen.stop[0]:
            raise seen.stop[1]
        seen.append(data)
        return read(data, keep_lossless)

    monkeypatch.setattr(captioning, "normalise", spy)
    return seen


def rows_in(output):
    return [json.loads(line) for part in sorted(output.glob("*.jsonl")) for line in part.open()]


def test_a_killed_workers_half_written_part_is_removed(model, photos, tmp_path, monkeypatch):
    finish = Output.finish

    def after_a_kill(output, job, rows):
        (output.folder / f"{atomic.STAGING_PREFIX}0123456789ab.jsonl").write_text("{}\n")
        finish(output, job, rows)

    monkeypatch.setattr(Output, "finish", after_a_kill)
    assert showtell("backfill", photos, tmp_path / "out", "--model", model).status == 0
    assert len(rows_in(tmp_path / "out")) == COUNT


def test_a_backfill_captions_only_what_is_missing_with_one_model(model, photos, tmp_path, reads):
    serving, output = Serving(tmp_path / "home/serving"), tmp_path / "out"
    for _ in range(2):
        serving.publish(Path(model), {})
    (photos / "empty.jpg").touch()
    arguments = ["backfill", photos, output, "--home", tmp_path / "home", "--json"]
    reads.stop = 20, ShowtellError("The bucket is down.")
    stopped = showtell(*arguments)
    assert stopped.status == 1 and "5 parts are unfinished. The bucket is down." in stopped.err
    late = Output(output).unfinished()[0]

    shutil.rmtree(serving.folder)  # as after pushes and a prune
    os.rename(photos / "scene-000003.jpg", tmp_path / "moved.jpg")
    shutil.copy(tmp_path / "moved.jpg", photos / os.fsdecode(b"a caf\xe9.JPG"))
    reads.clear()
    reads.stop = None
    result = showtell(*arguments).json
    assert (result["photos"], result["new"], result["version"], len(reads)) == (52, 36, 2, 36)
    worker.caption_part(late)  # a worker of the first attempt, which outlived it
    rows = rows_in(output)
    assert set(Counter(row["file"] for row in rows).values()) == {1} and len(rows) == 52
    assert {row["version"] for row in rows} == {2}
    assert {row["image_id"]: row.get("error") for row in rows}["empty"] == "the file is empty"
    by_file = {row["file"]: row for row in rows}
    for row in showtell("caption", photos, "--model", model, "--json").json:
        for key in ("sha256", "stamp"):
            by_file[row["file"]].pop(key, None)
        assert by_file[row["file"]] == pytest.approx(row | {"version": 2}, abs=1e-4)

    assert showtell(*arguments).json["new"] == 0
    retried = showtell(*arguments, "--retry-failed").json
    assert retried["new"] == retried["failed"] > 0
    shutil.copy(tmp_path / "moved.jpg", photos / "empty.jpg")
    assert showtell(*arguments).json["new"] == 1
    assert (
        "blue circle"
        in next(row for row in rows_in(output) if row["image_id"] == "empty")["caption"]
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(model, photos, tmp_path, encoding):
    first, second = sorted(photos.iterdir())[:2]
    lines = [first, f'"{second}"', "", f"{photos.name}/{first.name} ", "é.jpg", "ftp://x/a.jpg"]
    (tmp_path / "list.txt").write_text("\r\n".join(map(str, lines)), encoding)
    assert (
        showtell("backfill", tmp_path / "list.txt", tmp_path / "out", "--model", model).status == 0
    )
    assert {row["file"]: row.get("error") for row in rows_in(tmp_path / "out")} == {
        str(first): None,
        str(second): None,
        str(tmp_path / "é.jpg"): "the file is missing",
        "ftp://x/a.jpg": "it is not a local path, s3:// or gs://",
    }


def test_backfill_refusals(model, photos, pushed_home, tmp_path):
    output = tmp_path / "out"
    (tmp_path / "table.csv").touch()
    (tmp_path / "notes.pdf").touch()
    assert showtell("backfill", photos, output, "--model", model).status == 0
    for arguments, sentence in [
        ([photos, output, "--model", pushed_home / "serving"], "by another model"),
        ([photos, photos, "--model", model], "is not empty, and is not a backfill"),
        ([tmp_path / "absent", output], "There is no file or folder"),
        ([pushed_home, output], "There are no photos"),
        ([tmp_path / "table.csv", output], "table.csv is empty"),
        ([tmp_path / "notes.pdf", output], "not a folder, a table, or a .txt list"),
        ([photos, output, "--set", "search.beam_size=1"], "Apache Beam's options"),
        ([photos, output, "--set", "beam.workers=1"], "is not an option"),
    ]:
        outcome = showtell("backfill", *arguments)
        assert outcome.status == 2 and sentence in outcome.err, outcome.err
    with filelock.FileLock(output / ".backfill/lock"):
        assert "Another backfill" in showtell("backfill", photos, output).err

    (output / "part-0000002.jsonl").write_text("{torn")
    assert "Delete it" in showtell("backfill", photos, output).err
    (output / "part-0000002.jsonl").unlink()
    (output / ".backfill/model/model.onnx").write_text("torn")
    assert "is damaged" in showtell("backfill", photos, output).err
    assert showtell("backfill", photos, output, "--model", model, "--json").json["photos"] == COUNT
    assert not manifest.damage(output / ".backfill/model")


def test_a_stopped_caption_keeps_its_work_and_writes_no_output(model, photos, tmp_path, reads):
    output, side = tmp_path / "out.json", tmp_path / "out.json.partial"
    arguments = ["caption", photos, "--model", model]
    reads.stop = 40, KeyboardInterrupt
    assert "to resume" not in showtell(*arguments).err
    reads.clear()
    stopped = showtell(*arguments, "--output", output)
    assert stopped.status == 130 and "to resume" in stopped.err and not output.exists()
    with side.open("a") as file:
        file.write('\n0123abcd ["a", {"fi')  # as a kill leaves it
    kept = side.read_bytes()
    (photos / "scene-000020.jpg").write_bytes(draw_scene(9000).jpeg)
    reads.clear()
    reads.stop = None
    assert showtell(*arguments, "--output", output).status == 0
    assert len(reads) == COUNT - 32 + 1 and not side.exists()
    whole = showtell(*arguments, "--json").json
    assert json.loads(output.read_text()) == [pytest.approx(row, abs=1e-4) for row in whole]

    side.write_bytes(kept)
    rows = showtell(*arguments, "--output", output, "--max-length", 1, "--json").json
    assert {len(row["caption"].split()) for row in rows} == {1}


def test_resumed_samples_are_those_of_one_go(pushed_home, photos, tmp_path, reads, monkeypatch):
    copy = shutil.copytree(pushed_home / "serving/1", tmp_path / "model")  # no home remembers
    model = kinds.load(copy)
    monkeypatch.setattr(kinds, "load", lambda _: model)
    arguments = ["caption", photos, "--model", copy, "--temperature", 2, "--json"]
    whole, reads.stop = showtell(*arguments).json, (COUNT + 20, KeyboardInterrupt)
    assert showtell(*arguments, "--output", tmp_path / "out.csv").status == 130
    reads.stop = None
    assert showtell(*arguments, "--output", tmp_path / "out.csv").json == whole


def test_sidecars_replace_nothing_unless_told(model, photos, reads):
    mine, arguments = (
        photos / "scene-000003.txt",
        ["caption", photos, "--model", model, "--format", "sidecar", "--all"],
    )
    mine.write_text("mine")
    (photos / "empty.jpg").touch()
    assert showtell(*arguments).out == f"Wrote {COUNT - 1} .txt files.\n"
    assert mine.read_text() == "mine" and not (photos / "empty.txt").exists()
    assert len(reads) == COUNT - 1
    (photos / "empty.jpg").unlink()
    assert showtell(*arguments)[:2] == (0, "Wrote 0 .txt files.\n")
    assert showtell(*arguments, "--overwrite", "--n-best", 2).status == 0
    assert len(mine.read_text().splitlines()) == 2 and "blue circle" in mine.read_text()
    shutil.copy(photos / "scene-000003.jpg", photos / "scene-000003.png")
    for more, sentence in [
        (["--overwrite"], "Rename the photos"),
        (["--output", "a.csv"], "leave out --output"),
    ]:
        outcome = showtell(*arguments, *more)
        assert outcome.status == 2 and sentence in outcome.err


def test_a_sidecar_that_cannot_be_written_stops_no_other(model, photos):
    shutil.copy(photos / "scene-000003.jpg", photos / ("a" * 253 + ".j"))
    arguments = [
        photos / ("a" * 253 + ".j"),
        photos,
        "--model",
        model,
        "--format",
        "sidecar",
        "--all",
    ]
    first, *rest = showtell("caption", *arguments, "--json").json
    assert "File name too long" in first["error"] and not any("error" in row for row in rest)
    assert len([*photos.glob("*.txt")]) == COUNT


def test_a_full_disk_stops_a_backfill_with_a_sentence(model, photos, tmp_path, monkeypatch, reads):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_up(output, job, rows):
        patch.setattr(atomic, "staged", full)
        patch.setattr(tempfile, "TemporaryFile", full)
        finish(output, job, rows)

    arguments, finish = ["backfill", photos, tmp_path / "out", "--model", model], Output.finish
    with monkeypatch.context() as patch:
        patch.setattr(Output, "finish", fill_up)
        stopped = showtell(*arguments)
    assert stopped.status == 1 and "No space left on device. Run the same command" in stopped.err
    assert len(reads) == Output.PHOTOS_PER_PART
    (mine := tmp_path / "out/.staging-mine").write_text("mine")
    assert showtell(*arguments, "--json").json["photos"] == COUNT and mine.exists()
