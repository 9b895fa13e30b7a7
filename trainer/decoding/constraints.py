"""This module enforces decoding constraints: minimum length, no repeated n-grams, banned words."""

from collections.abc import Callable

import tensorflow as tf

from trainer.model.interface import Tokenizer

IMPOSSIBLE = -1e30  # in place of -inf, which would turn sums and products into NaN

# A character that can border a whole word. The scripts named here put no spaces between words.
_EDGE = r"(?:[^\pL\pM\pN]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


class Constraints:
    """The decoding constraints of one request: minimum length, repeated n-grams, banned words."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        min_length: tf.Tensor = 0,
        no_repeat_ngram: tf.Tensor = 0,
        banned_words: tf.Tensor = "",
    ) -> None:
        self.min_length, self._tokenizer, self._ngram = min_length, tokenizer, no_repeat_ngram
        words = tf.strings.strip(tf.strings.split(banned_words, "\n"))
        words = tf.strings.regex_replace(
            tf.boolean_mask(words, words != ""), "[[:punct:]]", r"\\\0"
        )
        either = tf.strings.reduce_join(
            tf.strings.regex_replace(words, r"\s+", r"\\s+"), 0, False, "|"
        )
        self.bans = tf.size(words) > 0
        self._pattern = tf.strings.join([f"(?is)(?:.*{_EDGE})?(?:", either, f")(?:{_EDGE}.*)?"])

    def without_repeats(self, scores: tf.Tensor, tokens: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        repeats = _repeats(tokens, length, tf.fill([length], self._ngram)) & (self._ngram > 0)
        return _ruled_out(scores, tokens[:, :length], repeats)

    def without_banned(
        self,
        scores: tf.Tensor,
        tokens: tf.Tensor,
        length: tf.Tensor,
        choose: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Call `choose(scores, attempt)` until no chosen token is banned. Return scores and tokens.

        Bans are matched on text, since subwords can spell a word in many ways. Only the chosen
        tokens are checked, because checking the whole vocabulary would be slower than the model.
        """

        def banned(scores: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
            def match() -> tf.Tensor:
                written = tf.tile(tokens[:, None, :length], [1, tf.shape(chosen)[1], 1])
                texts = self._tokenizer.text(tf.concat([written, chosen[:, :, None]], 2))
                is_open = tf.gather(scores, chosen, batch_dims=1) > IMPOSSIBLE / 2
                return tf.strings.regex_full_match(texts, self._pattern) & is_open

            return tf.cond(self.bans, match, lambda: tf.zeros_like(chosen, tf.bool))

        def attempt(number, scores, chosen, is_banned):  # type: ignore[no-untyped-def]
            scores = _ruled_out(scores, chosen, is_banned)
            # The other rows keep their choice, or it would depend on the rest of the batch.
            again = tf.reduce_any(is_banned, 1, keepdims=True)
            chosen = tf.where(again, choose(scores, number), chosen)
            return number + 1, scores, chosen, banned(scores, chosen)

        first, loose = choose(scores, tf.constant(0)), tf.TensorShape([None, None])
        _, scores, chosen, _ = tf.while_loop(
            lambda number, _, __, is_banned: tf.reduce_any(is_banned),
            attempt,
            (tf.constant(1), scores, first, banned(scores, first)),
            shape_invariants=(tf.TensorShape([]), scores.shape, loose, loose),
        )
        return scores, chosen


def without_loops(
    tokenizer: Tokenizer, scores: tf.Tensor, tokens: tf.Tensor, length: tf.Tensor, run: int
) -> tf.Tensor:
    """Rule out next tokens that would make a sequence of `run` or more tokens come twice in a row.

    A shorter sequence stops repeating after `run` tokens. A phrase may still come again later in
    the caption, and digits may always repeat, as in 1000000.
    """
    is_digit = tf.constant([each.strip().isdigit() for each in tokenizer.spellings()])
    distances, written = length - tf.range(length), tokens[:, :length]
    loops = _repeats(tokens, length, tf.where(distances >= run, distances, run + 1))
    return _ruled_out(scores, written, loops & ~tf.gather(is_digit, written))


def _repeats(tokens: tf.Tensor, length: tf.Tensor, runs: tf.Tensor) -> tf.Tensor:
    """Return whether each earlier token of a caption would repeat an n-gram if it came next.

    `runs` [length] gives the length of the n-gram to compare at each position.
    """
    places, back = tf.range(length), tf.range(1, tf.maximum(length, 1))
    before = tf.gather(tokens, tf.maximum(places[:, None] - back, 0), axis=1)  # [R, t, t - 1]
    latest = tf.gather(tokens, length - back, axis=1)[:, None]
    differ = tf.cast((before != latest) & (back < runs[:, None]), tf.float32)
    return (tf.reduce_sum(differ, 2) == 0) & (places >= runs - 1)


def _ruled_out(scores: tf.Tensor, tokens: tf.Tensor, which: tf.Tensor) -> tf.Tensor:
    places = tf.cast(tf.where(which), tf.int32)
    cells = tf.stack([places[:, 0], tf.gather_nd(tokens, places)], 1)
    return tf.tensor_scatter_nd_update(scores, cells, tf.fill(tf.shape(cells)[:1], IMPOSSIBLE))
