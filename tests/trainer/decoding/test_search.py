import itertools
import math
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from captions.text import lengths
from tests.trainer.tables import SIZE, WORDS, A, B, C, Table, chain, random_table, spelt, windows
from trainer.decoding.constraints import without_loops
from trainer.decoding.sampling import sample, scheduled_sampling
from trainer.decoding.search import Limits, Options, beam_search, top_k
from trainer.model.words import END, START, UNKNOWN, WordTokenizer


@pytest.mark.parametrize("penalty, bonus", [(0.0, 0.0), (1.0, 0.0), (0.0, 1.5), (0.7, -0.5)])
def test_a_wide_beam_finds_what_exhaustive_search_does(penalty, bonus):
    model, longest, count = random_table(5), 4, 6
    found = beam_search(model, model.features(), Options(3**5 + 1, longest, penalty, bonus, count))
    every = [c for n in range(1, longest + 1) for c in itertools.product(WORDS, repeat=n)]
    for photo, captions in enumerate(spelt(found.tokens)):
        score = {c: (model.log_prob(photo, c) + bonus * len(c)) / len(c) ** penalty for c in every}
        assert captions == sorted(every, key=score.get, reverse=True)[:count]
        expected = [model.log_prob(photo, caption) for caption in captions]
        assert found.log_prob[photo].numpy() == pytest.approx(expected, abs=1e-4)


def test_a_second_beam_finds_what_greed_misses():
    model = chain(
        {START: {A: 0.6, B: 0.4}, A: {END: 0.5, C: 0.3, A: 0.2}, B: {END: 1}, C: {END: 1}}
    )
    for beams, caption, probability in [(1, (A,), 0.3), (2, (B,), 0.4)]:
        found = beam_search(model, model.features(), Options(beams, 5, 0.0, 0.0))
        assert spelt(found.tokens) == [[caption]]
        assert math.exp(found.log_prob[0, 0]) == pytest.approx(probability)


@pytest.mark.parametrize("bonus_tokens, length", [(None, 9), (3, 3), (1, 1)])
def test_a_bounded_bonus_does_not_pay_for_running_on(bonus_tokens, length):
    model = chain({START: {A: 1}, A: {A: 0.5, END: 0.5}})  # a token costs 0.69, and earns 1
    found = beam_search(model, model.features(), Options(3, 9, 0.0, 1.0), Limits(bonus_tokens))
    assert spelt(found.tokens) == [[(A,) * length]]


def test_a_caption_doubles_no_longer_a_run_than_the_training_captions_do():
    model = chain({START: {A: 1}, A: {B: 1}, B: {C: 0.9, END: 0.1}, C: {A: 1}})

    def found(*training):
        options, limits = Options(1, 14, 0, 0), Limits(loop=lengths.loop(training))
        return spelt(beam_search(model, model.features(), options, limits).tokens)[0][0]

    assert found([A, B, C]) == (A, B, C, A, B)
    assert found([A, B, C], [C, *[A, B, C, C] * 2]) == (A, B, C) * 2 + (A, B)
    assert found(*[[A, B, C]] * 1000, [A, B, C] * 2) == (A, B, C, A, B)  # one slip
    model.tokenizer = WordTokenizer("100")
    assert len(found([A, B, C])) == 14  # a number is no loop


def test_a_phrase_may_come_again_after_other_words():
    written = tf.constant([[A, B, C, B, A, B], [B, A, B, C, A, B], [C, A, B, A, B, A]])
    scores = without_loops(Table.tokenizer, tf.zeros([3, SIZE]), written, tf.constant(6), 3)
    assert np.argwhere(scores < 0).tolist() == [[1, C], [2, B]]


def test_a_captions_terms_are_its_tokens_log_probabilities():
    model = random_table(3)
    for found in (
        beam_search(model, model.features(), Options(3, 4, 0.0, 0.5, 2)),
        beam_search(model, model.features(), Options(4, 4, 0.0, 0.5, 2), diversity=1.0),
        sample(model, model.features(), 2, 4, 1.0, tf.constant([1, 2])),
    ):
        for photo, captions in enumerate(spelt(found.tokens)):
            for caption, terms in zip(captions, found.terms[photo].numpy(), strict=True):
                each = [model.log_probs[photo][w] for w in windows([START, START, *caption, END])]
                assert terms == pytest.approx(each + [0] * (5 - len(each)), abs=1e-4)


def test_a_photos_captions_do_not_depend_on_its_batch():
    model, options = random_table(12, seed=1), Options(2, 8, 0.0, 0.8, 2)
    together = spelt(beam_search(model, model.features(), options).tokens)
    alone = [spelt(beam_search(model, model.features([p]), options).tokens)[0] for p in range(12)]
    assert together == alone
    assert len({len(captions[0]) for captions in together}) > 1


def test_no_caption_is_empty_or_holds_a_special_token():
    shy = {END: 0.5, UNKNOWN: 0.3, START: 0.19, B: 0.01}
    model = chain({START: shy, B: shy})
    assert spelt(beam_search(model, model.features(), Options(3, 5, 0.0, 0.0)).tokens) == [[(B,)]]
    drawn = spelt(sample(model, model.features(), 50, 5, 1.0, tf.constant([1, 2])).tokens)[0]
    assert all(caption and set(caption) == {B} for caption in drawn)


def test_a_model_that_never_ends_is_cut_off():
    logits = np.zeros((1, SIZE, SIZE, SIZE))
    logits[..., END], logits[..., A] = -np.inf, 5
    model = Table(logits)
    found = beam_search(model, model.features(), Options(3, 7, 0.0, 0.0))
    assert spelt(found.tokens) == [[(A,) * 7]]
    assert np.isfinite(found.log_prob).all()
    drawn = sample(model, model.features(), 4, 7, 1.0, tf.constant([1, 2]))
    assert [len(caption) for caption in spelt(drawn.tokens)[0]] == [7] * 4
    assert np.isfinite(drawn.log_prob).all()


def test_asking_for_more_captions_than_exist_invents_none():
    model = random_table(1)
    found = beam_search(model, model.features(), Options(1, 1, 0.0, 0.0, 5))
    assert sorted(spelt(found.tokens)[0][:3]) == [(A,), (B,), (C,)]
    assert spelt(found.tokens)[0][3:] == [(), ()]
    assert found.log_prob[0, 3:].numpy().tolist() == [-math.inf] * 2


@pytest.mark.parametrize("temperature, share", [(1.0, 0.75), (0.5, 0.9), (0.01, 1.0)])
def test_samples_follow_the_tempered_probabilities(temperature, share):
    model = chain({START: {A: 0.75, B: 0.25}, A: {END: 1}, B: {C: 1}, C: {END: 1}})
    drawn = sample(model, model.features(), 4000, 5, temperature, tf.constant([3, 4]))
    captions = spelt(drawn.tokens)[0]
    assert set(captions) <= {(A,), (B, C)}
    assert Counter(captions)[(A,)] / 4000 == pytest.approx(share, abs=0.025)
    expected = [math.log(0.75 if caption == (A,) else 0.25) for caption in captions]
    assert drawn.log_prob[0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_scheduled_sampling_feeds_words_drawn_after_the_mixed_ones(share):
    model = chain({START: {B: 1}, A: {B: 1}, B: {C: 1}, C: {C: 1}, END: {C: 1}})
    inputs = tf.constant([[START, A, A, END]] * 2000)
    mixed = scheduled_sampling(
        model, *model.prefill(model.features([0]), 2000, None), inputs, share, tf.constant([5, 6])
    )
    rows = Counter(map(tuple, mixed.numpy().tolist()))
    expected = {
        (START, A, A, END): (1 - share) ** 2,
        (START, A, B, END): (1 - share) * share,
        (START, B, A, END): share * (1 - share),
        (START, B, C, END): share**2,
    }
    assert rows.keys() <= expected.keys()
    assert {row: rows[row] / 2000 for row in expected} == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("size", [5, 64, 65, 640, 2542])
@pytest.mark.parametrize("k", [1, 3, 5])
def test_top_k_by_blocks_is_tensorflows_even_among_ties(size, k):
    generator = np.random.default_rng(size)
    values = generator.normal(size=(40, size)).astype(np.float32)
    values[10:20] = values[10:20].round()
    values[20:30][generator.random((10, size)) < 0.99] = -np.inf
    values[30:, -1] = 9
    for ours, theirs in zip(top_k(tf.constant(values), k), tf.math.top_k(values, k), strict=True):
        np.testing.assert_array_equal(ours, theirs)
