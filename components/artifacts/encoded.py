"""ImageEncoder's output: the caption records, and where their features and photos are."""

from functools import cached_property
from pathlib import Path
from typing import Any

from components.artifacts import layout
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record, read_records, shards_in
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights


class Encoded:
    def __init__(self, folder: Path) -> None:
        sources = layout.read(folder / layout.SOURCES)
        self.folder = folder
        self.encoder = EncoderSettings.model_validate(sources["encoder"])
        self.weights = Weights(**sources["weights"])
        self.store_folder = Path(sources["store"])
        self.grid_size: int | None = sources["grid_size"]
        self._examples = Path(sources["examples"])
        self._captions = Path(sources["captions"])

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.store_folder, self.grid_size)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return layout.read(self._captions / layout.SUMMARY)

    def word_counts(self) -> dict[str, int]:
        return layout.read(self._captions / layout.WORD_COUNTS)

    def records(self, split: str) -> list[Record]:
        """A split's photos, without their bytes, in the shards' shuffled order."""
        return list(read_records(shards_in(layout.split(self.folder, split))))

    def photo_shards(self, *splits: str) -> list[Path]:
        return [path for name in splits for path in shards_in(layout.split(self._examples, name))]

    def photos(self, *splits: str) -> PhotoShards:
        return PhotoShards(self.photo_shards(*splits))
