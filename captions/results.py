"""This module scores any system's captions, given as a file in COCO's results format."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captions import progress
from captions.errors import InputError
from captions.limits import MAX_CAPTION_CHARACTERS
from captions.metrics.facts import Facts
from captions.metrics.ptb import scoring_tokens
from captions.metrics.scorer import Scorer
from captions.photos import authors
from captions.photos.identity import PhotoIds
from captions.readers import columns
from captions.readers.dataset import load, require_captions
from captions.readers.document import Document
from captions.readers.mappings.columns import plain
from captions.readers.mappings.values import objects_of, text_of
from captions.readers.resolver import Resolver, name_key
from captions.readers.source import Source, examples
from captions.readers.splits import SPLIT_NAMES, with_eval_share
from captions.records import SPLITS, Checked, DataSet, Photo
from captions.settings import DataSettings
from captions.storage.files import FileInfo, Files, base_name


class _Result(NamedTuple):
    id: str
    file: str
    caption: str


def score_results(
    results_path: str,
    settings: DataSettings,
    files: Files,
    split: str | None = None,
    meteor: bool = False,
    ids: PhotoIds | None = None,
    home: Path | None = None,
) -> dict[str, Any]:
    """Score a file of captions against the data's references, optionally in one `split` only."""
    if split is not None and split not in SPLIT_NAMES:
        raise InputError(f"There is no split named {split!r}. The splits are {', '.join(SPLITS)}.")
    scorer_of_meteor = _meteor() if meteor else None
    results, failed = _read(str(results_path), settings, files)
    dataset = load(settings, files, need_photos=False, revise=authors.known_to(home, files))
    require_captions(dataset, settings.path)
    if dataset.skipped:
        first = dataset.skipped[0]
        progress.warn(
            f"Skipped {len(dataset.skipped):,} photos or captions of {settings.path}. For "
            f"example, {first.item}: {first.reason}."
        )
    source = Source(str(settings.path), settings, files)
    matched = _match(results, dataset.photos + dataset.by_model, results_path, source)
    if not (pairs := [pair for pair in matched if pair[0].references]):
        raise InputError(
            f"{settings.path} has no human-written reference for any of the captions being scored. "
            "Give data in which people captioned those photos."
        )
    if left_out := len(matched) - len(pairs):
        progress.warn(f"Left out {left_out:,} results that have no human-written reference.")
    if split is not None:
        split = SPLIT_NAMES[split]
        pairs = _within(split, pairs, dataset, settings, files, ids or PhotoIds(), home)
    references = [photo.references for photo, _ in pairs]
    captions = [caption for _, caption in pairs]
    scores = Scorer(references).report(captions, split or _splits_of([p for p, _ in pairs]))
    if settings.facts:
        rows = [photo.labels for photo in columns.checked(dataset.photos, settings)]
        facts = Facts.of(settings.facts, rows, settings.equal_values)
        scores["facts"] = facts.shares(captions, [photo.labels for photo, _ in pairs])
    if scorer_of_meteor:
        truths = {i: [_line(text) for text in texts] for i, texts in enumerate(references)}
        answers = {i: [_line(text)] for i, text in enumerate(captions)}
        scores["meteor"] = 100 * scorer_of_meteor().compute_score(truths, answers)[0]
    return {**scores, "reference_images": len(dataset.photos), "failed": failed}


def _read(path: str, settings: DataSettings, files: Files) -> tuple[list[_Result], list[str]]:
    document = Document.at(path, files, settings)
    rows = [value for _, value in document.values()] if document.is_json() else []
    rows = rows[0] if len(rows) == 1 and isinstance(rows[0], list) else rows
    for note in document.notes:
        progress.warn(f"{note.what}: {note.place}.")
    results, failed = [], []
    for number, spelt in enumerate(objects_of(rows, path), 1):
        place, row = f"{path}, item {number}", {plain(key): spelt[key] for key in spelt}
        identity, file = (text_of(row.get(key), place) for key in ("imageid", "file"))
        if not (identity or file) or (row.get("caption") is None and "error" not in row):
            raise InputError(f'{place} needs the form {{"image_id": 139, "caption": "a cat"}}.')
        if row.get("caption") is None:
            failed.append(identity or file)
        elif len(caption := text_of(row["caption"], place)) > MAX_CAPTION_CHARACTERS:
            raise InputError(
                f"{place} has a caption over {MAX_CAPTION_CHARACTERS:,} characters. Shorten it."
            )
        else:
            results.append(_Result(identity or file, file, caption))
    if failed:
        progress.warn(f"Results with an error and no caption are not scored: {examples(failed)}.")
    if not results:
        raise InputError(f'{path} has no captions like [{{"image_id": 139, "caption": "a cat"}}].')
    return results, failed


def _match(
    results: list[_Result], photos: Sequence[Photo], results_path: str, references: Source
) -> list[tuple[Photo, str]]:
    resolver = Resolver(references, [FileInfo(photo.path, 0, 0) for photo in photos])
    by_id, by_path = {each.id: [each.path] for each in photos}, {each.path: each for each in photos}
    by_bare_id = defaultdict(list)
    for photo in photos:
        by_bare_id[base_name(photo.id).lstrip("0")].append(photo.path)  # without its span
    pairs, unknown = [], []
    for result in results:
        # Try the file name before the id, because the "2" of 2.jpg may be another photo's id.
        paths = (
            resolver.namesakes(result.file)
            or by_id.get(result.id)
            or resolver.namesakes(result.id)
            or by_bare_id[name_key(result.id).lstrip("0")]
        )
        if len(paths) > 1:
            raise InputError(
                f"{result.file or result.id} in {results_path} could be "
                f"{examples(by_path[path].id for path in paths)}. Use one of those as its image_id."
            )
        if paths:
            pairs.append((by_path[paths[0]], result.caption))
        else:
            unknown.append(result.id)
    if unknown:
        raise InputError(
            f"{len(unknown):,} of the {len(results):,} ids in {results_path} are not in "
            f"{references.path}: {examples(unknown)}. The references' ids look like this: "
            f"{examples(photo.id for photo in photos[:3]) or '(there are none)'}. To take the ids "
            "from another column, set data.id_column."
        )
    if repeated := [name for name, n in Counter(photo.id for photo, _ in pairs).items() if n > 1]:
        raise InputError(
            f"{results_path} has more than one caption for {examples(repeated)}. Keep one for each "
            "photo."
        )
    return pairs


def _within(
    split: str,
    pairs: list[tuple[Photo, str]],
    dataset: DataSet,
    settings: DataSettings,
    files: Files,
    ids: PhotoIds,
    home: Path | None,
) -> list[tuple[Photo, str]]:
    members = {photo.id for photo in dataset.photos if photo.split == split}
    if any(photo.split is None and split in photo.choices for photo in dataset.photos):
        from captions.photos import survey  # loads Pillow, which nothing else here needs

        listed = load(settings, files, warn=False, revise=authors.known_to(home, files))
        settings = with_eval_share(settings, listed.photos, ids.eval_share)
        checked = survey.inspect_all(listed, settings, files, ids)
        usable = [each for each in checked if isinstance(each, Checked)]
        if not usable:
            raise InputError(
                f"{settings.path} gives no {split} split, and the photos from which to compute one "
                "were not found. Set data.photo_folder, or score without --split."
            )
        members = {each.photo.id for each in usable if each.split == split}
    kept = [pair for pair in pairs if pair[0].id in members]
    if not kept:
        raise InputError(
            f"None of the {len(pairs):,} results is for a photo in the {split} split. Choose "
            "another --split, or leave it out."
        )
    if len(kept) < len(pairs):
        progress.say(f"Left out {len(pairs) - len(kept):,} results outside the {split} split.")
    if len(kept) < len(members):
        progress.warn(
            f"Only {len(kept):,} of the {len(members):,} {split} photos have a result. Only those "
            "are scored."
        )
    return kept


def _splits_of(photos: list[Photo]) -> str:
    named = {name for photo in photos for name in ([photo.split] if photo.split else photo.choices)}
    return "all" if len(named) == len(SPLITS) else "+".join(n for n in SPLITS if n in named)


def _meteor() -> Any:
    try:
        from pycocoevalcap.meteor.meteor import Meteor
    except ImportError:
        raise InputError("METEOR is not installed. Run: pip install 'showtell[meteor]'.") from None
    if not shutil.which("java"):
        raise InputError("METEOR needs Java, and there is no `java` on the PATH.")
    return Meteor


def _line(text: str) -> str:
    return " ".join(scoring_tokens(text))
