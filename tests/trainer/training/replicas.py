"""The two-device half of test_learner.py. Logical devices need a process of their own."""

import sys
import threading
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.trainer.pretrained.tiny import WIDTH, spec_of, write_model
from tests.trainer.scenes import result, scenes_job, vary
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.hardware import devices
from trainer.model.dropout import Dropout
from trainer.model.words import END, WordTokenizer
from trainer.pretrained.smolvlm import SmolVlm
from trainer.settings import DecoderSettings, TrainSettings
from trainer.training.checkpoints import read_arrays, write_arrays
from trainer.training.learner import Learner
from trainer.training.loss import caption_loss
from trainer.training.run import train

BATCH_SIZES = [4, 5, 1, 4]  # with 5 the replicas' parts are uneven, and with 1 one has nothing
EIGHT_WORDS = WordTokenizer("abcdefgh")


def small_model(precision="float32", dropout=0.0):
    sizes = {"embedding_size": 6, "hidden_size": 8, "attention_size": 5}
    settings = DecoderSettings(name="attention", dropout=dropout, feature_dropout=0, **sizes)
    with devices.strategy().scope():
        return DecoderModel(Spec(settings, 11, 7, 3, precision), EIGHT_WORDS)


def learner_for(model, **settings):
    settings = {"clip_norm": 0.1, "weight_decay": 0, **settings}
    return Learner(model, TrainSettings(**settings), 10.0, [0, 0])


def ragged_batch(size, seed):
    generator = np.random.default_rng(seed)
    tokens = generator.integers(3, 11, (size, 1, 7))
    for row in range(size):
        tokens[row, 0, 6 if row % 2 == 0 else 2 :] = (
            END  # long for one replica, short for the other
        )
    return {
        "tokens": tf.constant(tokens, tf.int32),
        "weight": tf.ones([size, 1]),
        "vector": tf.constant(generator.normal(size=(size, 7)), tf.float32),
        "grid": tf.constant(generator.normal(size=(size, 4, 3)), tf.float32),
    }


def take_steps(learner, steps):
    return [learner.learn(ragged_batch(BATCH_SIZES[step], step), step, 1.0) for step in steps]


def main(folder):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert devices.strategy().num_replicas_in_sync == 2

    model = small_model()
    learner = learner_for(model)
    learner.set_state(read_arrays(folder / "one")[0])
    outcomes = take_steps(learner, [1, 2])
    write_arrays(folder / "two", learner.get_state(), outcomes=outcomes)
    for variable in model.trainable.values():
        np.testing.assert_array_equal(*variable.values)

    # One caption alone, and then once on each replica: equal masks would just double the loss.
    learner, one = learner_for(small_model(dropout=0.5)), ragged_batch(1, 0)
    twice = {name: tf.concat([part, part], 0) for name, part in one.items()}
    alone, both = (learner.learn(batch, 0, 0.0).cross_entropy for batch in (one, twice))
    assert abs(both - 2 * alone) > 1e-3

    phases = [
        {"kind": "self_critical", "max_steps": 1},
        {"kind": "fine_tune", "max_steps": 1, "train_batch_norm": True},
    ]
    job = vary(
        scenes_job(folder),
        max_steps=8,
        average_decay=0.5,
        weight_decay=0.1,
        checkpoint_seconds=0,
        accumulation_steps=2,
        phases=phases,
    )
    train(job)
    assert [point["step"] for point in result(job).history.curve] == [8, 9, 10]

    # Encoding and evaluation have a copy of their model on each device, and use both.
    copies, both_busy = devices.Copies(lambda: tf.Variable(1.0)), threading.Barrier(2, timeout=60)
    used = copies.map(
        lambda weight, _: (both_busy.wait(), weight.device, (weight + 1).device), "ab"
    )
    assert sorted((a[-5:], b[-5:]) for _, a, b in used) == [("CPU:0",) * 2, ("CPU:1",) * 2]

    # The pretrained model's frozen weights and adapters are mirrored too.
    spec = spec_of(write_model(folder))
    with devices.strategy().scope():
        mirrored = SmolVlm.build(spec)
    batch = {**ragged_batch(3, 0), "grid": tf.random.stateless_normal([3, 4, WIDTH], [0, 0])}
    expected = caption_loss(SmolVlm.build(spec), batch, Dropout()).cross_entropy
    learner = learner_for(mirrored)
    first, second = (learner.learn(batch, step, 1.0).cross_entropy for step in (0, 1))
    np.testing.assert_allclose(first, expected, rtol=1e-4)
    assert second < first


if __name__ == "__main__":
    main(Path(sys.argv[1]))
