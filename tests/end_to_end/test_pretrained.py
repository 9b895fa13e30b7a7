"""A tiny random model of SmolVLM's architecture, through the whole pipeline."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from captions.synthetic import COLOURS
from components.gate.evaluation import Evaluation
from showtell import api
from tests.damage import WAYS
from tests.runs import ran, showtell
from trainer.request import Caption
from trainer.stored import card
from trainer.training.learner import Learner

WORDING = {
    "red": "A red iPhone, 6.1-inch (Café)",
    "green": "桌子上有一只绿色的猫。",
    "blue": "Blue <3 & Co.",
    "yellow": "Жёлтый дом у реки!",
}
LEARNING = ["train.epochs=12", "train.learning_rate=0.01", "train.validate_every=6"]
# At this precision, its 43 calibrating photos give a promise that holds a weaker model back.
LEARNING += ["confidence.precision=0.75"]

# As TensorFlow Serving does it: a session, the restore op, then the init op.
BARE_TENSORFLOW = """
import json, pathlib, sys
sys.modules.update(dict.fromkeys(["captions", "trainer", "components", "pipeline", "tokenizers"]))
import tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    graph = tf.saved_model.load(session, ["serve"], sys.argv[1])
    ops = {node.op for f in graph.graph_def.library.function for node in f.node_def}
    assert not [op for op in ops if op.startswith(("_", "Xla", "Py", "EagerPy"))]
    signature = graph.signature_def["serving_default"]
    photos = [pathlib.Path(path).read_bytes() for path in sys.argv[2:]]
    feed = {signature.inputs["image"].name: photos}
    captions = session.run(signature.outputs["caption"].name, feed)
print(json.dumps([sorted(graph.signature_def), [caption.decode() for caption in captions]]))
"""


@pytest.fixture(scope="module")
def team(tiny_smolvlm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    data, expected = folder / "data", {}
    data.mkdir()
    generator = np.random.RandomState(0)
    for number in range(240):  # a random vision tower can tell only plain colours apart
        colour = list(WORDING)[number % len(WORDING)]
        pixels = np.clip(COLOURS[colour] + generator.randint(-30, 30, (24, 24, 3)), 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(data / f"{number}.jpg")
        expected[str(number)] = WORDING[colour]
        (data / f"{number}.txt").write_text(expected[str(number)], encoding="utf-8")

    def attempt(*settings, home=folder / "home"):
        always = [f"model.weights={tiny_smolvlm}", "model.prompt=Say", "train.precision=float32"]
        changes = [f"--set={each}" for each in (*always, *settings)]
        return showtell("run", "--data", data, "--home", home, *changes, "--json")

    return SimpleNamespace(data=data, home=folder / "home", expected=expected, attempt=attempt)


@pytest.fixture(scope="module")
def harmed(team, tmp_path_factory):
    """The first run of another home, which learns little."""
    home = tmp_path_factory.mktemp("harmed")
    predict = Evaluation._caption

    def untuned_is_right(evaluation, model, records, *room):  # as it is, a random one scores 0
        captions = predict(evaluation, model, records, *room)
        right = [Caption(record.captions[0], 0.0) for record in records]
        return right if model.name == "untuned" else captions

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Evaluation, "_caption", untuned_is_right)
        return team.attempt("gate.min_cider=0", "search.beam_size=2", home=home).json


@pytest.fixture(scope="module")
def first(team):
    """Stopped halfway, and run again."""
    learn = Learner.learn

    def stop_at_100(learner, batch, step, *arguments):
        if step == 100:
            raise KeyboardInterrupt
        return learn(learner, batch, step, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "learn", stop_at_100)
        assert team.attempt(*LEARNING, "train.checkpoint_seconds=0").status == 130
    (checkpoint,) = team.home.rglob("checkpoint.safetensors")
    team.checkpointed = set(load_file(checkpoint))
    result = team.attempt(*LEARNING).json
    # The last test prunes the home, so the others use this copy.
    team.copy = shutil.copytree(team.home, team.home.with_name("copy"), symlinks=True)
    team.model = team.copy / "serving/1"
    team.report = Path(result["report"]).read_text()
    return result


def check(result, name):
    return next((each for each in result["checks"] if each["name"] == name), None)


def test_the_run_chooses_the_pretrained_model_by_itself(team, first):
    assert card.read_card(team.model).model == "smolvlm-256m"


@pytest.mark.long
def test_a_first_model_below_the_untuned_one_is_rejected(harmed):
    assert harmed["outcome"] == "rejected" and not check(harmed, "no worse than untuned")["passed"]


def test_it_resumes_is_judged_by_cider_and_is_pushed(team, first):
    assert first["pushed"] == str(team.home / "serving/1"), first["reasons"]
    assert first["data"]["newly_encoded"] == 0
    assert not any("were cut" in each for each in first["warnings"])
    assert "CIDEr decides" in check(first, "floor")["sentence"]
    assert check(first, "no worse than untuned")["figures"]["baseline"] < 5
    training = card.training(team.model)
    assert any("resumed at step 100" in note for note in training["notes"])
    # The exported model scores what the adapters did in validation.
    best = max(point["cider"] for point in training["curve"])
    assert first["scores"]["eval"]["cider"] == pytest.approx(best)
    assert "smolvlm-256m</b>, tuned on" in team.report


def test_a_checkpoint_holds_only_adapters_and_their_optimizer(team, first):
    assert {name for name in team.checkpointed if ".lora_" not in name} == {"learner/loss_scale"}


def test_captions_keep_their_case_punctuation_and_script(team, first):
    model = api.load_model(home=team.copy)
    rows = model.caption(team.data)
    assert sum(row["caption"] == team.expected[row["image_id"]] for row in rows) > 0.9 * len(rows)
    photo = rows[0]["file"]
    short = showtell("caption", photo, "--home", team.copy, "--max-length", 3, "--json").json
    assert 0 < len(short[0]["caption"]) < 8
    for options in ({"n_best": 3}, {"n_best": 3, "temperature": 2}):
        assert len(model.caption(photo, **options)[0]["captions"]) == 3
    assert "error" in model.caption(b"not a photo")[0]


def test_a_copy_of_it_serves_in_bare_tensorflow(team, first, tmp_path):
    copy, photos = shutil.copytree(team.model, tmp_path / "copy"), [*team.data.glob("1?.jpg")]
    command = [sys.executable, "-I", "-c", BARE_TENSORFLOW, copy, *photos]
    signatures, captions = json.loads(subprocess.check_output(command))
    assert {name for name in signatures if name[0] != "_"} == {
        "serving_default",
        "search",
        "sample",
    }
    assert captions == [row["caption"] for row in api.load_model(copy).caption(photos)]


@pytest.mark.long
def test_its_onnx_export_writes_the_same_captions_in_every_script(team, first, tmp_path):
    exported = showtell("export", tmp_path / "onnx", "--home", team.copy, "--json").json
    assert exported["same_captions"] == 1
    rows = api.load_model(tmp_path / "onnx").caption(team.data)
    assert {row["caption"] for row in rows} >= set(WORDING.values())


@pytest.fixture(scope="module")
def again(team, first):
    return team.attempt(*LEARNING).json


def test_the_same_run_again_does_nothing(again):
    assert again["outcome"] == "unchanged"
    assert ran(again) <= {"ImportHome", "BaselineCheck", "Pusher"}


@pytest.fixture(scope="module")
def later(team, again):
    """A warm start with later phases, which first waits and is then pushed."""
    phases = "train.phases=[{kind: self_critical, max_steps: 2, samples: 2, max_length: 40}]"
    settings = ["train.warm_start=true", "train.accumulation_steps=2", "gate.min_gain=-1000"]
    settings += ["train.scheduled_sampling_from=1", "search.max_length=21", phases]
    waiting = team.attempt(*LEARNING, *settings).json
    status = showtell("status", "--home", team.home).out
    settings = [*LEARNING, *settings, "gate.keep_promise=false"]
    warm = team.attempt(*settings).json
    return SimpleNamespace(
        settings=settings,
        waiting=waiting,
        status=status,
        warm=warm,
        warm_card=card.read_card(warm["pushed"]),
        report=Path(warm["report"]).read_text(),
    )


@pytest.mark.long
def test_a_model_that_promises_less_waits(later):
    """Its captions are cut short."""
    assert (later.waiting["outcome"], later.waiting["pushed"]) == ("waiting", None)
    assert "A new model waits" in later.status


@pytest.mark.long
def test_a_warm_start_names_its_parent_and_warns_of_cut_captions(later, first):
    warm = later.warm
    assert later.warm_card.warm_started_from == first["model_id"]
    assert check(warm, "no worse than untuned") is None
    assert any("were cut off at the limit of 21 tokens" in each for each in warm["warnings"])
    assert "were cut off at the limit" in later.report


@pytest.mark.long
def test_every_version_shares_the_base_weights_and_a_run_heals_them(team, later):
    home = team.home
    assert showtell("rollback", "--home", home).status == 0
    bases = [path.stat() for path in home.rglob("model.safetensors")]
    assert len(bases) == 9 and len({status.st_ino for status in bases}) == 1
    WAYS["flip"](home / "serving/3/assets/model.safetensors")  # and so all of them
    assert showtell("status", "--home", home).status == 1
    again = team.attempt(*later.settings).json
    assert again["outcome"] == "rejected" and showtell("status", "--home", home).status == 0
    prune = ["--set=retention.versions=1", "--set=retention.runs=1", "--json"]
    assert showtell("prune", "--home", home, *prune).json["removed"]
    assert api.load_model(home=home).caption(team.data / "0.jpg")[0]["caption"]
