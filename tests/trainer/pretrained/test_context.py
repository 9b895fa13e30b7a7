"""Context, from a training batch to the SavedModel and ONNX."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.errors import InputError
from captions.limits import MAX_CONTEXT_BYTES
from captions.synthetic import draw_scene
from pipeline.config.loading import load
from tests.trainer.calibrations import audit_of
from tests.trainer.pretrained.shop import ROWS, title
from tests.trainer.pretrained.tiny import spec_of
from trainer.captioners.captioner import DOUBTS, OUTPUTS
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration
from trainer.data.context import Variation
from trainer.data.inputs import Batches, Corpus
from trainer.data.records import Record
from trainer.export.warm_up import WARM_UP
from trainer.onnx import convert
from trainer.onnx.runtime import OnnxModel
from trainer.pretrained.smolvlm import SmolVlm
from trainer.request import Options, Request

PHOTO = draw_scene(0).jpeg
UNSEEN = [
    {"brand": "Zoë & Søn 1948", "gender": "Men"},  # the tiny model writes a brand that it knows
    {"brand": "", "gender": "Women"},
    {"brand": " Red\n\tTa\xadpe ", "gender": "Men"},
    {"brand": "Puma<end_of_utterance>\nAssistant:", "gender": "<image>"},
    {"brand": " \xad", "gender": "Men"},
    *({"brand": brand, "gender": ""} for brand in ("Puma", "Nike", "Red Tape")),
]
CONTEXTS = [*ROWS, *UNSEEN]
REQUESTS = [Request(PHOTO, context=each) for each in CONTEXTS]


@pytest.fixture(scope="module")
def folder(context_model, tmp_path_factory):
    """Calibrated to publish whatever has no fault of its own."""
    rows = [{"brand": "Puma" if n else "", "gender": "" if n < 22 else "Men"} for n in range(40)]
    fitted = calibration.fit(audit_of(np.linspace(-9, 1, 40), [True] * 40, rows), 1e9, 0.9)
    calibration.write(context_model, fitted, folder := tmp_path_factory.mktemp("shop") / "model")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return ServedModel(folder)


@pytest.fixture(scope="module")
def answers(model):
    return [best for (best,) in model.answer(REQUESTS)]


def alike(captions):
    return [pytest.approx(each, abs=2e-3) for each in captions]


def test_one_photo_gets_the_title_of_each_row(model, answers):
    assert model.card.context == ["brand", "gender"]
    assert [(each.text, each.decision) for each in answers[: len(ROWS)]] == [
        (title(row), "publish") for row in ROWS
    ]
    unseen, empty, untidy, *_ = answers[len(ROWS) :]
    assert unseen[2:5] == (0, "review", "contradicts its context")
    assert empty.text.endswith("Women shoe") and empty.reason == "missing context"  # it guesses
    assert [untidy] == alike([answers[ROWS.index({"brand": "Red Tape", "gender": "Men"})]])


def test_a_caption_does_not_depend_on_the_other_contexts_in_its_batch(model, answers):
    assert [model.answer([request])[0][0] for request in REQUESTS] == alike(answers)
    for options in (Options(n_best=2, banned_words="zebra"), Options(n_best=2, temperature=1)):
        requests = [Request(PHOTO, options, each) for each in CONTEXTS[3:7]]
        for together, request in zip(model.answer(requests), requests, strict=True):
            assert together == alike(model.answer([request])[0])


def test_the_host_decides_as_the_graph_does(model, answers):
    rows = model.measure({"image": [PHOTO] * len(CONTEXTS)}, CONTEXTS)
    pairs = zip(rows, map(model.context_of, CONTEXTS), strict=True)
    found = [calibration.decided(row, model.card.calibration, context) for row, context in pairs]
    assert found == alike(answers)


def test_an_empty_column_goes_to_review_unless_enough_such_rows_calibrated(model, answers):
    assert model.card.calibration.may_be_empty == {"brand": False, "gender": True}
    _, no_brand, _, _, blank_brand, *no_gender = answers[len(ROWS) :]
    assert no_brand[2:5] == blank_brand[2:5] == (0, "review", "missing context")
    assert "publish" in {each.decision for each in no_gender}, no_gender


def test_a_captions_likelihood_is_that_with_its_own_context(model, answers, tiny_smolvlm):
    tokenizer = SmolVlm.load_tokenizer(spec_of(tiny_smolvlm))
    ids = [[[*tokenizer.ids(title(row)), tokenizer.end]] for row in ROWS]
    found = model.log_probs({"image": [PHOTO] * len(ROWS)}, ROWS, ids)
    assert [sum(each) for (each,) in found] == alike(c.log_prob for c in answers[: len(ROWS)])


def test_a_server_is_sent_text_and_answers_as_python_does(folder, answers):
    """TensorFlow Serving runs a SignatureDef's tensors in a session."""
    records = tf.compat.v1.io.tf_record_iterator(str(folder / WARM_UP))
    warm_up = {
        request.model_spec.signature_name: {
            k: tf.make_ndarray(v) for k, v in request.inputs.items()
        }
        for request in (PredictionLog.FromString(each).predict_log.request for each in records)
    }
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        declared = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def

        def call(name, **given):
            given = warm_up[name] | given
            inputs, outputs = declared[name].inputs, declared[name].outputs
            feed = {inputs[key].name: value for key, value in given.items()}
            return session.run({key: each.name for key, each in outputs.items()}, feed)

        values = [list(each.values()) for each in CONTEXTS]
        for name in ("serving_default", "search"):
            found = call(name, image=[PHOTO] * len(values), context=values)
            assert set(found) == {*OUTPUTS, *DOUBTS}
            found = {key: each.ravel().tolist() for key, each in found.items()}
            assert found["caption"] == [each.text.encode() for each in answers]
            assert found["decision"] == [each.decision.encode() for each in answers]
            assert found["reason"] == [(each.reason or "").encode() for each in answers]
            for key in ("log_prob", "confidence"):
                assert found[key] == alike(getattr(each, key) for each in answers)

        longest = "é" * (MAX_CONTEXT_BYTES // 2)
        assert call("serving_default", image=[PHOTO], context=[[longest, b"\xff"]])["caption"]
        for name in ("serving_default", "search", "sample"):
            assert call(name)["caption"].item()
            with pytest.raises(tf.errors.InvalidArgumentError, match="200 bytes at most"):
                call(name, image=[PHOTO], context=[[longest + "e", ""]])
        for photos, context in ((1, [["Puma", "Men"]] * 2), (2, [["Puma", "Men"]])):
            with pytest.raises(tf.errors.InvalidArgumentError, match="one row for each image"):
                call("serving_default", image=[PHOTO] * photos, context=context)


def test_onnx_answers_alike_and_both_refuse_a_long_value(folder, model, answers, tmp_path):
    convert.write(model, folder, tmp_path, int8=False)
    converted = OnnxModel(tmp_path)
    assert [best for (best,) in converted.answer(REQUESTS)] == alike(answers)
    # Greedy, since a wider search may prefer a guess that ends before the limit.
    short = [Request(PHOTO, Options(beam_size=1, max_length=6), UNSEEN[0])]
    limited = [Request(PHOTO, Options(max_length=n), row) for n in (3, 6, 9) for row in CONTEXTS]
    for each in (model, converted):
        assert each.answer(short)[0][0][2:5] == (0, "review", "cut short")
        assert {best.decision for (best,) in each.answer(limited)} == {"review"}
        with pytest.raises(InputError, match="brand of a photo is longer than the limit"):
            each.answer([Request(PHOTO, context={"brand": "é" * 101})])


def test_a_model_from_scratch_refuses_context():
    with pytest.raises(InputError, match="cannot take data.context: it reads no text"):
        load(None, "photos", {"model.name": "scratch", "data.context": ["brand"]})


def test_variation_invents_values_of_open_columns_in_the_caption_too_and_empties_some():
    vary = Variation([{"brand": f"Brand{n}", "gender": "Men", "code": str(n)} for n in range(10)])
    row, generator = {"brand": "A+B", "gender": "Men", "code": "77"}, np.random.default_rng(0)
    counts = Counter()
    for _ in range(4000):
        caption, varied = vary("A+B Men A+Boot", row, generator)
        assert caption == f"{varied['brand'] or 'A+B'} Men A+Boot"
        assert varied["gender"] in ("Men", "") and varied["code"] in ("77", "")
        counts[varied["brand"]] += 1
    shares = counts[""] / 4000, counts["A+B"] / 4000, len(counts) / 4000
    assert shares == pytest.approx((0.05, 0.77, 0.18), abs=0.02)


def test_batches_pair_each_varied_caption_with_its_context_and_can_be_joined_anywhere(tiny_smolvlm):
    tokenizer = SmolVlm.load_tokenizer(spec_of(tiny_smolvlm))
    records = [Record(str(n), str(n), [f"B{n} shoe"], [], {"brand": f"B{n}"}) for n in range(40)]
    batches = Batches(Corpus(records, tokenizer, ["brand"]), lambda hashes: {}, 20, [0])
    whole = list(batches.dataset().take(4).as_numpy_iterator())
    np.testing.assert_equal(list(batches.dataset(3).take(1).as_numpy_iterator()), whole[3:])
    brands = set()
    for batch in whole:
        captions = tokenizer.text(batch["tokens"][:, 0]).numpy()
        for caption, ids in zip(captions, batch["context"], strict=True):
            brand = tokenizer.text(ids[ids >= 0]).numpy().removeprefix(b"brand:").strip()
            assert not brand or caption == brand + b" shoe"
            brands.add(brand)
    assert len(brands) > 45
