"""A new kind of model is one file, this one, and one line in MODELS."""

import base64
import json
import subprocess

import numpy as np
import requests
import tensorflow as tf

from captions.synthetic import draw_scene
from tests.runs import SHOWTELL, showtell
from trainer.encoders import pixels
from trainer.encoders.weights import Weights
from trainer.model.backbone import Backbone
from trainer.model.family import Family
from trainer.model.interface import CaptionModel, Tokenizer, repeat_rows
from trainer.registry import MODELS, ModelEntry

LETTERS = "abcdefghijklmnopqrstuvwxyz !"
PLACES = 24


class Letters(Tokenizer):
    """One token both starts and ends a caption, and it is the last id."""

    size = len(LETTERS) + 1
    start = end = len(LETTERS)

    def ids(self, caption):
        return [LETTERS.index(letter) for letter in caption.lower() if letter in LETTERS]

    def spellings(self):
        return [*(letter.encode() for letter in LETTERS), b""]


class BrightestColour:
    side, resampling, vector_size, grid_shape, variables = 16, "bicubic", 3, None, ()

    def __call__(self, photos):
        return self.from_pixels(pixels.decode(photos, self.side))

    def from_pixels(self, images):
        return tf.reduce_max(images, [1, 2]) / 64 - 2, None


class Toys(Family):
    graph = f"{__name__}:Toy"

    def locate(self, model, encoder, grid):
        none = Weights(None, "none")
        return Backbone(model="toy", name="toy", encoder=encoder, weights=none, feature_key="toy-1")


class Toy(CaptionModel):
    """Each place in a caption has its own linear map from the colour to a letter."""

    def __init__(self, precision):
        self.tokenizer, self.precision = Letters(), precision
        self.variables = {"maps": tf.Variable(np.zeros((PLACES, 4, Letters.size), np.float32))}

    @classmethod
    def build(cls, spec, precision="float32", seed=0):
        return cls(precision)

    @classmethod
    def load_tokenizer(cls, spec):
        return Letters()

    @classmethod
    def load_encoder(cls, backbone, precision="float32"):
        return BrightestColour()

    def prefill(self, features, copies, dropout):
        colours = repeat_rows(
            tf.pad(features["vector"], [[0, 0], [0, 1]], constant_values=1), copies
        )
        return colours, tf.zeros(tf.shape(colours)[:1], tf.int32)

    def step(self, tokens, memory, state):
        maps = tf.gather(self.variables["maps"], tf.minimum(state, PLACES - 1))
        return tf.einsum("rc,rcv->rv", memory, maps), state + 1

    def sequence(self, features, tokens, dropout):
        colours, _ = self.prefill(features, tokens.shape[1], dropout)
        return tf.einsum("rc,tcv->rtv", colours, self.variables["maps"][: tf.shape(tokens)[2]])

    def logits(self, outputs):
        return outputs


def test_it_is_trained_gated_and_served(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "toy", ModelEntry(f"{__name__}:Toys"))
    data, home = tmp_path / "data", tmp_path / "home"
    data.mkdir()
    scenes = [scene for scene in map(draw_scene, range(600)) if len(scene.objects) == 1]
    captions = [f"it is all {scene.objects[0].colour}!" for scene in scenes]
    for number, (scene, caption) in enumerate(zip(scenes, captions, strict=True)):
        (data / f"{number}.jpg").write_bytes(scene.jpeg)
        (data / f"{number}.txt").write_text(caption)
    settings = ["model.name=toy", "train.learning_rate=0.3", "train.batch_size=8"]
    settings += ["train.weight_decay=0", "train.validate_every=8"]
    outcome = showtell(
        "run", "--data", data, "--home", home, *(f"--set={s}" for s in settings), "--json"
    )
    assert outcome.json.get("outcome") == "pushed", outcome.out

    # The server is another process, which knows nothing of this file.
    command = [SHOWTELL, "serve", "--home", home, "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announced = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")
            instances = [{"b64": base64.b64encode(s.jpeg).decode()} for s in scenes[:8]]
            with requests.Session() as session:
                session.trust_env = False
                answer = session.post(
                    announced["predict"], json={"instances": instances}, timeout=60
                )
        finally:
            server.terminate()
    assert [each["caption"] for each in answer.json()["predictions"]] == captions[:8]
