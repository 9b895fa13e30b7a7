import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from captions.errors import InputError
from captions.text.context import padded
from captions.text.tokenizer import clean
from tests.trainer.pretrained.tiny import LAYERS, WIDTH, spec_of
from tests.trainer.pretrained.values import check_subwords
from trainer.decoding.sampling import sample
from trainer.decoding.search import Options, beam_search
from trainer.model.dropout import Dropout
from trainer.pretrained.smolvlm import SmolVlm
from trainer.training.loss import caption_loss

CONTEXTS = [[7, 8], [9, 10, 11, 12, 13]]  # the first is padded beside the second


@pytest.fixture(scope="module")
def model(tiny_smolvlm):
    return with_adapters_that_do_something(spec_of(tiny_smolvlm))


def with_adapters_that_do_something(spec):
    model, generator = SmolVlm.build(spec), np.random.default_rng(0)
    model.set_weights({k: generator.normal(0, 0.1, v.shape) for k, v in model.variables.items()})
    return model


def features(photos):
    grid = tf.random.stateless_normal([photos, 4, WIDTH], [0, 1])
    return {"vector": grid[:, 0], "grid": grid, "context": tf.constant(padded(CONTEXTS[:photos]))}


def test_cached_steps_equal_the_whole_sequence_also_when_beams_move(model):
    tokens = np.random.default_rng(0).integers(256, size=(6, 5), dtype=np.int32)  # 2 photos, 3 each
    memory, state = model.prefill(features(2), 3, Dropout())
    stepped = []
    for time in range(5):
        if time == 3:
            rows = [2, 0, 0, 4, 5, 3]
            state, tokens[:, :3] = model.reorder(state, tf.constant(rows)), tokens[rows, :3]
            stepped = [outputs[rows] for outputs in stepped]
        outputs, state = model.step(tf.constant(tokens[:, time]), memory, state)
        stepped.append(outputs.numpy())
    whole = model.sequence(features(2), tf.constant(tokens.reshape(2, 3, 5)), Dropout())
    np.testing.assert_allclose(np.stack(stepped, 1), whole, atol=2e-4)
    alone = model.sequence(features(1), tf.constant(tokens[None, 2:3]), Dropout())
    np.testing.assert_allclose(alone[0], whole[2], atol=2e-4)


def test_padding_a_context_changes_neither_the_loss_nor_its_gradient(model):
    def loss_and_gradient(context):
        batch = features(1) | {"tokens": tf.constant([[[5, 6, 7]]]), "weight": tf.ones([1, 1])}
        del batch["context"]
        with tf.GradientTape() as tape:
            given = {} if context is None else {"context": tf.constant([context], tf.int32)}
            loss = caption_loss(model, batch | given, Dropout()).objective
        parts = [loss, *tape.gradient(loss, [*model.trainable.values()])]
        return np.concatenate([np.ravel(part) for part in parts])

    plain = loss_and_gradient([7, 8])
    np.testing.assert_allclose(loss_and_gradient([7, 8, -1, -1, -1]), plain, atol=2e-4)
    np.testing.assert_allclose(loss_and_gradient([-1]), loss_and_gradient(None), atol=2e-4)
    assert abs(loss_and_gradient([7, 9])[0] - plain[0]) > 0.01


def test_the_graph_gives_a_context_the_subwords_that_training_did(model):
    check_subwords(model.tokenizer, 500)


def test_search_and_sampling_report_the_probability_that_training_scores(model):
    end = model.tokenizer.end
    for found in (
        beam_search(model, features(2), Options(3, 4, 0.0, 0.0, 2)),
        sample(model, features(2), 2, 4, 1.0, tf.constant([1, 2])),
    ):
        tokens = tf.pad(found.tokens, [[0, 0], [0, 0], [0, 2]], constant_values=end)
        batch = {**features(2), "tokens": tokens, "weight": tf.ones([2, 2])}
        loss = caption_loss(model, batch, Dropout())
        assert float(loss.cross_entropy) == pytest.approx(-found.log_prob.numpy().sum(), rel=1e-4)
        assert (
            float(loss.tokens) == (found.tokens.numpy() != end).sum() + 4
        )  # no prompt, no padding


def test_only_the_chosen_adapters_are_fitted_and_they_start_as_the_untuned_model(tiny_smolvlm):
    spec = spec_of(tiny_smolvlm, rank=2, targets=["v_proj", "down_proj"])
    model, tokens = SmolVlm.build(spec), tf.constant([[[5, 6, 7]]])
    assert set(model.variables) == {
        f"layers.{n}.{name}.lora_{part}"
        for n in range(LAYERS)
        for name in ("v_proj", "down_proj")
        for part in "ab"
    }
    assert model.variables["layers.1.down_proj.lora_b"].shape == (2, WIDTH)
    outputs = (m.sequence(features(1), tokens, Dropout()) for m in (model, SmolVlm.untuned(spec)))
    np.testing.assert_allclose(*outputs, atol=1e-6)


@pytest.mark.parametrize("adapt_prompt", [False, True])
def test_the_gradient_is_the_losss_and_adapters_reach_the_prompt_only_if_asked(
    tiny_smolvlm, adapt_prompt
):
    spec = spec_of(tiny_smolvlm, adapt_prompt=adapt_prompt)
    model, untuned = with_adapters_that_do_something(spec), SmolVlm.untuned(spec)
    ours, theirs = (m.prefill(features(2), 1, Dropout())[0].prompt.cache for m in (model, untuned))
    assert np.array_equal(ours[-1][1], theirs[-1][1]) != adapt_prompt

    batch = features(2) | {"tokens": tf.constant([[[5, 6, 7]]] * 2), "weight": tf.ones([2, 1])}
    weight, losses = model.variables["layers.0.v_proj.lora_b"], []
    with tf.GradientTape() as tape:
        loss = caption_loss(model, batch, Dropout()).objective
    direction, length = tf.linalg.normalize(tape.gradient(loss, weight))
    for step in (0.002, -0.004):
        weight.assign_add(step * direction)
        losses.append(float(caption_loss(model, batch, Dropout()).objective))
    assert (losses[0] - losses[1]) / 0.004 == pytest.approx(float(length[0, 0]), rel=0.02)


def test_dropout_acts_in_training_alone(tiny_smolvlm, model):
    noisy, tokens = SmolVlm.build(spec_of(tiny_smolvlm, dropout=0.5)), tf.constant([[[5, 6]]])
    noisy.set_weights(model.get_weights())
    plain, off, on = (
        each.sequence(features(1), tokens, dropout)
        for each, dropout in [(model, Dropout()), (noisy, Dropout()), (noisy, Dropout(tf.range(2)))]
    )
    assert np.array_equal(plain, off) and not np.allclose(plain, on)


@given(st.text() | st.sampled_from(["a <image> <end_of_utterance>", "iPhone 15, 黒い猫 🐈‍⬛"]))
def test_any_caption_comes_back_as_written(model, text):
    tokenizer, text = model.tokenizer, " ".join(clean(text).split())
    ids = tokenizer.ids(text)
    assert tokenizer.is_text().numpy()[ids].all()
    assert (
        tokenizer.text(tf.constant([*ids, tokenizer.end, tokenizer.end])).numpy().decode() == text
    )


@given(st.lists(st.integers(0, 265), min_size=1))
def test_any_ids_give_valid_utf8(model, ids):
    model.tokenizer.text(tf.constant(ids)).numpy().decode("utf-8", errors="strict")


def test_half_a_character_is_left_out(model):
    assert model.tokenizer.text(tf.constant(model.tokenizer.ids("a 猫")[:-1])).numpy() == b"a"


def wider(config):
    edited = json.loads(config.read_text())
    edited["text_config"]["intermediate_size"] += 1
    config.write_text(json.dumps(edited))


@pytest.mark.parametrize(
    "name, change, sentence",
    [
        ("tokenizer.json", lambda path: path.unlink(), "showtell download smolvlm-256m"),
        ("tokenizer.json", lambda path: path.write_text("{"), "is not a tokenizer"),
        ("config.json", lambda path: path.write_text("{}"), "it has no 'vision_config'"),
        ("config.json", wider, r"gate_proj.weight has shape \(64, 48\), not \(65, 48\)"),
        ("model.safetensors", lambda path: path.write_text("torn"), "does not hold the weights"),
    ],
)
def test_a_wrong_folder_gets_a_sentence(tiny_smolvlm, tmp_path, name, change, sentence):
    change(shutil.copytree(tiny_smolvlm, tmp_path / "copy") / name)
    with pytest.raises(InputError, match=sentence):
        SmolVlm.build(spec_of(tmp_path / "copy"))
