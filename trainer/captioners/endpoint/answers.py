"""Finds the caption in a chat completion, or says why there is none."""

import json
import re
from contextlib import suppress
from typing import Any

from captions.limits import MAX_CAPTION_CHARACTERS
from captions.metrics.facts import words
from captions.text.tokenizer import clean
from trainer.request import Row

MOST_TOKENS = 2048  # which leaves a model room to reason first

_THOUGHT = r"(?:think|thinking|thought|reason|reasoning|analysis|reflection)"
# Some chat templates open the tag themselves, so the answer has only its end.
_REASONING = re.compile(rf"(?is)\A.*(?:[<\[◁]/(?:\w+:)?{_THOUGHT}[>\]▷]|final<\|message\|>)")
_WRAPPER = re.compile(r"(?i)</?(?:answer|caption)>|<\|(?:begin|end)_of_box\|>|```(?:\w*\n)?")
_TAG = re.compile(rf'(?i)</?[a-z|][^<>]*>|[\[◁]{_THOUGHT}[\]▷]|{{\s*"')
_PREAMBLE = re.compile(r"(?i)\A(?:(?:sure|certainly|okay|here)\b[^:\n]*:[* ]*\n|\**caption\**:\**)")
_QUOTED = re.compile(r'(?:\*\*)?["“]([^"“”]*)["”](?:\*\*)?|\*\*([^*]*)\*\*')
_REFUSAL = re.compile(
    r"(?i)\A(?:sorry[,.!]|unfortunately,|as an ai\b|my apologies|i apologi[sz]e"
    r"|i(?:'m| am) (?:\w+ )?(?:sorry|afraid|unable|not able)|i (?:can ?not|can't|won't|don't)\b"
    r"|es tut mir leid|(?:je suis )?désolé|lo siento|mi dispiace|desculpe|抱歉|对不起|申し訳)"
    r"|\bi(?: can ?not| can't| won't|(?:'m| am) (?:unable|not able) to) "
    r"(?:help|assist|identify|describe|provide|caption|comply|process)\b"
)


def caption_in(completion: dict[str, Any]) -> Row:
    """A row with only `caption`, or only `error`."""
    choice, spent = completion["choices"][0], (completion.get("usage") or {})
    message, finish = choice["message"], choice.get("finish_reason")
    content = message.get("content") or ""
    if isinstance(content, list):  # some servers give reasoning as a part of another type
        content = "".join(part["text"] for part in content if part["type"] == "text")
    text = _bare(content)
    if message.get("refusal") or finish == "content_filter" or _REFUSAL.search(_straight(text)):
        return {"error": "the endpoint refused to describe it"}
    is_at_limit = (spent.get("completion_tokens") or 0) >= MOST_TOKENS
    if finish in ("length", "model_length", "error", "abort") or is_at_limit:
        return {"error": "the endpoint's answer was cut short"}
    if _TAG.search(text):
        return {"error": "the endpoint answered with reasoning or markup, and no caption"}
    if not words(text):
        return {"error": "the endpoint's answer was empty"}
    if len(text) > MAX_CAPTION_CHARACTERS:
        return {"error": "the endpoint's answer is too long for a caption"}
    return {"caption": text}


def _bare(answer: str) -> str:
    """On one line, without reasoning, and without the wrapping that chat models add."""
    text = _PREAMBLE.sub("", _WRAPPER.sub("", _REASONING.sub("", answer)).strip())
    with suppress(ValueError, KeyError, TypeError):  # it imitates the examples' JSON
        text = "" + json.loads(text)["caption"]
    text = " ".join(clean(text).split())
    quoted = _QUOTED.fullmatch(text)
    return (quoted[1] or quoted[2] or "").strip() if quoted else text


def _straight(text: str) -> str:
    return text.replace("’", "'")
