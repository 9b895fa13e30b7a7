"""What any layer tells the user. These are log records; the command line draws them."""

import logging

logger = logging.getLogger("showtell")


def say(sentence: str) -> None:
    logger.info("%s", sentence)


def warn(sentence: str) -> None:
    logger.warning("%s", sentence)


def advance(label: str, done: int, total: int) -> None:
    """Move the progress bar with this label. It closes when `done` reaches `total`."""
    logger.debug("%s: %d of %d", label, done, total, extra={"bar": (label, done, total)})
