"""The outputs `confidence`, `decision` and `reason` of the exported graph."""

import tempfile
from pathlib import Path

import tensorflow as tf

from trainer.confidence import calibration, reasons

Tensors = dict[str, tf.Tensor]


class StoredCalibration(tf.saved_model.experimental.TrackableResource):
    """`calibration.numbers`, as a variable that every loader fills from the model's file."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, Path(calibration.FILE).name)
        path.write_text(calibration.as_csv(None))
        self.asset = tf.saved_model.Asset(path)
        self.numbers = tf.Variable(calibration.numbers(None), trainable=False)

    def may_publish(self) -> tf.Tensor:
        return self.numbers[2] <= 1  # the threshold

    def lacks_context(self, is_empty: tf.Tensor) -> tf.Tensor:
        """[P]: `card.lacks_context`, from whether each value [P, columns] is empty."""
        required = tf.cast(self.numbers[5], tf.int32)  # a bit for each column
        bits = tf.bitwise.right_shift(required, tf.range(tf.shape(is_empty)[1])) % 2
        return tf.reduce_any(is_empty & (bits == 1), 1)

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="calibration")

    @tf.autograph.experimental.do_not_convert
    def _initialize(self) -> None:
        read = tf.io.decode_csv(tf.io.read_file(self.asset), calibration.numbers(None))
        self.numbers.assign(tf.stack(read), read_value=False)


def decide(numbers: tf.Tensor, evidence: tf.Tensor, distance: tf.Tensor) -> Tensors:
    """The confidence and the number of the reason, [P, K] each, as `calibration.decided`."""
    slope, intercept, threshold, furthest, reason, _ = tf.unstack(numbers)
    confidence, is_unfamiliar = tf.sigmoid(slope * evidence + intercept), distance > furthest
    reason = tf.cast(reason, tf.int32)
    on_trial = reason == reasons.NEEDS_SPOT_CHECKS  # which marks what would be published
    sure, unsure = (
        tf.where(on_trial, reason, reasons.NONE),
        tf.where(on_trial, reasons.LOW_CONFIDENCE, reason),
    )
    reason = tf.where(confidence >= threshold, sure, unsure)
    return overruled(
        {"confidence": tf.where(slope > 0, confidence, reasons.NO_CONFIDENCE), "reason": reason},
        is_unfamiliar,
        reasons.UNFAMILIAR,
    )


def overruled(decided: Tensors, where: tf.Tensor, reason: int) -> Tensors:
    """For a fault that the evidence cannot see. The confidence then says nothing, and is 0."""
    return decided | {
        "confidence": tf.where(
            where, tf.minimum(decided["confidence"], 0.0), decided["confidence"]
        ),
        "reason": tf.where(where, reason, decided["reason"]),
    }


def in_words(reason: tf.Tensor) -> Tensors:
    return {
        "decision": tf.where(reason == reasons.NONE, "publish", "review"),
        "reason": tf.gather(reasons.REASONS, reason),
    }
