"""The requests that TensorFlow Serving answers before it sends traffic to a new version."""

from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.synthetic import draw_scene
from trainer.card import EXTRAS

WARM_UP = f"{EXTRAS}/tf_serving_warmup_requests"


def write(model: Path) -> None:
    log = PredictionLog()
    request = log.predict_log.request
    request.model_spec.signature_name = "serving_default"
    request.inputs["image"].CopyFrom(tf.make_tensor_proto([draw_scene(0).jpeg]))
    with tf.io.TFRecordWriter(str(model / WARM_UP)) as file:
        file.write(log.SerializeToString(deterministic=True))
