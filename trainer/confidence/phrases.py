"""This module finds words and phrases in token ids, with integer ops that ONNX can run.

A phrase is known by its code, a hash of its letters without case, spaces or punctuation. So "Navy
Blue" matches "navy-blue", and "Boy's" matches "Boys", however a tokenizer splits them. The start
of a number is marked, so "1.5" is not "15".
"""

from collections.abc import Iterable

import numpy as np
import regex
import tensorflow as tf

from captions.text.context import NO_TOKEN, padded
from captions.text.tokenizer import CHARACTER
from trainer.model.interface import Tokenizer

LONGEST = 32  # the most tokens in a phrase; S in the shapes
SIZES = np.arange(1, LONGEST + 1, dtype=np.int32)
_BASE, _MODULUS = 1_000_003, 2**31 - 1
_POWERS = np.array([pow(_BASE, n, _MODULUS) for n in range(1024)], np.int64)
# A token may hold part of a character. Those bytes are decoded as surrogates, and count as letters.
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}\p{Cs}]")
# In scripts without spaces, each character is a word. The range covers most of their first bytes.
_OPENS_WORD = regex.compile(rf"{_NO_LETTER.pattern}|{CHARACTER}|[\udce3-\udce9]", regex.V1)


class Phrases:
    """A lookup table from known phrases to their ids (above 0), which works on token ids."""

    def __init__(self, tokenizer: Tokenizer, numbered: Iterable[tuple[str, int]]) -> None:
        """Index the (phrase, id) pairs in `numbered`. A repeated phrase keeps its first id."""
        self._end = tokenizer.end
        texts = [each.decode(errors="surrogateescape") for each in tokenizer.spellings()]
        # Each token has two entries: one for inside a word, and one for the start of a word.
        letters = [_letters(text) for text in texts]
        letters += [b"#" + each if each[:1].isdigit() else each for each in letters]
        self._sizes = np.array(list(map(len, letters)), np.int32)
        self._codes = np.array(list(map(_hash, letters)), np.int64)
        self._opens = np.array([bool(_OPENS_WORD.match(text)) for text in texts])

        reserved = set(tokenizer.reserved)
        self.spelt = [  # the ids and the number of each way to write a phrase
            (ids, number)
            for phrase, number in numbered
            for written in sorted({phrase, phrase.lower(), phrase.title(), phrase.upper()})
            if 0 < len(ids := tokenizer.ids(written)) <= LONGEST and reserved.isdisjoint(ids)
        ]
        every = padded([[self._end], *(ids for ids, _ in self.spelt)])
        every = np.where(every == NO_TOKEN, self._end, every)
        whole = self.whole(tf.constant(every), tf.fill([*every.shape, 1], True)).numpy()[1:, 0]
        numbers: dict[int, int] = {}
        for code, (_, number) in zip(whole.tolist(), self.spelt, strict=True):
            numbers.setdefault(code, number)
        numbers.pop(0, None)  # a phrase with no letters
        buckets = [list[tuple[int, int]]() for _ in range(2 * len(numbers) + 1)]
        for code, number in sorted(numbers.items()):
            buckets[code % len(buckets)].append((code, number))
        depth = max(1, *map(len, buckets))
        self._table = np.array([b + [(0, 0)] * (depth - len(b)) for b in buckets], np.int32)

    def codes(self, ids: tf.Tensor) -> tf.Tensor:
        """Hash every run of up to `LONGEST` tokens, giving [captions, start position, length - 1].

        A hash is 0 unless its tokens are whole words. No phrase crosses the end token.
        """
        length = tf.shape(ids)[1]
        ids = tf.pad(ids, [[0, 0], [1, LONGEST]], constant_values=self._end)
        has_letters = tf.gather(self._sizes, ids) > 0
        joins = has_letters[:, :-1] & has_letters[:, 1:] & ~tf.gather(self._opens, ids[:, 1:])
        starts = (has_letters[:, 1:] & ~joins)[:, :length]
        ends = has_letters[:, 1:-1] & ~joins[:, 1:]

        windows = tf.range(length)[:, None] + tf.range(LONGEST)
        tokens = tf.gather(ids[:, 1:], windows, axis=1)
        rows = tokens + tf.gather(tf.where(joins, 0, len(self._opens)), windows, axis=1)
        offsets = tf.cumsum(tf.gather(self._sizes, rows), 2, exclusive=True) % len(_POWERS)
        terms = tf.gather(self._codes, rows) * tf.gather(_POWERS, offsets) % _MODULUS
        codes = tf.cast(tf.cumsum(terms, 2) % _MODULUS, tf.int32) + 1
        is_inside = tf.cumsum(tf.cast(tokens == self._end, tf.int32), 2) == 0
        return tf.where(starts[:, :, None] & tf.gather(ends, windows, axis=1) & is_inside, codes, 0)

    def whole(self, ids: tf.Tensor, parts: tf.Tensor) -> tf.Tensor:
        """Hash the longest phrase that starts each span of `ids`. `parts` has a mask per span."""
        codes = self.codes(ids)
        longest = tf.reduce_max(tf.where(codes > 0, SIZES, 0), 2)
        starts = parts & (longest > 0)[..., None]
        is_first = starts & (tf.cumsum(tf.cast(starts, tf.int32), 1) == 1)
        return tf.reduce_sum(tf.where(is_first, of_size(codes, longest)[..., None], 0), 1)

    def numbers(self, codes: tf.Tensor) -> tf.Tensor:
        found = tf.gather(self._table, codes % len(self._table))
        return tf.reduce_sum(tf.where(found[..., 0] == codes[..., None], found[..., 1], 0), -1)


def word_sizes(codes: tf.Tensor) -> tf.Tensor:
    """Return the length in tokens of the word that starts at each position, or 0 if none does."""
    return tf.reduce_min(tf.where(codes > 0, SIZES, LONGEST + 1), 2) % (LONGEST + 1)


def of_size(phrases: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """At each position of each caption, select the entry for the phrase of `size` tokens."""
    return tf.reduce_sum(tf.where(size[..., None] == SIZES, phrases, 0), 2)


def _letters(text: str) -> bytes:
    return _NO_LETTER.sub("", text.casefold()).encode(errors="surrogateescape")


def _hash(letters: bytes) -> int:
    """Return a polynomial hash, so that a phrase's hash can be computed from its tokens' hashes."""
    value = 0
    for byte in reversed(letters):
        value = (value * _BASE + byte) % _MODULUS
    return value
