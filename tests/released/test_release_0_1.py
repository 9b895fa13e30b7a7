"""A home of release 0.1 works with today's code. Its manual's programs are those of 0.2."""

import json
import sys
from pathlib import Path

import pytest

from showtell import api
from tests.released import home_0_1
from tests.released.releases import RELEASES, holds, unpacked, write_photos
from tests.runs import showtell

PHOTOS = RELEASES["0.1"].photos
NEVER_WAIT = {"gate.keep_promise": False}


@pytest.fixture
def old():
    with unpacked("0.1") as said:
        yield said
    sys.modules.pop("my_decoder", None)


def run(settings, push=True):
    return api.run(
        "photos", config="synthetic", settings=settings | NEVER_WAIT, home="home", push=push
    )


def training(result):
    return json.loads(Path(result["model"], "assets.extra/training.json").read_text())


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


@pytest.mark.long
def test_the_same_run_only_adds_a_confidence(old):
    before, again = old.runs["first"], run(home_0_1.QUICK)
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("pushed", 0)
    for key in ("training_seconds", "scores"):
        assert holds(again[key], before[key])
    model = api.load_model(home="home")
    assert model.card["weights_id"] == before["model_id"]
    rows = model.caption("photos")
    assert holds(rows, old.captions["1"]) and all(row["confidence"] is not None for row in rows)
    assert again["data"]["splits"] == before["data"]["splits"]
    changed = showtell("history", "--home", "home", "--json").json[-1]["changed_settings"]
    assert changed and all(key.startswith((*home_0_1.INTERRUPTED, *NEVER_WAIT)) for key in changed)


@pytest.mark.long
def test_the_model_that_was_rolled_back_stays_out(old):
    again = run(home_0_1.OWN_DECODER)
    assert again["training_seconds"] == old.runs["own_decoder"]["training_seconds"]
    assert again["outcome"] == "rejected" and "rolled back" in again["reasons"][0]


@pytest.mark.long
def test_its_interrupted_training_ends_as_it_would_have(old):
    resumed = run(home_0_1.INTERRUPTED, push=False)
    ours = training(resumed)
    assert any(f"resumed at step {home_0_1.STOP_AT_STEP} " in note for note in ours["notes"])
    # That release validated on all of eval, so after the interruption only training is comparable.
    *before, last = old.resumed_curve
    expected = [*before, {key: last[key] for key in ("step", "epoch", "train_loss")}]
    assert holds(ours["curve"], expected) and len(ours["curve"]) == 3


@pytest.mark.long
def test_a_warm_start_a_rollback_and_pruning(old):
    assert run(home_0_1.QUICK)["outcome"] == "pushed"
    write_photos(Path("photos"), range(PHOTOS, PHOTOS + 8))
    served = api.load_model(home="home").card["model_id"]
    warm = run({**home_0_1.QUICK, "train.warm_start": True, "train.warm_start_epochs": 0.2})
    assert (warm["outcome"], warm["data"]["newly_encoded"]) == ("pushed", 8)
    assert api.load_model(home="home").card["warm_started_from"] == served
    assert warm["scores"]["eval"]["bleu4"] > 0.8 * old.runs["first"]["scores"]["eval"]["bleu4"]
    assert not any("left out" in warning for warning in warm["warnings"])

    assert showtell("rollback", "--home", "home", "--json").json["copy_of"] == 4
    assert showtell("prune", "--home", "home").status == 0
    assert holds(api.load_model(home="home").caption("photos")[:PHOTOS], old.captions["1"])
