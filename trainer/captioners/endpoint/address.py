"""This module reads a remote model's URL and API key from the environment, and hides secrets."""

import hashlib
import os
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from captions.errors import InputError

URL_VARIABLE, KEY_VARIABLE = "OPENAI_BASE_URL", "OPENAI_API_KEY"
_EXAMPLE = "such as http://localhost:8000/v1 or https://api.openai.com/v1"
_SHORTEST_KEY = 8  # characters; a local server's "key" is often an ordinary word


class Address:
    def __init__(self) -> None:
        """Read the URL and key. The URL has no default, so photos go only where the user says."""
        url = os.environ.get(URL_VARIABLE, "").strip()
        self.key = os.environ.get(KEY_VARIABLE, "").strip()
        if not url:
            raise InputError(
                f"{URL_VARIABLE} is not set. Set it to the endpoint's base URL, {_EXAMPLE}."
            )
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and url.isprintable()):  # the message omits the URL, which may hold a key
            raise InputError(f"{URL_VARIABLE} must be an http or https URL, {_EXAMPLE}.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(
                f"{KEY_VARIABLE} holds a line break or a non-ASCII character. Remove it."
            )
        self.host = parts.netloc.rpartition("@")[2].lower()
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self.base_url = f"{parts.scheme}://{parts.netloc}{path}"
        self.digest = hashlib.sha256(f"{self.host}{path}".encode()).hexdigest()  # excludes the key
        self.query = dict(parse_qsl(parts.query))
        in_url = [parts.password or parts.username or ""]
        in_url += [p.partition("=")[2] for p in parts.query.split("&") if "version=" not in p]
        secrets = {self.key, *in_url, *map(unquote, in_url)} - {""}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def without_secrets(self, text: str) -> str:
        text = re.sub(r"\b(Bearer|Basic) [\w+/=.~-]{8,}", r"\1 [hidden]", text)
        for secret in self._secrets:
            literal = re.escape(secret)
            pattern = literal if len(secret) >= _SHORTEST_KEY else rf"(?<!\w){literal}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        return text

    def reveals_secret(self, text: str) -> bool:
        return any(len(secret) >= _SHORTEST_KEY and secret in text for secret in self._secrets)
