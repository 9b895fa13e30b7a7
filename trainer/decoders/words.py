"""The decoder's vocabulary: three special tokens, then the words."""

from collections.abc import Iterable, Sequence

END, START, UNKNOWN = 0, 1, 2  # END also pads
SPECIAL = ["<end>", "<start>", "<unknown>"]


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.tokens = [*SPECIAL, *words]
        self._ids = {word: index for index, word in enumerate(words, len(SPECIAL))}

    def __len__(self) -> int:
        return len(self.tokens)

    def ids(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def words(self, ids: Iterable[int]) -> list[str]:
        """The words of a padded caption."""
        return [self.tokens[index] for index in ids if index != END]
