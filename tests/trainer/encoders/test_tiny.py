"""The synthetic scenes can be read from tiny's features, or no decoder could learn them."""

import numpy as np
import pytest

from captions.synthetic import draw_scene
from tests.trainer.scenes import frozen_encoder
from trainer.encoders.network import read_weights
from trainer.encoders.settings import EncoderSettings

TRAINING = 400


@pytest.fixture(scope="module")
def encoded():
    scenes = [draw_scene(index) for index in range(550)]
    settings = EncoderSettings(name="tiny")
    encoder = frozen_encoder(settings, grid=True, exact=False)
    return scenes, *encoder([scene.jpeg for scene in scenes])


def probe_accuracy(features, labels):
    """Ridge regression on the first rows, judged on the rest."""
    x = np.column_stack([features, np.ones(len(labels))])
    classes, y = np.unique(labels, return_inverse=True)
    seen, targets = x[:TRAINING], np.eye(len(classes))[y[:TRAINING]]
    weights = np.linalg.solve(seen.T @ seen + 0.1 * np.eye(x.shape[1]), seen.T @ targets)
    return np.mean((x[TRAINING:] @ weights).argmax(axis=1) == y[TRAINING:])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("trait", ["colour", "shape"])
def test_the_vector_says_what_is_on_each_side(encoded, side, trait):
    scenes, vectors, _ = encoded
    labels = [
        "".join(getattr(item, trait) for item in scene.objects if item.side == side)
        for scene in scenes
    ]
    assert probe_accuracy(vectors, labels) > 0.95


@pytest.mark.parametrize("trait", ["colour", "shape"])
def test_the_cell_under_an_object_describes_it_and_a_far_cell_does_not(encoded, trait):
    scenes, _, grids = encoded
    items = [scene.objects[0] for scene in scenes]
    labels = [getattr(item, trait) for item in items]
    columns, rows = (7 * np.array([item.centre for item in items])).astype(int).T
    cells, scene = grids.reshape(len(scenes), 7, 7, -1), np.arange(len(scenes))
    assert probe_accuracy(cells[scene, rows, columns], labels) > 0.9
    assert probe_accuracy(cells[scene, np.where(rows < 3, 6, 0), columns], labels) < 0.6


def test_the_filters_are_those_that_stored_features_were_made_with():
    """If this must change, so must the built-in digest in weights.py."""
    total = sum(np.abs(array).sum() for array in read_weights("tiny", None).values())
    assert total == pytest.approx(1180.645, abs=0.01)
