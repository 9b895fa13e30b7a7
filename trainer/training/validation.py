"""Scoring weights on the `eval` photos during training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from captions.metrics import Scorer
from captions.text.tokenizer import detokenize
from trainer.data.records import Record
from trainer.decoders.adapter import Arrays, Captioner
from trainer.decoders.base import Spec
from trainer.decoders.layers import Dropout
from trainer.decoders.words import Vocabulary
from trainer.decoding.search import Options, beam_search
from trainer.settings import MAX_CAPTION_LENGTH, SearchSettings
from trainer.training.inputs import Batch, Corpus, Source, signature_of
from trainer.training.loss import caption_loss

_BATCH_SIZE = 50
_CAPTIONS_FOR_LOSS = 5  # of each photo


class Scores(NamedTuple):
    eval_loss: float
    bleu4: float
    cider: float

    def merit(self, metric: str) -> float:
        """Higher is better."""
        return -self.eval_loss if metric == "loss" else getattr(self, metric)


class Validator:
    """Has a model of its own, so that trying averaged weights does not disturb training."""

    def __init__(
        self, spec: Spec, records: Sequence[Record], vocabulary: Vocabulary, most: int | None
    ) -> None:
        # In order of content hash: a fair sample, which changes little as the data grows.
        self.records = sorted(records, key=lambda record: record.hash)[:most]
        self._model, self._vocabulary = Captioner(spec), vocabulary
        self._corpus = Corpus(self.records, vocabulary)
        self._scorer = Scorer([record.captions for record in self.records])
        self._each = min(_CAPTIONS_FOR_LOSS, max(map(len, self._corpus.captions)))
        # Not the config's search: changing that must not change which weights are kept.
        search = SearchSettings()
        usual = int(np.percentile(self._corpus.lengths, 95))
        max_length = min(max(search.max_length, usual), MAX_CAPTION_LENGTH)
        self._options = Options(
            search.beam_size, max_length, search.length_penalty, search.word_bonus
        )
        self._judge: tf.types.experimental.ConcreteFunction | None = None

    def __call__(self, weights: Arrays, features: Source) -> tuple[Scores, list[str]]:
        """The scores, and a caption for each of `records`."""
        self._model.set_weights(weights)
        captions: list[str] = []
        loss = tokens = 0.0
        for first in range(0, len(self.records), _BATCH_SIZE):
            photos = range(first, min(first + _BATCH_SIZE, len(self.records)))
            given = [self._corpus.captions[photo][: self._each] for photo in photos]
            batch = self._corpus.batch(photos, given, self._each, features)
            if self._judge is None:
                judge = tf.function(self._loss_and_captions, autograph=False)
                self._judge = judge.get_concrete_function(signature_of(batch))
            sums, found = self._judge({name: tf.constant(part) for name, part in batch.items()})
            loss, tokens = loss + float(sums.cross_entropy), tokens + float(sums.tokens)
            captions += [detokenize(self._vocabulary.words(ids)) for ids in found.numpy().tolist()]
        scores = self._scorer.score(captions)
        return Scores(loss / tokens, scores["bleu4"], scores["cider"]), captions

    def _loss_and_captions(self, batch: Batch) -> tuple:
        memory, state = self._model.start(batch["vector"], batch.get("grid"))
        found = beam_search(self._model.decoder, memory, state, self._options)
        return caption_loss(self._model, batch, Dropout()), found.tokens[:, 0]
