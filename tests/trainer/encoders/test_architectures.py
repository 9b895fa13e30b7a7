import io
import json
import math
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from safetensors.numpy import load_file, save_file

from captions.errors import InputError
from captions.synthetic import draw_scene
from tests.needs import shared_data
from tests.trainer.encoders.synthetic_weights import synthetic_weights, write_synthetic_weights
from tests.trainer.scenes import frozen_encoder
from trainer.encoders import ENCODERS
from trainer.encoders.layers import Layers
from trainer.encoders.network import architecture_of, read_weights, weight_shapes
from trainer.encoders.photo_encoder import PhotoEncoder
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import FILE_NAME, locate


def cosines(left, right):
    return np.sum(left * right, 1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


@pytest.mark.parametrize("name", ["resnet50", "siglip"])
@pytest.mark.parametrize("exact", [True, False])
def test_published_weights_give_the_reference_outputs(name, exact):
    reference = json.loads(shared_data(f"encoders/{name}.json").read_text())
    photos = [shared_data(f"flickr8k/Flicker8k_Dataset/{file}").read_bytes() for file in reference]
    expected = np.array(list(reference.values()))
    settings = EncoderSettings(name=name)
    encoder = frozen_encoder(settings, grid=True, exact=exact)
    vectors, grids = encoder(photos)
    assert cosines(vectors, expected).min() >= 0.999
    assert grids.shape == (8, 49, ENCODERS[name].grid_channels)
    assert encoder.exact or not exact
    if encoder.exact:
        np.testing.assert_allclose(vectors, expected, atol=1e-3)


def test_siglip2_gives_the_outputs_of_transformers():
    reference = json.loads(Path(__file__).with_name("siglip2.json").read_text())
    photo, larger = shared_data(f"flickr8k/Flicker8k_Dataset/{reference['photo']}"), io.BytesIO()
    with Image.open(photo) as image:
        image.resize((500, 300), Image.Resampling.NEAREST).save(larger, "PNG")
    encoder = frozen_encoder(EncoderSettings(name="siglip2"), grid=False, exact=True)
    vectors, _ = encoder([photo.read_bytes(), larger.getvalue()])
    np.testing.assert_allclose(vectors[0], reference["as_it_is"], atol=1e-3)
    assert cosines(vectors[1:], np.array([reference["larger"]])) >= 0.9995


def test_resnet18_with_its_published_classifier_recognises_a_dog():
    path = locate(EncoderSettings(name="resnet18")).path
    photo = shared_data("flickr8k/Flicker8k_Dataset/3385593926_d3e9c21170.jpg").read_bytes()
    vector, _ = PhotoEncoder("resnet18", path, None)([photo])
    published = load_file(path)
    scores = published["fc.weight"] @ vector.numpy()[0] + published["fc.bias"]
    assert 151 <= scores.argmax() <= 268  # ImageNet's breeds


@pytest.mark.parametrize(
    "name, parameters",
    [
        # The published totals, less the classifiers
        ("resnet18", 11_689_512 - 513_000),
        ("resnet50", 25_557_032 - 2_049_000),
        ("resnet101", 44_549_160 - 2_049_000),
        ("resnet152", 60_192_808 - 2_049_000),
        ("inception_v3", 23_834_568 - 2_049_000),
        ("siglip", 92_884_224),
    ],
)
def test_parameter_counts(name, parameters):
    shapes = [shape for key, shape in weight_shapes(name).items() if ".running_" not in key]
    assert sum(map(math.prod, shapes)) == parameters


@pytest.mark.parametrize("name", ENCODERS)
def test_the_registry_gives_the_real_shapes_and_arithmetic(name):
    spec = ENCODERS[name]
    layers = Layers(lambda shapes, make: make(*map(tf.zeros, shapes.values())))
    with tf.Graph().as_default() as graph:
        vector, grid = architecture_of(name).forward(layers, tf.zeros([1, spec.size, spec.size, 3]))
    assert vector.shape == (1, spec.vector_size)
    assert grid.shape == (1, spec.grid_side, spec.grid_side, spec.grid_channels)
    multiply_adds = 0
    for op in graph.get_operations():
        if op.type == "Conv2D":
            multiply_adds += math.prod(op.outputs[0].shape) * math.prod(op.inputs[1].shape[:3])
        elif "MatMul" in op.type:
            multiply_adds += math.prod(op.outputs[0].shape) * op.inputs[0].shape[-1]
    assert spec.multiply_adds == pytest.approx(multiply_adds, rel=1e-3)


def test_inception_equals_the_one_in_keras(tmp_path):
    arrays = synthetic_weights("inception_v3")
    # Keras numbers its layers as it makes them: block by block, and by branch in this order.
    branches = ["1x1", "5x5", "3x3", "3x3dbl", "7x7", "7x7dbl", "7x7x3", "_pool"]

    def order(name):
        match = re.match(r"(Mixed_..)\.branch(_pool|[^_]+)", name)
        return (match[1], branches.index(match[2]), name) if match else ("", 0, name)

    names = sorted((key[:-12] for key in arrays if key.endswith(".conv.weight")), key=order)
    model = keras.applications.InceptionV3(weights=None, include_top=False, pooling="avg")
    convs, norms = (
        sorted(
            (layer for layer in model.layers if isinstance(layer, kind)),
            key=lambda layer: (len(layer.name), layer.name),
        )
        for kind in (keras.layers.Conv2D, keras.layers.BatchNormalization)
    )
    for name, conv, norm in zip(names, convs, norms, strict=True):
        arrays[f"{name}.bn.weight"][:] = 1  # the original has no scale
        conv.set_weights([arrays[f"{name}.conv.weight"].transpose(2, 3, 1, 0)])
        norm.set_weights(
            [arrays[f"{name}.bn.{p}"] for p in ("bias", "running_mean", "running_var")]
        )
    save_file(arrays, tmp_path / FILE_NAME)

    encoder = PhotoEncoder("inception_v3", tmp_path / FILE_NAME, grid_size=7)
    photos = [draw_scene(0).jpeg]
    vector, grid = encoder(photos)
    expected = model(encoder.pixels(photos) / 127.5 - 1).numpy()
    np.testing.assert_allclose(vector, expected, atol=1e-4 * expected.max())
    assert grid.shape == (1, 49, 2048)


def test_a_deep_resnet_loads_from_a_folder_and_sees_the_photo(tmp_path):
    folder = write_synthetic_weights("resnet101", tmp_path)
    weights = locate(EncoderSettings(name="resnet101", weights=str(folder)))
    vectors, _ = PhotoEncoder("resnet101", weights.path, None)([draw_scene(i).jpeg for i in (0, 1)])
    assert np.isfinite(vectors).all()
    assert not np.allclose(vectors[0], vectors[1], rtol=1e-3)
    with pytest.raises(InputError, match=r"layer2\.4\.conv1\.weight is missing.*encoder\.weights"):
        read_weights("resnet152", weights.path)
    with pytest.raises(InputError, match=r"layer1\.0\.conv1\.weight has shape"):
        read_weights("resnet18", weights.path)


def test_weights_are_never_made_up(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"<html>")
    for path in (None, tmp_path / FILE_NAME, tmp_path / "absent"):
        with pytest.raises(InputError, match="encoder.weights"):
            PhotoEncoder("resnet18", path, None)
