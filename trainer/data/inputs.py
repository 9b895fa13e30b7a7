"""This module builds training batches, each determined by the seed and the step number."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from captions.text.context import Context, as_text, padded
from trainer.data.context import Variation
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.model.interface import Tokenizer

# Every entry has one row per photo, P in all:
#   index [P]; tokens [P, K, T], K captions with their end tokens; weight [P, K], 0 for filler;
#   either vector [P, D] with or without grid [P, N, C], or image [P];
#   and, if there are columns, the padded ids of the context [P, X].
Batch = dict[str, tf.Tensor]
Source = Callable[[Sequence[str]], dict[str, np.ndarray]]  # photo hashes to features or images

# Sort captions by length within pools of this many batches, for little padding but varied batches.
_POOL = 16
_PREFETCH = 4


def stored_features(store: FeatureStore, with_grids: bool) -> Source:
    def read(hashes: Sequence[str]) -> dict[str, np.ndarray]:
        grids = {"grid": store.grids(hashes)} if with_grids else {}
        return {"vector": store.vectors(hashes), **grids}

    return read


def photo_bytes(photos: PhotoShards) -> Source:
    return lambda hashes: {"image": np.array(photos.read(hashes), object)}


class Corpus:
    def __init__(
        self, records: Sequence[Record], tokenizer: Tokenizer, columns: Sequence[str] = ()
    ) -> None:
        self._texts = [text for record in records for text in record.captions]
        self._contexts = [record.context(columns) for record in records]
        self._variation = Variation(self._contexts) if columns else None
        self.hashes = [record.hash for record in records]
        self.captions = [
            [[*tokenizer.ids(text), tokenizer.end] for text in r.captions] for r in records
        ]
        self.flat = [caption for captions in self.captions for caption in captions]
        self.photo_of = np.repeat(np.arange(len(records)), [len(c) for c in self.captions])
        self.lengths = np.array([len(caption) for caption in self.flat])
        self._tokenizer = tokenizer

    def token_counts(self) -> np.ndarray:
        tokens = np.fromiter(itertools.chain.from_iterable(self.flat), np.int32)
        return np.bincount(tokens, minlength=self._tokenizer.size)

    def example(self, item: int, generator: np.random.Generator) -> tuple[list[int], Context]:
        """Return the token ids of training caption number `item`, and its photo's table cells.

        At random, a cell is blanked, or gets a made-up value that replaces it in the caption too.
        """
        if self._variation is None:
            return self.flat[item], {}
        its_own = self._contexts[self.photo_of[item]]
        text, context = self._variation(self._texts[item], its_own, generator)
        return [*self._tokenizer.ids(text), self._tokenizer.end], context

    def batch(
        self,
        photos: Sequence[int],
        captions: Sequence[Sequence[list[int]]],
        each: int,
        source: Source,
        contexts: Sequence[Context] = (),
    ) -> dict[str, np.ndarray]:
        """Build a batch of photos and their captions, padded to `each` captions for each photo."""
        longest = max(len(caption) for group in captions for caption in group)
        tokens = np.full((len(photos), each, longest), self._tokenizer.end, np.int32)
        weight = np.zeros((len(photos), each), np.float32)
        for row, group in enumerate(captions):
            weight[row, : len(group)] = 1
            for place, caption in enumerate(group):
                tokens[row, place, : len(caption)] = caption
        features = source([self.hashes[photo] for photo in photos])
        if self._variation:
            texts = map(as_text, contexts or [self._contexts[photo] for photo in photos])
            features["context"] = padded(list(map(self._tokenizer.context_ids, texts)))
        return {"index": np.array(photos, np.int32), "tokens": tokens, "weight": weight, **features}


class Batches:
    """An endless series of shuffled training batches: of photos if `per_photo`, else captions."""

    def __init__(
        self,
        corpus: Corpus,
        source: Source,
        batch_size: int,
        seed: Sequence[int],
        per_photo: int | None = None,
    ) -> None:
        self._corpus, self._source, self._seed, self._per_photo = corpus, source, seed, per_photo
        self._count = len(corpus.hashes if per_photo else corpus.flat)
        self.size = min(batch_size, self._count)
        self.steps_per_epoch = math.ceil(self._count / self.size)

    def dataset(self, first_step: int = 0) -> tf.data.Dataset:
        def generate() -> Iterator[dict[str, np.ndarray]]:
            first_epoch, skip = divmod(first_step, self.steps_per_epoch)
            for epoch in itertools.count(first_epoch):
                for place, items in enumerate(self._epoch(epoch)[skip:], skip):
                    yield self._batch(items, epoch, place)
                skip = 0

        # Build one batch eagerly, so that a missing feature raises its own error, not a graph
        # error.
        signature = signature_of(next(generate()))
        dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
        # Nothing here is tunable, and closing an iterator can wait a minute for the tuning thread.
        options = tf.data.Options()
        options.autotune.enabled = False
        return dataset.prefetch(_PREFETCH).with_options(options)

    def _epoch(self, epoch: int) -> list[np.ndarray]:
        generator = np.random.default_rng([*self._seed, epoch])
        order = generator.permutation(self._count)
        if not self._per_photo:
            pool = np.arange(self._count) // (_POOL * self.size)
            order = order[np.lexsort((self._corpus.lengths[order], pool))]
        batches = np.split(order, range(self.size, self._count, self.size))
        return [batches[index] for index in generator.permutation(len(batches))]

    def _batch(self, items: np.ndarray, epoch: int, place: int) -> dict[str, np.ndarray]:
        corpus, generator = self._corpus, np.random.default_rng([*self._seed, epoch, place + 1])
        if not self._per_photo:
            ids, contexts = zip(*(corpus.example(item, generator) for item in items), strict=True)
            photos = corpus.photo_of[items].tolist()
            return corpus.batch(photos, [[each] for each in ids], 1, self._source, contexts)
        captions = [
            [group[index] for index in generator.permutation(len(group))[: self._per_photo]]
            for group in (corpus.captions[item] for item in items)
        ]
        return corpus.batch(items.tolist(), captions, self._per_photo, self._source)


def signature_of(batch: Batch) -> dict[str, tf.TensorSpec]:
    specs = {}
    for name, value in batch.items():
        tensor = tf.convert_to_tensor(value)
        inner = [*tensor.shape[1:-1], None] if name in ("tokens", "context") else tensor.shape[1:]
        specs[name] = tf.TensorSpec([None, *inner], tensor.dtype)
    return specs
