"""This module sends photos to a remote OpenAI-compatible model, and handles its errors."""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

from captions import progress
from captions.errors import InputError, ShowtellError
from trainer.captioners.endpoint import answers
from trainer.captioners.endpoint.address import KEY_VARIABLE, URL_VARIABLE, Address
from trainer.captioners.endpoint.prompt import Content
from trainer.request import Row

try:
    import openai
except ModuleNotFoundError:
    raise InputError(
        "Using an endpoint needs the openai package. Run: pip install 'showtell[openai]'"
    ) from None

CONCURRENT = 8  # requests
# Retries before and after the first answer: about 7 and 60 seconds, or what `Retry-After` says.
RETRIES_AT_FIRST, RETRIES = 4, 11
SECONDS_TO_FINISH = 30  # for each request under way, after an interruption
_PHOTO_ERROR_STATUSES = (400, 403, 413, 415, 422, 500)  # HTTP statuses that one photo may cause
_LONGEST_MESSAGE = 300
# Hosted reasoning models reject these parameters, so a rejected one is replaced as given here.
_REPLACEMENTS = {"temperature": {}, "max_tokens": {"max_completion_tokens": answers.MOST_TOKENS}}


class Client:
    def __init__(self, address: Address, model: str, probe: Content) -> None:
        """Create a client. `probe` is a test request that tells a bad setup from a bad photo."""
        for library in ("httpx", "httpx2"):  # they log each URL, whose query may hold a key
            logging.getLogger(library).setLevel(logging.WARNING)
        self._address, self._model, self._probe, self._has_answered = address, model, probe, False
        self._parameters: dict[str, Any] = {"temperature": 0, "max_tokens": answers.MOST_TOKENS}
        self._client = openai.OpenAI(
            base_url=address.base_url,
            api_key=address.key or "none",  # the client needs one, and a local server does not
            default_query=address.query,
            max_retries=RETRIES_AT_FIRST,
            # A redirect would send the photo to a host that the user has not named.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def captions(
        self, contents: Mapping[str, Content], keep: Callable[[str, str], None]
    ) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        while waiting := [each for each in contents.items() if each[0] not in rows]:
            # Send one request at a time until one succeeds, in case the key or name is wrong.
            found = self._concurrently(waiting if self._has_answered else waiting[:1], keep)
            are_rejected = all("rejected" in row for row in found.values())
            if are_rejected and (said := self._ask(self._probe).get("rejected")):
                raise self._misconfigured(said)
            rows |= found
        return {
            key: {"error": f"the endpoint rejected this photo ({row['rejected']})"}
            if "rejected" in row
            else row
            for key, row in rows.items()
        }

    def _concurrently(
        self, jobs: list[tuple[str, Content]], keep: Callable[[str, str], None]
    ) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        failures: list[BaseException] = []
        waiting, ended = iter(jobs), threading.Semaphore(0)

        def work() -> None:
            try:
                while not failures and (job := next(waiting, None)):
                    key, content = job
                    rows[key] = self._ask(content)
                    if "caption" in rows[key]:
                        keep(key, rows[key]["caption"])
            except Exception as error:
                failures.append(error)
            ended.release()

        running = CONCURRENT
        for _ in range(running):  # a pool's threads would keep an interrupted command from exiting
            threading.Thread(target=work, daemon=True).start()
        try:
            while running:
                running -= ended.acquire()
        except KeyboardInterrupt as interruption:
            failures.insert(0, interruption)
            progress.say("Waiting for the requests already sent. Press Ctrl-C again to stop now.")
            while running and ended.acquire(timeout=SECONDS_TO_FINISH):
                running -= 1
        if failures:
            raise failures[0]
        return rows

    def _ask(self, content: Content) -> Row:
        """Send one request, and return a dict with the key `caption`, `error` or `rejected`."""
        parameters, messages = self._parameters, [{"role": "user", "content": content}]
        create: Any = self._client.chat.completions.with_raw_response.create
        try:
            body = create(model=self._model, messages=messages, **parameters).text
        except openai.APIError as error:
            if error.param in parameters.keys() & _REPLACEMENTS.keys():
                others = {name: value for name, value in parameters.items() if name != error.param}
                self._parameters = others | _REPLACEMENTS[error.param]
                return self._ask(content)
            return {"rejected": self._message_or_raise(error)}
        try:
            row = answers.caption_in(json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError):
            return {"rejected": f"its answer is not a chat completion: {self._quoted(body)}"}
        self._has_answered, self._client.max_retries = True, RETRIES
        if self._address.reveals_secret(row.get("caption", "")):
            return {"error": "the endpoint's answer contains your API key, so it was discarded"}
        return row

    def _message_or_raise(self, error: openai.APIError) -> str:
        """Return the server's message if one photo may have caused the error; otherwise raise. The
        client's exception is never chained, because it may contain a secret."""
        endpoint = f"The endpoint at {self._address.host}"
        if not isinstance(error, openai.APIStatusError):
            cause = f"cannot be reached: {self._quoted(error.__cause__ or error)}"
            raise ShowtellError(f"{endpoint} {cause}. Check {URL_VARIABLE}.") from None
        status, body = error.status_code, error.body
        if status == 401:  # the server's message often holds part of the key, so it is not shown
            raise InputError(f"{endpoint} refused the key. Check {KEY_VARIABLE}.") from None
        message = body.get("message", body) if isinstance(body, dict) else body
        said = f"status {status}: {self._quoted(message or 'no message')}"
        if status in _PHOTO_ERROR_STATUSES:
            return said
        if status in (402, 408, 409, 429) or status > 500:
            raise ShowtellError(f"{endpoint} is not available ({said}). Try again later.") from None
        raise self._misconfigured(said) from None

    def _misconfigured(self, said: str) -> InputError:
        return InputError(
            f"The endpoint at {self._address.host} cannot caption with the model {self._model!r} "
            f"({said}). Check that it has a vision model of that name, and that {URL_VARIABLE} is "
            "its base URL, which usually ends in /v1."
        )

    def _quoted(self, said: object) -> str:
        line = " ".join(self._address.without_secrets(str(said)).split())
        return line[:_LONGEST_MESSAGE].rstrip(".")
