"""Small helpers for the artifacts that TFX hands to an executor."""

from collections.abc import Iterable
from pathlib import Path

from tfx.types import Artifact, artifact_utils

Artifacts = dict[str, list[Artifact]]


def folder(artifacts: Artifacts, key: str) -> Path:
    return Path(artifact_utils.get_single_uri(artifacts[key]))


def declare_splits(artifacts: Artifacts, key: str, splits: Iterable[str]) -> None:
    artifacts[key][0].split_names = artifact_utils.encode_split_names(list(splits))
