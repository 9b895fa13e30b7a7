"""This module reports progress and warnings as log records, which the command line displays."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("showtell")


def say(sentence: str) -> None:
    logger.info("%s", sentence)


def warn(sentence: str) -> None:
    logger.warning("%s", sentence)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def advance(label: str, done: int, total: int) -> None:
    logger.debug("%s: %d of %d", label, done, total, extra={"bar": (label, done, total)})


@contextmanager
def working(label: str) -> Iterator[None]:
    """Show `label` with an indeterminate progress bar while the block runs."""
    logger.debug("%s began", label, extra={"bar": (label, 0, None)})
    try:
        yield
    finally:
        logger.debug("%s ended", label, extra={"bar": (label, 0, 0)})
