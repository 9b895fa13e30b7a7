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


@pytest.fixture(scope="module")
def team(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a team's folder [1], 100%?")
    data, home = shutil.copytree(scenes, folder / "data"), folder / "home"
    return SimpleNamespace(data=data, home=home, first=run(data, home))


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


def bare_tensorflow_gives_the_captions_that_were_scored(team, tmp_path):
    saved = output(team, team.first, "Evaluator", "evaluation") / "predictions-eval.json"
    scored = layout.read(saved)
    photos = [next(team.data.rglob(f"{row['image_id']}.jpg")) for row in scored]
    # TensorFlow would read the brackets in this home's name as a pattern.
    model = shutil.copytree(team.first["pushed"], tmp_path / "model")
    command = [sys.executable, "-c", BARE_TENSORFLOW, model, *photos]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [row["caption"] for row in scored]
    again = showtell("score", saved, "--references", team.data, "--json").json
    assert again["cider"] == pytest.approx(team.first["scores"]["eval"]["cider"])


def the_same_command_again_is_cached_and_pushes_nothing(team):
    again = run(team.data, team.home)
    assert ran(again) <= CHEAP
    assert (again["outcome"], again["pushed"]) == ("unchanged", None)
    assert again["scores"] == team.first["scores"]


def beam_settings_rerun_nothing(team):
    assert ran(run(team.data, team.home, "beam.direct_num_workers=2")) <= CHEAP


def the_gate_reruns_only_the_verdict(team):
    strict = run(team.data, team.home, "gate.min_bleu4=101")
    assert ran(strict) - CHEAP == {"Evaluator"}
    assert (strict["blessed"], strict["scores"]) == (False, team.first["scores"])
    assert "below the floor of 101" in strict["reasons"][0]


def search_exports_again_from_the_finished_checkpoint(team):
    wider = run(team.data, team.home, "search.beam_size=5", flags=NO_PUSH)
    assert ran(wider) - CHEAP == {"Trainer", "Calibrator", "Evaluator"}
    assert wider["training_seconds"] == team.first["training_seconds"]
    assert card.read_card(wider["model"]).search["beam_size"] == 5
    assert wider["pushed"] is None


def a_worse_model_is_rejected_and_the_first_stays(team):
    with mock.patch.object(predictions, "ServedModel", wraps=predictions.ServedModel) as load:
        worse = run(team.data, team.home, "train.epochs=1", "gate.min_bleu4=0")
    # The served model's captions and likelihoods were stored by its own run.
    assert [card.read_card(each.args[0]).weights_id for each in load.call_args_list] == [
        card.read_card(worse["model"]).weights_id
    ]
    assert ran(worse) - CHEAP == {"Trainer", "Calibrator", "Evaluator"}
    assert (worse["blessed"], worse["pushed"]) == (False, None)
    assert any("It is clearly worse" in reason for reason in worse["reasons"])
    (compared,) = [c["figures"] for c in worse["checks"] if c["id"] == "no_worse_than_served"]
    assert compared["likelihood"] < -5  # standard errors
    assert worse["served_scores"]["bleu4"] == team.first["scores"]["eval"]["bleu4"]
    assert Home(team.home).served_model() == Path(team.first["pushed"])

    rows = showtell("compare", team.first["run_id"], worse["run_id"], "--home", team.home, "--json")
    assert rows.json[1]["settings"] == {"train.epochs": 1}
    assert rows.json[1]["against_first"]["bleu4"]["interval"][1] < 0
    last = showtell("history", "--home", team.home, "--json").json[-1]
    assert last["changed_settings"]["train.epochs"] == [10, 1]
    assert (last["outcome"], last["reasons"]) == ("rejected", worse["reasons"])
    for command in ("compare", "history"):
        assert worse["run_id"] in showtell(command, "--home", team.home).out


def only_new_and_replaced_photos_are_encoded(team):
    write_scenes(team.data, SCENES + 20)
    next(team.data.rglob("scene-000000.jpg")).write_bytes(draw_scene(10**6).jpeg)
    grown = run(team.data, team.home, "train.warm_start=true", flags=NO_PUSH)
    assert ran(grown) >= {"CaptionExampleGen", "Transform", "ImageEncoder", "Trainer"}
    assert grown["data"]["newly_encoded"] == 21
    assert card.read_card(grown["model"]).warm_started_from == team.first["model_id"]
    assert [entry["now"] for entry in grown["drift"] if entry["name"] == "photos"] == [294]


def edited_captions_and_splits_encode_nothing_and_leak_nothing(team):
    metadata = team.data / "metadata.jsonl"
    rows = [json.loads(line) for line in metadata.read_text().splitlines()][:SCENES]
    train = [row for row in rows if row["split"] == "train"]
    train[1]["caption"][0] = "an okapi"
    next(row for row in rows if row["split"] not in ("train", "test"))["caption"][0] = "a zebra"
    train[2]["split"] = "val"  # the served model was trained on it
    metadata.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = ["train.max_steps=1", "data.max_skipped=0.5"]
    edited = run(team.data, team.home, *settings, flags=NO_PUSH)
    # The moved photo is encoded again only if it was stored at training's lower precision.
    assert edited["data"]["newly_encoded"] <= 1
    words = card.vocabulary(edited["model"])
    assert "okapi" in words and "zebra" not in words
    assert edited["scores"]["eval"]["images"] == 60
    assert any("1 of 61 eval photos are left out" in reason for reason in edited["reasons"])


def test_one_change_after_another(team, tmp_path):
    bare_tensorflow_gives_the_captions_that_were_scored(team, tmp_path)
    the_same_command_again_is_cached_and_pushes_nothing(team)
    beam_settings_rerun_nothing(team)
    the_gate_reruns_only_the_verdict(team)
    search_exports_again_from_the_finished_checkpoint(team)
    a_worse_model_is_rejected_and_the_first_stays(team)
    only_new_and_replaced_photos_are_encoded(team)
    edited_captions_and_splits_encode_nothing_and_leak_nothing(team)
