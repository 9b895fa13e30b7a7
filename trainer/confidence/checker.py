"""The Checker: it judges each claim of a caption against the photo and the context.

It reads only token ids, so it can judge a caption that any model wrote. In the shapes, R counts
captions, T their tokens, N the claims, and C the columns: first the context's, then those that are
predicted.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from captions.metrics.facts import singular_or_plural
from captions.text.context import NO_TOKEN, as_text
from trainer.confidence.claims import Claim, Claims
from trainer.confidence.phrases import LONGEST, Phrases
from trainer.model.interface import Features, Tokenizer, repeat_rows

_UNKNOWN_WORD, _EMPTY_WORD, _FIRST_PROBED = range(3)  # numbers of claims
_NO_COLUMN = -1
_RARE = math.log(0.02)  # for a word that no probe knows, and for a fact that is left out
_DOUBTED = math.log(0.8)
# How strongly a claim's log probability steers the search, beside the model's own.
_FACT_WEIGHT, _WORD_WEIGHT = 2.0, 2.0
_MOST_PER_TOKEN = 8  # claims that begin with one token, and steer it


class Checked(NamedTuple):
    """Each is [R], but for `doubt_tokens`."""

    log_prob: tf.Tensor  # that all of the caption's claims are true
    preference: tf.Tensor  # to add to the search's score
    contradicts: tf.Tensor  # it states another value in place of one of its context
    doubt_tokens: tf.Tensor  # [R, T]: the ids of its least likely claim, among end tokens
    doubt_probability: tf.Tensor  # 1 if nothing is in doubt
    alternative: tf.Tensor  # a place in `Checker.alternatives`


class _Row(NamedTuple):
    """The context of each caption."""

    values: tf.Tensor  # [R, C]: the code of each column's value, or 0
    words: tf.Tensor  # [R, X]: the codes of those values' words


class Checker:
    def __init__(
        self, claims: Claims, weights: np.ndarray, biases: np.ndarray, tokenizer: Tokenizer
    ) -> None:
        """`weights` and `biases` are what `claims.fit` gave."""
        self._probes, self._tokenizer, self._context = (weights, biases), tokenizer, claims.context
        columns = [*claims.context, *claims.predicted]
        given = [
            Claim(column, value)
            for column in claims.context
            for value in ["", *claims.given.values.get(column, [])]
        ]
        every = [Claim("", ""), Claim("", ""), *claims.probed, *given]
        self._phrases = Phrases(tokenizer, _spellings(claims, every))
        self._column = np.array(
            [columns.index(each.column) if each.column else _NO_COLUMN for each in every], np.int32
        )
        self._in_column = self._column == np.arange(len(columns))[:, None]  # [C, N]
        self._is_predicted = self._column >= len(claims.context)
        self._absent = np.array([every.index(Claim(name, "")) for name in columns], np.int32)
        self._is_fact = np.array([name in claims.facts.values for name in columns], bool)
        self._fixed = np.array([_RARE, 0, *[0] * len(claims.probed), *[_RARE] * len(given)], "f4")
        self._word_weight = _WORD_WEIGHT if claims.are_titles else 0.0
        self.steers = bool(claims.facts.values)
        self.alternatives = [": ".join(filter(None, each)) if each.column else "" for each in every]

    def log_probs(self, vectors: tf.Tensor) -> tf.Tensor:
        """[P, N]: of each claim, for each photo's vector [P, D]."""
        weights, biases = self._probes
        around = [_FIRST_PROBED, len(self._fixed) - _FIRST_PROBED - len(biases)]
        logits = tf.matmul(tf.math.l2_normalize(vectors, 1), np.pad(weights, [[0, 0], around]))
        logits += np.pad(biases, around)
        found = tf.where(np.pad(biases == biases, around), -tf.nn.softplus(-logits), self._fixed)
        for own in self._in_column[len(self._context) :]:
            found = tf.where(own, tf.nn.log_softmax(tf.where(own, logits, -1e9)), found)
        return found

    def bias(self, features: Features) -> tf.Tensor:
        """[P, V]: steers the search by the likeliest claim that each token could begin."""
        found = self.log_probs(features["vector"])
        steering = tf.where(self._column == _NO_COLUMN, self._word_weight * found, 0.0)
        for own in self._in_column[len(self._context) :]:  # the likeliest value costs nothing
            best = tf.reduce_max(tf.where(own, found, -1e9), 1, keepdims=True)
            steering = tf.where(own, _FACT_WEIGHT * (found - best), steering)
        bias = tf.reduce_max(tf.gather(steering, self._claims_by_token(), axis=1), 2)
        if not self._context:
            return bias
        ids = tf.maximum(features["context"], 0)  # the model may always copy its context
        places = tf.stack([tf.range(tf.shape(ids)[0])[:, None] + 0 * ids, ids], 2)
        return tf.tensor_scatter_nd_update(bias, places, tf.zeros(tf.shape(ids)))

    def is_empty(self, context: tf.Tensor) -> tf.Tensor:
        """[P, context columns]: whether each has no value, for a context's ids [P, X]."""
        return ~tf.reduce_any(self._is_value(context), 1)

    def check(self, ids: tf.Tensor, features: Features) -> Checked:
        """For padded ids [R, T], with as many adjacent captions for each photo of `features`."""
        copies = tf.shape(ids)[0] // tf.maximum(tf.shape(features["vector"])[0], 1)
        log_probs, row = repeat_rows(
            (self.log_probs(features["vector"]), self._row(features)), copies
        )
        claim, code, is_own, covers = self._claims_in(ids, row)
        column, is_any_own = tf.gather(self._column, claim), tf.reduce_any(is_own, 2)
        is_predicted = tf.gather(self._is_predicted, claim)
        is_given = is_any_own | tf.reduce_any(code[:, :, None] == row.words[:, None], 2)
        is_judged = (code > 0) & (is_predicted | ~is_given)
        stated = tf.where(is_judged, tf.gather(log_probs, claim, batch_dims=1), 0.0)  # [R, T]

        # For each column [R, C]: whether the caption lacks the value that it should state.
        columns = np.arange(len(self._absent), dtype=np.int32)
        is_other = (column[:, :, None] == columns) & (is_predicted | ~is_any_own)[:, :, None]
        has_other, has_own = tf.reduce_any(is_other, 1), tf.reduce_any(is_own, 1)
        lacks_own = (row.values > 0) & ~has_own
        lacks = lacks_own | ((columns >= len(self._context)) & ~has_other)
        unstated = tf.where(lacks & self._is_fact, tf.gather(log_probs, self._absent, axis=1), 0.0)

        weights = tf.where(is_predicted, _FACT_WEIGHT, self._word_weight)
        terms = tf.concat([stated, unstated], 1)
        claims = tf.concat([claim, tf.zeros_like(row.values) + self._absent], 1)
        return Checked(
            tf.reduce_sum(terms, 1),
            tf.reduce_sum(weights * stated, 1) + _FACT_WEIGHT * tf.reduce_sum(unstated, 1),
            tf.reduce_any(lacks_own & has_other, 1),
            *self._doubt(ids, covers, terms, claims, log_probs),
        )

    def _claims_in(self, ids: tf.Tensor, row: _Row) -> tuple[tf.Tensor, ...]:
        """At each place [R, T] where a claim begins: its number and its code; elsewhere 0.

        Also whether it is the row's value of each column [R, T, C], and its tokens [R, T, T].
        The longest value wins, so "Navy Blue" is not "Blue", and the brand "Red Tape" no colour.
        """
        codes = self._phrases.codes(ids)  # [R, T, S]
        numbers, own = self._phrases.numbers(codes), self._phrases.numbers(row.values)
        is_known_value = tf.gather(self._column, numbers) != _NO_COLUMN
        is_own = (codes[..., None] == row.values[:, None, None]) & (codes > 0)[..., None]
        is_own |= (numbers[..., None] == own[:, None, None]) & is_known_value[..., None]
        sizes = tf.range(1, LONGEST + 1)
        of_value = tf.reduce_max(tf.where(is_known_value | tf.reduce_any(is_own, 3), sizes, 0), 2)
        size = tf.where(of_value > 0, of_value, _shortest(codes))

        places = tf.range(tf.shape(ids)[1])
        offsets = places - places[:, None]  # [T, T]
        covers = (offsets >= 0) & (offsets < size[:, :, None])
        size = tf.where(tf.reduce_any(covers & (offsets > 0), 1), 0, size)
        is_chosen = sizes == size[:, :, None]
        is_own = tf.reduce_any(is_own & is_chosen[..., None], 2)
        return _of_size(numbers, size), _of_size(codes, size), is_own, covers

    def _doubt(
        self,
        ids: tf.Tensor,
        covers: tf.Tensor,
        terms: tf.Tensor,
        claims: tf.Tensor,
        log_probs: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The least likely of `claims` [R, T + C], and the likeliest other value of its column."""
        least, weakest = tf.reduce_min(terms, 1), tf.argmin(terms, 1, tf.int32)[:, None]
        is_doubted = least < _DOUBTED
        is_weakest = (tf.range(tf.shape(ids)[1]) == weakest) & is_doubted[:, None]
        tokens = tf.where(
            tf.reduce_any(covers & is_weakest[..., None], 1), ids, self._tokenizer.end
        )
        claim = tf.gather(claims, weakest, batch_dims=1)  # [R, 1]
        column, numbers = tf.gather(self._column, claim), np.arange(len(self._column), dtype="i4")
        is_value = self._is_predicted & ~np.isin(numbers, self._absent)
        others = tf.where((column == self._column) & is_value & (claim != numbers), log_probs, -1e9)
        # A context column that is left out has no likelier value. Its own claim names the column.
        named = tf.where(weakest[:, 0] >= tf.shape(ids)[1], claim[:, 0], _UNKNOWN_WORD)
        best = tf.where(tf.reduce_max(others, 1) > -1e9, tf.argmax(others, 1, tf.int32), named)
        return tokens, tf.where(is_doubted, tf.exp(least), 1.0), tf.where(is_doubted, best, 0)

    def _row(self, features: Features) -> _Row:
        photos, predicted = tf.shape(features["vector"])[0], len(self._absent) - len(self._context)
        if not self._context:
            return _Row(tf.zeros([photos, predicted], tf.int32), tf.zeros([photos, 1], tf.int32))
        is_value = self._is_value(features["context"])
        ids = tf.where(tf.reduce_any(is_value, 2), features["context"], self._tokenizer.end)
        codes = self._phrases.codes(ids)
        longest = tf.reduce_max(tf.where(codes > 0, tf.range(1, LONGEST + 1), 0), 2)
        starts = is_value & (longest > 0)[..., None]
        is_first = starts & (tf.cumsum(tf.cast(starts, tf.int32), 1) == 1)
        values = tf.reduce_sum(tf.where(is_first, _of_size(codes, longest)[..., None], 0), 1)
        return _Row(tf.pad(values, [[0, 0], [0, predicted]]), _of_size(codes, _shortest(codes)))

    def _is_value(self, context: tf.Tensor) -> tf.Tensor:
        """[P, X, context columns]. Each column is a line that begins with its name."""
        names = [self._tokenizer.context_ids(as_text({name: ""})) for name in self._context]
        line = tf.cumsum(tf.cast(context == names[0][0], tf.int32), 1) - 1
        in_line = (line[..., None] == tf.range(len(names))) & (context != NO_TOKEN)[..., None]
        return in_line & (tf.cumsum(tf.cast(in_line, tf.int32), 1) > list(map(len, names)))

    def _claims_by_token(self) -> np.ndarray:
        """[V, M]: the claims that begin with each token. The first are the commonest."""
        begun: dict[int, list[int]] = {}
        for number, tokens in sorted(self._phrases.first_tokens.items()):
            for token in tokens:
                begun.setdefault(token, []).append(number)
        otherwise = np.where(self._phrases.opens_word, _UNKNOWN_WORD, _EMPTY_WORD)
        table = np.repeat(otherwise[:, None], _MOST_PER_TOKEN, 1).astype(np.int32)
        for token, numbers in begun.items():
            if self._phrases.opens_word[token]:
                table[token] = np.resize(numbers, _MOST_PER_TOKEN)
        return table


def _spellings(claims: Claims, every: Sequence[Claim]) -> Iterator[tuple[str, int]]:
    """Each way to write a claim, with its number. A value comes before a word that equals it."""
    values = [
        (spelling, number)
        for number, claim in enumerate(every)
        if claim.column and claim.value
        for spelling in claims.facts.spellings(claim.value)
    ]
    yield from values
    yield from ((singular_or_plural(spelling), number) for spelling, number in values)
    yield from ((word, _EMPTY_WORD) for word in sorted(claims.empty_words))
    yield from ((claim.value, number) for number, claim in enumerate(every) if not claim.column)


def _shortest(codes: tf.Tensor) -> tf.Tensor:
    """[R, T]: how many tokens the word at each place has. 0 where no word begins."""
    size = tf.reduce_min(tf.where(codes > 0, tf.range(1, LONGEST + 1), LONGEST + 1), 2)
    return size % (LONGEST + 1)


def _of_size(phrases: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Of [R, T, S], the phrase of `size` [R, T] tokens at each place."""
    return tf.reduce_sum(tf.where(tf.range(1, LONGEST + 1) == size[..., None], phrases, 0), 2)
