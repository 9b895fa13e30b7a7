"""This module holds SmolVLM's subword tokenizer, and builds the token ids of its prompt."""

import json
import re
from pathlib import Path

import tensorflow as tf
import tokenizers

from captions.errors import InputError
from trainer.model.interface import Tokenizer
from trainer.pretrained import subwords

# A caption is one line, so tokens with control bytes are banned. The tables decode BPE's alphabet.
_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_END = "<end_of_utterance>"  # the model ends with this, and never with the config's eos_token_id
_MARKERS = ("<|im_start|>", "<fake_token_around_image>", "<global-img>", _END)


class SubwordTokenizer(Tokenizer):
    """SmolVLM's tokenizer, which also holds the token ids of the prompt.

    The prompt is the attribute `before`, the photo's tokens, `after`, then `start`. A photo's
    column values are inserted into `after` at `context_place`, the end of the user's turn.
    """

    def __init__(self, path: Path, size: int, prompt: str) -> None:
        try:
            self._subwords = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"{path} is not a tokenizer: {error}. Download the model's files again."
            ) from error
        self._subwords.encode_special_tokens = True  # "<image>" in a caption is only text
        self._subwords.no_truncation()
        self._subwords.no_padding()
        markers = [self._subwords.token_to_id(marker) for marker in _MARKERS]
        if None in markers:
            raise InputError(
                f"{path} is not a SmolVLM tokenizer: it lacks {_MARKERS[markers.index(None)]}. "
                "Download the model's files again."
            )
        opening, around, whole, self.end = markers
        self.before = [opening, *self._encode("User:"), around, whole]
        reply = self._encode("\nAssistant:")
        self.after, self.start = [around, *self._encode(prompt), self.end, *reply[:-1]], reply[-1]
        self.context_place = self.after.index(self.end)

        self.size, self._path, self._bytes = size, path, [b""] * size
        for token, index in self._subwords.get_vocab(with_added_tokens=False).items():
            self._bytes[index] = _spelling(token)
        for index in self._subwords.get_added_tokens_decoder():
            self._bytes[index] = b""
        self.reserved = [
            i for i, each in enumerate(self._bytes) if not each or _CONTROL.search(each)
        ]

    def ids(self, caption: str) -> list[int]:
        return self._encode(f" {caption}")

    def context_ids(self, text: str) -> list[int]:
        return self._encode(text)

    def context_ids_in_graph(self, texts: tf.Tensor) -> tf.Tensor:
        model = json.loads(self._subwords.to_str())["model"]
        ids_of = {_spelling(token): index for token, index in model["vocab"].items()}
        return subwords.encode(
            texts, ids_of, [(_spelling(a), _spelling(b)) for a, b in model["merges"]]
        )

    def spellings(self) -> list[bytes]:
        return self._bytes

    def files(self) -> dict[str, Path]:
        return {self._path.name: self._path}

    def _encode(self, text: str) -> list[int]:
        return self._subwords.encode(text, add_special_tokens=False).ids


def _spelling(token: str) -> bytes:
    return bytes(_BYTE_OF[character] for character in token)
