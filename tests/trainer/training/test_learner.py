import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.needs import ROOT
from tests.trainer.training.replicas import learner_for, ragged_batch, small_model, take_steps
from trainer.decoding.sampling import sample
from trainer.model.dropout import Dropout
from trainer.model.words import END, START
from trainer.settings import SelfCriticalPhase, TrainSettings
from trainer.training.checkpoints import read_arrays, write_arrays
from trainer.training.learner import Learner
from trainer.training.loss import caption_loss
from trainer.training.optimizers import Optimizer, rate_share
from trainer.training.phase import scheduled_sampling_share


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_loss_and_its_gradient_are_those_of_the_real_tokens(smoothing):
    model, batch = small_model(), ragged_batch(4, seed=0)
    batch["weight"] = tf.constant([[1.0], [-0.5], [0.0], [2.0]])
    with tf.GradientTape(persistent=True) as tape:
        loss = caption_loss(model, batch, Dropout(), smoothing)
        expected, plain, tokens = 0.0, 0.0, 0
        for row in (0, 1, 3):
            caption = batch["tokens"][row, 0].numpy().tolist()
            caption = caption[: caption.index(END) + 1]
            start = model.prefill(
                {k: part[row : row + 1] for k, part in batch.items()}, 1, Dropout()
            )
            fed = tf.constant([[START, *caption[:-1]]])
            logits = model.decoder.logits(model.decoder.unroll(fed, *start, Dropout(), "output")[0])
            each = keras.losses.categorical_crossentropy(
                tf.one_hot(caption, logits.shape[1]), logits, True, smoothing
            )
            expected += batch["weight"][row, 0] * tf.reduce_sum(each)
            plain += tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(caption, logits))
            tokens += len(caption)
    assert float(loss.tokens) == tokens and tokens % 16  # so rows were added, and must not count
    assert float(loss.cross_entropy) == pytest.approx(float(plain), rel=1e-5)
    assert float(loss.objective) == pytest.approx(float(expected), rel=1e-5)
    ours, theirs = (
        tape.gradient(each, [*model.trainable.values()]) for each in (loss.objective, expected)
    )
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(a), tf.convert_to_tensor(b), atol=1e-4)


@pytest.mark.parametrize(
    "name, stock, options",
    [
        ("adam", keras.optimizers.Adam, {}),
        ("sgd", keras.optimizers.SGD, {}),
        ("momentum", keras.optimizers.SGD, {"momentum": 0.9}),
        ("adagrad", keras.optimizers.Adagrad, {"initial_accumulator_value": 0}),
        ("rmsprop", keras.optimizers.RMSprop, {}),
    ],
)
def test_optimizers_match_those_of_keras(name, stock, options):
    first, *gradients = tf.random.stateless_uniform([4, 3, 2], [0, 1], 0.5, 2)
    ours, theirs = tf.Variable(first), keras.Variable(first)
    optimizer, reference = (
        Optimizer(name, {"ours": ours}, 0.2, 0.3),
        stock(0.1, weight_decay=0.3, **options),
    )
    for count, gradient in enumerate(gradients, 1):
        optimizer.decay(0.5, steps=1)
        optimizer.apply([gradient], 0.5, count)
        reference.apply([gradient], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-4)


def test_schedules():
    def shares(**settings):
        return [rate_share(TrainSettings(**settings), step, 40, 10) for step in (0, 19, 20, 39)]

    assert shares(schedule="constant") == [1, 1, 1, 1]
    assert shares(schedule="staircase", halve_every=2) == [1, 1, 0.5, 0.5]
    assert shares(schedule="cosine") == pytest.approx([1, 0.539, 0.5, 0.0015], abs=1e-3)
    assert shares(schedule="constant", warmup=0.1) == [0.2, 1, 1, 1]
    assert shares(warmup=0.5) == pytest.approx([1 / 21, 20 / 21, 1, 0.006], abs=1e-3)
    assert rate_share(TrainSettings(warmup=0.5), 0, 1, 1) == 1
    mixing = TrainSettings(scheduled_sampling_from=3)
    found = [scheduled_sampling_share(mixing, epoch) for epoch in range(1, 9)]
    assert found == pytest.approx([0, 0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.25])


def test_clipping_bounds_the_update_and_the_average_trails_it():
    model = small_model()
    learner = learner_for(model, optimizer="sgd", learning_rate=1.0, average_decay=0.5)
    before = model.get_weights()
    outcome = learner.learn(ragged_batch(5, seed=0), step=7, rate_share=0.5)
    after, kept = model.get_weights(), learner.weights_to_keep(8)
    assert outcome.gradient_norm > 0.2
    moved = np.sqrt(sum(((after[name] - before[name]) ** 2).sum() for name in before))
    assert moved == pytest.approx(0.5 * 0.1, rel=1e-3)
    trail = (8 / 17) ** 8
    for name in before:
        np.testing.assert_allclose(
            kept[name] - after[name], trail * (before[name] - after[name]), atol=3e-7
        )


def test_weight_decay_shrinks_the_matrices_at_the_scheduled_rate():
    model = small_model()
    learner = learner_for(model, optimizer="sgd", learning_rate=0.1, weight_decay=0.4)
    model.decoder.words.bias.assign(tf.ones(11))
    before, batch = (
        [variable.numpy() for variable in model.trainable.values()],
        ragged_batch(2, seed=0),
    )
    for step in range(16):
        learner.learn({**batch, "weight": tf.zeros([2, 1])}, step, rate_share=0.5)
    for old, new in zip(before, model.trainable.values(), strict=True):
        np.testing.assert_allclose(new, old * (0.98**16 if old.ndim > 1 else 1), rtol=1e-5)


def test_scheduled_sampling_changes_what_is_learned_only_when_its_share_is_above_zero():
    model, batch = small_model(), ragged_batch(5, seed=0)
    plain = float(caption_loss(model, batch, Dropout()).cross_entropy)
    learner = learner_for(model, scheduled_sampling_from=1)
    assert learner.learn(batch, 0, 0.0, sampled_share=0.0).cross_entropy == pytest.approx(plain)
    assert learner.learn(batch, 1, 0.0, sampled_share=1.0).cross_entropy != pytest.approx(plain)


def test_self_critical_training_scores_a_caption_by_the_probability_of_drawing_it():
    model, batch = small_model(dropout=0.5), ragged_batch(1, seed=0)
    phase = SelfCriticalPhase(kind="self_critical", max_length=2, temperature=0.7)
    learner = Learner(model, phase, 10.0, [0, 0])
    words = range(3, 11)
    possible = [(first, second) for first in words for second in (END, *words)]
    probabilities = [
        np.exp(-learner.learn({**batch, "tokens": tf.constant([[[*each, END]]])}, 0, 0.0)[0])
        for each in possible
    ]
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)
    drawn = sample(model, batch, 20_000, 2, 0.7, tf.constant([1, 2])).tokens[0].numpy()
    shares = [(drawn == each).all(axis=1).mean() for each in possible]
    np.testing.assert_allclose(shares, probabilities, atol=0.006)


def test_float16_skips_a_step_that_overflows_and_then_learns_like_float32():
    exact, half = small_model(), small_model(precision="float16")
    batch, before = ragged_batch(5, seed=0), half.get_weights()
    learner = learner_for(half, optimizer="sgd", learning_rate=1.0)
    learner.set_state({**learner.get_state(), "loss_scale": np.float32(2**22)})
    skipped = 0
    while not np.isfinite(learner.learn(batch, 0, 1.0).gradient_norm):
        np.testing.assert_equal(half.get_weights(), before)
        skipped += 1
    assert learner.get_state()["loss_scale"] == 2 ** (22 - skipped) < 2**22
    learner_for(exact, optimizer="sgd", learning_rate=1.0).learn(batch, 0, 1.0)
    for name, weights in exact.get_weights().items():
        np.testing.assert_allclose(half.get_weights()[name], weights, atol=3e-4)


@pytest.mark.parametrize("optimizer", ["adam", "momentum", "rmsprop"])
def test_a_step_that_overflows_moves_neither_the_weights_nor_the_optimizer(optimizer):
    learner, batch = learner_for(small_model("float16"), optimizer=optimizer), ragged_batch(5, 0)
    learner.set_state({**learner.get_state(), "loss_scale": np.float32(8)})
    assert np.isfinite(learner.learn(batch, 0, 1.0).gradient_norm)  # so there is momentum
    before = {**learner.get_state(), "loss_scale": np.float32(2**30)}
    learner.set_state(before)
    assert not np.isfinite(learner.learn(batch, 1, 1.0).gradient_norm)
    np.testing.assert_equal(learner.get_state(), {**before, "loss_scale": 2**29})


def test_accumulating_a_batch_in_parts_learns_what_the_whole_batch_does():
    whole, parts = (learner_for(small_model(), accumulation_steps=n) for n in (1, 3))
    np.testing.assert_allclose(take_steps(parts, range(4)), take_steps(whole, range(4)), rtol=1e-4)
    for name, array in whole.get_state().items():
        np.testing.assert_allclose(parts.get_state()[name], array, atol=1e-5, err_msg=name)


def test_the_whole_sequence_and_its_gradient_compile_with_xla():
    model, batch = small_model(), ragged_batch(3, seed=0)

    def gradients():
        with tf.GradientTape() as tape:
            outputs = model.sequence(batch, batch["tokens"], Dropout())
            total = tf.reduce_sum(model.decoder.logits(outputs) ** 2)
        return [
            tf.convert_to_tensor(each) for each in tape.gradient(total, [*model.trainable.values()])
        ]

    for compiled, plain in zip(
        tf.function(gradients, jit_compile=True, autograph=False)(), gradients(), strict=True
    ):
        np.testing.assert_allclose(compiled, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.long
def test_two_devices_learn_what_one_does_and_checkpoints_move_between_them(tmp_path):
    learner = learner_for(small_model())
    take_steps(learner, [0])
    write_arrays(tmp_path / "one", learner.get_state())
    command = [sys.executable, "-m", "tests.trainer.training.replicas", str(tmp_path)]
    subprocess.run(command, cwd=ROOT, check=True)
    state, report = read_arrays(tmp_path / "two")

    outcomes = take_steps(learner, [1, 2])
    assert all(outcome.gradient_norm > 0.1 for outcome in outcomes)  # so clipping was active
    np.testing.assert_allclose(report["outcomes"], outcomes, rtol=1e-4)
    for name, array in learner.get_state().items():
        np.testing.assert_allclose(state[name], array, rtol=1e-3, atol=1e-5, err_msg=name)

    (expected,) = take_steps(learner, [3])
    learner.set_state(state)
    np.testing.assert_allclose(take_steps(learner, [3])[0], expected, rtol=1e-4)
