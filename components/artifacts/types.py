"""This module defines showtell's TFX artifact types, and helpers for executors' artifacts."""

from collections.abc import Iterable
from pathlib import Path

from tfx.types import Artifact, BaseChannel, artifact_utils, standard_artifacts

Artifacts = dict[str, list[Artifact]]

_OTHER_SHARDS = {"examples": "captions", "captions": "examples"}


class EncodedExamples(standard_artifacts.Examples):
    TYPE_NAME = "EncodedExamples"


class HomeState(Artifact):
    TYPE_NAME = "HomeState"


class ModelAudit(Artifact):
    TYPE_NAME = "ModelAudit"


class DataDrift(Artifact):
    TYPE_NAME = "DataDrift"


def shards(channel: BaseChannel, wanted: str) -> BaseChannel:
    """Return `channel`, or raise if CaptionExampleGen's `examples` and `captions` are mixed up."""
    if getattr(channel, "output_key", None) == _OTHER_SHARDS[wanted]:
        raise TypeError(
            f"Argument {wanted} must be CaptionExampleGen's output {wanted!r}, "
            f"and not {_OTHER_SHARDS[wanted]!r}."
        )
    return channel


def as_examples(folder: Path, like: Artifact) -> Artifact:
    """Wrap `folder` in a plain Examples artifact, the only type that TFX's executors accept."""
    examples = standard_artifacts.Examples()
    examples.uri, examples.split_names = str(folder), like.split_names
    return examples


def folder(artifacts: Artifacts, key: str) -> Path:
    return Path(artifact_utils.get_single_uri(artifacts[key]))


def declare_splits(artifacts: Artifacts, key: str, splits: Iterable[str]) -> None:
    artifacts[key][0].split_names = artifact_utils.encode_split_names(list(splits))
