"""What the verdicts of the review page change in a data set."""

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

FORMAT = "reviews"  # of data that has no captions but the verdicts'
MORE = (
    "A run needs captions to train on, and others to be judged by. `showtell review PHOTOS`, "
    "with no --model, asks for both: the second kind is written into an empty box."
)


def load(
    settings: DataSettings,
    files: Files,
    verdicts: Sequence[Verdict],
    warn: bool = True,
    home: Path | None = None,
) -> DataSet:
    """The data, which needs no captions of its own where verdicts give them.

    The `home` can tell which captions its models wrote, even if they carry no mark.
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
            advice = "If there are none yet, `showtell review` drafts them."
            raise InputError(f"{refusal} {advice}") from None
        found = _verdicts_alone(settings, verdicts)
        if warn:
            why = str(refusal).removesuffix(LIST_OF_FORMATS)
            progress.say(f"Only the verdicts are learnt from. {why}")
        return found
    if any(SHEET_KEY in photo.labels for photo in (*found.photos, *found.by_model)):
        raise InputError(
            f"{settings.path} holds a table of `showtell review --export`, whose captions are a "
            "model's drafts. Give it to `showtell review --import`, and move it out of the data."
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
    """`survey.place` adds their photos, as it does to any data."""
    columns.checked(list(map(as_photo, verdicts)), settings)
    return DataSet(FORMAT, (), ())


def require_enough(verdicts: Sequence[Verdict]) -> None:
    """For a run that has nothing else."""
    held_out = sum(verdict.held_out for verdict in verdicts)
    if held_out in (0, len(verdicts)):
        counts = f"train {len(verdicts) - held_out:,}, eval {held_out:,}"
        raise InputError(f"The verdicts are too few ({counts}). {MORE}")


def as_photo(verdict: Verdict) -> Photo:
    """Only one that was drawn at random may judge a model: the others were doubtful."""
    name = f"reviewed/{clean(stem(verdict.name))}-{verdict.file_hash[:8]}"
    split = "eval" if verdict.held_out else "train"
    photo = Photo(name, str(verdict.path), (verdict.caption,), split, verdict.context)
    return replace(photo, product=product_of(verdict.context))


def new_photos(verdicts: Sequence[Verdict], known: Iterable[Checked]) -> list[Photo]:
    """Those that the data lacks. They have no captions yet."""
    present = {one.file_hash for one in known}
    return [replace(as_photo(v), captions=()) for v in verdicts if v.file_hash not in present]


def with_verdict(one: Checked, verdict: Verdict | None, context: Sequence[str] = ()) -> Checked:
    """In `train` a correction replaces the captions. What began as a draft is never a reference."""
    if verdict is None or not (verdict.is_reference or one.split == "train"):
        return one
    own = columns.context_of(one.photo.labels, context, one.photo.id)
    if not same_context(verdict.context, own):
        return one  # it is about another row with this photo, and may name that row's brand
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
    """What became of each verdict. `new_photos` counts some of the first two again."""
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
        sentence += " {corrected_references:,} captions written with no draft are references."
    if counts["unused"]:
        sentence += (
            " {unused:,} verdicts are unused: words that began as a model's draft are never a "
            "held-out photo's reference, a verdict holds only for the context that was reviewed, "
            "and a photo that cannot be read is skipped."
        )
    return sentence.format(**counts)
