"""This module fits classifiers that predict, from a photo, the words that its caption may use.

Each predicts one "claim": a table column's value, such as the colour "Navy Blue", or any other
word. They are linear in the photo's embedding. If the model has SigLIP, they start from its
zero-shot answer, so a few examples are enough.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize

from captions.metrics.facts import Facts, bare_words
from trainer.data.records import Record

_MOST_PHOTOS = 3000
_MOST_VALUES, _MOST_WORDS = 200, 400  # only the most common values and words get a probe
_OTHER = "…"  # stands for all the rarer values. It has no letters, so no caption states it.
_TITLE_OVERLAP = 0.5  # captions are titles if this share of their words is in their table rows
_WEIGHT_PENALTY, _BIAS_PENALTY, _STEPS = 0.25, 1.0, 60  # the weight penalty is per input dimension
_ZERO_SHOT_SCALE = 100.0  # about what SigLIP multiplies a cosine by


class Claim(NamedTuple):
    column: str  # empty for a word
    value: str  # empty for the claim that the column has no value

    @property
    def prompt(self) -> str:
        """Return the text that SigLIP compares with a photo, such as "navy blue colour"."""
        return f"{self.value or 'no'} {self.column}".strip()


class Claims:
    """The words and table values (such as a colour) that captions commonly state about a photo.

    `fit` trains a linear classifier for each, which predicts from a photo whether it applies.
    """

    def __init__(self, records: Sequence[Record], context: Sequence[str], facts: Facts) -> None:
        self.context = context
        # Skip teacher-captioned photos without fact columns, which would look like empty facts.
        records = [r for r in records if not r.is_taught or r.labels.keys() >= facts.values.keys()]
        self.facts = Facts.of(list(facts.values), [r.labels for r in records], facts.equal)
        examples = [(c, r.context(context)) for r in records for c in r.captions] if context else []
        self.given = Facts.obeyed(context, examples, facts.equal)
        people_first = sorted(records, key=lambda record: (record.is_taught, record.hash))
        self.records = records = people_first[:_MOST_PHOTOS]
        self.predicted = [column for column in self.facts.values if column not in context]
        # Titles mostly repeat their table rows, so the search may drop a word that the photo does
        # not support. Dropping words from free text would change its meaning.
        self.are_titles = (
            bool(facts.values) and fmean(map(_share_in_row, records)) >= _TITLE_OVERLAP
        )
        # These claim nothing. "s" is what remains of a possessive.
        self.empty_words = {"s"} if self.are_titles else {"s", *ENGLISH_STOP_WORDS}

        self.probed: list[Claim] = []
        for column in self.predicted:
            present = [value for record in records if (value := self._value(record, column))]
            values = _commonest(present, _MOST_VALUES)
            if len(set(present)) > _MOST_VALUES:
                values.append(_OTHER)
            self.probed += [Claim(column, value) for value in ["", *values]]
        written = (word for record in records for word in self._written(record))
        self.probed += [Claim("", word) for word in _commonest(written, _MOST_WORDS)]

    @property
    def prompts(self) -> dict[str, str]:
        """Return the text that SigLIP embeds for each word or value to predict, by a cache key."""
        return {
            hashlib.sha256(repr((c, c.prompt)).encode()).hexdigest(): c.prompt for c in self.probed
        }

    @property
    def digest(self) -> str:
        """Hash the words and values to predict, and the training labels of their classifiers."""
        described = repr((self.probed, self.given.values, self.facts.values, self.facts.equal))
        targets = (part.tobytes() for each in self._targets.values() for part in each)
        return hashlib.sha256(b"".join([described.encode(), *targets])).hexdigest()

    def fit(self, photos: np.ndarray, prompts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Fit linear weights and biases that predict each word or table value from a photo.

        `photos` has the embeddings of the first photos in `self.records`. `prompts` has SigLIP's
        text embedding of each word or value, if the model has SigLIP.
        """
        photos, columns = normalize(photos), np.array([claim.column for claim in self.probed])
        texts = np.zeros((len(columns), photos.shape[1]))
        if prompts is not None and len(prompts):
            texts = normalize(prompts)
        weights, biases = np.zeros(texts.T.shape, np.float32), np.zeros(len(columns), np.float32)
        for column, (truth, known) in self._targets.items():
            own, rows = columns == column, slice(len(photos))
            fitted = _probe(photos, texts[own], truth[rows], known[rows], is_choice=bool(column))
            weights[:, own], biases[own] = fitted
        return weights, biases

    def same(self, claim: Claim, column: str) -> Claim:
        """Look up `claim`'s value in the table column `column`. It is empty if not found there."""
        known = self.given if column in self.context else self.facts
        return Claim(column, known.usual(column, claim.value) if claim.column else "")

    @cached_property
    def _targets(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the classifiers' training labels, and a mask of usable ones, by table column."""
        targets, records = {}, self.records
        for column in self.predicted:
            values = [claim.value for claim in self.probed if claim.column == column]
            truth = np.array([self._value(record, column) for record in records])[:, None] == values
            truth[:, -1] |= ~truth.any(1)  # the last is _OTHER, if any value was left out
            targets[column] = truth, np.ones_like(truth)
        if words := [claim.value for claim in self.probed if not claim.column]:
            truth = _among(words, ([*r.captions, *r.labels.values()] for r in records))
            # Words from a row's context are not checked, so that row does not train their probes.
            targets[""] = truth, ~_among(words, (r.context(self.context).values() for r in records))
        return targets

    def _value(self, record: Record, column: str) -> str:
        return self.facts.usual(column, record.labels.get(column, ""))

    def _written(self, record: Record) -> set[str]:
        cells = (record.labels.get(column, "") for column in (*self.context, *self.predicted))
        return _words(record.captions) - _words(cells) - self.empty_words


def _probe(
    photos: np.ndarray, texts: np.ndarray, truth: np.ndarray, known: np.ndarray, is_choice: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a logistic regression on photo vectors, plus a learnt multiple of zero-shot logits.

    The zero-shot logits compare `photos` with the N vectors `texts`. `known` masks the labels
    `truth` [photos, N]. With `is_choice`, exactly one label of each photo is true.
    """
    mean, spread = photos.mean(0), photos.std(0)
    spread += 0.01 * spread.mean() + 1e-9
    inputs, count, decay = (photos - mean) / spread, len(texts), _WEIGHT_PENALTY * len(mean)
    zero_shot = _ZERO_SHOT_SCALE * (photos - mean) @ texts.T
    # The biases are drawn towards how common each claim is.
    share = ((truth & known).sum(0) + 0.2) / (known.sum(0) + 1)
    prior = np.log(share if is_choice else share / (1 - share))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = flat[count + 1 :].reshape(-1, count), flat[1 : count + 1]
        logits = inputs @ weights.astype(inputs.dtype) + prior + biases + flat[0] * zero_shot
        chance = softmax(logits, 1) if is_choice else expit(logits)
        of_truth = np.where(truth, chance, 1 if is_choice else 1 - chance)
        errors = (chance - truth) * known
        penalty = decay * (weights**2).sum() + _BIAS_PENALTY * (biases**2).sum()
        gradients = (
            (errors * zero_shot).sum(),
            errors.sum(0) + 2 * _BIAS_PENALTY * biases,
            inputs.T @ errors.astype(inputs.dtype) + 2 * decay * weights,
        )
        total = penalty - (np.log(of_truth + 1e-12) * known).sum()
        return total, np.concatenate(gradients, axis=None)

    start = np.zeros(1 + count * (1 + len(mean)))
    flat = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
    weights = flat[count + 1 :].reshape(-1, count) / spread[:, None]
    weights += flat[0] * _ZERO_SHOT_SCALE * texts.T
    return weights, prior + flat[1 : count + 1] - mean @ weights


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in bare_words(text)}


def _among(words: Sequence[str], rows: Iterable[Iterable[str]]) -> np.ndarray:
    return np.array([[word in found for word in words] for found in map(_words, rows)])


def _share_in_row(record: Record) -> float:
    written = _words(record.captions)
    return len(written & _words(record.labels.values())) / max(len(written), 1)


def _commonest(items: Iterable[str], most: int) -> list[str]:
    return [item for item, _ in Counter(sorted(items)).most_common(most)]
