import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.errors import InputError, ShowtellError
from captions.metrics import Scorer
from captions.synthetic import draw_scene
from captions.text.tokenizer import GLUE, detokenize
from tests.trainer.scenes import EVAL, from_features, result, vary, with_spec
from trainer.captioners.captioner import DOUBTS, OUTPUTS
from trainer.captioners.served import ServedModel
from trainer.encoders import pixels
from trainer.export import photos, saved_model
from trainer.export.saved_model import export
from trainer.request import Options, Request, defaults, signature_inputs
from trainer.settings import SearchSettings
from trainer.stored import card, manifest
from trainer.training.run import folders

PHOTOS = [draw_scene(index).jpeg for index in EVAL]


@pytest.fixture(scope="module")
def model(served):
    return served


@pytest.fixture(scope="module")
def watcher(attending):
    return ServedModel(attending)


def search(model, photos, **options):
    return model.answer([Request(photo, Options(**options)) for photo in photos])


def call(model, name, photos, **options):
    """The bare signature."""
    inputs = signature_inputs(name, defaults(model.card.search)) | options | {"image": photos}
    outputs = model._signatures[name](**{key: tf.constant(v) for key, v in inputs.items()})
    return {key: tensor.numpy() for key, tensor in outputs.items()}


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def texts(captions):
    return [caption.text for caption in captions]


def test_the_served_captions_score_what_validation_said(model, trained):
    scores = Scorer([record.captions for record in trained.eval]).score(
        texts(model.caption(PHOTOS))
    )
    assert scores["cider"] == pytest.approx(result(trained).history.best)


def test_every_signature_gives_the_same_captions(model, watcher, job):
    for served in (model, watcher):
        expected = served.caption(PHOTOS)
        stored = from_features(served, job)
        assert (
            texts(stored)
            == texts(best for (best,) in search(served, PHOTOS, beam_size=3))
            == texts(expected)
        )
        assert [c.log_prob for c in stored] == pytest.approx(
            [c.log_prob for c in expected], abs=1e-3
        )
    assert [each.caption for each in watcher.attend(PHOTOS)] == watcher.caption(PHOTOS)


def test_width_n_best_and_sampling_need_no_new_export(model):
    (five,) = search(model, PHOTOS[:1], beam_size=2, n_best=5)
    scores = [c.log_prob + model.card.search["word_bonus"] * len(c.text.split()) for c in five]
    assert len(set(texts(five))) == 5 and scores == sorted(scores, reverse=True)
    assert search(model, PHOTOS, beam_size=1) != search(model, PHOTOS, beam_size=8)

    first, again, other = (
        search(model, PHOTOS, n_best=2, temperature=1, seed=s) for s in (1, 1, 2)
    )
    assert first == again != other
    cold = search(model, PHOTOS[:3], n_best=4, temperature=0.001)
    assert [len(set(texts(samples))) for samples in cold] == [1, 1, 1]


def test_requests_joined_in_a_batch_get_what_each_would_get_alone(model):
    """TensorFlow Serving joins every input along its first axis, and splits every output."""
    shared = {"max_length": [20, 3, 20], "banned_words": ["red\nblue", "", "red\nblue"]}
    for name, options in {
        "search": shared | {"beam_size": [3, 1, 3], "n_best": [2, 1, 2]},
        "sample": shared | {"count": [2, 3, 2], "temperature": [2.0] * 3, "seed": [1, 1, 2]},
    }.items():
        joined = call(model, name, PHOTOS[:3], **options)
        for n in range(3):
            its = call(model, name, [PHOTOS[n]], **{k: v[n] for k, v in options.items()})
            count = its["caption"].shape[1]
            for key in ("caption", "decision", "reason"):
                assert joined[key][n, :count].tolist() == its[key][0].tolist()
            for key in ("log_prob", "confidence"):
                np.testing.assert_allclose(joined[key][n, :count], its[key][0], atol=1e-4)
            assert set(joined["caption"][n, count:]) <= {b""}
            assert (joined["log_prob"][n, count:] == np.float32(-1e30)).all()
            assert set(joined["decision"][n, count:]) <= {b"review"}
        json.dumps([joined["log_prob"].tolist(), joined["confidence"].tolist()], allow_nan=False)


@pytest.mark.parametrize("name", ["search", "sample"])
def test_a_photo_with_no_possible_caption_gives_no_infinity(model, name):
    found = call(model, name, PHOTOS[:1], no_repeat_ngram=1, min_length=60, max_length=60)
    assert (found["caption"].item(), found["decision"].item()) == (b"", b"review")
    json.dumps([found["log_prob"].item(), found["confidence"].item()], allow_nan=False)


@pytest.mark.parametrize(
    "name, options, said",
    [
        ("search", {"beam_size": 65}, "beam_size must be from 1 to 64"),
        ("search", {"n_best": 0}, "n_best must be from 1 to 64"),
        ("search", {"banned_words": "a" * 10_001}, "banned_words must be from 0 to 10,000 bytes"),
        ("sample", {"count": [1, 65]}, "count must be from 1 to 64"),
        ("sample", {"temperature": 0.0}, "temperature must be from"),
    ],
)
def test_the_graph_checks_its_options(model, name, options, said):
    with pytest.raises(tf.errors.InvalidArgumentError, match=said):
        call(model, name, PHOTOS[:2], **options)


def test_a_session_warms_every_signature_and_needs_no_options(attending, watcher):
    """TensorFlow Serving runs a SignatureDef's tensors in a session."""
    records = tf.data.TFRecordDataset([str(attending / "assets.extra/tf_serving_warmup_requests")])
    requests = [PredictionLog.FromString(each.numpy()).predict_log.request for each in records]
    expected = watcher.caption(PHOTOS[:1])[0].text.encode()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        declared = tf.compat.v1.saved_model.load(session, ["serve"], str(attending)).signature_def
        names = [request.model_spec.signature_name for request in requests]
        assert names == ["serving_default", "search", "sample", "attend"]
        assert set(names) == {name for name in declared if not name.startswith("__")}
        for name, request in zip(names, requests, strict=True):
            inputs, caption = declared[name].inputs, declared[name].outputs["caption"].name
            assert set(declared[name].defaults) == set(inputs) - {"image"}
            feed = {inputs[k].name: tf.make_ndarray(request.inputs[k]) for k in inputs}
            assert session.run(caption, feed).item()
        inputs, outputs = declared["search"].inputs, declared["search"].outputs
        feed = {inputs["image"].name: PHOTOS[:1], inputs["n_best"].name: 2}
        assert session.run(outputs["caption"].name, feed)[0, 0] == expected


def test_the_graph_reads_photos_as_a_viewer_shows_them(model):
    decode = tf.function(lambda given: photos.decode(given, 64, "bicubic"), autograph=False)

    def seen(photo):
        return decode(tf.constant([photo]))[0].numpy()

    scene = Image.open(io.BytesIO(PHOTOS[0]))
    for kind in ("JPEG", "PNG"):
        for orientation in range(10):
            exif = Image.Exif()
            exif.endian = "<>"[orientation % 2]
            exif[0x010F], exif[0x0112] = "a camera", orientation
            photo = saved(scene, kind, exif=exif)
            upright = ImageOps.exif_transpose(Image.open(io.BytesIO(photo)))
            np.testing.assert_array_equal(seen(photo), upright, f"{kind} {orientation}")
    for damaged in (b"", b"MM\0*\xff\xff\xff\xff", b"II*\0\x08\0\0\0\xff\xff\x12"):
        photo = saved(scene, "JPEG", exif=b"Exif\0\0" + damaged)
        np.testing.assert_array_equal(seen(photo), Image.open(io.BytesIO(photo)))

    faded = scene.convert("RGBA")
    faded.putalpha(Image.linear_gradient("L").resize((64, 64)))
    keyed = saved(scene, "PNG", transparency=scene.getpixel((0, 0)))
    for photo in [*(saved(faded.convert(mode), "PNG") for mode in ("RGBA", "LA", "P")), keyed]:
        white = Image.new("RGBA", (64, 64), "white")
        white.alpha_composite(Image.open(io.BytesIO(photo)).convert("RGBA"))
        np.testing.assert_allclose(seen(photo), white.convert("RGB"), atol=1)
    for plain in (saved(scene.resize((90, 50)), "PNG"), saved(scene.convert("L"), "PNG")):
        np.testing.assert_array_equal(seen(plain), pixels.decode(tf.constant([plain]), 64)[0])

    exif[0x0112] = 6
    on_its_side = saved(scene.rotate(90), "PNG", exif=exif)
    assert model.caption([on_its_side]) == model.caption(PHOTOS[:1])


def test_attention_rests_on_the_object_being_named(watcher):
    on_it = []
    for index, seen in zip(EVAL, watcher.attend(PHOTOS), strict=True):
        objects = draw_scene(index).objects
        assert " ".join(seen.words) == seen.caption.text
        np.testing.assert_allclose(seen.maps.sum(axis=(1, 2)), 1, atol=1e-4)
        centres = np.stack(np.meshgrid(*[np.arange(1, 8) / 8] * 2), axis=-1)  # [7, 7, (x, y)]
        for word, weights in zip(seen.words, seen.maps, strict=True):
            for named in objects if len(objects) == 2 else []:
                if word in (named.colour, named.shape):
                    near = np.linalg.norm(centres - named.centre, axis=-1) < 0.25
                    on_it.append((weights[near].sum(), near.mean()))
    share, by_chance = np.mean(on_it, axis=0)
    assert len(on_it) > 50 and by_chance < 0.25 and share > 0.5


def test_it_captions_in_a_process_without_this_project(model, calibrated, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(PHOTOS[0])
    code = f"""
import sys
sys.modules.update(trainer=None, captions=None)
import tensorflow as tf
model = tf.saved_model.load({str(calibrated)!r})
found = model.signatures["serving_default"](image=tf.io.read_file("photo.jpg")[None])
assert sorted(found) == {sorted([*OUTPUTS, *DOUBTS])}
print(found["caption"].numpy()[0].decode(), found["confidence"].numpy()[0])
"""
    done = subprocess.run(
        [sys.executable, "-I", "-c", code],
        cwd=tmp_path,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    (expected,), (text, confidence) = model.caption(PHOTOS[:1]), done.stdout.rsplit(" ", 1)
    assert (text, float(confidence)) == (
        expected.text,
        pytest.approx(expected.confidence, abs=1e-4),
    )


def test_the_graph_has_stock_float32_ops_and_shares_its_traces(attending):
    saved = (attending / "saved_model.pb").read_bytes()
    functions = SavedModel.FromString(saved).meta_graphs[0].graph_def.library.function
    ops = [node.op for function in functions for node in function.node_def]
    assert not [op for op in ops if op.startswith(("_", "Xla", "Cudnn", "Py", "EagerPy"))]
    assert b"_XlaMustCompile" not in saved and b"CustomGradient" not in saved
    products = [n for f in functions for n in f.node_def if "MatMul" in n.op or "Conv" in n.op]
    assert {node.attr["T"].type for node in products} == {1}  # DT_FLOAT
    # The plain search, the constrained one, a caption's likelihood, and a draw and its repetition.
    assert ops.count("Conv2D") == 3 and ops.count("LogSoftmax") == 3
    assert ops.count("UpperBound") == 2


def test_the_card_and_the_model_id(trained, exported, tmp_path, no_graph):
    first = card.read_card(exported)
    assert first.data == {"name": "scenes"} and first.has_attention is False
    assert first.features.model_dump() == {
        "key": trained.spec.backbone.feature_key,
        "grid_size": None,
    }
    assert card.vocabulary(exported) == trained.spec.words
    assert json.loads((exported / card.EXTRAS / card.TRAINING).read_text())["curve"]

    export(trained, SearchSettings(), tmp_path, {"data": {"name": "another"}})
    assert card.read_card(tmp_path).model_id == first.model_id
    export(trained, SearchSettings(max_length=3), tmp_path, {})
    assert card.read_card(tmp_path).model_id != first.model_id


def test_a_new_graph_is_a_new_model_that_a_rollback_still_knows(
    trained, exported, tmp_path, monkeypatch, no_graph
):
    monkeypatch.setattr(saved_model, "VERSION", saved_model.VERSION + 1)
    export(trained, SearchSettings(), tmp_path / "fixed", {})
    before, fixed = card.read_card(exported), card.read_card(tmp_path / "fixed")
    assert fixed.model_id != before.model_id and before.weights_id in fixed.ids


def test_the_length_limit_follows_the_training_captions_unless_it_is_set(
    trained, exported, tmp_path, no_graph
):
    def limit_with(*lengths, **search):
        long = [replace(trained.train[0], captions=["red " * length]) for length in lengths]
        job = replace(trained, train=[*trained.train, *long])
        export(job, SearchSettings(**search), tmp_path, {})
        return card.read_card(tmp_path).search["max_length"]

    before = card.read_card(exported)
    assert before.search["max_length"] == 20
    assert limit_with(30, 150) == 31  # the outsize one does not count
    assert "1 of 1,602 training captions are longer" in card.training(tmp_path)["notes"][-1]
    assert card.read_card(tmp_path).former_ids == [before.weights_id]
    assert limit_with(30, max_length=20) == 20


def test_the_graph_spells_captions_as_the_tokenizer_does_and_stops_at_its_own_limit(
    trained, model, tmp_path
):
    spelling = {"a": f"{GLUE}犬", "the": f"{GLUE}'s", "left": "naïve"}
    job = with_spec(vary(trained, tmp_path), words=[spelling.get(w, w) for w in trained.spec.words])
    shutil.copytree(folders(trained)[0], folders(job)[0])
    export(job, SearchSettings(max_length=6), tmp_path / "model", {})
    words = [each.text.split() for each in model.caption(PHOTOS, max_length=6)]
    assert set(map(len, words)) == {6} and spelling.keys() <= {w for each in words for w in each}
    found = ServedModel(tmp_path / "model").caption(PHOTOS)
    assert texts(found) == [detokenize(spelling.get(w, w) for w in each) for each in words]
    assert {each.reason for each in found} == {"cut short"}


def test_bad_requests_get_sentences(model):
    assert model.caption([]) == []
    for request, said in [
        (lambda: search(model, PHOTOS[:1], beam_size=65), "beam_size must be from 1 to 64"),
        (lambda: search(model, PHOTOS[:1], n_best=0), "n_best must be from 1 to 64"),
        (lambda: search(model, PHOTOS[:1], temperature=0), "temperature must be from"),
        (lambda: search(model, PHOTOS[:1], temperature=1, seed=2**31), "seed must be from"),
        (lambda: model.caption([b"not a photo"]), "Unknown image file format"),
        (lambda: model.attend(PHOTOS), "no attention maps"),
    ]:
        with pytest.raises(InputError, match=said):
            request()


def test_a_folder_that_is_no_model_or_is_damaged_or_newer_gets_a_sentence(exported, tmp_path):
    with pytest.raises(InputError, match="is not a showtell model"):
        ServedModel(tmp_path)
    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / "saved_model.pb").write_bytes(b"torn")
    with pytest.raises(ShowtellError, match="is damaged: saved_model.pb"):
        ServedModel(copy)
    manifest.write(copy)
    with pytest.raises(ShowtellError, match="does not load"):
        ServedModel(copy)
    (copy / card.EXTRAS / card.CARD).write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="has format 99"):
        ServedModel(copy)
    (copy / card.EXTRAS / card.CARD).write_text('{"format_version": 1}')
    with pytest.raises(InputError, match="damaged at model_id"):
        ServedModel(copy)
