"""This module holds the Checker, which scores a caption's words against the photo's content.

A claim is a word, or a table column's value such as a colour. The Checker reads only token ids, so
it can score any model's captions. In shapes, P counts photos, R captions, T tokens, N claims, and C
table columns (those given with the photo first, then those predicted from it).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from captions.metrics.facts import singular_or_plural
from captions.text.context import NO_TOKEN, as_text
from trainer.confidence.claims import Claim, Claims
from trainer.confidence.phrases import SIZES, Phrases, of_size, word_sizes
from trainer.model.interface import Features, Tokenizer, repeat_rows

_UNKNOWN_WORD, _EMPTY_WORD, _FIRST_PROBED = range(3)  # the first claim ids are reserved
_NO_COLUMN = -1
_RARE = math.log(0.02)  # for an unknown word, and for a fact that the caption omits
_DOUBTFUL, _LIKELY = math.log(0.8), math.log(0.5)
_NEVER = -1e9  # a log probability that stands for zero probability
# How strongly a claim's log probability steers the search, beside the model's own.
_FACT_WEIGHT, _WORD_WEIGHT = 2.0, 2.0
_MOST_PER_TOKEN = 8  # the most claims that can steer one token


class Checked(NamedTuple):
    """The results of checking captions against their photos, with one entry for each caption."""

    log_prob: tf.Tensor  # that the caption's claims are true; averaged over words in free text
    preference: tf.Tensor  # to add to the search's score
    contradicts: tf.Tensor  # whether the caption states a different value than its context does
    doubt_tokens: tf.Tensor  # [R, T]: the ids of its least likely claim, among end tokens
    doubt_probability: tf.Tensor  # 1 if nothing is in doubt
    alternative: tf.Tensor  # an index into `Checker.alternatives`


class _Row(NamedTuple):
    """The table cells given with each caption's photo, hashed whole and also word by word."""

    values: tf.Tensor  # [R, C]: the code of each column's value, or 0
    words: tf.Tensor  # [R, X]: the codes of those values' words


class Checker:
    def __init__(
        self, claims: Claims, weights: np.ndarray, biases: np.ndarray, tokenizer: Tokenizer
    ) -> None:
        """Build a caption checker from linear classifiers that predict words from a photo."""
        self._probes, self._tokenizer, self._context = (weights, biases), tokenizer, claims.context
        # ONNX Runtime cannot reduce an empty axis. A model with no columns gets a dummy column.
        columns = [*claims.context, *claims.predicted] or ["none"]
        given = [
            Claim(column, value)
            for column in columns
            if column not in claims.predicted
            for value in ["", *claims.given.values.get(column, [])]
        ]
        every = [Claim("", ""), Claim("", ""), *claims.probed, *given]
        self._phrases = Phrases(tokenizer, _spellings(claims, every))
        self._column = np.array(
            [columns.index(each.column) if each.column else _NO_COLUMN for each in every], np.int32
        )
        self._predicted = [self._column == columns.index(name) for name in claims.predicted]
        self._is_predicted = self._column >= len(claims.context)
        self._absent = np.array([every.index(Claim(name, "")) for name in columns], np.int32)
        # [N, C]: for each claim and column, the id of that column's claim with the same value, or
        # 0.
        numbers = {claim: number for number, claim in enumerate(every) if claim.value}
        self._in_each = np.array(
            [[numbers.get(claims.same(each, name), 0) for name in columns] for each in every], "i4"
        )
        self._is_fact = np.array([name in claims.facts.values for name in columns], bool)
        self._fixed = np.array([_RARE, 0, *[0] * len(claims.probed), *[_RARE] * len(given)], "f4")
        self._are_titles = claims.are_titles
        self._word_weight = _WORD_WEIGHT if claims.are_titles else 0.0
        self.steers = bool(claims.facts.values)
        self.alternatives = [": ".join(filter(None, each)) if each.column else "" for each in every]

    def log_probs(self, vectors: tf.Tensor) -> tf.Tensor:
        """Return the log probability that each known word or column value fits each photo."""
        weights, biases = self._probes
        around = [_FIRST_PROBED, len(self._fixed) - _FIRST_PROBED - len(biases)]
        logits = tf.matmul(tf.math.l2_normalize(vectors, 1), np.pad(weights, [[0, 0], around]))
        logits += np.pad(biases, around)
        is_probed = np.pad(np.ones(len(biases), bool), around)
        found = tf.where(is_probed, -tf.nn.softplus(-logits), self._fixed)
        for own in self._predicted:
            found = tf.where(own, tf.nn.log_softmax(tf.where(own, logits, _NEVER)), found)
        return found

    def bias(self, features: Features) -> tf.Tensor:
        """Return a beam search penalty [photos, vocabulary] on words that do not fit the photo."""
        found = self.log_probs(features["vector"])
        steering = tf.where(self._column == _NO_COLUMN, self._word_weight * found, 0.0)
        for own in self._predicted:  # the likeliest value costs nothing
            best = tf.reduce_max(tf.where(own, found, _NEVER), 1, keepdims=True)
            steering = tf.where(own, _FACT_WEIGHT * (found - best), steering)
        bias = tf.reduce_max(tf.gather(steering, self._claims_by_token(), axis=1), 2)
        if not self._context:
            return bias
        ids = tf.maximum(features["context"], 0)  # the model may always copy its context
        places = tf.stack([tf.range(tf.shape(ids)[0])[:, None] + 0 * ids, ids], 2)
        return tf.tensor_scatter_nd_update(bias, places, tf.zeros(tf.shape(ids)))

    def is_empty(self, context: tf.Tensor) -> tf.Tensor:
        return ~tf.reduce_any(self._is_value(context), 1)

    def check(self, ids: tf.Tensor, features: Features) -> Checked:
        """Score how well tokenized captions fit their photos. `ids` must be grouped by photo."""
        copies = tf.shape(ids)[0] // tf.maximum(tf.shape(features["vector"])[0], 1)
        log_probs, row = repeat_rows(
            (self.log_probs(features["vector"]), self._row(features)), copies
        )
        claim, code, is_own, covers = self._claims_in(ids, row)
        is_any_own, in_each = tf.reduce_any(is_own, 2), tf.gather(self._in_each, claim)
        is_given = is_any_own | tf.reduce_any(code[:, :, None] == row.words[:, None], 2)
        # A value that several predicted columns share is assigned to the likeliest of them.
        as_each = tf.gather(tf.where(self._is_predicted, log_probs, _NEVER), in_each, batch_dims=1)
        likeliest = tf.reduce_max(as_each, 2, keepdims=True)  # [R, T, 1]
        is_predicted = tf.gather(self._is_predicted, claim)
        as_likeliest = tf.reduce_max(tf.where(as_each == likeliest, in_each, 0), 2)
        claim = tf.where(is_predicted, as_likeliest, claim)
        is_judged = (code > 0) & (is_predicted | ~is_given)
        stated = tf.where(is_judged, tf.gather(log_probs, claim, batch_dims=1), 0.0)  # [R, T]

        # For each column [R, C]: whether the caption lacks the value that it should state.
        is_context = np.arange(len(self._absent)) < len(self._context)
        is_other = (as_each >= tf.minimum(likeliest, _LIKELY)) & ~is_context
        is_other = (is_other | (~is_any_own[:, :, None] & is_context)) & (in_each > 0)
        has_other, has_own = tf.reduce_any(is_other, 1), tf.reduce_any(is_own, 1)
        lacks_own = (row.values > 0) & ~has_own
        lacks = lacks_own | (~has_other & ~is_context)
        unstated = tf.where(lacks & self._is_fact, tf.gather(log_probs, self._absent, axis=1), 0.0)

        weights = tf.where(is_predicted, _FACT_WEIGHT, self._word_weight)
        terms = counted = tf.concat([stated, unstated], 1)
        if not self._are_titles:
            # Free text has many true words that references lack, so a sum would just measure
            # length.
            is_word = is_judged & ~is_predicted & (claim != _EMPTY_WORD)
            words = tf.reduce_sum(tf.cast(is_word, tf.float32), 1, keepdims=True)
            counted = tf.concat([stated / tf.where(is_word, words, 1.0), unstated], 1)
        claims = tf.concat([claim, tf.zeros_like(row.values) + self._absent], 1)
        return Checked(
            tf.reduce_sum(counted, 1),
            tf.reduce_sum(weights * stated, 1) + _FACT_WEIGHT * tf.reduce_sum(unstated, 1),
            tf.reduce_any(lacks_own & has_other, 1),
            *self._doubt(ids, covers, terms, claims, log_probs),
        )

    def _claims_in(self, ids: tf.Tensor, row: _Row) -> tuple[tf.Tensor, ...]:
        """Find the words and table column values in each caption, preferring the longest match.

        For each position where one begins, return its id, its hash, whether it is the value given
        with the photo in each column, and a mask of its tokens.
        """
        codes = self._phrases.codes(ids)  # [R, T, S]
        numbers, own = self._phrases.numbers(codes), self._phrases.numbers(row.values)
        is_known_value = tf.gather(self._column, numbers) != _NO_COLUMN
        is_own = (codes[..., None] == row.values[:, None, None]) & (codes > 0)[..., None]
        is_own |= (numbers[..., None] == own[:, None, None]) & is_known_value[..., None]
        of_value = tf.reduce_max(tf.where(is_known_value | tf.reduce_any(is_own, 3), SIZES, 0), 2)
        size = tf.where(of_value > 0, of_value, word_sizes(codes))

        places = tf.range(tf.shape(ids)[1])
        offsets = places - places[:, None]  # [T, T]
        covers = (offsets >= 0) & (offsets < size[:, :, None])
        size = tf.where(tf.reduce_any(covers & (offsets > 0), 1), 0, size)
        is_chosen = size[:, :, None] == SIZES
        is_own = tf.reduce_any(is_own & is_chosen[..., None], 2)
        return of_size(numbers, size), of_size(codes, size), is_own, covers

    def _doubt(
        self,
        ids: tf.Tensor,
        covers: tf.Tensor,
        terms: tf.Tensor,
        claims: tf.Tensor,
        log_probs: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return each caption's most doubtful word, its probability, and any better alternative."""
        least, weakest = tf.reduce_min(terms, 1), tf.argmin(terms, 1, tf.int32)[:, None]
        is_doubted = least < _DOUBTFUL
        is_weakest = (tf.range(tf.shape(ids)[1]) == weakest) & is_doubted[:, None]
        tokens = tf.where(
            tf.reduce_any(covers & is_weakest[..., None], 1), ids, self._tokenizer.end
        )
        claim = tf.gather(claims, weakest, batch_dims=1)  # [R, 1]
        column, numbers = tf.gather(self._column, claim), np.arange(len(self._column), dtype="i4")
        is_value = self._is_predicted & ~np.isin(numbers, self._absent)
        others = tf.where(
            (column == self._column) & is_value & (claim != numbers), log_probs, _NEVER
        )
        # An omitted context column has no alternative value, so report the column's name instead.
        named = tf.where(weakest[:, 0] >= tf.shape(ids)[1], claim[:, 0], _UNKNOWN_WORD)
        best = tf.where(tf.reduce_max(others, 1) > _NEVER, tf.argmax(others, 1, tf.int32), named)
        return tokens, tf.where(is_doubted, tf.exp(least), 1.0), tf.where(is_doubted, best, 0)

    def _row(self, features: Features) -> _Row:
        photos, predicted = tf.shape(features["vector"])[0], len(self._absent) - len(self._context)
        if not self._context:
            return _Row(tf.zeros([photos, predicted], tf.int32), tf.zeros([photos, 1], tf.int32))
        is_value = self._is_value(features["context"])
        ids = tf.where(tf.reduce_any(is_value, 2), features["context"], self._tokenizer.end)
        values, codes = self._phrases.whole(ids, is_value), self._phrases.codes(ids)
        return _Row(tf.pad(values, [[0, 0], [0, predicted]]), of_size(codes, word_sizes(codes)))

    def _is_value(self, context: tf.Tensor) -> tf.Tensor:
        names = [self._tokenizer.context_ids(as_text({name: ""})) for name in self._context]
        line = tf.cumsum(tf.cast(context == names[0][0], tf.int32), 1) - 1
        in_line = (line[..., None] == tf.range(len(names))) & (context != NO_TOKEN)[..., None]
        return in_line & (tf.cumsum(tf.cast(in_line, tf.int32), 1) > list(map(len, names)))

    def _claims_by_token(self) -> np.ndarray:
        """Return, for each token, the ids of the known words and column values that contain it.

        Only tokens that start a word are listed. The others occur in too many words to guide a
        search.
        """
        spellings = self._tokenizer.spellings()
        opens = np.array([each.startswith(b" ") and each[1:2].isalnum() for each in spellings])
        part_of: dict[int, set[int]] = defaultdict(set)
        for ids, number in self._phrases.spelt:
            for token in ids:
                part_of[token].add(number)
        otherwise = np.where(opens, _UNKNOWN_WORD, _EMPTY_WORD)
        table = np.repeat(otherwise[:, None], _MOST_PER_TOKEN, 1).astype(np.int32)
        for token in filter(opens.__getitem__, part_of):
            table[token] = np.resize(sorted(part_of[token]), _MOST_PER_TOKEN)
        return table


def _spellings(claims: Claims, every: Sequence[Claim]) -> Iterator[tuple[str, int]]:
    """Yield each spelling of each word or table column value in `every`, with its index there."""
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
