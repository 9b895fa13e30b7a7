"""What the verdicts of the review page change in a data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from captions.files import stem
from captions.photos.checked import Checked
from captions.records import Photo
from captions.text.tokenizer import clean
from captions.verdicts import Verdict


def new_photos(verdicts: Sequence[Verdict], known: Iterable[Checked]) -> list[Photo]:
    """Those that the data lacks. They are for training only, and have no captions yet."""
    present = {one.file_hash for one in known}
    return [
        Photo(f"reviewed/{clean(stem(v.name))}-{v.file_hash[:8]}", str(v.path), (), "train")
        for v in verdicts
        if v.file_hash not in present
    ]


def with_verdict(one: Checked, verdict: Verdict | None) -> Checked:
    """In `train` a correction replaces the captions. What began as a draft is never a reference."""
    if verdict is None or not (verdict.is_reference or one.split == "train"):
        return one
    caption = " ".join(clean(verdict.caption).split())
    replaces = verdict.corrected and one.split == "train"
    kept = () if replaces else tuple(c for c in one.photo.captions if c != caption)
    review = "corrected" if verdict.corrected else "accepted"
    return replace(one, photo=replace(one.photo, captions=(*kept, caption)), review=review)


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
            fates["new_photos"] += one.photo.path == str(verdict.path)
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
            "held-out photo's reference, and a photo that cannot be read is skipped."
        )
    return sentence.format(**counts)
