"""The words that scores are computed on.

The COCO evaluation runs Stanford's Penn Treebank tokenizer, lowers the case and drops most
punctuation. This does the same for what occurs in captions; the tests compare the two.
"""

import sys

import regex

from captions.tokenizer import CHARACTER, CLITIC, LETTER, clean

_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|ste|mt|ft|jr|sr|bros|ave|blvd|rd|inc|co|corp|ltd|dept|univ|etc|vs|"
    "lt|col|gen|sgt|capt|gov|sen|rev|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|calif"
)
_PART = rf"(?:(?!{CLITIC}){LETTER})+"
_TOKEN = regex.compile(
    rf"""(?xi)
    {CHARACTER} | {CLITIC}
    | </?[a-z][a-z0-9]*>
    | (?:[a-z]\.){{2,}}(?!{LETTER}|-) | (?:{_ABBREVIATIONS})\.(?!{LETTER}) | [a-z]\.(?=\s)
    | 'n' | '(?:n|em|til|till|cause|[2-9]0s)(?!{LETTER})
    | (?-i:[A-Z]+(?:&[A-Z]+)+)
    | [\#@][a-z]+
    | (?:[a-z][a-z0-9]*[.!?])+[a-z][a-z0-9]*(?!{LETTER}|-)
    | {LETTER}+(?:[.,]{LETTER}*)+(?:-{_PART})+
    | [-+]?\d*(?:[.:,]\d+)+ | [-+]\d+
    | (?:[dol]'(?={LETTER}{{2}}))?{_PART}
      (?:(?:[-_/](?:[dol]'(?={LETTER}{{2}}))?|(?<=[a-z][aeiouy])'(?=[aeiou])){_PART})*
    | [?!]+ | \*+ | \S
    """,
    regex.V1,
)
_SPELLINGS = str.maketrans(
    {"’": "'", "‘": "`", "“": '"', "”": '"', "–": " -- ", "—": " -- ", "…": "...", "‐": "-"}
)
# The evaluation means to drop brackets, but looks for their names in upper case, so they stay.
_REWRITTEN = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"cannot": "can not", "gonna": "gon na", "wanna": "wan na", "gotta": "got ta"},
    **{"lemme": "lem me", "gimme": "gim me", "£": "#", "€": "$", "¢": "cents", "½": "1/2"},
    **dict.fromkeys("'\"`.?!,:;-«»‹›„¿¡。、，！？：；「」『』（）《》・।॥،؛؟", ""),
}


def scoring_tokens(text: str) -> list[str]:
    tokens: list[str] = []
    text = clean(text).replace("&amp;", "&").replace("&quot;", '"').replace("&apos;", "'")
    chunks = text.split() if text.isascii() else text.translate(_SPELLINGS).split()
    for place, chunk in enumerate(chunks, 1):
        if chunk.isascii() and chunk.isalpha():
            found = [chunk]
        else:
            found = _TOKEN.findall(chunk if place == len(chunks) else f"{chunk} ")
        for token in map(str.lower, found):
            if token in _REWRITTEN:
                tokens += _REWRITTEN[token].split()
            else:
                tokens.append(sys.intern(token))
    return tokens
