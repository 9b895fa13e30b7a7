"""Training speed: Show and Tell at Flickr8k's size, on synthetic captions and features."""

import hashlib
import itertools
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.rates import Row, matmul_limit, rate, row, with_the_better_compiler
from trainer.data.features import FeatureStore
from trainer.data.inputs import Batches, Corpus, stored_features
from trainer.data.records import Record
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.hardware import devices
from trainer.model.words import END, SPECIAL, START, WordTokenizer
from trainer.settings import DecoderSettings, TrainSettings
from trainer.training.learner import Learner

TOKENS, FEATURES, WIDTH, BATCH = 2542, 2048, 512, 64
WORDS = [f"w{index}" for index in range(TOKENS - len(SPECIAL))]
TOKENIZER = WordTokenizer(WORDS)
DECODER = DecoderSettings(embedding_size=WIDTH, hidden_size=WIDTH, tie_embeddings=False)
_PHOTOS = 2000
_MEAN_WORDS, _WORDS_DEVIATION = 10.8, 3.8  # of Flickr8k's training captions
_SECONDS = 15


def flops_per_caption(tokens: float) -> float:
    """Matrix products only, for `tokens` real targets. A multiply-add counts as two."""
    gates = WIDTH * 4 * WIDTH
    # Each product is done once forwards, and backwards once for its weights and once for its input.
    per_token = 3 * (2 * gates + WIDTH * TOKENS)
    # The features need no gradient, and the photo's turn of the LSTM has no state to multiply.
    per_photo = 2 * FEATURES * WIDTH + 3 * gates
    return 2 * (tokens * per_token + per_photo)


def measure(scratch: Path) -> list[Row]:
    corpus, store = synthetic_data(scratch)
    batches = Batches(corpus, stored_features(store, with_grids=False), BATCH, [0])
    flops, rows = flops_per_caption(float(corpus.lengths.mean())), []
    for precision in dict.fromkeys(["float32", devices.precision("auto")]):
        name, ours = f"train_{precision}", _ours(corpus, batches, precision)
        stock = with_the_better_compiler(name, partial(_stock_keras, corpus, store, precision))
        rows.append(row(name, "captions/s", ours, stock, matmul_limit(precision) / flops))
    feed = iter(batches.dataset())
    fed = rate(lambda: len(next(feed)["index"]), _SECONDS / 4)
    return [*rows, row("input_pipeline", "captions/s", fed)]


def synthetic_data(scratch: Path) -> tuple[Corpus, FeatureStore]:
    generator = np.random.default_rng(0)
    scale = _WORDS_DEVIATION**2 / _MEAN_WORDS
    lengths = generator.gamma(_MEAN_WORDS / scale, scale, (_PHOTOS, 5)).round().clip(1).astype(int)
    zipf = 1 / np.arange(1, len(WORDS) + 1)
    words = (WORDS[i] for i in generator.choice(len(WORDS), lengths.sum(), p=zipf / zipf.sum()))
    records = []
    for index, its_lengths in enumerate(lengths):
        texts = [" ".join(itertools.islice(words, length)) for length in its_lengths]
        records.append(Record(str(index), hashlib.sha256(b"%d" % index).hexdigest(), texts, []))
    corpus = Corpus(records, TOKENIZER)
    store = FeatureStore(scratch / "training-features", None)
    store.add(corpus.hashes, generator.normal(size=(_PHOTOS, FEATURES)), None, exact=True)
    return corpus, store


def _ours(corpus: Corpus, batches: Batches, precision: str) -> float:
    with devices.strategy().scope():
        model = DecoderModel(Spec(DECODER, TOKENS, FEATURES, precision=precision), TOKENIZER)
    learner = Learner(model, TrainSettings(), BATCH * float(corpus.lengths.mean()), [0, 0])
    feed = enumerate(batches.dataset())

    def step() -> int:
        number, batch = next(feed)
        learner.learn(batch, number, rate_share=1.0)
        return len(batch["index"])

    return rate(step, _SECONDS)


def _stock_keras(corpus: Corpus, store: FeatureStore, precision: str, jit_compile: bool) -> float:
    """`Model.fit` on batches that are ready in memory, and bucketed by length as ours are."""
    layers, policy = keras.layers, precision if precision == "float32" else f"mixed_{precision}"
    vector, fed = keras.Input((FEATURES,)), keras.Input((None,), dtype="int32")
    photo = layers.Dense(WIDTH, use_bias=False, dtype=policy)(vector)[:, None]
    x = layers.Concatenate(1, dtype=policy)(
        [photo, layers.Embedding(TOKENS, WIDTH, dtype=policy)(fed)]
    )
    x = layers.Dropout(DECODER.dropout, dtype=policy)(x)
    x = layers.LSTM(WIDTH, return_sequences=True, dtype=policy)(x)[:, 1:]
    x = layers.Dropout(DECODER.dropout, dtype=policy)(x)
    model = keras.Model([vector, fed], layers.Dense(TOKENS, dtype=policy)(x))
    model.compile(
        keras.optimizers.Adam(global_clipnorm=5.0),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=jit_compile,
    )

    steps, ready = 16, []
    for rows in np.argsort(corpus.lengths[: steps * BATCH]).reshape(steps, BATCH):
        captions = [[corpus.flat[row]] for row in rows]
        batch = corpus.batch(
            corpus.photo_of[rows].tolist(), captions, 1, stored_features(store, False)
        )
        targets = batch["tokens"][:, 0]
        inputs = np.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=START)
        ready.append(((batch["vector"], inputs), targets, (inputs != END).astype(np.float32)))
    ids = tf.TensorSpec([BATCH, None], tf.int32)
    signature = (tf.TensorSpec([BATCH, FEATURES]), ids), ids, tf.TensorSpec([BATCH, None])
    dataset = tf.data.Dataset.from_generator(lambda: ready, output_signature=signature).cache()

    def fit() -> int:
        model.fit(dataset.repeat(), steps_per_epoch=steps, verbose=0)
        return steps * BATCH

    return rate(fit, _SECONDS)
