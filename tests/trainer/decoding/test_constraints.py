"""Top-k, top-p, diverse search, minimum length, repeated n-grams and banned words, on paper."""

import itertools
import math
from collections import Counter

import pytest
import tensorflow as tf

from tests.trainer.tables import WORDS, A, B, C, chain, random_table, spelt
from trainer.decoding.constraints import Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Limits, Options, beam_search
from trainer.model.words import END, START, WordTokenizer

STOP = {END: 1}
THREE_WAYS = {START: {A: 0.5, B: 0.3, C: 0.2}, A: STOP, B: STOP, C: STOP}


def search(model, beams=3, longest=6, count=1, diversity=0.0, photos=None, **constraints):
    options, rules = (
        Options(beams, longest, 0.0, 0.0, count),
        Constraints(model.tokenizer, **constraints),
    )
    return beam_search(
        model, model.features(photos), options, Limits(), rules, tf.constant(diversity)
    )


def shares(model, top_k=0, top_p=1.0, temperature=1.0, **constraints):
    rules, seed = Constraints(model.tokenizer, **constraints), tf.constant([[1, 2]])
    drawn = sample(model, model.features(), 4000, 6, temperature, seed, rules, top_k, top_p)
    return {caption: n / 4000 for caption, n in Counter(spelt(drawn.tokens)[0]).items()}


class Spelling(WordTokenizer):
    def spellings(self):
        return [b""] * 3 + [word.encode() for word in self.words]


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"top_k": 1}, [1]),
        ({"top_k": 2}, [5 / 8, 3 / 8]),
        ({"top_k": 99}, [0.5, 0.3, 0.2]),
        ({"top_p": 0.49}, [1]),
        ({"top_p": 0.51}, [5 / 8, 3 / 8]),
        ({"top_p": 0.81}, [0.5, 0.3, 0.2]),
        ({"top_k": 2, "top_p": 0.6}, [1]),  # A has 5/8 of what top_k leaves
        ({"top_p": 0.6, "temperature": 0.5}, [1]),  # and 25/38 at this temperature
    ],
)
def test_top_k_and_top_p_keep_the_likeliest_in_proportion(options, expected):
    wanted = dict(zip([(A,), (B,), (C,)], expected, strict=False))
    assert shares(chain(THREE_WAYS), **options) == pytest.approx(wanted, abs=0.025)


def test_a_minimum_length_holds_the_end_back():
    model = chain({START: {A: 1}, A: {END: 0.8, A: 0.2}})
    found = search(model, min_length=3)
    assert spelt(found.tokens) == [[(A, A, A)]]
    assert math.exp(found.log_prob[0, 0]) == pytest.approx(0.2 * 0.2 * 0.8)
    drawn = shares(model, min_length=3)
    assert min(map(len, drawn)) == 3 and drawn[A, A, A] == pytest.approx(0.8, abs=0.025)


@pytest.mark.parametrize(
    "n, caption",
    [(0, (A, B, A, B, A, B)), (1, (A, B, C)), (2, (A, B, A, C)), (3, (A, B, A, B, C))],
)
def test_no_ngram_comes_twice(n, caption):
    model = chain({START: {A: 1}, A: {B: 0.9, C: 0.1}, B: {A: 0.9, C: 0.1}, C: STOP})
    assert spelt(search(model, beams=1, no_repeat_ngram=n).tokens) == [[caption]]
    assert shares(model, top_k=1, no_repeat_ngram=n) == {caption: 1}


def test_a_banned_words_probability_goes_to_the_others():
    found = search(chain(THREE_WAYS), count=2, banned_words="A\n ")
    assert spelt(found.tokens) == [[(B,), (C,)]]
    assert tf.exp(found.log_prob[0]).numpy() == pytest.approx([0.3, 0.2])
    drawn = shares(chain(THREE_WAYS), banned_words="a")
    assert drawn == pytest.approx({(B,): 0.6, (C,): 0.4}, abs=0.025)


@pytest.mark.parametrize(
    "pieces, banned, is_banned",
    [
        ([" do", "g"], "dog", True),
        ([" hot", "dog"], "dog", False),
        ([" hot", "-dog"], "dog", True),
        ([" a", " dogs"], "dog", False),
        ([" hot", " Dog's"], "hot  dog", True),
        ([" un", " CAFÉ"], "café", True),
        ([" un", " café"], "caf", False),
        (["一只", "猫在"], "猫", True),
        ([" in", " c++"], "c++", True),
        ([" a", " dog"], "d.g|(", False),
        ([" a", " dog"], "\\", False),
    ],
)
def test_a_ban_is_of_whole_words_however_they_are_spelt(pieces, banned, is_banned):
    model = chain({START: {A: 1}, A: {B: 0.9, C: 0.1}, B: STOP, C: STOP})
    model.tokenizer = Spelling([*pieces, " else"])
    found = search(model, banned_words=f"other\n{banned}")
    assert spelt(found.tokens) == [[(A, C) if is_banned else (A, B)]]


def test_constraints_that_leave_nothing_give_no_caption():
    model = random_table(1)
    for given in ({"banned_words": "a\nb\nc"}, {"min_length": 4, "no_repeat_ngram": 1}):
        assert search(model, **given).log_prob.numpy().tolist() == [[-math.inf]]
        assert shares(model, **given) == {(): 1}


def test_a_wide_constrained_beam_finds_what_exhaustive_search_does():
    def obeys(caption):
        pairs = list(itertools.pairwise(caption))
        return len(set(pairs)) == len(pairs) and (A, B) not in pairs

    model = random_table(5)
    found = search(model, 250, 4, 5, min_length=3, no_repeat_ngram=2, banned_words="a b")
    every = [c for n in (3, 4) for c in itertools.product(WORDS, repeat=n) if obeys(c)]
    for photo, captions in enumerate(spelt(found.tokens)):
        assert captions == sorted(every, key=lambda c: -model.log_prob(photo, c))[:5]


@pytest.mark.parametrize(
    "diversity, words",
    # B is 0.51 behind A, and C 0.92. For the third group, a word costs once for each that took it.
    [(0.2, [A, A, A]), (0.3, [A, A, B]), (0.6, [A, A, B]), (1.0, [A, B, C])],
)
def test_a_group_pays_for_each_word_that_earlier_groups_take(diversity, words):
    found = search(chain(THREE_WAYS), count=3, diversity=diversity)
    assert spelt(found.tokens) == [[(word,) for word in words]]
    expected = [THREE_WAYS[START][word] for word in words]
    assert tf.exp(found.log_prob[0]).numpy() == pytest.approx(expected)


def test_diverse_groups_leave_the_beginning_that_plain_beams_share():
    model = chain({START: {A: 0.8, B: 0.2}, A: {B: 0.55, C: 0.45}, B: STOP, C: STOP})
    assert spelt(search(model, 2, count=2).tokens) == [[(A, B), (A, C)]]
    assert spelt(search(model, 2, count=2, diversity=1.5).tokens) == [[(A, B), (B,)]]


def test_a_diverse_search_holds_the_plain_one_and_ignores_its_batch():
    model = random_table(6, seed=2)
    together = spelt(search(model, 4, count=2, diversity=2.0).tokens)
    plain = spelt(beam_search(model, model.features(), Options(2, 6, 0.0, 0.0)).tokens)
    for photo in range(6):
        assert spelt(search(model, 4, count=2, diversity=2.0, photos=[photo]).tokens) == [
            together[photo]
        ]
        assert plain[photo][0] in together[photo]
