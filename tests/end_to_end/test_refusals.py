"""Data that must not become a served model."""

import json
import random
import shutil

import pytest

from components.artifacts import layout
from components.validation import SCHEMA_FILE
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from tests.runs import run, run_arguments, showtell
from tests.webhook_server import listening


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def launched(home):
    metadata = Metadata(Home(home))
    return set(metadata.steps(metadata.runs()[-1].id))


def test_a_model_of_captions_given_to_the_wrong_photos_is_rejected(data, tmp_path):
    rows = [json.loads(line) for line in (data / "metadata.jsonl").read_text().splitlines()]
    train = [row for row in rows if row["split"] == "train"]
    shuffled = random.Random(0).sample([row["caption"] for row in train], len(train))
    for row, captions in zip(train, shuffled, strict=True):
        row["caption"] = captions
    (data / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with listening() as (url, received):
        result = run(data, tmp_path / "home", "gate.min_bleu4=0", f"webhook.url={url}")
    assert [check["name"] for check in result["checks"] if not check["passed"]] == [
        "looks at the photo"
    ]
    assert (result["blessed"], result["pushed"]) == (False, None)
    (sent,) = received
    assert "rejected: The captions do not clearly depend on the photo" in sent.pop("text")
    assert sent == result
    assert showtell("status", "--home", tmp_path / "home").status == 1


def test_an_anomaly_stops_the_run_and_is_named(scenes, tmp_path):
    schema = tmp_path / "schema.pbtxt"
    schema.write_text(SCHEMA_FILE.read_text().replace("max: 1000", "max: 4"))
    outcome = showtell(
        *run_arguments(scenes, tmp_path / "home", f"validation.schema_file={schema}")
    )
    assert outcome.status == 2
    assert "train, lengths: Unexpectedly large value" in outcome.json["error"]
    assert "ImageEncoder" not in launched(tmp_path / "home")
    assert showtell("history", "--home", tmp_path / "home", "--json").json[0]["outcome"] == "failed"


def test_too_many_bad_photos_stop_the_run_and_are_listed(data, tmp_path):
    for photo in sorted(data.rglob("*.jpg"))[:50]:
        photo.write_bytes(photo.read_bytes()[:400])
    outcome = showtell(*run_arguments(data, tmp_path / "home"))
    skipped = Home(tmp_path / "home").skipped_list
    assert outcome.status == 2
    assert "50 of 400 photos" in outcome.json["error"] and str(skipped) in outcome.json["error"]
    assert len(layout.read(skipped)) == 50


def test_an_empty_vocabulary_stops_the_run_before_encoding(scenes, tmp_path):
    outcome = showtell(*run_arguments(scenes, tmp_path / "home", "vocabulary.min_count=99999"))
    assert (outcome.status, "vocabulary.min_count" in outcome.json["error"]) == (2, True)
    assert "ImageEncoder" not in launched(tmp_path / "home")


@pytest.mark.long
def test_drift_past_a_limit_stops_the_run(pushed_home, data, tmp_path):
    home = shutil.copytree(pushed_home, tmp_path / "home")
    metadata = data / "metadata.jsonl"
    metadata.write_text(metadata.read_text().replace("circle", "disc"))
    outcome = showtell(*run_arguments(data, home, "validation.max_unknown_rate_rise=0.02"))
    assert outcome.status == 2
    assert "change than validation.max_unknown_rate_rise" in outcome.json["error"]
    assert "ImageEncoder" not in launched(home)


def test_the_synthetic_default_cannot_replace_a_real_model(pushed_home, tmp_path):
    outcome = showtell("run", "--home", shutil.copytree(pushed_home, tmp_path / "home"))
    assert (outcome.status, "another --home" in outcome.err) == (2, True)
