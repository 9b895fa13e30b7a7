"""The CaptionExampleGen step reads the user's photos and captions into TFRecord shards."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

from tfx import types
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.evidence import authorship, verdicts
from captions.photos import embedded, normalise, placement, survey
from captions.photos.identity import PhotoIds, content_hash
from captions.photos.pictures import Pictures
from captions.readers import teacher
from captions.readers.splits import drawn
from captions.records import PERSON, Checked, Photo, Skip
from captions.settings import USUAL_EVAL_SHARE, DataSettings, VocabularySettings
from captions.storage import atomic
from captions.storage.files import Files
from captions.text.tokenizer import tokenize
from components.artifacts import layout
from components.artifacts.cache_key import digest
from components.artifacts.types import Artifacts, HomeState, declare_splits, folder
from components.base import BeamComponent
from components.beam.jobs import JobExecutor
from components.beam.storage import AnyFiles
from trainer.data.records import Record, write_shard

PHOTOS_PER_INSPECTION = 256
# Shards are kept small, so that they spread over workers and are quick to rewrite after a failure.
SHARD_BYTES = 64 * 2**20
SHARD_PHOTOS = 2048
_OUTPUTS = ("examples", "captions")


def _inspect(batch: Sequence[Photo], keep_lossless: bool) -> list[Checked | Skip]:
    files = AnyFiles()
    return [survey.inspect(photo, files, keep_lossless) for photo in batch]


def _to_record(checked: Checked, keep_case: bool, image: bytes = b"") -> Record:
    photo = checked.photo
    tokens = [tokenize(caption, keep_case) for caption in photo.captions]
    captions = list(photo.captions)
    return Record(photo.id, checked.hash, captions, tokens, photo.labels, image, photo.is_taught)


def _read_again(checked: Checked, files: Files, keep_lossless: bool) -> bytes:
    """Read a validated photo again as JPEG or PNG bytes. Raise if its file has since changed."""
    path = checked.photo.path
    with suppress(normalise.PhotoError):
        image = normalise.read_file(path, files)
        if content_hash(image) == checked.read_as:
            return normalise.normalise(image, keep_lossless) if checked.converted else image
    raise ShowtellError(f"{path} changed while the data was being read. Repeat the run.")


def _order(checked: Checked) -> tuple[str, int, int, str]:
    return embedded.order(checked.photo.path)


def _write_shards(
    members: Sequence[Checked],
    keep_case: bool,
    with_photos: Path,
    without: Path,
    keep_lossless: bool = True,
) -> None:
    read = partial(_read_again, files=AnyFiles(), keep_lossless=keep_lossless)
    inside = sorted((one for one in members if embedded.position(one.photo.path)), key=_order)
    ahead = {one.photo.path: read(one) for one in inside}
    with atomic.staged(with_photos) as stage:
        images = (ahead.get(one.photo.path) or read(one) for one in members)
        write_shard(stage, map(_to_record, members, repeat(keep_case), images))
    with atomic.staged(without) as stage:
        write_shard(stage, (_to_record(one, keep_case) for one in members))


def plan_shards(members: Sequence[Checked], seed: int) -> dict[str, list[Checked]]:
    """Assign photos to shard file names, in a seeded order that is the same on every runner.

    If the photos are inside an archive, each shard gets consecutive ones, which are quick to read.
    """
    size = sum(one.size for one in members)
    count = min(len(members), math.ceil(max(size / SHARD_BYTES, len(members) / SHARD_PHOTOS)))

    def draw(one: Checked) -> bytes:
        return hashlib.sha256(f"{seed} {one.photo.id}".encode()).digest()

    order = sorted(members, key=lambda one: (_order(one), draw(one)))
    shards = [order[n::count] for n in range(count)]
    if embedded.position(order[-1].photo.path):
        shards = [
            order[n * len(order) // count : (n + 1) * len(order) // count] for n in range(count)
        ]
    return {
        f"data-{n:05}-of-{count:05}.tfrecord": sorted(shard, key=draw)
        for n, shard in enumerate(shards)
    }


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        data = DataSettings.model_validate_json(properties["data"])
        state = layout.read(folder(inputs, "state") / layout.STATE) if inputs.get("state") else {}
        ids = PhotoIds(eval_share=data.eval_share or USUAL_EVAL_SHARE)
        if state:
            ids = replace(PhotoIds.from_json(state["splits"]), home=Path(state["home"]))
        current = [
            verdicts.Verdict(**each | {"path": Path(each["path"])})
            for each in state.get("verdicts", [])
        ]
        words = VocabularySettings(keep_case=bool(properties["keep_case"]))
        in_jobs = partial(self._inspect_in_jobs, ids.by_file)
        found = survey.check(data, words, AnyFiles(), ids, current, ids.home, in_jobs)
        summary = _summary(found) | {
            "fingerprint": (state or properties)["fingerprint"],
            "synthetic": state.get("synthetic", False),
        }
        _report_and_check(found, summary, Path(properties["skipped_list"]))
        self._write_splits(found, ids, outputs)

        photos = [one for members in found.splits.values() for one in members]
        _note_in_the_home(photos, ids.home)
        files = {
            layout.SUMMARY: summary,
            layout.WORD_COUNTS: found.word_counts,
            layout.COPIES: [sorted({one.hash for one in same}) for same in found.copies()],
            layout.GROUPS: [sorted({one.hash for one in same}) for same in found.products()],
            layout.PHOTO_IDS: _photo_ids(found, photos, ids, data),
        }
        for name, value in files.items():
            atomic.write_json(folder(outputs, "captions") / name, value)

    def _write_splits(self, found: survey.Survey, ids: PhotoIds, outputs: Artifacts) -> None:
        splits = [name for name, members in found.splits.items() if members]
        jobs, sizes = [], []
        for split in splits:
            for name, shard in plan_shards(found.splits[split], found.settings.seed).items():
                full, bare = (layout.split(folder(outputs, key), split) / name for key in _OUTPUTS)
                keep_case = found.vocabulary.keep_case
                jobs.append(partial(_write_shards, shard, keep_case, full, bare, ids.by_file))
                sizes.append(len(shard))
        self.map_jobs("Writing shards", jobs, sizes)
        for key in _OUTPUTS:
            for split in splits:  # TFX would read a killed worker's half-written shard too
                atomic.tidy(layout.split(folder(outputs, key), split))
            declare_splits(outputs, key, splits)

    def _inspect_in_jobs(self, by_file: bool, photos: list[Photo]) -> list[Checked | Skip]:
        cuts = embedded.batches([photo.path for photo in photos], PHOTOS_PER_INSPECTION)
        batches = [photos[cut] for cut in cuts]
        jobs = [partial(_inspect, batch, by_file) for batch in batches]
        results = self.map_jobs("Checking photos", jobs, list(map(len, batches)))
        return [one for batch in results for one in batch]


def _summary(found: survey.Survey) -> dict[str, Any]:
    summary = found.summary()
    del summary["vocabulary"]  # Transform builds it, from settings that this step does not read
    content = {
        name: sorted((c.hash, c.photo.captions, sorted(c.photo.labels.items())) for c in members)
        for name, members in found.splits.items()
        if members
    }
    return summary | {
        "corrected": [one.hash for one in found.splits["train"] if one.review == "corrected"],
        "content": digest(content),  # unlike the fingerprint, this survives copying the data
        "keep_case": found.vocabulary.keep_case,
        "context": found.settings.context,
        "facts": found.settings.facts,
        "equal_values": found.settings.equal_values,
    }


def _report_and_check(found: survey.Survey, summary: dict[str, Any], skipped_list: Path) -> None:
    sizes = ", ".join(f"{len(members):,} {name}" for name, members in found.splits.items())
    progress.say(f"Photos ({summary['format']}): {sizes}.")
    # The list is kept outside the artifact, because TFX deletes a failed step's artifacts.
    atomic.write_json(skipped_list, summary["skipped"])
    if found.skipped:
        progress.warn(f"Skipped {len(found.skipped):,} items. The reasons are in {skipped_list}.")
    try:
        found.require_usable()
    except InputError as error:
        where = f" The skipped items are listed in {skipped_list}." if found.skipped else ""
        raise InputError(f"{error}{where}") from None


def _note_in_the_home(photos: list[Checked], home: Path | None) -> None:
    Pictures(home).record(sorted((one.picture, one.file_hash) for one in photos))
    theirs = ((one.file_hash, caption) for one in photos for caption in one.photo.references)
    authorship.record(home, theirs, PERSON, authorship.IN_THE_DATA)
    taught = (one for one in photos if one.photo.is_taught)
    authorship.record(
        home, ((one.file_hash, text) for one in taught for text in one.photo.captions)
    )


def _photo_ids(
    found: survey.Survey, photos: list[Checked], ids: PhotoIds, data: DataSettings
) -> dict[str, Any]:
    """Return what the home must store so that later runs put these photos in the same splits."""
    if not ids.by_file:
        ids = ids.updated(PhotoIds(noted={p.file_hash: p.hash for p in photos if p.converted}))
    if drawn(found.photos, data):
        ids = ids.updated(PhotoIds(eval_share=found.settings.eval_share))
    return ids.stored() | {"placed": placement.to_remember(photos, ids, found.settings)}


class CaptionExampleGen(BeamComponent):
    """A step that writes the data as TFRecords, with photos (`examples`) and without (`captions`).

    With the ImportHome step's `state`, it adds reviewers' captions, and keeps photos that a model
    has trained on in the `train` split.
    """

    VERSION = "7"
    EXECUTOR = Executor
    INPUTS = {"state": HomeState}
    OPTIONAL_INPUTS = ("state",)
    OUTPUTS = dict.fromkeys(_OUTPUTS, standard_artifacts.Examples)

    def __init__(
        self,
        data: DataSettings,
        skipped_list: Path,
        keep_case: bool = False,
        *,
        state: types.BaseChannel | None = None,
    ) -> None:
        given = data.model_dump_json()
        super().__init__(data=given, keep_case=keep_case, skipped_list=skipped_list, state=state)

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        if info.input_dict.get("state"):
            return {}  # ImportHome already makes a new `state` whenever the data changes
        data = DataSettings.model_validate_json(info.exec_properties["data"])
        return {"fingerprint": teacher.fingerprint(data, AnyFiles())}
