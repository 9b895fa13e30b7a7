"""What names a photo, its features and its words, in real runs of the first steps."""

import hashlib
import io
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from tfx.components import StatisticsGen
from tfx.orchestration.local.local_dag_runner import LocalDagRunner
from tfx.orchestration.metadata import sqlite_metadata_connection_config
from tfx.orchestration.pipeline import Pipeline

from captions.photos import normalise
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import HOME_MARKER
from captions.synthetic import draw_scene
from components.artifacts.encoded import CaptionShards
from components.baseline import BaselineCheck
from components.evaluator import Evaluator
from components.example_gen import CaptionExampleGen
from components.image_encoder import ImageEncoder
from components.settings import GateSettings, ValidationSettings
from components.train import Trainer
from components.transform import Transform, read_settings, read_words
from components.validation import ImportSchemaGen
from pipeline.config import loading
from pipeline.home import repair
from pipeline.home.folder import Home
from pipeline.runners.beam_options import LOCAL_RUNNER
from pipeline.runners.launch import Launcher
from tests.runs import run, showtell
from tests.trainer.encoders.synthetic_weights import write_synthetic_weights
from trainer.data.features import FeatureStore
from trainer.data.records import read_records
from trainer.encoders import ENCODERS
from trainer.encoders.settings import EncoderSettings
from trainer.hardware import machine
from trainer.settings import DecoderSettings, SearchSettings, TrainSettings
from trainer.stored import card


@pytest.fixture
def webp(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for number in range(30):
        Image.open(io.BytesIO(draw_scene(number).jpeg)).save(data / f"{number}.webp", lossless=True)
        (data / f"{number}.txt").write_text("An iPhone, on a Table.")
    return data


@pytest.mark.parametrize("released", [False, True])
def test_another_pillow_changes_no_photos_identity_or_split(webp, tmp_path, monkeypatch, released):
    tmp_path /= "home"
    if released:
        tmp_path.mkdir()
        (tmp_path / HOME_MARKER).write_text('{"format_version": 1, "mysql": null}')
    home = Home(tmp_path)
    home.create()
    repair.records(home)

    def identities(seed):  # another seed makes the step run again
        config = loading.load("synthetic", webp, {"data.seed": seed}).for_model("scratch")
        launcher = Launcher(config, home, f"run-{seed}")
        *_, step = map(launcher.launch, ["ImportHome", "CaptionExampleGen"])
        photos = read_records(step.outputs["examples"].glob("Split-*/*"))
        assert {record.image[1:4] == b"PNG" for record in photos} == {not released}
        shards = CaptionShards(step.outputs["captions"])
        return {r.id: (r.hash, s) for s in ("train", "eval", "test") for r in shards.records(s)}

    before, file = identities(0), (webp / "7.webp").read_bytes()
    hashed = normalise.identity_bytes_of_format_1(file) if released else file
    assert before["7"][0] == hashlib.sha256(hashed).hexdigest()
    splits = showtell("check", webp, "--home", home.path, "--json").json["splits"]
    assert splits["eval"]["images"] == sum(split == "eval" for _, split in before.values())

    encode = normalise._encoded
    monkeypatch.setattr(normalise, "_encoded", lambda *given: encode(*given) + b"other bytes")
    assert identities(1) == before


@pytest.mark.long
def test_float32_trains_on_no_row_that_was_encoded_in_16_bits(webp, tmp_path, monkeypatch):
    if not machine.has_fast_bfloat16():
        pytest.skip("This CPU has no bfloat16 instructions, so it always encodes in float32.")
    # A ResNet stands in for SigLIP, which is the encoder that uses bfloat16 but is much slower.
    rounding = replace(ENCODERS["resnet18"], reduced_precisions=("bfloat16",))
    monkeypatch.setitem(ENCODERS, "resnet18", rounding)
    write_synthetic_weights("resnet18", tmp_path / "weights")
    settings = ["encoder.name=resnet18", f"encoder.weights={tmp_path / 'weights'}"]
    settings += ["train.max_steps=2", "train.precision=float32", "data.eval_share=0.3"]
    first = run(webp, tmp_path / "home", *settings)
    exact = run(webp, tmp_path / "home", *settings, "encoder.precision=float32")
    trained = card.trained_hashes(exact["model"])
    assert exact["data"]["newly_encoded"] == first["data"]["newly_encoded"] > len(trained)
    (store,) = (tmp_path / "home/features").iterdir()
    assert FeatureStore(store, None).missing(trained, exact=True) == []
    assert exact["model_id"] != first["model_id"]


@pytest.mark.parametrize(
    "sharded, given, expected",
    [
        (False, {"keep_case": True}, "iPhone"),
        (True, {"keep_case": False}, "iphone"),
        (True, {}, "iPhone"),
    ],
)
def test_transform_keeps_case_as_it_is_told(webp, tmp_path, sharded, given, expected):
    data = CaptionExampleGen(DataSettings(path=str(webp)), tmp_path / "skipped.json", sharded)
    schema = ImportSchemaGen()
    words = Transform(
        data.outputs["captions"], schema.outputs["schema"], VocabularySettings(**given)
    )
    LocalDagRunner().run(
        Pipeline(
            "mine",
            str(tmp_path / "artifacts"),
            sqlite_metadata_connection_config(str(tmp_path / "metadata.sqlite")),
            [data, schema, words],
            beam_pipeline_args=[f"--runner={LOCAL_RUNNER}", "--sdk_container_image=unused"],
        )
    )
    (graph,) = tmp_path.glob("artifacts/Transform/transform_graph/*")
    assert expected in read_words(graph)
    assert read_settings(graph).keep_case == (expected == "iPhone")


def test_a_wrongly_wired_graph_fails_when_it_is_built():
    here, data = Path(), CaptionExampleGen(DataSettings(path="photos"), Path())
    examples, captions = data.outputs["examples"], data.outputs["captions"]
    schema, vocabulary = ImportSchemaGen().outputs["schema"], VocabularySettings()
    words = Transform(captions, schema, vocabulary).outputs["transform_graph"]
    encoded = ImageEncoder(examples, captions, EncoderSettings(), here).outputs["encoded"]
    settings = DecoderSettings(), TrainSettings(), SearchSettings(), here
    model = Trainer(encoded, words, *settings).outputs["model"]
    StatisticsGen(examples)  # a stock component may read either kind of shard
    for mistake in [
        lambda: Transform(examples, schema, vocabulary),
        lambda: Transform(encoded, schema, vocabulary),
        lambda: BaselineCheck(examples, here, ValidationSettings()),
        lambda: ImageEncoder(captions, examples, EncoderSettings(), here),
        lambda: Trainer(captions, words, *settings),
        lambda: Evaluator(examples, model, GateSettings(), here, here),
    ]:
        with pytest.raises(TypeError):
            mistake()
