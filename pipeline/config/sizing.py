"""Until `check` calls `resolve`."""

from pipeline.resolve.model import for_size

__all__ = ["for_size"]
