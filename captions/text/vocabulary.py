"""Counting words, and how many of them a vocabulary lacks."""

from collections import Counter
from collections.abc import Iterable, Mapping

from captions.settings import VocabularySettings
from captions.text.tokenizer import tokenize

MANY_UNKNOWN = 0.1  # all of Flickr8k leaves 0.03


def count_words(captions: Iterable[str], keep_case: bool) -> Counter[str]:
    return Counter(word for caption in captions for word in tokenize(caption, keep_case))


def kept_words(counts: Mapping[str, int], settings: VocabularySettings) -> list[str]:
    """The vocabulary that Transform will build, which also breaks ties by the later word."""
    ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
    return [word for word in ranked[: settings.max_size] if counts[word] >= settings.min_count]


def unknown_rate(counts: Mapping[str, int], vocabulary: Iterable[str]) -> float:
    total = sum(counts.values())
    return (total - sum(counts.get(word, 0) for word in vocabulary)) / max(total, 1)


def unknown_warning(words: int, rate: float) -> str | None:
    """For a model from scratch that knows `words`, and not `rate` of the words in `eval`."""
    if rate <= MANY_UNKNOWN:
        return None
    return (
        f"A model from scratch knows only {words:,} words, and can never write {rate:.0%} of those "
        "in eval's references. The pretrained smolvlm-256m (`--config pretrained`) can write any."
    )
