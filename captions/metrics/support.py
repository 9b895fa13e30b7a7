"""This module finds the words that a model writes but that the photo's references do not use."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from captions.metrics.ptb import scoring_tokens

_WORDS, _EXAMPLES = 15, 3


def unsupported_words(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the caption words that most often appear in no reference, with example photo ids."""
    used, unsupported = _counted(rows)
    ranked = sorted(unsupported.items(), key=lambda item: (-len(item[1]), item[0]))
    return [
        {"word": word, "used": used[word], "unsupported": len(ids), "examples": ids[:_EXAMPLES]}
        for word, ids in ranked[:_WORDS]
    ]


def unsupported_share(rows: Sequence[dict[str, Any]]) -> float:
    used, unsupported = _counted(rows)
    return sum(map(len, unsupported.values())) / max(used.total(), 1)


def _counted(rows: Sequence[dict[str, Any]]) -> tuple[Counter[str], dict[str, list[Any]]]:
    used: Counter[str] = Counter()
    unsupported = defaultdict(list)
    for row in rows:
        said = {_stem(word) for text in row["references"] for word in scoring_tokens(text)}
        for word in set(scoring_tokens(row["caption"])) - ENGLISH_STOP_WORDS:
            used[word] += 1
            if _stem(word) not in said:
                unsupported[word].append(row["id"])
    return used, unsupported


def _stem(word: str) -> str:
    """Strip English endings, so that "runs" matches "running". Other languages change little."""
    return re.sub(r"(.)\1$", r"\1", re.sub(r"(?<=...)(ing|ed|es|(?<!s)s|e)$", "", word))
