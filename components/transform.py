"""The Transform step builds the vocabulary from the training split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_transform as tft
from tfx import components, types
from tfx.components.transform import executor as stock
from tfx.proto import transform_pb2

from captions.errors import InputError
from captions.settings import VocabularySettings
from captions.storage import atomic
from captions.text.tokenizer import tokenize
from components.artifacts import layout
from components.artifacts.encoded import CaptionShards
from components.artifacts.types import Artifacts, as_examples, folder, shards
from components.base import Versioned
from trainer.data.records import read_records, shards_in, write_shard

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
    path = tft.TFTransformOutput(str(transform_graph)).vocabulary_file_by_name(_VOCABULARY)
    return Path(str(path)).read_bytes().decode().removesuffix("\n").split("\n")


def read_settings(transform_graph: str | Path) -> VocabularySettings:
    return VocabularySettings.model_validate(layout.read(Path(transform_graph) / _SETTINGS))


def _tokenize_again(captions: Path, target: Path, keep_case: bool) -> None:
    """Rewrite the training shards with new tokens. A preprocessing_fn cannot call the tokenizer."""
    layout.split(target, "train").mkdir(parents=True, exist_ok=True)
    for shard in shards_in(layout.split(captions, "train")):
        records = (
            replace(record, tokens=[tokenize(text, keep_case) for text in record.captions])
            for record in read_records([shard])
        )
        write_shard(layout.split(target, "train") / shard.name, records)


class Executor(stock.Executor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        captions, given = CaptionShards(folder(inputs, "examples")), properties["custom_config"]
        settings = VocabularySettings.model_validate_json(given)
        if "keep_case" not in settings.model_fields_set:
            settings = settings.model_copy(update={"keep_case": captions.summary["keep_case"]})
        # TensorFlow Transform would invent a placeholder word for an empty vocabulary.
        most = max(captions.word_counts(settings.keep_case).values())
        if most < settings.min_count:
            raise InputError(
                f"No word occurs {settings.min_count} times in the training captions. "
                f"Set vocabulary.min_count to {most} or less."
            )
        if settings.keep_case != captions.summary["keep_case"]:
            again = Path(self._get_tmp_dir()) / "tokenized"
            _tokenize_again(captions.folder, again, settings.keep_case)
            inputs = {**inputs, "examples": [as_examples(again, like=inputs["examples"][0])]}
        super().Do(inputs, outputs, properties)
        atomic.write_json(folder(outputs, "transform_graph") / _SETTINGS, settings.model_dump())


class Transform(Versioned, components.Transform):
    """TFX's Transform, configured to write only the vocabulary and no transformed examples.

    If `settings` leaves `keep_case` unset, the value that CaptionExampleGen used applies.
    """

    VERSION = "2"
    EXECUTOR = Executor

    def __init__(
        self, captions: types.BaseChannel, schema: types.BaseChannel, settings: VocabularySettings
    ) -> None:
        super().__init__(
            examples=shards(captions, "captions"),
            schema=schema,
            preprocessing_fn=f"{__name__}.preprocessing_fn",
            custom_config=settings.model_dump(exclude={"keep_case"} - settings.model_fields_set),
            splits_config=transform_pb2.SplitsConfig(analyze=["train"]),
            materialize=False,
            disable_statistics=True,
            disable_analyzer_cache=True,
        )
