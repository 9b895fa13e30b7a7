import io
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import save_file

from captions.errors import ShowtellError
from captions.photos.normalise import normalise
from captions.synthetic import draw_scene
from tests.needs import ROOT
from tests.trainer.scenes import frozen_encoder
from trainer.encoders import pixels
from trainer.encoders.network import read_weights
from trainer.encoders.photo_encoder import PhotoEncoder, Tuning
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import FILE_NAME, locate

PHOTOS = [draw_scene(index).jpeg for index in range(7)]
BATCH = tf.TensorSpec([None], tf.string)
SEED = tf.constant([1, 2])


def tiny(grid_size=7, tuning=None):
    return PhotoEncoder("tiny", None, grid_size, tuning=tuning)


def saved_as(image, kind):
    file = io.BytesIO()
    image.save(file, kind)
    return normalise(file.getvalue())


@pytest.mark.parametrize(
    "kind, mode", [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGB"), ("PNG", "L"), ("PNG", "P")]
)
def test_at_the_native_size_pixels_are_pillows(kind, mode):
    photo = saved_as(Image.open(io.BytesIO(PHOTOS[0])).convert(mode), kind)
    expected = Image.open(io.BytesIO(photo)).convert("RGB")
    np.testing.assert_array_equal(tiny().pixels([photo])[0], np.asarray(expected))


@pytest.mark.parametrize("size", [(1, 1), (300, 40), (33, 500)])
def test_other_sizes_are_resized_as_pillow_does_with_antialiasing(size):
    noise = np.random.default_rng(0).integers(64, 192, (*size, 3), np.uint8)
    expected = Image.fromarray(noise).resize((64, 64), Image.Resampling.BICUBIC)
    resized = tiny().pixels([PHOTOS[0], saved_as(Image.fromarray(noise), "PNG")])[1]
    np.testing.assert_allclose(resized, np.asarray(expected), atol=1.5)


def test_crops_of_a_margin_are_central_or_anywhere_within_it():
    columns = tf.broadcast_to(tf.range(12.0)[:, None], [50, 12, 12, 3])
    np.testing.assert_array_equal(pixels.centre_crop(columns, 8)[0, 0, :, 0], range(2, 10))
    windows = pixels.random_crop(columns, 8, SEED).numpy()[:, 0, :, 0]
    np.testing.assert_allclose(np.diff(windows), 1, atol=1e-4)
    assert set(windows[:, 0].astype(int)) == {0, 1, 2, 3}


def test_the_grid_is_pooled_adaptively_and_never_enlarged():
    cells = tiny(20)(PHOTOS)[1].numpy().reshape(-1, 7, 7, 32)
    pooled = tiny(3)(PHOTOS)[1].numpy().reshape(-1, 3, 3, 32)
    np.testing.assert_allclose(pooled[:, 1, 2], cells[:, 2:5, 4:7].mean((1, 2)), atol=2e-3)
    np.testing.assert_allclose(tiny(1)(PHOTOS)[1][:, 0], cells.mean((1, 2)), atol=2e-3)
    assert (tiny(20).grid_shape, tiny(None).grid_shape) == ((49, 32), None)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_stored_and_served_features_are_the_same_numbers(count):
    settings = EncoderSettings(name="tiny", batch_size=3, grid_size=4)
    vectors, grids = frozen_encoder(settings, True, True)(PHOTOS[:count])
    served = tf.function(tiny(4), input_signature=[BATCH])(tf.constant(PHOTOS[:count], tf.string))
    assert (vectors.shape, grids.shape, grids.dtype) == ((count, 128), (count, 16, 32), np.float16)
    np.testing.assert_allclose(served[0], vectors, atol=1e-5)
    np.testing.assert_array_equal(served[1], grids.astype(np.float32))


def test_features_that_are_not_finite_are_not_stored(tmp_path):
    arrays = read_weights("tiny", None)
    arrays["cells_norm.bias"][0] = np.inf
    save_file(arrays, tmp_path / FILE_NAME)
    settings = EncoderSettings(name="tiny", weights=str(tmp_path))
    with pytest.raises(ShowtellError, match="not finite"):
        frozen_encoder(settings, grid=False, exact=True)(PHOTOS)


def test_a_saved_model_holds_each_weight_once_and_takes_an_empty_batch(tmp_path):
    name = "resnet18"
    path = locate(EncoderSettings(name=name)).path
    encoder = PhotoEncoder(name, path, 7)
    encoder.vector = tf.function(lambda photos: encoder(photos)[0], input_signature=[BATCH])
    encoder.grid = tf.function(lambda photos: encoder(photos)[1], input_signature=[BATCH])
    tf.saved_model.save(encoder, str(tmp_path))
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*"))
    assert stored < 1.05 * sum(array.nbytes for array in read_weights(name, path).values())
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.vector(tf.constant([], tf.string)).shape == (0, encoder.vector_size)
    np.testing.assert_allclose(loaded.vector(PHOTOS[:1]), encoder(PHOTOS[:1])[0], atol=1e-3)


@pytest.mark.parametrize("train_batch_norm", [False, True])
def test_tuning_changes_the_last_blocks_alone_and_can_be_frozen_again(tmp_path, train_batch_norm):
    encoder = tiny(tuning=Tuning(layers=2, train_batch_norm=train_batch_norm))
    before = encoder.get_weights()
    np.testing.assert_allclose(encoder(PHOTOS)[0], tiny()(PHOTOS)[0], atol=1e-5)
    losses = []
    for _ in range(3):
        with tf.GradientTape() as tape:
            losses.append(sum(tf.reduce_mean((x - 1) ** 2) for x in encoder(PHOTOS, True, SEED)))
        variables = encoder.trainable_variables
        for variable, gradient in zip(variables, tape.gradient(losses[-1], variables), strict=True):
            variable.assign_sub(0.01 * gradient)
    assert losses[-1] < losses[0]

    after = encoder.get_weights()
    changed = {name for name in after if not np.array_equal(before[name], after[name])}
    # What it holds is what has changed, and nothing frozen.
    assert (
        changed
        == set(after)
        == {
            name
            for name in read_weights("tiny", None)
            if not name.startswith("colours") and (train_batch_norm or ".running_" not in name)
        }
    )
    save_file(after, tuned := tmp_path / FILE_NAME)
    resumed = tiny(tuning=Tuning(layers=2, train_batch_norm=train_batch_norm))
    resumed.set_weights(after)
    later = PhotoEncoder("tiny", None, 7, tuning=Tuning(layers=1), tuned_path=tuned)
    assert later.get_weights().keys() == after.keys()
    for copy in (resumed, later, PhotoEncoder("tiny", None, 7, tuned_path=tuned)):
        np.testing.assert_allclose(copy(PHOTOS)[0], encoder(PHOTOS)[0], atol=1e-4)


@pytest.mark.parametrize(
    "option", [{"crop": True}, {"colour": True}, {"flip": True}, {"dropout": 0.2}]
)
def test_augmentation_follows_the_seed_and_happens_only_in_training(option):
    encoder = tiny(tuning=Tuning(**option))
    same = PHOTOS[:1] * 16
    first, again, other = (encoder(same, True, seed)[0].numpy() for seed in (SEED, SEED, SEED + 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other, atol=0.01)
    assert not np.allclose(first, first[0], atol=0.01)
    np.testing.assert_allclose(encoder(same)[0], tiny()(same)[0], atol=1e-5)


def test_every_weight_of_a_resnet_gets_a_gradient():
    path = locate(EncoderSettings(name="resnet18")).path
    encoder = PhotoEncoder("resnet18", path, None, tuning=Tuning(train_batch_norm=True))
    with tf.GradientTape() as tape:
        loss = tf.nn.l2_loss(encoder(PHOTOS[:2], training=True)[0])
    gradients = tape.gradient(loss, encoder.trainable_variables)
    assert len(gradients) == 3 * 20
    assert all(0 < tf.norm(gradient) < np.inf for gradient in gradients)


TWO_REPLICAS = """
import numpy as np, tensorflow as tf
from captions.synthetic import draw_scene
from trainer.encoders.photo_encoder import PhotoEncoder, Tuning

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
tuning = Tuning(None, train_batch_norm=True, dropout=0.2, crop=True, colour=True, flip=True)
with strategy.scope():
    encoder = PhotoEncoder("tiny", None, 4, tuning=tuning)

def gradients(photos):
    with tf.GradientTape() as tape:
        loss = sum(map(tf.reduce_sum, encoder(photos, True, tf.constant([1, 2]))))
    return tf.linalg.global_norm(tape.gradient(loss, encoder.trainable_variables))

shares = [tf.constant([draw_scene(0).jpeg]), tf.constant([], tf.string)]
photos = strategy.experimental_distribute_values_from_function(
    lambda context: shares[context.replica_id_in_sync_group]
)
before = encoder.get_weights()
busy, idle = tf.function(lambda: strategy.run(gradients, [photos]))().values
assert np.isfinite(busy) and busy > 0 and idle == 0, (busy, idle)
moved = encoder.get_weights()["cells_norm.running_mean"]
assert np.isfinite(moved).all() and moved.any()
encoder.set_weights(before)
assert not encoder.get_weights()["cells_norm.running_mean"].any()
"""


def test_tuning_on_two_replicas_of_which_one_has_no_photos():
    # Logical devices must be set before TensorFlow starts.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", TWO_REPLICAS], cwd=ROOT, env=environment, check=True)
