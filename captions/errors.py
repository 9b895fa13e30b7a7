"""This module defines the errors that the user sees as a message, with no traceback."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class ShowtellError(Exception):
    """The work failed, for the reason in the message. The command exits with status 1."""


class InputError(ShowtellError):
    """The arguments, config or data are invalid. The command exits with status 2."""


class DiskFull(OSError):
    """An error for a full disk or quota. Its `filename` and `strerror` both name the folder."""

    def __str__(self) -> str:
        reason = str(self.strerror)
        return f"{reason[0].upper()}{reason[1:]}. Free some space there and try again."


@contextmanager
def writing_to(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the OSError of a full disk or quota, which names no folder, into a `DiskFull`."""
    try:
        yield
    except OSError as error:
        for code in () if isinstance(error, DiskFull) else (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(code) in str(error):  # shutil.copytree keeps the text, and no errno
                path = os.path.abspath(folder)
                reason = f"the disk that holds {path} is full ({os.strerror(code)})"
                raise DiskFull(code, reason, path) from error
        raise


@contextmanager
def explaining(failure: str, kind: type[ShowtellError] = InputError) -> Iterator[None]:
    """Re-raise an OSError as a `kind` error, whose message is `failure` plus the OS's reason."""
    try:
        yield
    except DiskFull as error:
        raise kind(f"{failure}. {error}") from None
    except OSError as error:
        raise kind(f"{failure}: {error.strerror or error}.") from None
