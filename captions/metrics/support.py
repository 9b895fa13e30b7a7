"""Whether single captions are borne out by their photos' references. One reference is enough."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from sklearn.preprocessing import normalize

from captions.metrics.ptb import scoring_tokens

BETTER_THAN = 0.95  # of the other photos
_ROWS_AT_ONCE = 512
_WORDS, _EXAMPLES = 15, 3


def are_right(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """[photos]: whether a caption fits its own references better than 95% of other photos' do.

    The fit is a cosine over runs of three letters, so that "runs" meets "running", weighted by
    their rarity. A tie counts for the caption, since photos may share their captions, but what
    every photo has weighs nothing.
    """
    runs = CountVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 3),
        preprocessor=lambda text: " ".join(scoring_tokens(text)),
        binary=True,
        dtype=float,
    )
    counts = runs.fit_transform([*(" ".join(texts) for texts in references), *captions])
    theirs, ours = counts[: len(references)], counts[len(references) :]  # [photos, runs]
    rarity = np.log(len(references) / np.maximum(theirs.getnnz(0), 1)) ** 0.5
    theirs, ours = (normalize(each.multiply(rarity).tocsr()) for each in (theirs, ours))
    right = []
    for first in range(0, len(captions), _ROWS_AT_ONCE):
        fits = (ours[first : first + _ROWS_AT_ONCE] @ theirs.T).toarray()  # [rows, photos]
        own = fits.diagonal(first)
        better = (fits > own[:, None] + 1e-9).sum(1)
        right.append((own > 0) & (better <= (1 - BETTER_THAN) * (len(references) - 1)))
    return np.concatenate(right)


def unsupported_words(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The words that `caption` most often has where `references` lack them, with photos' `id`s."""
    used: Counter[str] = Counter()
    unsupported = defaultdict(list)
    for row in rows:
        said = {_stem(word) for text in row["references"] for word in scoring_tokens(text)}
        for word in set(scoring_tokens(row["caption"])) - ENGLISH_STOP_WORDS:
            used[word] += 1
            if _stem(word) not in said:
                unsupported[word].append(row["id"])
    ranked = sorted(unsupported.items(), key=lambda item: (-len(item[1]), item[0]))
    return [
        {"word": word, "used": used[word], "unsupported": len(ids), "examples": ids[:_EXAMPLES]}
        for word, ids in ranked[:_WORDS]
    ]


def _stem(word: str) -> str:
    """So that "runs" supports "running". Other languages are mostly compared as they are."""
    return re.sub(r"(.)\1$", r"\1", re.sub(r"(?<=...)(ing|ed|es|(?<!s)s|e)$", "", word))
