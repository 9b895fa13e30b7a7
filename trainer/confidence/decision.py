"""The outputs `confidence`, `decision` and `reason` of the exported graph."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.card import Calibration
from trainer.confidence import signals
from trainer.decoding.search import Captions
from trainer.interface import CaptionModel, Features

NO_CONFIDENCE = -1.0  # NaN would make TensorFlow Serving's JSON invalid
UNCALIBRATED, TOO_FEW_PHOTOS = "uncalibrated", "too few eval photos"


class Fitted(NamedTuple):
    calibration: Calibration
    blank: Mapping[str, np.ndarray]  # a blank photo's features, [1, ...] each
    centres: np.ndarray  # [C, D], of the training photos' vectors at unit length


def decide(
    model: CaptionModel, fitted: Fitted, features: Features, empty: tf.Tensor, found: Captions
) -> dict[str, tf.Tensor]:
    """[P, K] each. `empty` is [P]."""
    calibration = fitted.calibration
    evidence = signals.evidence(model, features, fitted.blank, found.tokens)
    confidence = tf.sigmoid(calibration.slope * evidence + calibration.intercept)
    confidence = tf.where(tf.math.is_finite(found.log_prob) & ~empty[:, None], confidence, 0.0)
    distance = signals.distance(features["vector"], tf.constant(fitted.centres))
    threshold = calibration.threshold
    reason = tf.where(confidence >= (2.0 if threshold is None else threshold), "", "low confidence")
    reason = tf.where(distance[:, None] > calibration.unfamiliar_above, "unfamiliar photo", reason)
    return _outputs(confidence, tf.where(empty[:, None], "empty photo", reason))


def undecided(found: Captions, reason: str) -> dict[str, tf.Tensor]:
    shape = tf.shape(found.log_prob)
    return _outputs(tf.fill(shape, NO_CONFIDENCE), tf.fill(shape, reason))


def _outputs(confidence: tf.Tensor, reason: tf.Tensor) -> dict[str, tf.Tensor]:
    decision = tf.where(reason == "", "publish", "review")
    return {"confidence": confidence, "decision": decision, "reason": reason}
