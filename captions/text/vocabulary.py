"""This module counts words, and measures how many of them a vocabulary lacks."""

from collections import Counter
from collections.abc import Iterable, Mapping

from captions.settings import VocabularySettings
from captions.text.tokenizer import tokenize

MANY_UNKNOWN = 0.1  # warn above this share of unknown words; all of Flickr8k gives 0.03


def count_words(captions: Iterable[str], keep_case: bool) -> Counter[str]:
    return Counter(word for caption in captions for word in tokenize(caption, keep_case))


def kept_words(counts: Mapping[str, int], settings: VocabularySettings) -> list[str]:
    """Return the vocabulary that TFX Transform will build. Ties go to the word that sorts last."""
    ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
    return [word for word in ranked[: settings.max_size] if counts[word] >= settings.min_count]


def unknown_rate(counts: Mapping[str, int], vocabulary: Iterable[str]) -> float:
    total = sum(counts.values())
    return (total - sum(counts.get(word, 0) for word in vocabulary)) / max(total, 1)


def unknown_warning(words: int, rate: float) -> str | None:
    """Return a warning if `rate`, the share of eval words outside the vocabulary, is high."""
    if rate <= MANY_UNKNOWN:
        return None
    return (
        f"The vocabulary of a model trained from scratch has only {words:,} words, and lacks "
        f"{rate:.0%} of the words in the eval captions. The model can never write those. To use "
        "smolvlm-256m, which can write any word, pass `--config pretrained`."
    )
