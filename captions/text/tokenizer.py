"""This module splits captions in any script into the model's tokens, and joins them again."""

import unicodedata
from collections.abc import Iterable

import regex

GLUE = "\uffed"
"""The prefix of a token that follows the previous token without a space."""

# Scripts written without spaces: each character, with its marks, is a token.
_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{Nl}]]"
)
CHARACTER = rf"{_UNSPACED}\p{{M}}*"
# The zero-width joiners are part of words in Persian and in Indic scripts.
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--{_UNSPACED}]"
CLITIC = rf"(?i:n't|'(?:s|m|d|re|ve|ll))(?!{LETTER})"
PART = rf"(?:(?!{CLITIC}){LETTER})+"
_INITIALS = rf"(?:[a-zA-Z]\.){{2,}}(?!{LETTER})"
_WORD = rf"{_INITIALS}|{PART}(?:(?:[-_/]|(?!{CLITIC})'|(?<=\d)[.,:](?=\d)){PART})*"

_TOKEN = regex.compile(
    rf"(?P<character>{CHARACTER})|(?P<clitic>{CLITIC})|(?P<word>{_WORD})"
    r"|(?P<symbol>[[\p{S}%&#@]--[<>`^~|]]\p{M}*)|(?P<punctuation>\S)",
    regex.V1,
)
_COLOUR_CODE = r"\x1b\[[\d;]*m"
_INVISIBLE = regex.compile(rf"{_COLOUR_CODE}|[[\p{{Cf}}\p{{Cs}}{GLUE}]--[\u200b-\u200d]]", regex.V1)
_BLANK = regex.compile(r"[\p{Cc}\u200b]")


def clean(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return unicodedata.normalize("NFC", _BLANK.sub(" ", _INVISIBLE.sub("", text)))


def tokenize(text: str, keep_case: bool = False) -> list[str]:
    text = clean(text) if keep_case else clean(text).replace("İ", "i").lower().replace("’", "'")
    bare = text.rstrip(" .")
    if not keep_case and bare.isascii() and bare.replace(" ", "").isalpha():
        return bare.split()  # most captions need no more
    tokens: list[str] = []
    end = None
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup
        if kind == "punctuation" and not keep_case:
            continue
        if tokens:
            glued = match.start() == end or (kind == "clitic" and not keep_case)
        else:
            glued = kind == "character"  # so that it is the same token as in mid-sentence
        tokens.append(GLUE + match[0] if glued else match[0])
        end = match.end()
    return tokens


def detokenize(tokens: Iterable[str]) -> str:
    return " ".join(tokens).replace(f" {GLUE}", "").replace(GLUE, "")
