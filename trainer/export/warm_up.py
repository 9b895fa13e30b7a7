"""The requests that TensorFlow Serving answers before it sends traffic to a new version."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.synthetic import draw_scene
from trainer.card import EXTRAS
from trainer.request import defaults, signature_inputs

WARM_UP = f"{EXTRAS}/tf_serving_warmup_requests"


def write(model: Path, signatures: Iterable[str], search: Mapping[str, float]) -> None:
    with tf.io.TFRecordWriter(str(model / WARM_UP)) as file:
        for signature in signatures:
            log = PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            inputs = signature_inputs(signature, defaults(search)) | {"image": draw_scene(0).jpeg}
            for name, value in inputs.items():  # each as [1], which batching needs
                request.inputs[name].CopyFrom(tf.make_tensor_proto([value]))
            file.write(log.SerializeToString(deterministic=True))
