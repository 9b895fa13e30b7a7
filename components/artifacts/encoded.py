"""These classes read the artifacts that hold the data: captions, photos and encoded features."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from captions.metrics.facts import Facts
from captions.photos.identity import PhotoIds
from captions.records import SPLITS
from captions.text.vocabulary import count_words
from components.artifacts import layout
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record, read_records, shards_in
from trainer.model.backbone import Backbone


class CaptionShards:
    """Reads CaptionExampleGen's `captions` output: the TFRecord shards without photo bytes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.read(layout.SUMMARY)

    def read(self, name: str) -> Any:
        return layout.read(self.folder / name)

    def photo_ids(self) -> PhotoIds:
        """Return this run's record of the photos' ids, with the splits that it newly assigned."""
        return PhotoIds(**self.read(layout.PHOTO_IDS))

    def records(self, split: str) -> list[Record]:
        return list(read_records(shards_in(layout.split(self.folder, split))))

    def photo_shards(self, examples: Path, splits: Iterable[str]) -> dict[str, Path]:
        """Map each photo's hash to the shard of the `examples` artifact that holds its bytes."""
        return {
            record.hash: layout.split(examples, split) / shard.name
            for split in splits
            for shard in shards_in(layout.split(self.folder, split))
            for record in read_records([shard])
        }

    def facts(self) -> Facts:
        """Return the `data.facts` columns, with the values that they take in any split."""
        columns = self.summary["facts"]
        records = [record for split in SPLITS for record in self.records(split)] if columns else []
        rows = [record.labels for record in records]
        return Facts.of(columns, rows, self.summary["equal_values"])

    def word_counts(self, keep_case: bool) -> Mapping[str, int]:
        if keep_case == self.summary["keep_case"]:
            return self.read(layout.WORD_COUNTS)
        return count_words((c for r in self.records("train") for c in r.captions), keep_case)


class Encoded:
    """Reads ImageEncoder's `encoded` output, which points to features, captions and photos."""

    def __init__(
        self, folder: Path, captions: Path | None = None, examples: Path | None = None
    ) -> None:
        """Open the artifact. `captions` and `examples` override the input paths stored in it."""
        self.folder, sources = folder, layout.read(folder / layout.SOURCES)
        self.backbone = Backbone.model_validate(sources["backbone"])
        self.store_folder = Path(sources["store"])
        self.captions = CaptionShards(captions or Path(sources["captions"]))
        self._examples = examples or Path(sources["examples"])

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.store_folder, self.backbone.grid_size)

    def shards_of(self, hashes: set[str]) -> list[Path]:
        shards = self.captions.photo_shards(self._examples, SPLITS)
        return list(dict.fromkeys(shard for photo, shard in shards.items() if photo in hashes))

    def photos(self, *splits: str) -> PhotoShards:
        return PhotoShards([p for n in splits for p in shards_in(layout.split(self._examples, n))])
