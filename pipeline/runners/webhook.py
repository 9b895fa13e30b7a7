"""Posts the result of a run to the webhook in `webhook.url`."""

import html
import os
from typing import Any

import requests

from captions import progress
from pipeline.config.settings import WebhookSettings

URL_VARIABLE = "SHOWTELL_WEBHOOK_URL"
EVENTS = ("pushed", "rejected", "waiting", "failed")
_ADVICE = f"The run is not affected. Check webhook.url or {URL_VARIABLE}."
_LONGEST_TEXT = 1000
_TIMEOUT_SECONDS = 10


def summary(result: dict[str, Any]) -> str:
    """Summarise a run in one line, for the `text` field that Slack's webhooks require."""
    detail = (
        result.get("error") or result.get("pushed") or next(iter(result.get("reasons", [])), "")
    )
    line = " ".join(
        f"showtell run {result.get('run_id', '')} {result['outcome']}: {detail}".split()
    )
    if scores := result.get("scores", {}).get("eval"):
        line += f" (eval BLEU-4 {scores['bleu4']:.1f}, CIDEr {scores['cider']:.1f})"
    return html.escape(line[:_LONGEST_TEXT], quote=False)  # a file name could be <!channel>


def notify(settings: WebhookSettings, result: dict[str, Any]) -> None:
    """Post a run's result. A failure gives a warning that omits the URL, which may be a secret."""
    url = settings.url or os.environ.get(URL_VARIABLE)
    if not url or result["outcome"] not in EVENTS:
        return
    body = result | {"text": summary(result)}
    try:
        with requests.post(
            url, json=body, timeout=_TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            if response.status_code >= 300:
                progress.warn(f"The webhook answered with status {response.status_code}. {_ADVICE}")
    except (requests.RequestException, ValueError) as error:
        progress.warn(f"The webhook could not be reached ({type(error).__name__}). {_ADVICE}")
