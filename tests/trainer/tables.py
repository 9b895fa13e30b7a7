"""Models whose answers can be worked out on paper."""

import math

import numpy as np
import tensorflow as tf

from trainer.model.interface import CaptionModel, repeat_rows
from trainer.model.words import END, START, WordTokenizer

A, B, C = WORDS = 3, 4, 5
SIZE = 6


class Table:
    """A model that looks its logits up by photo and by the last two tokens."""

    tokenizer, reorder = WordTokenizer("abc"), CaptionModel.reorder

    def __init__(self, logits):
        self.table = tf.nn.log_softmax(
            tf.constant(logits, tf.float32)
        )  # [photo, older, last, next]
        self.log_probs = self.table.numpy()

    def features(self, photos=None):
        return {"vector": tf.range(len(self.table)) if photos is None else tf.constant(photos)}

    def prefill(self, features, copies, dropout):
        photos = repeat_rows(features["vector"], copies)
        return photos, tf.fill(tf.shape(photos), START)

    def step(self, tokens, memory, state):
        return tf.gather_nd(self.table, tf.stack([memory, state, tokens], 1)), tokens

    def logits(self, outputs):
        return outputs

    def log_prob(self, photo, caption):
        tokens = [START, START, *caption, END]
        return sum(self.log_probs[photo][triple] for triple in windows(tokens))


def windows(tokens):
    return zip(tokens, tokens[1:], tokens[2:], strict=False)


def random_table(photos, seed=0):
    return Table(np.random.default_rng(seed).normal(0, 2, (photos, SIZE, SIZE, SIZE)))


def chain(probabilities):
    """One photo; the next token's probabilities depend on the last token alone."""
    logits = np.full((1, SIZE, SIZE, SIZE), -50.0)
    for last, following in probabilities.items():
        for token, probability in following.items():
            logits[0, :, last, token] = math.log(probability)
    return Table(logits)


def spelt(tokens):
    return [[tuple(t for t in caption if t != END) for caption in row] for row in tokens.numpy()]
