"""This module holds the word-level tokenizer of the models that are trained from scratch."""

from collections.abc import Iterable, Sequence

from captions.text.tokenizer import GLUE, tokenize
from trainer.model.interface import Tokenizer

END, START, UNKNOWN = SPECIAL = range(3)


class WordTokenizer(Tokenizer):
    start, end, reserved = START, END, (START, UNKNOWN)

    def __init__(self, words: Sequence[str], keep_case: bool = False) -> None:
        self.words, self.size = list(words), len(SPECIAL) + len(words)
        self._ids = {word: index for index, word in enumerate(words, len(SPECIAL))}
        self._keep_case = keep_case

    def ids(self, caption: str) -> list[int]:
        return self.look_up(tokenize(caption, self._keep_case))

    def look_up(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def spellings(self) -> list[bytes]:
        spelt = (word[1:] if word.startswith(GLUE) else f" {word}" for word in self.words)
        return [b""] * len(SPECIAL) + [word.encode() for word in spelt]
