"""Until the ImageEncoder calls these by their new names."""

from trainer.data.features import record_chunks as update  # noqa: F401
from trainer.stored.manifest import verify_features as verify  # noqa: F401


def drop_once(*_: object) -> None:
    """The home's migration does this now."""
