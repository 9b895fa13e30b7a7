"""This module implements self-critical training (Rennie et al., 2017) by rewriting each batch.

The policy gradient is the cross-entropy of sampled captions, each weighted by its advantage: its
reward minus the mean reward of the photo's other samples.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from captions.metrics import CiderReward
from trainer.data.inputs import Batch, Corpus, signature_of
from trainer.decoding.sampling import sample
from trainer.model.dropout import fold
from trainer.model.interface import CaptionModel
from trainer.settings import SelfCriticalPhase


class RewardedSampler:
    def __init__(
        self, model: CaptionModel, corpus: Corpus, phase: SelfCriticalPhase, seed: Sequence[int]
    ) -> None:
        self._model, self._phase, self._seed = model, phase, tf.constant(seed, tf.int64)
        self._end = model.tokenizer.end
        # References and samples both keep their end, so that "with a <end>" matches nothing.
        self._reward = CiderReward(corpus.captions)
        self._sample: tf.types.experimental.ConcreteFunction | None = None

    def __call__(self, batch: Batch, step: int) -> tuple[Batch, float]:
        """Return the batch with sampled captions, weighted by advantage, and their mean reward."""
        if self._sample is None:
            draw = tf.function(self._draw, autograph=False)
            self._sample = draw.get_concrete_function(signature_of(batch), tf.constant(step))
        tokens = self._sample(batch, tf.constant(step)).numpy()
        lengths = (tokens != self._end).sum(axis=2) + 1  # [P, K]
        rewards = np.array(
            [
                [self._reward(photo, ids[: ids.index(self._end) + 1]) for ids in samples]
                for photo, samples in zip(batch["index"].numpy(), tokens.tolist(), strict=True)
            ]
        )
        others = (rewards.sum(axis=1, keepdims=True) - rewards) / (self._phase.samples - 1)
        sampled = {
            "tokens": tf.constant(tokens[:, :, : lengths.max()]),
            "weight": tf.constant(rewards - others, tf.float32),
        }
        return {**batch, **sampled}, float(rewards.mean())

    def _draw(self, batch: Batch, step: tf.Tensor) -> tf.Tensor:
        phase, seed = self._phase, fold(self._seed, -1 - step)  # the Learner folds in `step`
        drawn = sample(self._model, batch, phase.samples, phase.max_length, phase.temperature, seed)
        return tf.pad(drawn.tokens, [[0, 0], [0, 0], [0, 1]], constant_values=self._end)
