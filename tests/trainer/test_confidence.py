import io
import random

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw

from captions.metrics.support import are_right, unsupported_words
from captions.synthetic import draw_scene
from components.gate import reliability
from tests.trainer.scenes import EVAL
from tests.trainer.test_export import search
from trainer.confidence import calibration, signals
from trainer.encoders import pixels
from trainer.export.saved_model import export
from trainer.export.served import ServedModel
from trainer.request import Caption
from trainer.settings import SearchSettings

SCENES = [draw_scene(index) for index in EVAL]
PHOTOS = [scene.jpeg for scene in SCENES]


@pytest.fixture(scope="module")
def model(exported):
    return ServedModel(exported)


def saved(image, kind="JPEG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def noise(side, low=0, high=256):
    return Image.fromarray(np.random.RandomState(side).randint(low, high, (side, side, 3), "uint8"))


def test_true_captions_are_right_and_a_poor_model_is_not():
    scenes = [draw_scene(index) for index in range(300)]
    references, true = [scene.captions[:1] for scene in scenes], [s.captions[0] for s in scenes]
    assert are_right(true, references).all()
    assert are_right(random.Random(0).sample(true, 300), references).mean() < 0.1
    for always in (true[0], "a", "", "nothing of the kind"):
        assert are_right([always] * 300, references).mean() < 0.1


def test_captions_that_many_photos_share_can_be_right():
    captions = ["red shoe", "blue shoe"] * 20
    assert are_right(captions, [[each] for each in captions]).all()
    assert not are_right(captions[::-1], [[each] for each in captions]).any()
    assert not are_right(["shoe"] * 40, [[each] for each in captions]).any()


def test_unsupported_words_are_ranked_with_examples():
    rows = [
        {"id": "a", "caption": "A dog is running in a blue shirt.", "references": ["dogs run"]},
        {"id": "b", "caption": "a man in a blue hat", "references": ["a man", "his hat"]},
        {"id": "c", "caption": "a blue car", "references": ["Blue car"]},
    ]
    assert unsupported_words(rows) == [
        {"word": "blue", "used": 3, "unsupported": 2, "examples": ["a", "b"]},
        {"word": "shirt", "used": 1, "unsupported": 1, "examples": ["a"]},
    ]


def test_the_fit_recovers_known_chances_and_keeps_its_precision_on_new_photos():
    draw = np.random.RandomState(0)
    evidence = draw.normal(0.3, 0.1, (2, 4000))
    right = draw.rand(2, 4000) < 1 / (1 + np.exp(-(12 * evidence - 3.6)))
    fitted = calibration.fit(evidence[0], right[0], np.linspace(0, 1, 4000), 0.8)
    assert (fitted.slope, fitted.intercept) == pytest.approx((12, -3.6), rel=0.1)
    assert fitted.unfamiliar_above == pytest.approx(0.98)

    def judged(scale):
        confidence = scale / (1 + np.exp(-(fitted.slope * evidence[1] + fitted.intercept)))
        decisions = np.where(confidence >= fitted.threshold, "publish", "review")
        texts = [f"{n}x" if is_right else "other" for n, is_right in enumerate(right[1])]
        captions = list(map(Caption, texts, [0] * 4000, confidence, decisions, [None] * 4000))
        return captions, [[f"{n}x"] for n in range(4000)]

    measured = reliability.measure(fitted, judged(1), judged(0.5))["splits"]
    assert measured["eval"]["published_precision"] == pytest.approx(0.8, abs=0.04)
    assert (
        measured["eval"]["calibration_error"] < 0.03 < 0.2 < measured["test"]["calibration_error"]
    )
    shares = [row["published"] for row in measured["eval"]["by_precision"]]
    assert shares == sorted(shares, reverse=True) and shares[0] > 0.9 > 0.1 > shares[-1]


@pytest.mark.parametrize("right, publishes", [([True] * 40, True), ([False] * 40, False)])
def test_the_fit_exists_when_all_are_right_or_none(right, publishes):
    fitted = calibration.fit(np.linspace(0, 1, 40), np.array(right), np.zeros(40), 0.8)
    assert fitted.slope > 0 and (fitted.threshold is not None) == publishes


def test_a_few_lucky_photos_at_the_top_publish_nothing():
    assert calibration.threshold(np.linspace(0.4, 0.2, 40), np.arange(40) < 7, 0.8) is None
    assert calibration.threshold(np.arange(40.0)[::-1], np.arange(40) < 20, 0.8) == 16
    assert calibration.threshold(np.arange(40.0), np.ones(40, bool), 0.99) is None


def test_blank_frames_and_noise_are_empty_and_plain_pictures_are_not():
    product, stripes = Image.new("RGB", (600, 400), "white"), Image.new("L", (64, 64))
    ImageDraw.Draw(product).ellipse((280, 180, 340, 240), "silver")
    stripes.putdata([255 * (n // 2 % 2) for n in range(64 * 64)])
    empty = [Image.new("RGB", (300, 200), colour) for colour in ("black", "white", "teal")]
    empty += [noise(32), noise(48), noise(64), noise(500), noise(300, 0, 20)]
    photos = [saved(image, kind) for image in empty for kind in ("JPEG", "PNG")]
    full = [saved(product), saved(stripes), *PHOTOS]
    for side in (64, 224, 512):
        found = signals.is_empty(pixels.decode(tf.constant(photos + full), side))
        assert found.numpy().tolist() == [True] * len(photos) + [False] * len(full), side


def test_every_signature_gives_one_confidence_whatever_the_batch(model, job):
    found = model.caption(PHOTOS)
    expected = pytest.approx([each.confidence for each in found], abs=1e-4)
    stored = model.caption_features(job.features.vectors([r.hash for r in job.eval]), None)
    assert [each.confidence for each in stored] == expected
    assert [model.caption([photo])[0].confidence for photo in PHOTOS] == expected
    several = search(model, PHOTOS, n_best=3)
    assert [captions[0].confidence for captions in several] == expected
    assert len({each.confidence for captions in several for each in captions}) > 100
    assert all(
        0 < each.confidence < 1 for each in search(model, PHOTOS, n_best=2, temperature=1)[0]
    )
    threshold = model.card.calibration.threshold
    for each in found:
        assert (each.decision == "publish") == (each.reason is None)
        assert each.reason == "unfamiliar photo" or (each.reason is None) == (
            each.confidence >= threshold
        )
    assert {each.decision for each in found} == {"publish", "review"}


def test_empty_and_unfamiliar_photos_go_to_review(model):
    strange = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn) for turn in (0, 90, 180)])
    found = model.caption([saved(Image.new("RGB", (64, 64))), saved(noise(64)), saved(strange)])
    assert [each.reason for each in found] == ["empty photo", "empty photo", "unfamiliar photo"]
    assert {each.decision for each in found} == {"review"}
    assert [each.confidence for each in found[:2]] == [0, 0]


def test_too_few_eval_photos_give_no_confidence(trained, tmp_path):
    export(trained, SearchSettings(), tmp_path, {}, held_out=trained.eval[:29])
    (found,) = ServedModel(tmp_path).caption(PHOTOS[:1])
    assert found[2:] == (None, "review", "too few eval photos")


def test_only_the_caption_that_the_fit_was_made_on_is_published(model):
    usual = model.caption(PHOTOS)
    sure = [photo for photo, caption in zip(PHOTOS, usual, strict=True) if caption.reason is None]
    assert {best.reason for (best,) in search(model, sure, banned_words="zebra")} == {None}
    assert {c.decision for _, *others in search(model, sure, n_best=3) for c in others} == {
        "review"
    }
    assert {c.reason for (c,) in search(model, sure, top_k=1)} >= {"other decoding"}
    assert {c.decision for (c,) in search(model, sure, top_k=1)} == {"review"}
    reasons = set()
    for word in ("a", "above", "left", "is"):
        for before, (after,) in zip(usual, search(model, PHOTOS, banned_words=word), strict=True):
            assert after.reason == before.reason if after.text == before.text else after.reason
            reasons.add(after.reason)
    assert "other decoding" in reasons


def test_a_caption_at_the_length_limit_is_cut_short(model, job):
    vectors = job.features.vectors([r.hash for r in job.eval])
    for found in (
        model.caption(PHOTOS, max_length=3),
        model.caption_features(vectors, None, max_length=3),
        [each for (each,) in search(model, PHOTOS, temperature=0.1, max_length=3)],
    ):
        assert {(each.decision, each.reason) for each in found} == {("review", "cut short")}
    assert "cut short" not in {each.reason for each in model.caption(PHOTOS)}
