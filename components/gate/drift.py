"""How today's training data differs from that of the served model."""

from collections.abc import Iterable
from typing import Any

from captions.text.vocabulary import unknown_rate
from components.artifacts.encoded import CaptionShards
from components.settings import ValidationSettings


def profile(
    captions: CaptionShards, vocabulary: Iterable[str], keep_case: bool
) -> dict[str, float]:
    """The training split in three figures, as a model with this vocabulary sees it."""
    train, counts = captions.summary["splits"]["train"], captions.word_counts(keep_case)
    return {
        "photos": train["images"],
        "mean_length": sum(counts.values()) / train["captions"],
        "unknown_rate": unknown_rate(counts, vocabulary),
    }


def compare(
    then: dict[str, float], now: dict[str, float], limits: ValidationSettings
) -> list[dict[str, Any]]:
    """One entry per figure, with a sentence, and whether it passed its limit."""
    changes = [
        (
            "unknown_rate",
            "unknown words {:.1%} to {:.1%}",
            now["unknown_rate"] - then["unknown_rate"],
            "max_unknown_rate_rise",
        ),
        (
            "mean_length",
            "caption length {:.1f} to {:.1f}",
            abs(now["mean_length"] / then["mean_length"] - 1),
            "max_length_change",
        ),
        (
            "photos",
            "training photos {:,} to {:,}",
            1 - now["photos"] / then["photos"],
            "max_photo_drop",
        ),
    ]
    entries = []
    for name, wording, change, setting in changes:
        limit = getattr(limits, setting)
        exceeded = limit is not None and change > limit
        sentence = wording.format(then[name], now[name])
        if exceeded:
            sentence += f", past validation.{setting} = {limit:g}"
        figures = {"name": name, "served": then[name], "now": now[name]}
        entries.append({**figures, "exceeded": exceeded, "sentence": sentence})
    return entries
