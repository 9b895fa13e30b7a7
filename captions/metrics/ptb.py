"""This module splits captions into the tokens on which scores are computed.

The COCO evaluation runs Stanford's Penn Treebank tokenizer, lowers the case and drops most
punctuation. This module does the same for the text found in captions. Tests compare the two.
"""

import sys
import unicodedata

import regex

from captions.text.tokenizer import CHARACTER, CLITIC, LETTER, PART, clean

_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|ste|mt|ft|jr|sr|bros|ave|blvd|rd|inc|co|corp|ltd|dept|univ|etc|vs|"
    "lt|col|gen|sgt|capt|gov|sen|rev|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|sq|"
    "ala|ariz|calif|colo|conn|fla|ga|ind|kan|ky|md|mich|minn|mo|neb|nev|okla|tenn|va|vt|wis|wyo"
)
_TOKEN = regex.compile(
    rf"""(?xi)
    {CHARACTER} | {CLITIC}
    | </?[a-z][a-z0-9]*> | https?://[^\s"<>|()]+[^\s"<>|().!?,-] | \w[\w.]{{,64}}@(?:\w+\.)*\w+
    | (?:[a-z]\.){{2,}}(?!{LETTER}|-) | (?:{_ABBREVIATIONS})\.(?!{LETTER}) | [a-z]\.(?=\s)
    | y'(?=[a-z]) | 'n' | '(?:n|em|til|till|cause|[2-9]0s)(?!{LETTER})
    | (?-i:[A-Z]+(?:&[A-Z]+)+)
    | [\#@][a-z]+
    | (?:[a-z][a-z0-9]*[.!?])+[a-z][a-z0-9]*(?!{LETTER}|-)
    | {LETTER}+(?:[.,]{LETTER}*)+(?:-{PART})+
    | [-+]?\d*(?:[.:,]\d+)+ | [-+]\d+
    | (?:[dol]'(?={LETTER}{{2}}))?{PART}
      (?:(?:[-_/](?:[dol]'(?={LETTER}{{2}}))?|(?<=[a-z][aeiouy])'(?=[aeiou])){PART})*
    | [?!]+ | \*+ | \S
    """,
    regex.V1,
)
_SPELLINGS = str.maketrans(
    {"’": "'", "‘": "`", "“": '"', "”": '"', "–": " -- ", "—": " -- ", "…": "...", "‐": "-"}
    | {"İ": "I", "ı": "i"}  # without knowing the language, I could be the capital of either
)
_WIDTHS = regex.compile(r"[\uff01-\uffee]+")  # full-width Latin and half-width kana
_DROPPED = dict.fromkeys("'\"`.?!,:;-«»‹›„¿¡。、「」『』《》・।॥،؛؟", "")
# COCO's evaluation keeps brackets by mistake (it looks for upper-case names), so they stay here.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_SIGNS = {"£": "#", "€": "$", "¢": "cents", "½": "1/2"}
_TWO_WORDS = ("can not", "gon na", "wan na", "got ta", "lem me", "gim me")
_REWRITTEN = _DROPPED | _BRACKETS | _SIGNS | {two.replace(" ", ""): two for two in _TWO_WORDS}


def scoring_tokens(text: str) -> list[str]:
    tokens: list[str] = []
    text = clean(text).replace("&amp;", "&").replace("&quot;", '"').replace("&apos;", "'")
    if not text.isascii():
        text = _WIDTHS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = text.translate(_SPELLINGS).replace("i\u0307", "i")  # Python's lower case of İ
    chunks = text.split()
    for place, chunk in enumerate(chunks, 1):
        if chunk.isascii() and chunk.isalpha():
            found = [chunk]
        else:
            found = _TOKEN.findall(chunk if place == len(chunks) else f"{chunk} ")
        for token in map(str.casefold, found):
            if token in _REWRITTEN:
                tokens += _REWRITTEN[token].split()
            else:
                tokens.append(sys.intern(token))
    return tokens
