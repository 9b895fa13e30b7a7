"""Tell someone how a run ended."""

import html
import os
from typing import Any

import requests

from captions import progress
from pipeline.config.settings import WebhookSettings

URL_VARIABLE = "SHOWTELL_WEBHOOK_URL"
EVENTS = ("pushed", "rejected", "waiting", "failed")
_LONGEST_TEXT = 1000
_TIMEOUT_SECONDS = 10


def summary(result: dict[str, Any]) -> str:
    """One line, without which Slack refuses a message."""
    detail = (
        result.get("error") or result.get("pushed") or next(iter(result.get("reasons", [])), "")
    )
    line = " ".join(
        f"showtell run {result.get('run_id', '')} {result['outcome']}: {detail}".split()
    )
    if scores := result.get("scores", {}).get("eval"):
        line += f" (eval BLEU-4 {scores['bleu4']:.1f}, CIDEr {scores['cider']:.1f})"
    return html.escape(line[:_LONGEST_TEXT], quote=False)  # a file may be named <!channel>


def notify(settings: WebhookSettings, result: dict[str, Any]) -> None:
    """Never raises, and never shows the address, which is often a secret."""
    url = settings.url or os.environ.get(URL_VARIABLE)
    if not url or result["outcome"] not in EVENTS:
        return
    body = result | {"text": summary(result)}
    try:
        with requests.post(
            url, json=body, timeout=_TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            if response.status_code >= 300:
                progress.warn(f"The webhook answered with status {response.status_code}.")
    except (requests.RequestException, ValueError) as error:
        progress.warn(f"The webhook could not be reached ({type(error).__name__}).")
