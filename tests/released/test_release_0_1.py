"""The two promises: a home and the programs of release 0.1 work with today's code.

The home is built by that release's own code, from git history. The tests share it, in order.
"""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import ExifTags, Image

from captions.synthetic import draw_scene
from showtell import api
from tests.needs import ROOT, unavailable
from tests.released import build_home
from tests.runs import showtell

RELEASE = "6468ffc"
PHOTOS = 440  # so that eval has the 30 that a confidence needs


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's source tree."""
    if (
        not (ROOT / ".git").exists()
        or b"true" in git("rev-parse", "--is-shallow-repository").stdout
    ):
        pytest.skip("this copy of the source has no git history")
    archive = git("archive", RELEASE)
    if archive.returncode:
        unavailable(f"commit {RELEASE} is not in this repository")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder


def programs(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def write_photos(folder, indices):
    """No split is given, so each photo's identity decides it. Half of them must be converted."""
    folder.mkdir(exist_ok=True)
    for index in indices:
        scene, path = draw_scene(index), folder / f"{index:03}.jpg"
        image = Image.open(io.BytesIO(scene.jpeg))
        if index % 4 == 0:
            image.save(path.with_suffix(".webp"), lossless=index % 8 == 0)
        elif index % 4 == 1:
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = 6
            image.rotate(90).save(path, exif=exif)
        else:
            path.write_bytes(scene.jpeg)
        path.with_suffix(".txt").write_text("\n".join(scene.captions))


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released-home")
    write_photos(folder / "photos", range(PHOTOS))
    (folder / "my_decoder.py").write_text(programs(release / "docs/decoders.md")[0])
    done = subprocess.run(
        [sys.executable, build_home.__file__],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(release)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    said = SimpleNamespace(**json.loads((folder / "released.json").read_text()))
    assert said.code.startswith(str(release))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        yield said
    sys.modules.pop("my_decoder", None)


def run(settings, push=True):
    return api.run("photos", config="synthetic", settings=settings, home="home", push=push)


def training(result):
    return json.loads(Path(result["model"], "assets.extra/training.json").read_text())


def holds(now, then):
    """Keys may be added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, abs=1e-3) if isinstance(then, float) else then)


@pytest.mark.parametrize("version", ["1", "2"])
def test_its_models_caption_as_before(old, version):
    model = api.load_model(f"home/serving/{version}")
    rows = model.caption("photos")
    assert holds(rows, old.captions[version])
    assert {(row["confidence"], row["decision"], row["reason"]) for row in rows} == {
        (None, "review", "uncalibrated")
    }
    assert "from release 0.1" in showtell("export", "onnx", "--model", model.path).err
    stored = json.loads((model.path / "assets.extra/model_card.json").read_text())
    del stored["format_version"]
    assert type(model.card) is dict and holds(model.card, stored)


def test_its_history_and_reports_open(old):
    assert holds(showtell("history", "--home", "home", "--json").json, old.history)
    assert showtell("status", "--home", "home").status == 0
    assert len(showtell("compare", "--home", "home", "--json").json) == 2
    for result in (old.runs["first"], old.runs["own_decoder"]):
        Path(result["report"]).unlink()
        assert showtell("report", result["run_id"], "--home", "home", "--no-open").status == 0
        page = Path(result["report"]).read_text()
        assert "Pushed as version" in page and "data:image/jpeg" in page


def test_its_photos_are_scored_in_the_splits_that_it_gave_them(old):
    expected = old.runs["first"]["scores"]["test"]
    assert holds(api.load_model(home="home").evaluate("photos"), expected)
    Path("results.json").write_text(json.dumps(old.captions["1"]))
    options = ["--references", "photos", "--split", "test", "--home", "home", "--json"]
    assert holds(showtell("score", "results.json", *options).json, expected)


def test_the_same_run_only_adds_a_confidence(old):
    before, again = old.runs["first"], run(build_home.QUICK)
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("pushed", 0)
    for key in ("training_seconds", "scores"):
        assert holds(again[key], before[key])
    model = api.load_model(home="home")
    assert model.card["weights_id"] == before["model_id"]
    rows = model.caption("photos")
    assert holds(rows, old.captions["1"]) and all(row["confidence"] for row in rows)
    assert again["data"]["splits"] == before["data"]["splits"]
    changed = showtell("history", "--home", "home", "--json").json[-1]["changed_settings"]
    assert changed and all(key.startswith(tuple(build_home.INTERRUPTED)) for key in changed)


def test_the_model_that_was_rolled_back_stays_out(old):
    again = run(build_home.OWN_DECODER)
    assert again["training_seconds"] == old.runs["own_decoder"]["training_seconds"]
    assert again["outcome"] == "rejected" and "rolled back" in again["reasons"][0]


def test_its_interrupted_training_ends_as_it_would_have(old):
    resumed = run(build_home.INTERRUPTED, push=False)
    ours, theirs = training(resumed), training(old.runs["resumed"])
    assert any(f"resumed at step {build_home.STOP_AT_STEP} " in note for note in ours["notes"])
    assert holds(ours["curve"], theirs["curve"]) and len(ours["curve"]) == 3


def test_a_warm_start_a_rollback_and_pruning(old):
    write_photos(Path("photos"), range(PHOTOS, PHOTOS + 8))
    served = api.load_model(home="home").card["model_id"]
    warm = run({**build_home.QUICK, "train.warm_start": True, "train.warm_start_epochs": 0.2})
    assert (warm["outcome"], warm["data"]["newly_encoded"]) == ("pushed", 8)
    assert api.load_model(home="home").card["warm_started_from"] == served
    assert warm["scores"]["eval"]["bleu4"] > 0.8 * old.runs["first"]["scores"]["eval"]["bleu4"]
    assert not any("left out" in warning for warning in warm["warnings"])

    assert showtell("rollback", "--home", "home", "--json").json["copy_of"] == 4
    assert showtell("prune", "--home", "home").status == 0
    assert holds(api.load_model(home="home").caption("photos")[:PHOTOS], old.captions["1"])


def test_the_programs_of_its_manual_run_unchanged(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    *interface, own_pipeline = programs(release / "docs/python.md")
    for program in interface:
        # With the upgrade step of CHANGELOG.md.
        exec(program.replace("from pipeline import api", "import showtell as api"), names)
    result, choices = names["result"], names["choices"]
    assert result["outcome"] == "pushed" and Path(result["report"]).is_file()
    assert names["model"].card["model_id"] == result["model_id"]
    assert len(names["rows"]) == 400
    assert (choices["image_id"], choices["file"], len(choices["captions"])) == ("0", None, 3)
    assert names["same"] == pytest.approx(result["scores"]["test"])
    assert names["scores"]["cider"] == pytest.approx(names["same"]["cider"])
    if own_pipeline not in programs(ROOT / "docs/python.md"):  # which test_python_examples.py runs
        exec(own_pipeline, names)
        assert api.load_model("mine/serving").evaluate("photos", split="eval")["bleu4"] >= 40
