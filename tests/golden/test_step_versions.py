"""A step whose output changes must get a new version, or users' caches keep the old output.

Each step's output on fixed data is kept in outputs/, under its version. If a test here fails and
the change is meant, raise that step's VERSION, and record its output with

    RECORD_GOLDEN=1 make test ARGS=tests/golden

A version that has been recorded is never recorded again.
"""

import hashlib
import io
import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from components import baseline, evaluator, example_gen, image_encoder, train, transform
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell import api
from trainer.data.records import read_records
from trainer.export import saved_model
from trainer.stored import card
from trainer.training import run

OUTPUTS = Path(__file__).with_name("outputs")
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 40), "blue": (40, 60, 230)}
# What a release of TensorFlow adds or renames by itself.
PLUMBING = {"Const", "Identity", "NoOp", "PartitionedCall", "StatefulPartitionedCall"}
COMMON = {
    "data.eval_share": 0.5,
    "train.precision": "float32",
    "encoder.precision": "float32",
    "train.batch_size": 8,
    "train.epochs": 4,
    "train.validate_every": 4,
    "train.learning_rate": 0.01,
    "gate.min_cider": 0,
    "gate.min_bleu4": 0,
}
SCRATCH = {
    "encoder.name": "tiny",
    "vocabulary.min_count": 2,
    "decoder.name": "attention",
    **{f"decoder.{part}_size": 16 for part in ("embedding", "hidden", "attention")},
    "train.phases": [
        {"kind": "self_critical", "max_steps": 2},
        {"kind": "fine_tune", "max_steps": 2},
    ],
}


def write_photos(folder):
    """As BMP, whose bytes no library's version changes."""
    generator = np.random.RandomState(0)
    for number in range(80):
        colour, side = list(COLOURS)[number % 3], ["left", "right"][number % 2]
        pixels = generator.randint(0, 60, (40, 48, 3)).astype(np.uint8)
        pixels[10:30, 4 + 24 * (number % 2) :][:, :16] = COLOURS[colour]
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
        (folder / f"{number}.txt").write_text(
            f"A {colour} box, on the {side}.\nIt's {colour} {number}"
        )


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@pytest.fixture(scope="module")
def outputs(tiny_smolvlm, tmp_path_factory):
    """By step: its version, and a summary of what it made for each kind of model."""
    data, home = tmp_path_factory.mktemp("golden"), Home(tmp_path_factory.mktemp("golden-home"))
    write_photos(data)
    pretrained = {"model.name": "smolvlm-256m", "model.weights": tiny_smolvlm}
    found = {}
    for kind, settings in {"scratch": SCRATCH, "pretrained": pretrained}.items():
        result = api.run(data, settings=COMMON | settings, home=home.path, push=kind == "scratch")
        for step, summary in summaries(
            result, Metadata(home).steps(result["run_id"]), data
        ).items():
            found.setdefault(step, {})[kind] = summary
    return json.loads(json.dumps(found))


def summaries(result, steps, data):
    made = {name: path for step in steps.values() for name, path in step.outputs.items()}
    encoded, model = Encoded(made["encoded"]), api.load_model(result["model"])
    shards = {
        "/".join(shard.parts[-2:]): digest(
            [
                (
                    r.id,
                    r.hash,
                    r.captions,
                    r.tokens,
                    r.labels,
                    Image.open(io.BytesIO(r.image)).tobytes(),
                )
                for r in read_records([shard])
            ]
        )
        for shard in sorted(made["examples"].glob("*/*"))
    }
    hashes = [record.hash for record in encoded.captions.records("eval")[:2]]
    vectors, grids = encoded.store.vectors(hashes), encoded.store.grids(hashes).astype(float)
    (weights_file,) = [
        p for p in model.path.rglob("*.safetensors") if p.stem in ("decoder", "adapters")
    ]
    weights = load_file(weights_file)
    graph = SavedModel.FromString((model.path / "saved_model.pb").read_bytes()).meta_graphs[0]
    functions = graph.graph_def.library.function
    ops = Counter(n.op for f in functions if "_traced_" not in f.signature.name for n in f.node_def)
    photo = data / "0.bmp"
    asked = [{}, {"beam_size": 2, "n_best": 2}, {"temperature": 1, "seed": 1}]
    blessing = layout.read(made["blessing"] / layout.BLESSING)
    return {
        "example_gen": {"shards": shards, "summary": sorted(encoded.captions.summary)},
        "baseline": [entry["sentence"] for entry in result["drift"]],
        "transform": transform.read_words(made["transform_graph"]),
        "image_encoder": [vectors[:, ::8].tolist(), grids.mean(axis=2)[:, ::3].tolist()],
        "training": {
            "losses": [
                [p["train_loss"], p["eval_loss"]] for p in card.training(model.path)["curve"]
            ],
            "weights": {name: float(np.abs(array).mean()) for name, array in weights.items()},
        },
        "export": {
            "ops": sorted(set(ops) - PLUMBING),
            "signatures": {
                name: [sorted(each.inputs), sorted(each.outputs)]
                for name, each in sorted(graph.signature_def.items())
            },
            "captions": [
                [row["caption"], row["log_prob"], row["confidence"]]
                for each in asked
                for row in model.caption(photo, **each)
            ],
        },
        "trainer": {
            "files": sorted(str(p.relative_to(model.path)) for p in model.path.glob("assets*/*")),
            "card": sorted(model.card),
            "search": model.card["search"],
        },
        "evaluator": {
            "scores": result["scores"],
            "checks": [
                [c["id"], c["passed"], c["figures"]]
                for c in blessing["checks"] + blessing["remarks"]
            ],
            "files": sorted(path.name for path in made["evaluation"].iterdir()),
        },
    }


VERSIONS = {
    "example_gen": example_gen.CaptionExampleGen.VERSION,
    "baseline": baseline.BaselineCheck.VERSION,
    "transform": transform.Transform.VERSION,
    "image_encoder": image_encoder.ImageEncoder.VERSION,
    "training": run.VERSION,
    "export": saved_model.VERSION,
    "trainer": train.Trainer.VERSION,
    "evaluator": evaluator.Evaluator.VERSION,
}


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, each in items for k, v in leaves(each, f"{path}/{key}").items()}


@pytest.mark.parametrize("step", VERSIONS)
def test_the_output_is_that_of_its_version(outputs, step):
    path, names = OUTPUTS / f"{step}.json", list(VERSIONS)
    recorded = json.loads(path.read_text()) if path.exists() else {}
    # An earlier step's new output changes this one's, and reruns it, without a new version here.
    versions = {name: VERSIONS[name] for name in names[: names.index(step) + 1]}
    if recorded.get("versions") != versions:
        assert os.environ.get("RECORD_GOLDEN"), "A version is new: see this file's first lines."
        recorded = {"versions": versions, "output": leaves(outputs[step])}
        path.write_text(json.dumps(recorded, indent=0) + "\n")
    expected = {
        key: pytest.approx(value, rel=2e-3, abs=1e-4) if isinstance(value, float) else value
        for key, value in recorded["output"].items()
    }
    assert leaves(outputs[step]) == expected, f"The output of {step} changed. Raise its VERSION."
