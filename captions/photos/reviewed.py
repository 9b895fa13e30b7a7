"""This module applies reviewers' verdicts to a data set, adding captions and photos to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from captions import progress
from captions.errors import InputError
from captions.evidence.decisions import same_context
from captions.evidence.verdicts import SHEET_KEY, Verdict
from captions.photos import authors
from captions.readers import columns, dataset
from captions.readers.choice import LIST_OF_FORMATS
from captions.readers.document import NoCaptions
from captions.readers.mappings.products import product_of
from captions.records import DRAFT, Cause, Checked, DataSet, Photo
from captions.settings import DataSettings
from captions.storage.files import Files, stem
from captions.text.tokenizer import clean

FORMAT = "reviews"  # the format's name when all of the captions come from verdicts
MORE = (
    "A run needs captions to train on, and others to evaluate with. To add both kinds, run "
    "`showtell review PHOTOS` with the same --home and no --model. Evaluation captions are the "
    "ones that it asks you to write into an empty box."
)


def load(
    settings: DataSettings,
    files: Files,
    verdicts: Sequence[Verdict],
    warn: bool = True,
    home: Path | None = None,
) -> DataSet:
    """Read the data set. It may have no captions of its own if `verdicts` supply some.

    The records in `home` identify captions that its models wrote, even if the data does not say so.
    """
    began_here = any(verdict.held_out for verdict in verdicts)
    if verdicts and settings.path == str(verdicts[0].path.parent):
        return _verdicts_alone(settings, verdicts)
    try:
        found = dataset.load(settings, files, warn=warn, revise=authors.known_to(home, files))
    except NoCaptions as refusal:
        may_have_some = settings.caption_column or (refusal.suggested_settings and not began_here)
        if may_have_some or "{" in str(settings.path):
            raise
        if not verdicts:
            advice = "If you have no captions yet, `showtell review` can draft some."
            raise InputError(f"{refusal} {advice}") from None
        found = _verdicts_alone(settings, verdicts)
        if warn:
            why = str(refusal).removesuffix(LIST_OF_FORMATS)
            progress.say(
                "Training uses only the captions from `showtell review`, as the data has none. "
                f"{why}"
            )
        return found
    if any(SHEET_KEY in photo.labels for photo in (*found.photos, *found.by_model)):
        raise InputError(
            f"{settings.path} holds a sheet from `showtell review --export`, whose captions are a "
            "model's drafts. Import it with `showtell review --import SHEET` and the same --home, "
            "and then move it out of the data."
        )
    if verdicts and found.by_model and not found.photos:
        return _verdicts_alone(settings, verdicts)
    dataset.require_captions(found, settings.path)
    if not began_here:
        return found
    if not found.photos and all(skip.cause is Cause.NO_CAPTION for skip in found.skipped):
        return _verdicts_alone(settings, verdicts)
    skipped = (replace(s, fault=False) if s.cause is Cause.NO_CAPTION else s for s in found.skipped)
    return replace(found, skipped=tuple(skipped))


def _verdicts_alone(settings: DataSettings, verdicts: Sequence[Verdict]) -> DataSet:
    columns.checked(list(map(as_photo, verdicts)), settings)
    return DataSet(FORMAT, (), ())


def require_enough(verdicts: Sequence[Verdict]) -> None:
    """Refuse a run whose only data is reviewed photos, unless both train and eval get some."""
    held_out = sum(verdict.held_out for verdict in verdicts)
    if held_out in (0, len(verdicts)):
        counts = f"train {len(verdicts) - held_out:,}, eval {held_out:,}"
        raise InputError(
            f"Too few photos have been reviewed to train on reviews alone ({counts}). {MORE}"
        )


def as_photo(verdict: Verdict) -> Photo:
    """Turn a verdict into a Photo, in `train` unless it was randomly reserved for `eval`."""
    name = f"reviewed/{clean(stem(verdict.name))}-{verdict.file_hash[:8]}"
    split = "eval" if verdict.held_out else "train"
    photo = Photo(name, str(verdict.path), (verdict.caption,), split, verdict.context)
    return replace(photo, product=product_of(verdict.context))


def new_photos(verdicts: Sequence[Verdict], known: Iterable[Checked]) -> list[Photo]:
    present = {one.file_hash for one in known}
    return [replace(as_photo(v), captions=()) for v in verdicts if v.file_hash not in present]


def with_verdict(one: Checked, verdict: Verdict | None, context: Sequence[str] = ()) -> Checked:
    """Add a photo's reviewed caption. In `train`, a correction replaces the other captions."""
    if verdict is None or not (verdict.is_reference or one.split == "train"):
        return one
    own = columns.context_of(one.photo.labels, context, one.photo.id)
    if not same_context(verdict.context, own):
        return one  # the verdict is for another row with this photo, and may name that row's brand
    caption = " ".join(clean(verdict.caption).split())
    replaces = verdict.corrected and one.split == "train"
    kept = () if replaces else tuple(c for c in one.photo.captions if c != caption)
    review = "corrected" if verdict.corrected else "accepted"
    sources = {text: source for text, source in one.photo.sources.items() if text in kept}
    if not (verdict.is_reference or caption in one.photo.references):
        sources[caption] = DRAFT
    photo = replace(one.photo, captions=(*kept, caption), sources=sources)
    return replace(one, photo=photo, review=review)


def count(verdicts: Sequence[Verdict], photos: Iterable[Checked]) -> dict[str, int]:
    """Count the verdicts by how the run uses them. `new_photos` overlaps the other counts."""
    by_file = {one.file_hash: one for one in photos}
    fates: Counter[str] = Counter()
    for verdict in verdicts:
        one = by_file.get(verdict.file_hash)
        if one is None or not one.review:
            fates["unused"] += 1
        else:
            fates[one.review if one.split == "train" else "corrected_references"] += 1
            fates["new_photos"] += one.split == "train" and one.photo.path == str(verdict.path)
    names = ("corrected", "accepted", "new_photos", "corrected_references", "unused")
    return {name: fates[name] for name in names}


def describe(counts: dict[str, int]) -> str:
    sentence = (
        "Training uses {corrected:,} corrected and {accepted:,} accepted captions from review, "
        "{new_photos:,} of them for new photos."
    )
    if counts["corrected_references"]:
        sentence += " {corrected_references:,} captions written with no draft are used for scoring."
    if counts["unused"]:
        sentence += (
            " {unused:,} verdicts are unused. A verdict is unused if its photo is held out and its "
            "caption began as a model's draft, if the row's context has changed since the review, "
            "or if the photo cannot be read."
        )
    return sentence.format(**counts)
