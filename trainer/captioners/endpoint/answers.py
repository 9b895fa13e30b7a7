"""This module extracts the caption from a chat completion, or says why there is none."""

import json
import re
from contextlib import suppress
from typing import Any

from captions.limits import MAX_CAPTION_CHARACTERS
from captions.metrics.facts import words
from captions.text.tokenizer import clean
from trainer.request import Row

MOST_TOKENS = 2048  # enough for a model to reason before it answers

_THOUGHT = r"(?:think|thinking|thought|reason|reasoning|analysis|reflection)"
# Some chat templates add the opening reasoning tag, so an answer may have only the closing tag.
_REASONING = re.compile(rf"(?is)\A.*(?:[<\[◁]/(?:\w+:)?{_THOUGHT}[>\]▷]|final<\|message\|>)")
_ANSWER = re.compile(r"(?is).*<(?:answer|caption|\|begin_of_box\|)>(.*?)<(?:/\w+|\|end_of_box\|)>")
_FENCE = re.compile(r"```(?:\w*\n)?")
_TAG = re.compile(rf'(?i)</?[a-z|][^<>]*>|[\[◁]{_THOUGHT}[\]▷]|{{\s*"')
_LIST_ITEM = re.compile(r"(?m)^\W*(?:[-*•]|\d+[.)]|[Oo]ption \d\W*) ")
_PREAMBLE = re.compile(r"(?i)\A(?:(?:sure|certainly|okay|here)\b[^:\n]*:[* ]*\n|\**caption\**:\**)")
_QUOTATION = re.compile(r'["“]([^"“”]*)["”]')
_QUOTED = re.compile(rf"(?:\*\*)?{_QUOTATION.pattern}(?:\*\*)?|\*\*([^*]*)\*\*")
_APOLOGY = re.compile(
    r"(?i)sorry[,.!]|unfortunately,|as an ai\b|my apologies|i apologi[sz]e"
    r"|i(?:'m| am) (?:\w+ )?(?:sorry|afraid|unable|not able)"
    r"|i (?:can ?not|can't|won't|will not|don't|do not)\b"
    r"|es tut mir leid|(?:je suis )?désolé|lo siento|mi dispiace|desculpe|抱歉|对不起|申し訳"
)
_REFUSAL = re.compile(
    r"(?i)(?:\A|\bi |\bi'm |\bi am )(?:can ?not|can't|won't|will not|unable to|not able to) "
    r"(?:help|assist|identify|describe|provide|caption|comply|process|generate)\b"
    # A text-only model may receive the prompt without the photo, and ask for one.
    r"|\bno (?:image|photo|picture) (?:was |is |has been )?(?:provided|attached|uploaded)"
    r"|\bplease (?:provide|upload|attach|share) (?:an?|the) (?:image|photo|picture)"
)
# The values of `finish_reason` that mean a complete answer. Any other counts as cut short.
_COMPLETE = ("stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete")


def caption_in(completion: dict[str, Any]) -> Row:
    """Extract a chat completion's caption as `{"caption": ...}`, or return `{"error": ...}`."""
    choice, spent = completion["choices"][0], (completion.get("usage") or {})
    message, finish = choice["message"], (choice.get("finish_reason") or "stop").lower()
    content = message.get("content") or ""
    if isinstance(content, list):  # some servers give reasoning as a part of another type
        content = "".join(part["text"] for part in content if part["type"] == "text")
    answer = _without_reasoning(content)
    text = _bare(answer)
    if message.get("refusal") or finish == "content_filter" or _is_refusal(text):
        return {"error": "the endpoint refused to describe this photo"}
    if finish not in _COMPLETE or (spent.get("completion_tokens") or 0) >= MOST_TOKENS:
        return {"error": "the endpoint's answer was cut short"}
    if _TAG.search(text) or len(_LIST_ITEM.findall(answer)) > 1:
        return {"error": "the endpoint answered with reasoning, a list or markup, and no caption"}
    if not words(text):
        return {"error": "the endpoint's answer was empty"}
    if len(text) > MAX_CAPTION_CHARACTERS:
        return {"error": "the endpoint's answer is too long for a caption"}
    return {"caption": text}


def _without_reasoning(content: str) -> str:
    answer = _REASONING.sub("", content)
    marked = _ANSWER.match(answer)
    return marked[1] if marked else answer


def _bare(answer: str) -> str:
    text = _PREAMBLE.sub("", _FENCE.sub("", answer).strip())
    with suppress(ValueError, KeyError, TypeError):  # the model may answer in JSON
        text = "" + json.loads(text)["caption"]
    text = " ".join(clean(text).split())
    quoted = _QUOTED.fullmatch(text)
    return (quoted[1] or quoted[2] or "").strip() if quoted else text


def _is_refusal(text: str) -> bool:
    """Return whether a model's answer is a refusal or an apology, rather than a caption."""
    own = _QUOTATION.sub('""', text.replace("’", "'"))
    is_title = not own.isupper() and sum(word[0].isupper() for word in own.split()) > 2
    is_title = is_title and not any(word[0].islower() for word in own.split())
    return bool(_REFUSAL.search(own) or (_APOLOGY.match(own) and not is_title))
