"""Failures that the user gets as a sentence, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class ShowtellError(Exception):
    """The work failed, for the reason that the message gives. Exit status 1."""


class InputError(ShowtellError):
    """The arguments, config or data were refused. Exit status 2."""


@contextmanager
def explaining(failure: str, kind: type[ShowtellError] = InputError) -> Iterator[None]:
    """Turn an OSError into a sentence: the `failure`, and then the system's reason for it."""
    try:
        yield
    except OSError as error:
        raise kind(f"{failure}: {error.strerror or error}.") from None
