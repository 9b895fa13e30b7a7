"""This module makes a SavedModel read its calibration from a small asset file when it is loaded."""

import tempfile
from pathlib import Path

import tensorflow as tf

from trainer.confidence import calibration
from trainer.confidence.decision import Numbers


class StoredCalibration(tf.saved_model.experimental.TrackableResource):
    def __init__(self) -> None:
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, Path(calibration.FILE).name)
        path.write_text(calibration.as_csv(Numbers()))
        self.asset = tf.saved_model.Asset(path)
        self.variable = tf.Variable(list(map(float, Numbers())), trainable=False)

    def read(self) -> Numbers:
        values = zip(tf.unstack(self.variable.value()), Numbers(), strict=True)
        return Numbers(*(tf.cast(value, tf.constant(usual).dtype) for value, usual in values))

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="calibration")

    @tf.autograph.experimental.do_not_convert
    def _initialize(self) -> None:
        read = tf.io.decode_csv(tf.io.read_file(self.asset), list(map(float, Numbers())))
        self.variable.assign(tf.stack(read), read_value=False)
