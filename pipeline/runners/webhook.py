"""Tell someone how a run ended."""

import os
from typing import Any

import requests

from captions import progress
from pipeline.config.settings import WebhookSettings

URL_VARIABLE = "SHOWTELL_WEBHOOK_URL"
EVENTS = ("pushed", "rejected", "failed")


def notify(settings: WebhookSettings, result: dict[str, Any]) -> None:
    """Never raises, and never shows the address, which is often a secret."""
    url = settings.url or os.environ.get(URL_VARIABLE)
    if not url or result["outcome"] not in EVENTS:
        return
    try:
        with requests.post(
            url, json=result, timeout=settings.timeout_seconds, allow_redirects=False, stream=True
        ) as response:
            if response.status_code >= 300:
                progress.warn(f"The webhook answered with status {response.status_code}.")
    except (requests.RequestException, ValueError) as error:
        progress.warn(f"The webhook could not be reached ({type(error).__name__}).")
