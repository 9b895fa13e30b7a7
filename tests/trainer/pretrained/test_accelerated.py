"""A model whose encoder OpenVINO runs, against the same model in TensorFlow alone."""

import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from captions.synthetic import draw_scene
from tests.trainer.calibrations import audit_of
from tests.trainer.pretrained.shop import ROWS, title
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration
from trainer.hardware import machine
from trainer.request import Options, Request
from trainer.stored import card, manifest

Image.new("RGB", (40, 30), "white").save(_blank := io.BytesIO(), "PNG")
PHOTOS = [*(draw_scene(n).jpeg for n in range(len(ROWS) - 1)), _blank.getvalue()]


def requests(options):
    return [Request(photo, options, row) for photo, row in zip(PHOTOS, ROWS, strict=True)]


@pytest.fixture(scope="module")
def calibrated(context_model, tmp_path_factory):
    fitted = calibration.fit(audit_of(np.linspace(-9, 1, 40), [True] * 40, ROWS * 7), 1e9, 0.9)
    calibration.write(context_model, fitted, folder := tmp_path_factory.mktemp("shop") / "model")
    return folder


@pytest.fixture(scope="module")
def plain(calibrated):
    return ServedModel(calibrated)


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def fast(request, calibrated, tmp_path_factory):
    """The tiny model is too small to be accelerated, so its card is made to ask for that."""
    folder = shutil.copytree(calibrated, tmp_path_factory.mktemp("fast") / "model")
    about = card.read_card(folder).model_copy(update={"cpu_precision": request.param})
    manifest.replace(folder, about, {})
    (folder / request.param).touch()  # or the tests would share one loaded model between the two
    return ServedModel(folder)


@pytest.mark.parametrize(
    "options", [Options(), Options(n_best=2, banned_words=["shoe"]), Options(top_k=1, seed=3)]
)
def test_each_signature_answers_as_tensorflow_does(plain, fast, options):
    tolerance = 2e-3 if fast.card.cpu_precision == "float32" else 0.3
    expected = [best for best, *_ in plain.answer(requests(options))]
    found = [best for best, *_ in fast.answer(requests(options))]
    assert [c.reason for c in found] == [c.reason for c in expected]
    assert found[-1].reason == "empty photo"
    assert [c.log_prob for c in found] == pytest.approx(
        [c.log_prob for c in expected], abs=tolerance, rel=tolerance / 10
    )
    if not options.banned_words:  # what it writes in place of its only noun is a near-tie
        assert [c.text for c in found] == [c.text for c in expected]


def test_both_networks_are_rounded_only_if_the_card_and_the_cpu_allow_it(plain, fast):
    is_rounded = fast.card.cpu_precision == "bfloat16" and machine.has_fast_bfloat16()
    features = plain.features(PHOTOS)
    error = np.abs(fast.encoded(PHOTOS)["vector"] - features["vector"]).max()
    assert (error > 1e-3) == is_rounded and error < 0.5
    ours, theirs = (each.log_probs(features, ROWS, [[[5, 6, 7]]] * 6) for each in (fast, plain))
    assert (np.abs(np.array(ours) - theirs).max() > 1e-4) == is_rounded


def test_a_caption_depends_neither_on_its_batch_nor_on_other_threads(fast):
    together = fast.encoded(PHOTOS)["grid"]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda photo: fast.encoded([photo])["grid"][0], PHOTOS))
    np.testing.assert_array_equal(alone, together)


def test_another_models_text_is_checked_against_the_photo_and_its_row(plain, fast):
    texts = [title(ROWS[0]), title(ROWS[-1]), "<image>", title(ROWS[3]), "", title(ROWS[-1])]
    rows = fast.check(PHOTOS, ROWS, texts)
    assert [row["caption"] for row in rows] == texts
    assert rows[1]["reason"] == "contradicts its context" and rows[-1]["reason"] == "empty photo"
    assert rows[0]["decision"] == "publish" and rows[0]["evidence"] > rows[2]["evidence"]
    expected = [row["evidence"] for row in plain.check(PHOTOS, ROWS, texts)]
    assert [row["evidence"] for row in rows] == pytest.approx(expected, abs=0.3)


def test_openvino_is_imported_without_the_part_that_sends_usage_events():
    program = (
        "import sys, trainer.hardware.compiled; "
        "print([name for name in sys.modules if 'telemetry' in name or '.ovc' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
