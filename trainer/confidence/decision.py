"""The outputs `confidence`, `decision` and `reason` of the exported graph."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.card import Calibration
from trainer.confidence import reasons, signals
from trainer.decoding.constraints import IMPOSSIBLE
from trainer.decoding.search import Captions
from trainer.interface import CaptionModel, Features


class Fitted(NamedTuple):
    calibration: Calibration
    blank: Mapping[str, np.ndarray]  # a blank photo's features, [1, ...] each
    centres: np.ndarray  # [C, D], of the training photos' vectors at unit length


def decide(
    model: CaptionModel, fitted: Fitted, features: Features, empty: tf.Tensor, found: Captions
) -> dict[str, tf.Tensor]:
    """The confidence and the number of the reason, [P, K] each. `empty` is [P]."""
    calibration = fitted.calibration
    evidence = signals.evidence(model, features, fitted.blank, found.tokens)
    confidence = tf.sigmoid(calibration.slope * evidence + calibration.intercept)
    confidence = tf.where((found.log_prob > IMPOSSIBLE / 2) & ~empty[:, None], confidence, 0.0)
    distance = signals.distance(features["vector"], tf.constant(fitted.centres))
    is_sure = confidence >= (2.0 if calibration.threshold is None else calibration.threshold)
    reason = tf.where(is_sure, reasons.NONE, reasons.LOW_CONFIDENCE)
    reason = tf.where(distance[:, None] > calibration.unfamiliar_above, reasons.UNFAMILIAR, reason)
    return {"confidence": confidence, "reason": tf.where(empty[:, None], reasons.EMPTY, reason)}


def undecided(found: Captions, reason: int) -> dict[str, tf.Tensor]:
    shape = tf.shape(found.log_prob)
    return {"confidence": tf.fill(shape, reasons.NO_CONFIDENCE), "reason": tf.fill(shape, reason)}


def doubted(reason: tf.Tensor, is_cut: tf.Tensor, is_usual: tf.Tensor) -> tf.Tensor:
    """Reasons [P, K], after what the confidence cannot see. It was fitted on the best caption of
    the default search, and `is_usual` [P] says whether the first of the K counts as that one."""
    is_fitted = is_usual[:, None] & (tf.range(tf.shape(reason)[1]) == 0)
    reason = tf.where((reason == reasons.NONE) & ~is_fitted, reasons.OTHER_DECODING, reason)
    return tf.where(is_cut & (reason != reasons.EMPTY), reasons.CUT_SHORT, reason)


def in_words(reason: tf.Tensor) -> dict[str, tf.Tensor]:
    return {
        "decision": tf.where(reason == reasons.NONE, "publish", "review"),
        "reason": tf.gather(reasons.REASONS, reason),
    }
