"""Score any model on any data set, for `showtell evaluate` and `showtell export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captions import metrics, progress
from captions.errors import InputError, ShowtellError
from captions.evidence import verdicts
from captions.metrics.facts import Facts, words
from captions.photos import embedded, reviewed, survey
from captions.photos.identity import PhotoIds
from captions.readers import dataset
from captions.readers.columns import context_of
from captions.readers.splits import group_of, with_eval_share
from captions.records import SPLITS, DataSet, Skip
from captions.settings import DataSettings
from components.beam.storage import files_for
from pipeline.config import command
from pipeline.home import splits
from pipeline.home.folder import DEFAULT, Home
from showtell.inference.captioning import Loop
from showtell.inference.items import Item
from showtell.inference.people import home_of
from trainer.captioners.kinds import LazyCaptioner, open_captioner
from trainer.stored import card

if TYPE_CHECKING:
    from pipeline.config.settings import Config


def choose_photos(
    model: LazyCaptioner, data: DataSettings, split: str, home: str | Path = DEFAULT
) -> tuple[list[dataset.Photo], Facts]:
    """Return the split's usable photos that the model was not trained on, and a fact checker.

    The checker compares captions with the columns in `data.facts`. For a remote model, the served
    model's training photos are left out. The data is split as a run in the home would split it.
    """
    if split not in SPLITS:
        raise InputError(f"There is no split named {split!r}. Use one of {', '.join(SPLITS)}.")
    place, folder = home_of(model.name, home), (_served_baseline(model, home) or model).folder
    current = verdicts.current(place.reviews)
    usable = [v for v in current if v.is_reference or split == "train"]
    data = data.model_copy(update={"context": model.card.context})
    listed = reviewed.load(data, files_for(data.path), current, home=place.path)
    ids = (card.photo_ids(folder) if folder else PhotoIds()).updated(splits.read(place))
    opened, skipped = _inspect_split(listed, data, split, ids, usable)
    line = command.line("check", data.path, "--home", place.path)
    if skipped:
        progress.warn(
            f"Skipped {len(skipped):,} items, such as {skipped[-1].item}: {skipped[-1].reason}. "
            f"To list them all, run `{line}` with the same settings."
        )
    if not (members := [one for one in opened if one.split == split]):
        raise InputError(
            f"{data.path} has no usable photo in the {split} split. Choose another with --split. "
            f"To see the splits, run `{line}` with the same settings."
        )
    seen = card.trained_hashes(folder) if folder and split != "train" else set()
    if model.card.endpoint and split != "train":  # skip photos whose caption is in the prompt
        examples = {words(caption) for caption, _ in model.card.endpoint.examples}
        seen |= {one.hash for one in members if examples & set(map(words, one.photo.captions))}

    def names(one: survey.Checked) -> set[str]:
        return {one.hash, one.group, group_of(one.photo, data)} - {""}

    trained = {name for one in opened if one.hash in seen for name in names(one)}
    unseen = [one.photo for one in members if trained.isdisjoint(names(one))]
    if not unseen:
        raise InputError(
            f"{model.name} was trained on every {split} photo of {data.path}. Give other --data."
        )
    if left_out := len(members) - len(unseen):
        progress.warn(
            f"{left_out:,} of {len(members):,} {split} photos are left out of the scores, "
            "because the model was trained on them, or on other photos of their products."
        )
    return unseen, Facts.of(data.facts, [p.labels for p in listed.photos], data.equal_values)


def evaluate(
    model: LazyCaptioner, config: "Config", split: str, home: str | Path
) -> dict[str, Any]:
    """Score the model on one split, reading the data with the settings of the model's home."""
    from pipeline.resolve import remembered

    data = remembered.with_reading(config, home_of(model.name, home)).data
    photos, facts = choose_photos(model, data, split, home)
    scorer = metrics.Scorer([p.captions for p in photos], [p.product or p.path for p in photos])
    baseline = _served_baseline(model, home)
    if model.card.endpoint:
        from showtell.inference import endpoints

        model.loaded()  # loading creates the home that caches the answers
        model = endpoints.with_checker(model.card, None)  # scores need no confidence
    captions = texts(model, photos)
    scores = _scores(captions, photos, scorer, facts, split)
    if model.card.endpoint:
        scores["failed"] = captions.count("")
    if baseline:
        theirs = texts(baseline, photos)
        scores["served"] = _scores(theirs, photos, scorer, facts, split) | {
            "version": baseline.version
        }
        scores["against_served"] = scorer.gains(captions, theirs)
    return scores


def _served_baseline(model: LazyCaptioner, home: str | Path) -> LazyCaptioner | None:
    served = Home(home).serving.current() if model.card.endpoint else None
    return open_captioner(served.path) if served else None


def _scores(
    captions: list[str],
    photos: list[dataset.Photo],
    scorer: metrics.Scorer,
    facts: Facts,
    split: str,
) -> dict[str, Any]:
    scores = scorer.report(captions, split)
    if facts.values:
        rows = [
            {"id": p.id, "labels": p.labels, "caption": c}
            for p, c in zip(photos, captions, strict=True)
        ]
        scores["facts"] = facts.shares(captions, [photo.labels for photo in photos])
        scores["confusions"] = facts.confusions(rows)
    return scores


def texts(model: LazyCaptioner, photos: list[dataset.Photo]) -> list[str]:
    """Return the model's caption for each photo, or "" where a remote model fails to give one."""
    items = [
        Item.of(photo.path, context_of(photo.labels, model.card.context, photo.id))
        for photo in sorted(photos, key=lambda photo: embedded.order(photo.path))
    ]
    by_path, failures = {}, []
    for row in Loop(model).caption(items):
        by_path[row["file"]] = row.get("caption", "")
        if "error" in row:
            failures.append(f"{row['file']} could not be captioned: {row['error']}")
            if not model.card.endpoint or len(failures) == len(items):
                raise ShowtellError(failures[0])
    if failures:
        progress.warn(f"{len(failures):,} of {len(items):,} photos score 0. {failures[0]}.")
    return [by_path[photo.path] for photo in photos]


def _inspect_split(
    listed: DataSet, data: DataSettings, split: str, ids: PhotoIds, usable: list[verdicts.Verdict]
) -> tuple[list[survey.Checked], list[Skip]]:
    """Open and validate the photos that may be in `split`, and their products' other photos."""
    files = files_for(data.path)
    data = with_eval_share(data, listed.photos, ids.eval_share)
    ids_in = {p.id for p in listed.photos if split in ((p.split,) if p.split else p.choices)}
    products = {p.product for p in listed.photos if p.id in ids_in} - {""}
    possible = tuple(p for p in listed.photos if p.id in ids_in or p.product in products)
    results = survey.inspect_all(replace(listed, photos=possible), data, files, ids, usable)
    skipped = [*listed.skipped, *(each for each in results if isinstance(each, Skip))]
    return [each for each in results if not isinstance(each, Skip)], skipped
