import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw
from scipy.special import expit

from captions.synthetic import draw_scene
from tests import needs
from tests.trainer.calibrations import audit_of
from tests.trainer.export.test_export import saved, search
from tests.trainer.scenes import EVAL, from_features
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration, reliability, signals
from trainer.encoders import pixels
from trainer.request import Caption
from trainer.stored import card

SCENES = [draw_scene(index) for index in EVAL]
PHOTOS = [scene.jpeg for scene in SCENES]


@pytest.fixture(scope="module")
def model(served):
    return served


def noise(side, low=0, high=256):
    return Image.fromarray(np.random.RandomState(side).randint(low, high, (side, side, 3), "uint8"))


def strange_photos():
    gradient = Image.merge("RGB", [Image.linear_gradient("L").rotate(n) for n in (0, 90, 180)])
    return [saved(each, "JPEG") for each in (Image.new("RGB", (64, 64)), noise(64), gradient)]


def test_the_fit_recovers_known_chances_and_keeps_its_precision_on_new_photos():
    draw = np.random.RandomState(0)
    evidence = draw.normal(0.3, 0.1, (2, 4000))
    right = draw.rand(2, 4000) < expit(20 * evidence - 5)
    fitted = calibration.fit(audit_of(evidence[0], right[0]), 1.0, 0.8)
    assert (fitted.slope, fitted.intercept) == pytest.approx((20, -5), rel=0.1)
    assert calibration.unfamiliar_above(np.linspace(0, 1, 4000)) == pytest.approx(0.98, abs=0.002)

    def decided(evidence):
        rows = (Caption("a", 0).row() | {"evidence": each, "distance": 0} for each in evidence)
        return [calibration.decided(row, fitted) for row in rows]

    own = reliability.measure(fitted, decided(evidence[0]), right[0])
    assert own["published"] == fitted.promise.published_share
    assert 1 - own["published_precision"] == pytest.approx(
        fitted.promise.wrong / fitted.promise.photos
    )
    new = reliability.measure(fitted, decided(evidence[1]), right[1])
    assert new["published_precision"] == pytest.approx(0.81, abs=0.02)
    halved = [each._replace(confidence=each.confidence / 2) for each in decided(evidence[1])]
    error = reliability.measure(fitted, halved, right[1])["calibration_error"]
    assert new["calibration_error"] < 0.03 < 0.2 < error
    shares = [row["published"] for row in new["by_precision"]]
    assert shares == sorted(shares, reverse=True) and shares[0] > 0.9 > 0.3 > shares[-1]


@pytest.mark.parametrize(
    "right, precision, reason, published",
    [
        ([True] * 40, 0.8, "low confidence", 40),
        ([True] * 25 + [False] * 15, 0.8, "low confidence", 25),
        ([False] * 40, 0.8, "needs a better model", 0),
        ([True] * 7 + [False] * 33, 0.8, "needs a better model", 0),  # a few lucky ones at the top
        ([None] * 40, 0.8, "needs an audit", 0),
        ([True] * 40, 0.99, "too few eval photos", 0),
    ],
)
def test_the_fit_always_exists_and_says_why_it_holds_back(right, precision, reason, published):
    evidence = np.linspace(1, 0, 40)
    fitted = calibration.fit(audit_of(evidence, right), 1.0, precision)
    assert fitted.slope > 0 and (fitted.promise.photos if fitted.promise else 0) == published
    rows = (Caption("a", 0).row() | {"evidence": each, "distance": 0} for each in evidence)
    found = [calibration.decided(row, fitted).reason for row in rows]
    assert found == [None] * published + [reason] * (40 - published)


def test_blank_frames_and_noise_are_empty_and_plain_pictures_are_not():
    product, stripes = Image.new("RGB", (600, 400), "white"), Image.new("L", (64, 64))
    ImageDraw.Draw(product).ellipse((280, 180, 340, 240), "silver")
    stripes.putdata([255 * (n // 2 % 2) for n in range(64 * 64)])
    empty = [Image.new("RGB", (300, 200), colour) for colour in ("black", "white", "teal")]
    empty += [noise(32), noise(48), noise(64), noise(500), noise(300, 0, 20)]
    photos = [saved(image, kind) for image in empty for kind in ("JPEG", "PNG")]
    full = [saved(product, "JPEG"), saved(stripes, "JPEG"), *PHOTOS]
    for side in (64, 224, 512):
        found = signals.is_empty(pixels.decode(tf.constant(photos + full), side))
        assert found.numpy().tolist() == [True] * len(photos) + [False] * len(full), side


def test_every_signature_gives_one_confidence_whatever_the_batch(model, job):
    found = model.caption(PHOTOS)
    expected = pytest.approx([each.confidence for each in found], abs=1e-4)
    stored = from_features(model, job)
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
    reasons = ["empty photo", "empty photo", "unfamiliar photo"]
    assert [c[2:5] for c in model.caption(strange_photos())] == [(0, "review", r) for r in reasons]


def test_real_photos_are_unfamiliar_to_a_model_of_scenes(model):
    """The tiny encoder sees only bright colours, so most of these have a vector near zero."""
    photos = sorted(needs.shared_data("flickr8k").glob("*Dataset/*.jpg"))[::16]
    found = model.caption([photo.read_bytes() for photo in photos])
    assert {each[2:5] for each in found} == {(0, "review", "unfamiliar photo")}


def test_a_vector_of_zeros_is_unfamiliar(model, job):
    vectors = job.features.vectors([job.eval[0].hash]).astype("float32")
    stored = {"vector": np.concatenate([vectors, 0 * vectors])}
    if model.card.features.grid_size:
        stored["grid"] = job.features.grids([job.eval[0].hash] * 2).astype("float32")
    real, zeros = (row["distance"] for row in model.measure(stored, [{}] * 2))
    assert zeros > 2 * max(real, model.card.calibration.unfamiliar_above)


def test_the_host_decides_as_the_graph_does(uncalibrated, model):
    photos = PHOTOS + strange_photos()
    expected = model.caption(photos)
    assert len({each.reason for each in expected}) == 4
    for measuring in (uncalibrated, model):
        rows = measuring.measure({"image": photos}, [{}] * len(photos))
        found = [calibration.decided(row, model.card.calibration) for row in rows]
        assert found == [pytest.approx(each, abs=1e-4) for each in expected]


def test_without_a_calibration_there_is_no_confidence(uncalibrated):
    assert {each[2:5] for each in uncalibrated.caption(PHOTOS)} == {
        (None, "review", "uncalibrated")
    }


def test_a_new_calibration_is_a_new_model_with_the_same_graph(
    calibrated, model, measured, tmp_path
):
    unjudged = audit_of([row["evidence"] for row in measured], [None] * len(measured))
    calibration.write(calibrated, calibration.fit(unjudged, 1e9, 0.9), tmp_path / "new")
    new = ServedModel(tmp_path / "new")
    assert {each[3:5] for each in new.caption(PHOTOS)} == {("review", "needs an audit")}
    assert new.card.promise is None and new.card.model_id != model.card.model_id
    assert new.card.uncalibrated_id == model.card.uncalibrated_id
    graphs = {(each / "saved_model.pb").read_bytes() for each in (calibrated, tmp_path / "new")}
    assert len(graphs) == 1
    # The earlier one is untouched, on disk and in this process.
    assert card.read_card(calibrated) == model.card
    assert (calibrated / calibration.FILE).read_text() == calibration.as_csv(
        calibration.numbers(model.card.calibration)
    )
    assert "publish" in {each.decision for each in model.caption(PHOTOS)}


def test_only_the_caption_that_the_fit_was_made_on_is_published(exported, tmp_path):
    lenient = calibration.fit(audit_of(range(-60, 0), [True] * 60), 1e9, 0.7)
    calibration.write(exported, lenient, tmp_path / "model")
    model = ServedModel(tmp_path / "model")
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


def test_a_wider_search_is_published_only_where_it_finds_the_usual_caption(model):
    usual = model.caption(PHOTOS)
    for options in ({"beam_size": 1}, {"n_best": 16}):
        for before, (after, *_) in zip(usual, search(model, PHOTOS, **options), strict=True):
            assert after.reason == before.reason if after.text == before.text else after.reason
    assert any(
        a.text != b.text for a, (b,) in zip(usual, search(model, PHOTOS, beam_size=1), strict=True)
    )


def test_a_caption_at_the_length_limit_is_cut_short(model):
    for found in (
        model.caption(PHOTOS, max_length=3),
        [each for (each,) in search(model, PHOTOS, temperature=0.1, max_length=3)],
    ):
        assert {each[2:5] for each in found} == {(0, "review", "cut short")}
    assert "cut short" not in {each.reason for each in model.caption(PHOTOS)}
