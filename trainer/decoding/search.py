"""This module implements batched beam search in standard TensorFlow ops."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from captions.text import lengths
from trainer.decoding.constraints import IMPOSSIBLE, Constraints, without_loops
from trainer.model.dropout import Dropout
from trainer.model.interface import CaptionModel, Features, Nest, repeat_rows

_LEAST_END = -1e4  # a floor on the end token's log probability, so that ending can be forced
_BLOCK = 64  # tokens


class Options(NamedTuple):
    """The beam search settings and the number of captions wanted, as numbers or scalar tensors."""

    beam_size: tf.Tensor
    max_length: tf.Tensor
    length_penalty: tf.Tensor
    word_bonus: tf.Tensor
    n_best: tf.Tensor = 1


class Limits(NamedTuple):
    """Limits that stop beam search from rambling or looping, derived from training captions."""

    bonus: int | None = None  # only this many tokens earn `word_bonus`
    loop: int | None = None  # no sequence of this many tokens may come twice in a row

    @classmethod
    def of(cls, model: CaptionModel, captions: Sequence[Sequence[int]]) -> "Limits":
        return cls(model.bonus_tokens([len(each) for each in captions]), lengths.loop(captions))


class Captions(NamedTuple):
    tokens: tf.Tensor  # [B, count, max_length], padded with the end token
    log_prob: tf.Tensor  # [B, count], the end included
    terms: tf.Tensor  # [B, count, max_length + 1]: each token's log probability, the end's, then 0


def top_k(values: tf.Tensor, k: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute each row's top k quickly, by searching only the k blocks with the highest maxima.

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
    bias: tf.Tensor | None = None,
) -> Captions:
    """Return the `n_best` captions of each photo, best first by `score`.

    Where a photo has fewer captions than were asked for, the rest are empty, with a log_prob of
    -inf. A `diversity` above 0 divides the beams into `n_best` groups, which give one caption each.
    `bias` [photos, vocabulary] is added to the tokens' log probabilities, and must not be positive.
    """
    search = _Search(model, features, options, limits, constraints, diversity, bias)
    start = search.start()
    shapes = tf.nest.map_structure(lambda part: tf.TensorShape([None] * part.shape.rank), start)
    state = tf.nest.map_structure(lambda part: tf.TensorShape([None, *part.shape[1:]]), start.state)
    [end] = tf.while_loop(
        search.may_improve, search.extend, [start], [shapes._replace(state=state)]
    )
    if diversity is None:
        return end.done
    shape = [tf.shape(features["vector"])[0], options.n_best]
    order = tf.math.top_k(tf.reshape(end.scores, shape), options.n_best).indices
    return chosen([tf.reshape(p, tf.concat([shape, tf.shape(p)[2:]], 0)) for p in end.done], order)


def score(log_prob: tf.Tensor, length: tf.Tensor, options: Options, limits: Limits) -> tf.Tensor:
    """Score a caption of n tokens as (log_prob + word_bonus * n) / n ** length_penalty.

    Only the first `limits.bonus` tokens earn the bonus (Huang et al., 2017), so that a caption
    cannot raise its score by rambling.
    """
    length = tf.cast(tf.maximum(length, 1), tf.float32)
    rewarded = length if limits.bonus is None else tf.minimum(length, limits.bonus)
    return (log_prob + options.word_bonus * rewarded) / length**options.length_penalty


def chosen(parts: Sequence[tf.Tensor], places: tf.Tensor) -> Captions:
    return Captions(*(tf.gather(part, places, batch_dims=1) for part in parts))


class _Step(NamedTuple):
    length: tf.Tensor  # tokens so far
    last: tf.Tensor  # [B * K]: each beam's newest token
    state: Nest
    alive: Captions  # [B, K]
    done: Captions  # [B, count]: the best that have ended
    scores: tf.Tensor  # the scores of `done`


class _Search:
    """The state and steps of a beam search over a batch of photos, with optional diversity."""

    def __init__(
        self,
        model: CaptionModel,
        features: Features,
        options: Options,
        limits: Limits,
        constraints: Constraints | None,
        diversity: tf.Tensor | None,
        bias: tf.Tensor | None,
    ) -> None:
        self._model, self._options, self._limits = model, options, limits
        self._constraints, self._diversity = constraints, diversity
        self._groups = 1 if diversity is None else tf.where(diversity > 0, options.n_best, 1)
        self._photos = tf.shape(features["vector"])[0] * self._groups
        self._beams = tf.maximum(options.beam_size, options.n_best) // self._groups
        self._count = options.n_best // self._groups
        rows = self._beams * self._groups  # for each photo
        self._choices = tf.minimum(rows, model.tokenizer.size)
        self._memory, self._first_state = model.prefill(features, rows, Dropout())
        self._bias = tf.where(model.tokenizer.is_text(), 0.0, IMPOSSIBLE)
        if bias is not None:
            self._bias += repeat_rows(bias, rows)

    def start(self) -> _Step:
        photos, longest, tokenizer = self._photos, self._options.max_length, self._model.tokenizer

        def empty(log_prob: tf.Tensor, each: tf.Tensor) -> Captions:
            tokens = tf.fill([photos, each, longest], tokenizer.end)
            return Captions(tokens, log_prob, tf.zeros([photos, each, longest + 1]))

        # All beams start the same, so only the first is active at the first step.
        only_first = tf.tile(tf.one_hot([0], self._beams, 0.0, IMPOSSIBLE), [photos, 1])
        nothing = tf.fill([photos, self._count], float("-inf"))
        alive, done = empty(only_first, self._beams), empty(nothing, self._count)
        last = tf.fill([photos * self._beams], tokenizer.start)
        return _Step(tf.constant(0), last, self._first_state, alive, done, nothing)

    def may_improve(self, step: _Step) -> tf.Tensor:
        # More words can only lower log_prob. Stopping on this bound, and not on a guess, keeps a
        # photo's captions independent of the other photos in its batch.
        best = tf.reduce_max(step.alive.log_prob, 1, keepdims=True)
        lengths_left = tf.range(step.length, self._options.max_length + 1)
        hope = score(best, lengths_left, self._options, self._limits)
        return tf.reduce_any(hope > step.scores[:, -1:])

    def extend(self, step: _Step) -> list[_Step]:
        outputs, state = self._model.step(step.last, self._memory, step.state)
        next_log_prob = tf.nn.log_softmax(self._model.logits(outputs))  # [B * K, V]
        longest = self._options.max_length
        written = tf.reshape(step.alive.tokens, [-1, longest])

        # The best K continuations of a photo are among the best K of each of its beams.
        allowed = self._allowed(next_log_prob + self._bias, written, step.length)
        word_log_prob, word = top_k(allowed, self._choices)
        total = tf.reshape(step.alive.log_prob, [-1, 1]) + tf.maximum(word_log_prob, IMPOSSIBLE)
        total = penalized = tf.reshape(total, [self._photos, self._beams * self._choices])
        if self._diversity is not None:
            penalized -= _diversity_penalty(total, word, self._groups, self._beams, self._diversity)
        ranked, choice = tf.math.top_k(penalized, self._beams)
        choice += tf.range(self._photos)[:, None] * self._beams * self._choices
        parent = choice // self._choices  # [B, K], a row of the state
        word, term, log_prob = (
            tf.gather(tf.reshape(values, [-1]), choice) for values in (word, word_log_prob, total)
        )
        is_next = tf.range(longest + 1) == step.length
        tokens = tf.where(is_next[:-1], word[:, :, None], tf.gather(written, parent))
        terms = tf.gather(tf.reshape(step.alive.terms, [-1, longest + 1]), parent)
        alive = Captions(tokens, log_prob, tf.where(is_next, term[:, :, None], terms))

        done, scores = self._ended(step, next_log_prob[:, self._model.tokenizer.end], ranked)
        state = self._model.reorder(state, tf.reshape(parent, [-1]))
        return [_Step(step.length + 1, tf.reshape(word, [-1]), state, alive, done, scores)]

    def _allowed(self, scores: tf.Tensor, written: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        if (loop := self._limits.loop) is not None:
            scores = without_loops(self._model.tokenizer, scores, written, length, loop)
        if (rules := self._constraints) is None:
            return scores
        scores = rules.without_repeats(scores, written, length)

        def without_banned() -> tf.Tensor:
            return rules.without_banned(
                scores, written, length, lambda left, _: top_k(left, self._choices)[1]
            )[0]

        return tf.cond(rules.bans, without_banned, lambda: scores)

    def _ended(self, step: _Step, end: tf.Tensor, ranked: tf.Tensor) -> tuple[Captions, tf.Tensor]:
        end = tf.reshape(tf.maximum(end, _LEAST_END), [self._photos, self._beams])
        ended, length, longest = step.alive.log_prob + end, step.length, self._options.max_length
        # A beam may end if its end token ranks among the top continuations, and must at the limit.
        may_end = (ended >= ranked[:, -1:]) | (length == longest)
        may_end &= (length > 0) & (ended > IMPOSSIBLE / 2)
        if self._constraints is not None:
            may_end &= length >= self._constraints.min_length
        scores = tf.where(may_end, score(ended, length, self._options, self._limits), float("-inf"))
        scores, best = tf.math.top_k(tf.concat([step.scores, scores], 1), self._count)
        terms = tf.where(tf.range(longest + 1) == length, end[:, :, None], step.alive.terms)
        both = zip(step.done, (step.alive.tokens, ended, terms), strict=True)
        return chosen([tf.concat(parts, 1) for parts in both], best), scores


def _diversity_penalty(
    total: tf.Tensor, word: tf.Tensor, groups: tf.Tensor, beams: tf.Tensor, diversity: tf.Tensor
) -> tf.Tensor:
    """Return the diverse beam search penalty (Vijayakumar et al., 2018) for scores `total`.

    `total` and `word` are [photos * groups, candidates]. A word costs `diversity` for each beam of
    an earlier group that takes it at this step.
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
