"""This module turns a caption's text into the token ids of an exported model."""

from collections.abc import Callable
from pathlib import Path

from trainer.model.words import WordTokenizer
from trainer.stored import card


def text_ids(model: Path) -> Callable[[str], list[int]]:
    if not (path := model / card.EXTRAS / card.TOKENIZER).exists():
        return WordTokenizer(card.vocabulary(model), card.read_card(model).keep_case).ids
    from tokenizers import Tokenizer

    subwords = Tokenizer.from_file(str(path))
    subwords.encode_special_tokens = True  # "<image>" in a caption is only text
    subwords.no_truncation()
    subwords.no_padding()
    return lambda text: subwords.encode(f" {text}", add_special_tokens=False).ids
