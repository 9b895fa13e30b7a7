"""Until its callers use `with_reading`."""

from pipeline.resolve.remembered import with_reading as recall

__all__ = ["recall"]
