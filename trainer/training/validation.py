"""This module scores a model's weights on the `eval` photos during training."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from captions import progress
from captions.metrics import Scorer
from trainer.data.inputs import Batch, Corpus, Source, signature_of
from trainer.data.records import Record
from trainer.decoding.search import Limits, Options, beam_search
from trainer.model.dropout import Dropout
from trainer.model.interface import Arrays, CaptionModel
from trainer.settings import SearchSettings
from trainer.training.loss import caption_loss

_CAPTIONS_FOR_LOSS = 5  # of each photo


class Scores(NamedTuple):
    eval_loss: float
    bleu4: float
    cider: float

    def objective(self, metric: str) -> float:
        return -self.eval_loss if metric == "loss" else getattr(self, metric)


class Validator:
    """A scorer of weights on `eval` photos. It has its own model, so training is not disturbed."""

    def __init__(
        self,
        model: CaptionModel,
        records: Sequence[Record],
        most: int | None,
        search: SearchSettings,
        limits: Limits,
        columns: Sequence[str] = (),
    ) -> None:
        # In order of content hash: a fair sample, which changes little as the data grows.
        self.records = sorted(records, key=lambda record: record.hash)[:most]
        self.digest = hashlib.sha256("".join(r.hash for r in self.records).encode()).hexdigest()
        self._model, self._corpus = model, Corpus(self.records, model.tokenizer, columns)
        self._scorer = Scorer([record.captions for record in self.records])
        self._each = min(_CAPTIONS_FOR_LOSS, max(map(len, self._corpus.captions)))
        usual = int(np.percentile(self._corpus.lengths, 95))
        self._options = Options(**search.with_room_for(usual).model_dump())
        self._limits = limits
        self._traced: tf.types.experimental.ConcreteFunction | None = None

    def __call__(self, weights: Arrays, features: Source) -> tuple[Scores, list[str]]:
        self._model.set_weights(weights)
        captions: list[str] = []
        loss = tokens = 0.0
        count, size = len(self.records), self._model.photos_per_batch
        for first in range(0, count, size):
            photos = range(first, min(first + size, count))
            given = [self._corpus.captions[photo][: self._each] for photo in photos]
            batch = self._corpus.batch(photos, given, self._each, features)
            if self._traced is None:
                function = tf.function(self._loss_and_captions, autograph=False)
                self._traced = function.get_concrete_function(signature_of(batch))
            sums, found = self._traced({name: tf.constant(part) for name, part in batch.items()})
            loss, tokens = loss + float(sums.cross_entropy), tokens + float(sums.tokens)
            captions += [text.decode() for text in found.numpy()]
            progress.advance("Validating", len(captions), count)
        scores = self._scorer.score(captions)
        return Scores(loss / tokens, scores["bleu4"], scores["cider"]), captions

    def _loss_and_captions(self, batch: Batch) -> tuple:
        found = beam_search(self._model, batch, self._options, self._limits)
        texts = self._model.tokenizer.text(found.tokens[:, 0])
        return caption_loss(self._model, batch, Dropout()), texts
