"""Holding the graph's subwords to those of the `tokenizers` library."""

import random
import unicodedata

import tensorflow as tf

from captions.readers.columns import context_of
from captions.text.context import as_text, padded
from trainer.export.context import context_texts

_PARTS = [
    *"éßñÅøİ½٣Ⅷ'’:.-&< \n\t\0\xa0\xad\u200b\u2028\ufeff",
    *["'s", "'S", "'ll", "  ", "12", "1948", "黒い猫", "🐈‍⬛", "नमस्ते", "Ωμέγα", "\x1b[31m"],
    *["red", "rere", "erer", " a", "Puma", "aaaaa", "-----", "..."],
    *["<end_of_utterance>", "<image>", "<|im_start|>"],
]


def check_subwords(tokenizer, count):
    draw, columns = random.Random(0), ["brand", "size  2"]

    def value():
        parts = draw.choices(
            [*_PARTS, *map(chr, draw.sample(range(0x300), 8))], k=draw.randrange(8)
        )
        return unicodedata.normalize("NFC", "".join(parts))

    rows = [{name: value() for name in columns} for _ in range(count)]
    expected = [tokenizer.context_ids(as_text(context_of(row, columns, ""))) for row in rows]
    texts = context_texts(columns, tf.constant([list(row.values()) for row in rows]))
    found = tokenizer.context_ids_in_graph(texts).numpy()
    for row, ours, theirs in zip(rows, found.tolist(), padded(expected).tolist(), strict=True):
        assert ours == theirs, row
    spellings = tokenizer.spellings()
    assert all(spellings[each] for ids in expected for each in ids)  # a special token has none
