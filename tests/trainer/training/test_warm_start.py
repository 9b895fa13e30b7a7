import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.trainer.scenes import result, vary, with_spec
from trainer.export.saved_model import export
from trainer.model.dropout import Dropout
from trainer.model.words import END, START, WordTokenizer
from trainer.settings import SearchSettings
from trainer.stored import card
from trainer.training.checkpoints import History
from trainer.training.run import train
from trainer.training.warm_start import warm_start


def model_for(job):
    return job.model.build(job.spec, seed=5)


def test_rows_follow_their_words_when_the_vocabulary_changes(trained, exported):
    common = trained.spec.words[:-2]
    job = replace(with_spec(trained, words=["zebra", *reversed(common)]), warm_start=exported)
    old, new, history = model_for(trained), model_for(job), History()
    old.set_weights(result(trained).weights)
    zebra = new.decoder.words.embed([3]).numpy()
    warm_start(job, new, history)

    def logits(model, words):
        ids = WordTokenizer(words).look_up
        features = {"vector": tf.constant(job.features.vectors([job.eval[0].hash]))}
        fed = tf.constant([[[START, *ids(["a", "red", "circle"])]]])
        outputs = model.sequence(features, fed, Dropout())
        return model.decoder.logits(outputs[0]).numpy()[:, [END, *ids(common)]]

    np.testing.assert_allclose(
        logits(new, job.spec.words), logits(old, trained.spec.words), atol=1e-5
    )
    assert np.array_equal(new.decoder.words.embed([3]), zebra)
    assert f"{len(common)} of {len(common) + 1} words carried over" in history.notes[0]


def test_a_warm_run_takes_its_least_steps_and_remembers_its_ancestors(
    trained, exported, tmp_path, no_graph
):
    job = replace(
        vary(trained, tmp_path, warm_start=True, warm_start_steps=40),
        train=trained.train[160:],
        warm_start=exported,
    )
    train(job)
    last = result(job).history.curve[-1]
    assert last["step"] == job.settings.warm_start_steps and last["bleu4"] > 70

    export(replace(job, warm_start=None), SearchSettings(), tmp_path / "model", {})
    parent = card.read_card(exported).model_id
    assert card.read_card(tmp_path / "model").warm_started_from == parent
    assert parent in card.read_card(tmp_path / "model").ancestors
    assert card.trained_hashes(tmp_path / "model") == {record.hash for record in trained.train}

    # After a rollback from the parent, its child's checkpoint is of no use.
    train(replace(job, warm_start=None, withdrawn=frozenset([parent])))
    assert result(job).history.ancestors == []


@pytest.mark.parametrize(
    "change, said",
    [
        (
            lambda job: vary(job, decoder={"hidden_size": 9}),
            "decoder.hidden_size is 48, but this run's is 9",
        ),
        (lambda job: with_backbone(job, feature_key="other"), "encoder.weights"),
        (lambda job: replace(job, warm_start=None), "no served model yet"),
        (lambda job: replace(job, warm_start=job.logs), "is not a showtell model"),
        (lambda job: damage(job), "is damaged"),
    ],
)
def test_an_unusable_model_means_a_cold_start_and_a_reason(
    trained, exported, tmp_path, change, said
):
    job = change(replace(trained, warm_start=shutil.copytree(exported, tmp_path / "served")))
    model, history = model_for(job), History()
    before = model.get_weights()
    warm_start(job, model, history)
    assert history.notes[0].startswith("Cold start") and said in history.notes[0]
    assert history.warm_started_from is None and not history.inherited_hashes
    np.testing.assert_equal(model.get_weights(), before)


def with_backbone(job, **changes):
    return with_spec(job, backbone=job.spec.backbone.model_copy(update=changes))


def damage(job):
    (job.warm_start / job.model.weights_file).write_bytes(b"torn")
    return job
