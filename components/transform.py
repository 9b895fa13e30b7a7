"""Transform: the vocabulary, from the training split alone."""

from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
from tfx import components, types
from tfx.components.transform import executor as stock
from tfx.dsl.components.base import executor_spec
from tfx.proto import transform_pb2

from captions import atomic
from captions.errors import InputError
from captions.settings import VocabularySettings
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver
from components.artifacts.types import Artifacts, folder

_VOCABULARY = "words"
_SETTINGS = "settings.json"


def preprocessing_fn(inputs: dict[str, Any], custom_config: dict[str, Any]) -> dict[str, Any]:
    captions = inputs["tokens"]  # sparse [photos, captions]
    tft.vocabulary(
        tf.strings.split(captions.values, " ").values,  # [tokens]
        frequency_threshold=custom_config["min_count"],
        top_k=custom_config["max_size"],
        vocab_filename=_VOCABULARY,
    )
    return {"tokens": captions}


def read_words(transform_graph: str | Path) -> list[str]:
    """The vocabulary, most frequent first. The trainer adds the special tokens."""
    path = tft.TFTransformOutput(str(transform_graph)).vocabulary_file_by_name(_VOCABULARY)
    return Path(str(path)).read_bytes().decode().removesuffix("\n").split("\n")


def read_settings(transform_graph: str | Path) -> dict[str, Any]:
    return layout.read(Path(transform_graph) / _SETTINGS)


class Executor(stock.Executor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        # TensorFlow Transform would invent a placeholder word for an empty vocabulary.
        settings = VocabularySettings.model_validate_json(properties["custom_config"])
        most = max(layout.read(folder(inputs, "examples") / layout.WORD_COUNTS).values())
        if most < settings.min_count:
            raise InputError(
                f"No word occurs {settings.min_count} times in the training captions. "
                f"Set vocabulary.min_count to {most} or less."
            )
        super().Do(inputs, outputs, properties)
        atomic.write_json(folder(outputs, "transform_graph") / _SETTINGS, settings.model_dump())


class Driver(KeyDriver):
    SOURCES = ("components/transform.py",)


class Transform(components.Transform):
    """TFX's, set to write the vocabulary and to copy no example."""

    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self, captions: types.BaseChannel, schema: types.BaseChannel, settings: VocabularySettings
    ) -> None:
        super().__init__(
            examples=captions,
            schema=schema,
            preprocessing_fn=f"{__name__}.preprocessing_fn",
            custom_config=settings.model_dump(),
            splits_config=transform_pb2.SplitsConfig(analyze=["train"]),
            materialize=False,
            disable_statistics=True,
            disable_analyzer_cache=True,
        )
