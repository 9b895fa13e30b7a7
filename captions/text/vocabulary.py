"""Counting words, and how many of them a vocabulary lacks."""

from collections import Counter
from collections.abc import Iterable, Mapping

from captions.settings import VocabularySettings
from captions.text.tokenizer import tokenize


def count_words(captions: Iterable[str], keep_case: bool) -> Counter[str]:
    return Counter(word for caption in captions for word in tokenize(caption, keep_case))


def kept_words(counts: Mapping[str, int], settings: VocabularySettings) -> list[str]:
    """The vocabulary that Transform will build, which also breaks ties by the later word."""
    ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
    return [word for word in ranked[: settings.max_size] if counts[word] >= settings.min_count]


def unknown_rate(counts: Mapping[str, int], vocabulary: Iterable[str]) -> float:
    total = sum(counts.values())
    return (total - sum(counts.get(word, 0) for word in vocabulary)) / max(total, 1)
