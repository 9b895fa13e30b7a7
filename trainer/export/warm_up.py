"""This module writes the warm-up requests that TensorFlow Serving runs when it loads a model."""

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from captions.synthetic import draw_scene
from trainer.request import defaults, signature_inputs
from trainer.stored.card import EXTRAS, ModelCard

WARM_UP = f"{EXTRAS}/tf_serving_warmup_requests"


def write(model: Path, signatures: Iterable[str], about: ModelCard) -> None:
    with tf.io.TFRecordWriter(str(model / WARM_UP)) as file:
        for signature in signatures:
            log = PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = signature
            inputs = signature_inputs(signature, defaults(about.search))
            inputs["image"] = draw_scene(0).jpeg
            if about.context:
                inputs["context"] = [""] * len(about.context)
            for name, value in inputs.items():  # each as [1], which batching needs
                request.inputs[name].CopyFrom(tf.make_tensor_proto([value]))
            file.write(log.SerializeToString(deterministic=True))
