"""Batched beam search, as a graph of stock ops."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from captions.text import lengths
from trainer.decoding.constraints import IMPOSSIBLE, Constraints, without_loops
from trainer.model.dropout import Dropout
from trainer.model.interface import CaptionModel, Features

_LEAST_END = -1e4  # so that a model that never ends its sentence can still be made to
_BLOCK = 64  # tokens


class Options(NamedTuple):
    """SearchSettings and the number of captions wanted, as numbers or scalar tensors."""

    beam_size: tf.Tensor
    max_length: tf.Tensor
    length_penalty: tf.Tensor
    word_bonus: tf.Tensor
    n_best: tf.Tensor = 1


class Limits(NamedTuple):
    """In tokens, from a model's training captions. None is no limit."""

    bonus: int | None = None  # only so many earn `word_bonus`
    loop: int | None = None  # no run this long comes twice in a row

    @classmethod
    def of(cls, model: CaptionModel, captions: Sequence[Sequence[int]]) -> "Limits":
        return cls(model.bonus_tokens([len(each) for each in captions]), lengths.loop(captions))


class Captions(NamedTuple):
    tokens: tf.Tensor  # [B, count, max_length], padded with the end token
    log_prob: tf.Tensor  # [B, count], the end included
    terms: tf.Tensor  # [B, count, max_length + 1] of that sum: each token's, the end's, then 0


def top_k(values: tf.Tensor, k: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k` of [R, V], looking only in the k blocks with the highest maxima.

    TensorFlow's kernel takes one value at a time, whereas a maximum is vectorized.
    """
    rows, blocks = tf.shape(values)[0], -(-values.shape[1] // _BLOCK)
    if missing := blocks * _BLOCK - values.shape[1]:
        values = tf.concat([values, tf.fill([rows, missing], float("-inf"))], 1)
    values, count = tf.reshape(values, [-1, _BLOCK]), tf.minimum(k, blocks)
    maxima = tf.reshape(tf.reduce_max(values, 1), [rows, blocks])
    best = tf.math.top_k(maxima, count).indices  # [R, count]
    best = -tf.math.top_k(-best, count).values  # in order, so that ties go to the lower token
    candidates = tf.gather(values, tf.range(rows)[:, None] * blocks + best)
    found, place = tf.math.top_k(tf.reshape(candidates, [rows, count * _BLOCK]), k)
    return found, tf.gather(best, place // _BLOCK, batch_dims=1) * _BLOCK + place % _BLOCK


def beam_search(
    model: CaptionModel,
    features: Features,
    options: Options,
    limits: Limits = Limits(),  # noqa: B008
    constraints: Constraints | None = None,
    diversity: tf.Tensor | None = None,
) -> Captions:
    """The `n_best` captions of each photo, best first.

    A caption of n tokens scores (log_prob + word_bonus * n) / n ** length_penalty. Where a photo
    has fewer captions than were asked for, the rest are empty, with a log_prob of -inf. Only the
    first `limits.bonus` earn the bonus (Huang et al., 2017), so that running on never pays.

    A `diversity` above 0 divides the beams into `n_best` groups, which give one caption each.
    """
    count, max_length = options.n_best, options.max_length
    beams = all_beams = tf.maximum(options.beam_size, count)
    photos = tf.shape(features["vector"])[0]
    if diversity is not None:  # from here on, each group counts as a photo
        groups = tf.where(diversity > 0, count, 1)
        photos, beams, count = photos * groups, beams // groups, count // groups
        all_beams = beams * groups
    first_rows = tf.range(photos)[:, None] * beams
    memory, first_state = model.prefill(features, all_beams, Dropout())
    tokenizer = model.tokenizer
    only_text = tf.where(tokenizer.is_text(), 0.0, IMPOSSIBLE)  # [V]

    def score(log_prob: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
        words = tf.cast(tf.maximum(words, 1), tf.float32)
        rewarded = words if limits.bonus is None else tf.minimum(words, limits.bonus)
        return (log_prob + options.word_bonus * rewarded) / words**options.length_penalty

    def worth_going_on(length, last, state, alive: Captions, done: Captions, scores):  # type: ignore[no-untyped-def]
        # More words can only lower log_prob. Stopping on this bound, and not on a guess, keeps a
        # photo's captions independent of the other photos in its batch.
        best = tf.reduce_max(alive.log_prob, 1, keepdims=True)
        hope = score(best, tf.range(length, max_length + 1))  # [B, lengths left]
        return tf.reduce_any(hope > scores[:, -1:])

    def extend(length, last, state, alive: Captions, done: Captions, scores):  # type: ignore[no-untyped-def]
        outputs, state = model.step(last, memory, state)
        next_log_prob = tf.nn.log_softmax(model.logits(outputs))  # [B * K, V]

        # The best K continuations of a photo are among the best K of each of its beams.
        each, allowed = tf.minimum(all_beams, tokenizer.size), next_log_prob + only_text
        written = tf.reshape(alive.tokens, [-1, max_length])
        if limits.loop is not None:
            allowed = without_loops(tokenizer, allowed, written, length, limits.loop)
        if constraints is not None:
            allowed = constraints.without_repeats(allowed, written, length)
            allowed = tf.cond(
                constraints.bans,
                lambda: constraints.without_banned(
                    allowed, written, length, lambda scores, _: top_k(scores, each)[1]
                )[0],
                lambda: allowed,
            )
        word_log_prob, word = top_k(allowed, each)
        total = tf.reshape(alive.log_prob, [-1, 1]) + tf.maximum(word_log_prob, IMPOSSIBLE)
        total = tf.reshape(total, [photos, beams * each])
        if diversity is None:
            ranked, choice = tf.math.top_k(total, beams)
            log_prob = ranked
        else:
            penalty = _diversity_penalty(total, word, groups, beams, diversity)
            ranked, choice = tf.math.top_k(total - penalty, beams)
            log_prob = tf.gather(total, choice, batch_dims=1)
        parent = first_rows + choice // each  # [B, K], a row of the state
        word, term = (
            tf.gather(tf.reshape(values, [-1]), first_rows * each + choice)
            for values in (word, word_log_prob)
        )
        is_next = tf.range(max_length + 1) == length
        tokens = tf.where(is_next[:-1], word[:, :, None], tf.gather(written, parent))
        terms = tf.gather(tf.reshape(alive.terms, [-1, max_length + 1]), parent)
        going = Captions(tokens, log_prob, tf.where(is_next, term[:, :, None], terms))

        # A beam may end where ending would itself have made the beam, and must at the limit.
        end = tf.reshape(tf.maximum(next_log_prob[:, tokenizer.end], _LEAST_END), [photos, beams])
        ended = alive.log_prob + end
        may_end = (ended >= ranked[:, -1:]) | (length == max_length)
        may_end &= (length > 0) & (ended > IMPOSSIBLE / 2)
        if constraints is not None:
            may_end &= length >= constraints.min_length
        scores = tf.concat([scores, tf.where(may_end, score(ended, length), float("-inf"))], 1)
        scores, best = tf.math.top_k(scores, count)
        new = alive.tokens, ended, tf.where(is_next, end[:, :, None], alive.terms)
        done = _chosen([tf.concat(both, 1) for both in zip(done, new, strict=True)], best)
        state = model.reorder(state, tf.reshape(parent, [-1]))
        return length + 1, tf.reshape(word, [-1]), state, going, done, scores

    # All beams start alike, so only the first is let in.
    only_first = tf.tile(tf.one_hot([0], beams, 0.0, IMPOSSIBLE), [photos, 1])
    nothing = tf.fill([photos, count], float("-inf"))

    def empty(log_prob: tf.Tensor, each: tf.Tensor) -> Captions:
        tokens = tf.fill([photos, each, max_length], tokenizer.end)
        return Captions(tokens, log_prob, tf.zeros([photos, each, max_length + 1]))

    start = (
        tf.constant(0),
        tf.fill([photos * beams], tokenizer.start),
        first_state,
        empty(only_first, beams),
        empty(nothing, count),
        nothing,
    )

    def loosen(tensor: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None] * tensor.shape.rank)

    shapes = list(tf.nest.map_structure(loosen, start))
    shapes[2] = tf.nest.map_structure(
        lambda part: tf.TensorShape([None, *part.shape[1:]]), first_state
    )
    *_, done, scores = tf.while_loop(worth_going_on, extend, start, shape_invariants=tuple(shapes))
    if diversity is None:
        return done
    shape = [tf.shape(features["vector"])[0], options.n_best]
    order = tf.math.top_k(tf.reshape(scores, shape), options.n_best).indices
    return _chosen([tf.reshape(p, tf.concat([shape, tf.shape(p)[2:]], 0)) for p in done], order)


def _chosen(parts: Sequence[tf.Tensor], places: tf.Tensor) -> Captions:
    return Captions(*(tf.gather(part, places, batch_dims=1) for part in parts))


def _diversity_penalty(
    total: tf.Tensor, word: tf.Tensor, groups: tf.Tensor, beams: tf.Tensor, diversity: tf.Tensor
) -> tf.Tensor:
    """Diverse beam search (Vijayakumar et al., 2018), for the candidates `total` [B * G, C].

    A word costs `diversity` for each beam of an earlier group that takes it at this step.
    """
    shape = [tf.shape(total)[0] // groups, groups, tf.shape(total)[1]]
    totals, words = tf.reshape(total, shape), tf.reshape(word, shape)

    def add_group(group: tf.Tensor, penalty: tf.Tensor) -> tuple:
        ranked, choice = tf.math.top_k((totals - penalty)[:, group], beams)
        taken = tf.gather(words[:, group], choice, batch_dims=1)  # [B, K]
        taken = tf.where(ranked > IMPOSSIBLE / 2, taken, -1)
        times = tf.reduce_sum(tf.cast(words[..., None] == taken[:, None, None], tf.float32), 3)
        added = tf.where(tf.range(groups)[:, None] > group, diversity * times, 0.0)
        return group + 1, tf.ensure_shape(penalty + added, penalty.shape)

    _, penalty = tf.while_loop(lambda g, _: g < groups - 1, add_group, (0, tf.zeros_like(totals)))
    return tf.reshape(penalty, tf.shape(total))
