"""This module implements a Transformer decoder (Vaswani et al., 2017) with a key-value cache.

Each block normalizes before it attends. The grid gets no encoder blocks of its own, and its keys
and values are made once for each photo, however many captions read them.
"""

import math
from typing import NamedTuple

import keras
import tensorflow as tf

from trainer.decoders.base import Decoder, Spec, Step
from trainer.decoders.layers import Linear, Words, by_photo
from trainer.model.dropout import Dropout
from trainer.model.interface import Nest, growing

_MASKED = -1e9
_WIDENING = 2  # of the feed-forward layer

Pair = tuple[tf.Tensor, tf.Tensor]  # keys and values, each [rows, heads, positions, head width]


class _Memory(NamedTuple):
    cells: list[Pair]  # for each block; one row per photo
    gist: tf.Tensor  # [P, 1, H], from the pooled vector


class _Attention(keras.layers.Layer):
    def __init__(self, spec: Spec, source: int, inner: int) -> None:
        super().__init__()
        width, self.heads = spec.settings.hidden_size, spec.settings.heads
        self.norm = _norm(width)
        self.query = Linear(width, inner, spec.precision, bias=False)
        self.key_value = Linear(source, 2 * inner, spec.precision, bias=False)
        self.mix = Linear(inner, width, spec.precision)

    def pair(self, source: tf.Tensor) -> Pair:
        keys, values = tf.split(self.key_value(source), 2, axis=2)
        return self._by_head(keys, source), self._by_head(values, source)

    def attend(self, inputs: tf.Tensor, pair: Pair, mask: tf.Tensor = 0.0) -> Pair:
        query = self._by_head(self.query(inputs), inputs)
        scores = tf.matmul(query, pair[0], transpose_b=True) / math.sqrt(query.shape[3])
        weights = tf.nn.softmax(scores + mask)
        mixed = tf.transpose(tf.matmul(weights, pair[1]), [0, 2, 1, 3])
        shape = [tf.shape(inputs)[0], tf.shape(inputs)[1], self.heads * query.shape[3]]
        return self.mix(tf.reshape(mixed, shape)), weights

    def _by_head(self, values: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
        # Sizes taken from `values` itself would be lost when tf2onnx merges two reshapes.
        rows, positions = tf.shape(source)[0], tf.shape(source)[1]
        split = tf.reshape(values, [rows, positions, self.heads, values.shape[2] // self.heads])
        return tf.transpose(split, [0, 2, 1, 3])


class _Block(keras.layers.Layer):
    def __init__(self, spec: Spec) -> None:
        super().__init__()
        width, attention = spec.settings.hidden_size, spec.settings.attention_size
        self.rate = spec.settings.dropout
        self.on_words = _Attention(spec, width, width)
        self.on_cells = _Attention(spec, attention, attention)
        self.norm = _norm(width)
        self.widen = Linear(width, _WIDENING * width, spec.precision)
        self.narrow = Linear(_WIDENING * width, width, spec.precision)

    def read(
        self, x: tf.Tensor, cells: Pair, cache: Pair, mask: tf.Tensor, drop: Dropout
    ) -> tuple[tf.Tensor, Pair, tf.Tensor]:
        """Run the block. Return its output, key-value cache, and attention over the photo."""
        inputs = self.on_words.norm(x)
        keys, values = (
            growing(tf.concat([old, new], 2), [None, new.shape[1], None, new.shape[3]])
            for old, new in zip(cache, self.on_words.pair(inputs), strict=True)
        )
        x += drop(self.on_words.attend(inputs, (keys, values), mask)[0], self.rate)
        asking = by_photo(self.on_cells.norm(x), cells[0])
        seen, weights = self.on_cells.attend(asking, cells)
        x += drop(tf.reshape(seen, tf.shape(x)), self.rate)
        x += drop(self.narrow(tf.nn.relu(self.widen(self.norm(x)))), self.rate)
        return x, (keys, values), weights


class Transformer(Decoder):
    needs_grid = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.grid_channels is not None
        embedding, width = self.settings.embedding_size, self.settings.hidden_size
        self.resize = None if embedding == width else self.linear(embedding, width, bias=False)
        self.project = self.linear(spec.vector_size, width, bias=False)
        self.project_grid = self.linear(spec.grid_channels, self.settings.attention_size)
        self.blocks = [_Block(spec) for _ in range(self.settings.layers)]
        self.norm = _norm(width)

    def start(self, vector: tf.Tensor, grid: tf.Tensor | None, drop: Dropout) -> tuple[Nest, Nest]:
        cells = self.project_grid(grid)
        cells += _positions(tf.range(tf.shape(cells)[1]), cells.shape[2])
        cells = drop(cells, self.settings.dropout)
        pairs = [block.on_cells.pair(cells) for block in self.blocks]
        heads = self.settings.heads
        each = self.settings.hidden_size // heads
        empty = growing(tf.zeros([tf.shape(vector)[0], heads, 0, each]), [None, heads, None, each])
        return _Memory(pairs, self.project(vector)[:, None]), [(empty, empty) for _ in pairs]

    def repeat_memory(self, memory: Nest, copies: int | tf.Tensor) -> Nest:
        return memory

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> Step:
        outputs, state, weights = self._read(tokens[:, None], memory, state, drop)
        attention = tf.reshape(tf.reduce_mean(weights, 1), [-1, tf.shape(weights)[3]])
        return Step(outputs[:, 0], state, attention)

    def sequence(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> tf.Tensor:
        return self._read(tokens, memory, state, drop)[0]

    def _read(
        self, tokens: tf.Tensor, memory: _Memory, caches: list[Pair], drop: Dropout
    ) -> tuple[tf.Tensor, list[Pair], tf.Tensor]:
        cached = tf.shape(caches[0][0])[2]
        known = tf.range(cached + tf.shape(tokens)[1])
        mask = tf.where(known <= known[cached:, None], 0.0, _MASKED)  # [T, cached + T]
        x = self.words.embed(tokens)
        x = x if self.resize is None else self.resize(x)
        with_gist = tf.reshape(by_photo(x, memory.gist) + 0.5 * memory.gist, tf.shape(x))
        x = tf.ensure_shape(with_gist, x.shape) + _positions(known[cached:], x.shape[2])
        x, longer = drop(x, self.settings.dropout), []
        for block, cells, cache in zip(self.blocks, memory.cells, caches, strict=True):
            x, cache, weights = block.read(x, cells, cache, mask, drop)
            longer.append(cache)
        return self.norm(x), longer, weights


def _norm(width: int) -> keras.layers.Layer:
    layer = keras.layers.LayerNormalization(epsilon=1e-5)
    layer.build((None, None, width))
    return layer


def _positions(places: tf.Tensor, width: int) -> tf.Tensor:
    periods = tf.constant([1000.0 ** (-(n // 2) * 2 / width) for n in range(width)])
    phases = tf.constant([n % 2 * math.pi / 2 for n in range(width)])
    return Words.DEVIATION * tf.sin(tf.cast(places, tf.float32)[:, None] * periods + phases)
