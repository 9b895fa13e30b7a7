"""Scoring any exported model on any data set, outside a run."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captions import metrics, progress
from captions.errors import InputError, ShowtellError
from captions.evidence import verdicts
from captions.metrics.facts import Facts
from captions.photos import embedded, reviewed, survey
from captions.photos.identity import PhotoIds
from captions.readers import dataset
from captions.readers.columns import context_of
from captions.readers.splits import group_of, with_eval_share
from captions.records import SPLITS, DataSet, Skip
from captions.settings import DataSettings
from components.beam.storage import files_for
from pipeline.home import splits
from pipeline.home.folder import DEFAULT
from showtell.inference.captioning import Loop
from showtell.inference.items import Item
from showtell.inference.people import home_of
from trainer.captioners.kinds import LazyCaptioner
from trainer.stored import card

if TYPE_CHECKING:
    from pipeline.config.settings import Config


def choose_photos(
    model: LazyCaptioner, data: DataSettings, split: str, home: str | Path = DEFAULT
) -> tuple[list[dataset.Photo], Facts]:
    """The split's usable photos, less those that the model was trained on. Needs no TensorFlow.

    They are split and captioned as for a run in the model's home. The facts have the values of
    every split.
    """
    if split not in SPLITS:
        raise InputError(f"There is no split named {split!r}. They are {', '.join(SPLITS)}.")
    place, folder = home_of(model.name, home), model.folder
    standing = verdicts.standing(place.reviews)
    usable = [v for v in standing if v.is_reference or split == "train"]
    data = data.model_copy(update={"context": model.card.context})
    listed = reviewed.load(data, files_for(data.path), standing, home=place.path)
    ids = (card.photo_ids(folder) if folder else PhotoIds()).updated(splits.read(place))
    opened = _opened(listed, data, split, ids, usable)
    if not (members := [one for one in opened if one.split == split]):
        raise InputError(
            f"{data.path} has no usable photo in the {split} split. "
            "`showtell check` shows its splits, and --split chooses another."
        )
    seen = card.trained_hashes(folder) if folder and split != "train" else set()

    def names(one: survey.Checked) -> set[str]:
        return {one.hash, one.group, group_of(one.photo, data)} - {""}

    trained = {name for one in opened if one.hash in seen for name in names(one)}
    unseen = [one.photo for one in members if trained.isdisjoint(names(one))]
    if not unseen:
        raise InputError(f"{model.name} was trained on every {split} photo of {data.path}.")
    if left_out := len(members) - len(unseen):
        progress.warn(
            f"{left_out:,} of {len(members):,} {split} photos are left out of the scores, "
            "because the model was trained on them, or on other photos of their products."
        )
    return unseen, Facts.of(data.facts, [p.labels for p in listed.photos], data.equal_values)


def evaluate(
    model: LazyCaptioner, config: "Config", split: str, home: str | Path
) -> dict[str, Any]:
    """The data is read as the runs in the model's home read theirs."""
    from pipeline.resolve import remembered

    data = remembered.with_reading(config, home_of(model.name, home)).data
    photos, facts = choose_photos(model, data, split, home)
    captions = texts(model, photos)
    scores = metrics.Scorer([photo.captions for photo in photos]).report(captions, split)
    if facts.values:
        rows = [
            {"id": p.id, "labels": p.labels, "caption": c}
            for p, c in zip(photos, captions, strict=True)
        ]
        scores["facts"] = facts.shares(captions, [photo.labels for photo in photos])
        scores["confusions"] = facts.confusions(rows)
    return scores


def texts(model: LazyCaptioner, photos: list[dataset.Photo]) -> list[str]:
    """The model's own caption of each."""
    items = [
        Item.of(photo.path, context_of(photo.labels, model.card.context, photo.id))
        for photo in sorted(photos, key=lambda photo: embedded.order(photo.path))
    ]
    by_path = {}
    for row in Loop(model).caption(items):
        if "error" in row:
            raise ShowtellError(f"{row['file']} could not be captioned: {row['error']}")
        by_path[row["file"]] = row["caption"]
    return [by_path[photo.path] for photo in photos]


def _opened(
    listed: DataSet, data: DataSettings, split: str, ids: PhotoIds, usable: list[verdicts.Verdict]
) -> list[survey.Checked]:
    """Opens only the photos that can be in the split, and others of the same products."""
    files = files_for(data.path)
    data = with_eval_share(data, listed.photos, ids.eval_share)
    ids_in = {p.id for p in listed.photos if split in ((p.split,) if p.split else p.choices)}
    products = {p.product for p in listed.photos if p.id in ids_in} - {""}
    possible = tuple(p for p in listed.photos if p.id in ids_in or p.product in products)
    results = survey.inspect_all(replace(listed, photos=possible), data, files, ids, usable)
    if skipped := [*listed.skipped, *(each for each in results if isinstance(each, Skip))]:
        progress.warn(
            f"Skipped {len(skipped):,} items, such as {skipped[-1].item}: {skipped[-1].reason}. "
            "`showtell check` lists them all."
        )
    return [each for each in results if not isinstance(each, Skip)]
