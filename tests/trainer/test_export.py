import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.errors import InputError, ShowtellError
from captions.metrics import Scorer
from captions.synthetic import draw_scene
from captions.text.tokenizer import GLUE, detokenize
from tests.trainer.scenes import EVAL, result, vary, with_spec
from trainer import card, manifest
from trainer.export import saved_model
from trainer.export.saved_model import export
from trainer.export.served import ServedModel
from trainer.settings import SearchSettings
from trainer.training.run import folders

PHOTOS = [draw_scene(index).jpeg for index in EVAL]


@pytest.fixture(scope="module")
def model(exported):
    return ServedModel(exported)


@pytest.fixture(scope="module")
def watcher(attending):
    return ServedModel(attending)


def texts(captions):
    return [caption.text for caption in captions]


def test_the_served_captions_score_what_validation_said(model, trained):
    scores = Scorer([record.captions for record in trained.eval]).score(
        texts(model.caption(PHOTOS))
    )
    assert scores["cider"] == pytest.approx(result(trained).history.best)


def test_every_signature_gives_the_same_captions(model, watcher, job):
    hashes = [record.hash for record in job.eval]
    for served in (model, watcher):
        expected = served.caption(PHOTOS)
        stored = served.caption_features(job.features.vectors(hashes), job.features.grids(hashes))
        assert texts(stored) == texts(best for (best,) in served.search(PHOTOS)) == texts(expected)
        assert [c.log_prob for c in stored] == pytest.approx(
            [c.log_prob for c in expected], abs=1e-3
        )
    assert [each.caption for each in watcher.attend(PHOTOS)] == watcher.caption(PHOTOS)


def test_width_n_best_and_sampling_need_no_new_export(model):
    (five,) = model.search(PHOTOS[:1], beam_size=2, n_best=5)
    scores = [c.log_prob + model.card.search["word_bonus"] * len(c.text.split()) for c in five]
    assert len(set(texts(five))) == 5 and scores == sorted(scores, reverse=True)
    assert model.search(PHOTOS, beam_size=1) != model.search(PHOTOS, beam_size=8)

    first, again, other = (model.search(PHOTOS, n_best=2, temperature=1, seed=s) for s in (1, 1, 2))
    assert first == again != other
    cold = model.search(PHOTOS[:3], n_best=4, temperature=0.001)
    assert [len(set(texts(samples))) for samples in cold] == [1, 1, 1]


def test_requests_joined_in_a_batch_get_what_each_would_get_alone(model):
    """TensorFlow Serving joins every input along its first axis, and splits every output."""
    search = {"max_length": [20, 3, 20], "length_penalty": [0.0] * 3, "word_bonus": [0.0] * 3}
    search |= {"beam_size": [3, 1, 3], "n_best": [2, 1, 2]}
    sample = {"count": [1, 3, 2], "max_length": [20, 4, 20], "temperature": [2.0] * 3}
    for name, options in {"search": search, "sample": sample | {"seed": [1, 1, 2]}}.items():
        alone, batched = model._signatures[name], model._signatures[f"{name}_batched"]
        joined = batched(
            image=tf.constant(PHOTOS[:3]), **{k: tf.constant(v) for k, v in options.items()}
        )
        for n in range(3):
            its = alone(
                image=tf.constant([PHOTOS[n]]), **{k: tf.constant(v[n]) for k, v in options.items()}
            )
            count = its["caption"].shape[1]
            for key in ("caption", "decision", "reason"):
                assert joined[key][n, :count].numpy().tolist() == its[key][0].numpy().tolist()
            for key in ("log_prob", "confidence"):
                np.testing.assert_allclose(joined[key][n, :count], its[key][0], atol=1e-4)
            assert set(joined["caption"][n, count:].numpy()) <= {b""}
            assert np.isneginf(joined["log_prob"][n, count:]).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="count must be from 1 to 64"):
        batched(
            image=tf.constant(PHOTOS[:3]),
            **{k: tf.constant(v) for k, v in (options | {"count": [1, 65, 1]}).items()},
        )


def test_the_model_answers_its_own_warm_up_request(model, exported):
    (record,) = tf.data.TFRecordDataset([str(exported / "assets.extra/tf_serving_warmup_requests")])
    request = PredictionLog.FromString(record.numpy()).predict_log.request
    inputs = {name: tf.constant(tf.make_ndarray(value)) for name, value in request.inputs.items()}
    assert model._signatures[request.model_spec.signature_name](**inputs)["caption"][0].numpy()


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


def test_it_captions_in_a_process_without_this_project(model, exported, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(PHOTOS[0])
    code = f"""
import sys
sys.modules.update(trainer=None, captions=None)
import tensorflow as tf
model = tf.saved_model.load({str(exported)!r})
found = model.signatures["serving_default"](image=tf.io.read_file("photo.jpg")[None])
assert sorted(found) == ["caption", "confidence", "decision", "log_prob", "reason"]
print(found["caption"].numpy()[0].decode())
"""
    done = subprocess.run(
        [sys.executable, "-I", "-c", code],
        cwd=tmp_path,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert [done.stdout.strip()] == texts(model.caption(PHOTOS[:1]))


def test_the_graph_has_stock_float32_ops_and_shares_its_traces(attending):
    saved = (attending / "saved_model.pb").read_bytes()
    functions = SavedModel.FromString(saved).meta_graphs[0].graph_def.library.function
    ops = [node.op for function in functions for node in function.node_def]
    assert not [op for op in ops if op.startswith(("_", "Xla", "Cudnn", "Py", "EagerPy"))]
    assert b"_XlaMustCompile" not in saved and b"CustomGradient" not in saved
    products = [n for f in functions for n in f.node_def if "MatMul" in n.op or "Conv" in n.op]
    assert {node.attr["T"].type for node in products} == {1}  # DT_FLOAT
    # The plain search, the constrained one, and one loop of draws.
    assert ops.count("Conv2D") == 3 and ops.count("LogSoftmax") == 2
    assert ops.count("StatelessMultinomial") == 1


def test_the_card_and_the_model_id(trained, exported, tmp_path):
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
    assert max(len(text.split()) for text in texts(ServedModel(tmp_path).caption(PHOTOS))) == 3


def test_a_new_graph_is_a_new_model_that_a_rollback_still_knows(
    trained, exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(saved_model, "VERSION", saved_model.VERSION + 1)
    export(trained, SearchSettings(), tmp_path / "fixed", {})
    before, fixed = card.read_card(exported), card.read_card(tmp_path / "fixed")
    assert fixed.model_id != before.model_id and before.weights_id in fixed.ids


def test_the_length_limit_follows_the_training_captions_unless_it_is_set(
    trained, exported, tmp_path
):
    def limit_with(*lengths, **search):
        long = [replace(trained.train[0], captions=["red " * length]) for length in lengths]
        export(
            replace(trained, train=[*trained.train, *long]), SearchSettings(**search), tmp_path, {}
        )
        return card.read_card(tmp_path).search["max_length"]

    before = card.read_card(exported)
    assert before.search["max_length"] == 20
    assert limit_with(30, 150) == 31  # the outsize one does not count
    assert "1 of 1,602 training captions are longer" in card.training(tmp_path)["notes"][-1]
    assert card.read_card(tmp_path).former_ids == [before.weights_id]
    assert limit_with(30, max_length=20) == 20


def test_the_graph_spells_captions_as_the_tokenizer_does(trained, model, tmp_path):
    spelling = {"a": f"{GLUE}犬", "the": f"{GLUE}'s", "left": "naïve"}
    job = with_spec(vary(trained, tmp_path), words=[spelling.get(w, w) for w in trained.spec.words])
    shutil.copytree(folders(trained)[0], folders(job)[0])
    export(job, SearchSettings(), tmp_path / "model", {})
    expected = [
        detokenize(spelling.get(w, w) for w in c.text.split()) for c in model.caption(PHOTOS)
    ]
    assert texts(ServedModel(tmp_path / "model").caption(PHOTOS)) == expected


def test_bad_requests_get_sentences(model, watcher):
    assert model.caption([]) == []
    for request, said in [
        (lambda: model.search(PHOTOS[:1], beam_size=65), "beam_size must be from 1 to 64"),
        (lambda: model.search(PHOTOS[:1], n_best=0), "n_best must be from 1 to 64"),
        (lambda: model.search(PHOTOS[:1], temperature=0), "temperature must be from"),
        (lambda: model.search(PHOTOS[:1], temperature=1, seed=2**31), "does not fit"),
        (lambda: model.caption([b"not a photo"]), "Unknown image file format"),
        (lambda: model.attend(PHOTOS), "no attention maps"),
        (lambda: watcher.caption_features(np.zeros((1, 128)), None), "needs each photo's grid"),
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
    (copy / manifest.MANIFEST).unlink()  # as in a model of 0.1
    with pytest.raises(ShowtellError, match="does not load"):
        ServedModel(copy)
    (copy / card.EXTRAS / card.CARD).write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="has format 3"):
        ServedModel(copy)
    (copy / card.EXTRAS / card.CARD).write_text('{"format_version": 1}')
    with pytest.raises(InputError, match="damaged at model_id"):
        ServedModel(copy)
