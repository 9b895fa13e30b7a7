"""The Transformer, ensembles and checkpoint averaging, on the synthetic scenes."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from captions.errors import InputError
from captions.metrics import Scorer
from pipeline.config.loading import load
from tests.trainer.scenes import result, vary
from trainer.captioners.served import ServedModel
from trainer.export.saved_model import export
from trainer.model.dropout import Dropout
from trainer.model.ensemble import Ensemble
from trainer.onnx import convert
from trainer.onnx.runtime import OnnxModel
from trainer.settings import SearchSettings
from trainer.stored import card
from trainer.training.checkpoints import History
from trainer.training.learner import Learner
from trainer.training.run import train, train_until
from trainer.training.warm_start import warm_start

TRANSFORMER = {"name": "transformer", "heads": 2, "layers": 1, "hidden_size": 40}


@pytest.fixture(scope="module")
def transformer(job):
    phases = [{"kind": "self_critical", "max_steps": 8, "average_decay": 0}]
    job = vary(job, decoder=TRANSFORMER, learning_rate=0.01, validate_every=6, phases=phases)
    train(job)
    return replace(job, member=1)


@pytest.fixture(scope="module")
def together(trained, transformer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble") / "model"
    export(trained, SearchSettings(), folder, {}, others=[transformer])
    return folder


def test_the_transformer_learns_by_cross_entropy_and_by_reward(transformer):
    first, second = result(transformer).history.curve
    assert first["bleu4"] > 70 and second["bleu4"] > 70 and second["reward"] > 1


def test_an_ensembles_probabilities_are_the_mean_of_its_members(trained, transformer):
    models = [job.model.build(job.spec) for job in (trained, transformer)]
    for model, job in zip(models, (trained, transformer), strict=True):
        model.set_weights(result(job).weights)
    hashes, store = [record.hash for record in trained.eval[:3]], trained.features
    features = {"vector": store.vectors(hashes), "grid": store.grids(hashes)}

    def after_two_tokens(model):
        memory, state = model.prefill(features, 1, Dropout())
        for token in (1, 5):
            outputs, state = model.step(tf.fill([3], token), memory, state)
        return tf.nn.softmax(model.logits(outputs)).numpy()

    first, second = map(after_two_tokens, models)
    assert np.abs(first - second).max() > 0.05
    np.testing.assert_allclose(after_two_tokens(Ensemble(models)), (first + second) / 2, atol=1e-5)


@pytest.mark.long
def test_an_ensemble_is_one_model_as_a_saved_model_and_in_onnx(together, job, tmp_path):
    model, photos = ServedModel(together), job.photos.read(record.hash for record in job.eval)
    found = model.caption(photos)
    scores = Scorer([record.captions for record in job.eval]).score([c.text for c in found])
    assert scores["bleu4"] > 70
    first, second = model.measure({"image": photos[:2]}, [{}] * 2)
    assert first["evidence"] != second["evidence"]
    np.testing.assert_allclose(model.attend(photos[:1])[0].maps.sum(axis=(1, 2)), 1, atol=1e-4)
    convert.write(model, together, tmp_path, int8=False)
    converted = OnnxModel(tmp_path).caption(photos)
    assert np.mean([a.text == b.text for a, b in zip(found, converted, strict=True)]) >= 0.96


def test_each_member_is_warm_started_from_its_own(together, trained, transformer):
    def start(job, member):
        model, history = job.model.build(job.spec, seed=5), History()
        warm_start(replace(job, warm_start=together, member=member), model, history)
        return model.get_weights(), history

    for member, job in enumerate([trained, transformer]):
        weights, history = start(job, member)
        assert history.warm_started_from == card.read_card(together).model_id
        np.testing.assert_equal(weights, result(job).weights)
    assert "has no member 3 in its ensemble." in " ".join(start(trained, 2)[1].notes)


def test_averaged_checkpoints_are_the_last_ones_even_across_a_pause(job, tmp_path, monkeypatch):
    seen, weights_to_keep = {}, Learner.weights_to_keep

    def noting(self, steps_done):
        seen[steps_done] = weights_to_keep(self, steps_done)
        return seen[steps_done]

    monkeypatch.setattr(Learner, "weights_to_keep", noting)
    job = vary(
        job, tmp_path, epochs=4, validate_every=1, average_checkpoints=3, validation_metric="loss"
    )
    train_until(job, 0.8)
    (paused,) = set(seen) - set(sorted(seen)[:3])
    train(job)
    last = [seen[step] for step in sorted(seen) if step != paused][1:]
    assert len(last) == 3
    for name, kept in result(job).weights.items():
        np.testing.assert_allclose(kept, sum(each[name] for each in last) / 3, atol=1e-5)


@pytest.mark.parametrize(
    "settings, sentence",
    [
        ({"ensemble.members": [{"decoder": {"nme": 1}}]}, "members.0.decoder.nme: no such setting"),
        ({"ensemble.members": [{}, {"train": {"epochs": 0}}]}, "members.1.train.epochs"),
        ({"ensemble.members": [{}], "train.phases": [{"kind": "fine_tune"}]}, "one frozen encoder"),
        ({"ensemble.members": [{}], "model.name": "smolvlm-256m"}, "model.name=scratch"),
        ({"decoder.name": "transformer", "decoder.heads": 7}, "must divide .*512.* and .*256"),
    ],
)
def test_refusals(settings, sentence):
    with pytest.raises(InputError, match=sentence):
        load(None, "photos", settings)
