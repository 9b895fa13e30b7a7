"""Until the Trainer imports this from its new place."""

from trainer.stored.migration import VERSION_KEYS  # noqa: F401
