"""Failures that the user gets as a sentence, never as a traceback."""


class ShowtellError(Exception):
    """The work failed, for the reason that the message gives. Exit status 1."""


class InputError(ShowtellError):
    """The arguments, config or data were refused. Exit status 2."""
