"""What a change reruns. Every change leaves the one home serving its first model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from captions.synthetic import draw_scene, write_scenes
from components.artifacts import layout
from components.gate import predictions
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from tests import sharing
from tests.runs import SCENES, ran, run, showtell
from trainer.stored import card

CHEAP = {"ImportHome", "BaselineCheck", "Pusher"}  # they look at the home
NO_PUSH = ["--no-push"]

BARE_TENSORFLOW = """
import json, pathlib, sys
sys.modules.update(dict.fromkeys(["captions", "trainer", "components", "pipeline", "tfx"]))
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
photos = [pathlib.Path(path).read_bytes() for path in sys.argv[2:]]
captions = model.signatures["serving_default"](image=tf.constant(photos))["caption"]
print(json.dumps([caption.decode() for caption in captions.numpy()]))
"""


# Each fixture takes the home one step further, and keeps what there was to see at the time.
# So the tests can run alone, and in any order.


@pytest.fixture(scope="module")
def team(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a team's folder [1], 100%?")
    data, home = shutil.copytree(scenes, folder / "data"), folder / "home"
    with sharing.suspended():  # TFX and TensorFlow must cope with that name
        return SimpleNamespace(data=data, home=home, first=run(data, home))


@pytest.fixture(scope="module")
def again(team):
    return run(team.data, team.home)


@pytest.fixture(scope="module")
def two_workers(team, again):
    return run(team.data, team.home, "beam.direct_num_workers=2")


@pytest.fixture(scope="module")
def strict(team, two_workers):
    return run(team.data, team.home, "gate.min_bleu4=101")


@pytest.fixture(scope="module")
def wider(team, strict):
    return run(team.data, team.home, "search.beam_size=5", flags=NO_PUSH)


@pytest.fixture(scope="module")
def rejected(team, wider):
    with mock.patch.object(predictions, "ServedModel", wraps=predictions.ServedModel) as load:
        result = run(team.data, team.home, "train.epochs=1", "gate.min_bleu4=0")
    return SimpleNamespace(
        result=result,
        loaded=[card.read_card(each.args[0]).weights_id for each in load.call_args_list],
        history=showtell("history", "--home", team.home, "--json").json,
        printed=[showtell(command, "--home", team.home).out for command in ("compare", "history")],
    )


@pytest.fixture(scope="module")
def grown(team, rejected):
    write_scenes(team.data, SCENES + 20)
    next(team.data.rglob("scene-000000.jpg")).write_bytes(draw_scene(10**6).jpeg)
    return run(team.data, team.home, "train.warm_start=true", flags=NO_PUSH)


@pytest.fixture(scope="module")
def edited(team, grown):
    metadata = team.data / "metadata.jsonl"
    rows = [json.loads(line) for line in metadata.read_text().splitlines()][:SCENES]
    train = [row for row in rows if row["split"] == "train"]
    train[1]["caption"][0] = "an okapi"
    next(row for row in rows if row["split"] not in ("train", "test"))["caption"][0] = "a zebra"
    train[2]["split"] = "val"  # the served model was trained on it
    metadata.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = ["train.max_steps=1", "data.max_skipped=0.5"]
    return run(team.data, team.home, *settings, flags=NO_PUSH)


def output(team, result, step, name):
    return Metadata(Home(team.home)).steps(result["run_id"])[step].outputs[name]


def test_a_good_model_is_pushed(team):
    assert team.first["blessed"]
    assert team.first["pushed"] == str(team.home / "serving" / "1")
    assert ran(team.first) == set(team.first["steps"])
    for split in ("eval", "test"):
        scores = team.first["scores"][split]
        assert (scores["split"], scores["images"]) == (split, 60)
        assert scores["bleu4"] > 75
    assert (output(team, team.first, "Evaluator", "blessing") / "BLESSED").exists()


def test_bare_tensorflow_gives_the_captions_that_were_scored(team, scenes, tmp_path):
    saved = output(team, team.first, "Evaluator", "evaluation") / "predictions-eval.json"
    scored = layout.read(saved)
    photos = [next(scenes.rglob(f"{row['image_id']}.jpg")) for row in scored]
    # TensorFlow would read the brackets in this home's name as a pattern.
    model = shutil.copytree(team.first["pushed"], tmp_path / "model")
    command = [sys.executable, "-c", BARE_TENSORFLOW, model, *photos]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [row["caption"] for row in scored]
    again = showtell("score", saved, "--references", scenes, "--json").json
    assert again["cider"] == pytest.approx(team.first["scores"]["eval"]["cider"])


def test_the_same_command_again_is_cached_and_pushes_nothing(team, again):
    assert ran(again) <= CHEAP
    assert (again["outcome"], again["pushed"]) == ("unchanged", None)
    assert again["scores"] == team.first["scores"]


def test_beam_settings_rerun_nothing(two_workers):
    assert ran(two_workers) <= CHEAP


def test_the_gate_reruns_only_the_verdict(team, strict):
    assert ran(strict) - CHEAP == {"Evaluator"}
    assert (strict["blessed"], strict["scores"]) == (False, team.first["scores"])
    assert "below the minimum of 101" in strict["reasons"][0]


def test_search_exports_again_from_the_finished_checkpoint(team, wider):
    assert ran(wider) - CHEAP == {"Trainer", "Calibrator", "Evaluator"}
    assert wider["training_seconds"] == team.first["training_seconds"]
    assert card.read_card(wider["model"]).search["beam_size"] == 5
    assert wider["pushed"] is None


def test_the_served_models_captions_and_likelihoods_come_from_its_own_run(rejected):
    assert rejected.loaded == [card.read_card(rejected.result["model"]).weights_id]


def test_a_worse_model_is_rejected_and_the_first_stays(team, rejected):
    worse = rejected.result
    assert ran(worse) - CHEAP == {"Trainer", "Calibrator", "Evaluator"}
    assert (worse["blessed"], worse["pushed"]) == (False, None)
    assert any("new model is clearly worse" in reason for reason in worse["reasons"])
    (compared,) = [c["figures"] for c in worse["checks"] if c["id"] == "no_worse_than_served"]
    assert compared["likelihood"] < -5  # standard errors
    assert worse["served_scores"]["bleu4"] == team.first["scores"]["eval"]["bleu4"]
    assert Home(team.home).served_model() == Path(team.first["pushed"])


def test_compare_and_history_show_the_rejected_run(team, rejected):
    worse = rejected.result
    rows = showtell("compare", team.first["run_id"], worse["run_id"], "--home", team.home, "--json")
    assert rows.json[1]["settings"] == {"train.epochs": 1}
    assert rows.json[1]["against_first"]["bleu4"]["interval"][1] < 0
    last = rejected.history[-1]
    assert last["changed_settings"]["train.epochs"] == [10, 1]
    assert (last["outcome"], last["reasons"]) == ("rejected", worse["reasons"])
    assert all(worse["run_id"] in text for text in rejected.printed)


def test_only_new_and_replaced_photos_are_encoded(team, grown):
    assert ran(grown) >= {"CaptionExampleGen", "Transform", "ImageEncoder", "Trainer"}
    assert grown["data"]["newly_encoded"] == 21
    assert card.read_card(grown["model"]).warm_started_from == team.first["model_id"]
    assert [entry["now"] for entry in grown["drift"] if entry["name"] == "photos"] == [294]


@pytest.mark.long
def test_edited_captions_and_splits_encode_nothing_and_leak_nothing(edited):
    # The moved photo is encoded again only if it was stored at training's lower precision.
    assert edited["data"]["newly_encoded"] <= 1
    words = card.vocabulary(edited["model"])
    assert "okapi" in words and "zebra" not in words
    assert edited["scores"]["eval"]["images"] == 60
    assert any("1 of 61 eval photos are left out" in reason for reason in edited["reasons"])
