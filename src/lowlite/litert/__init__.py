"""lowlite as a delegate inside LiteRT's own interpreter."""

from lowlite.litert.attachment import delegate

__all__ = ["delegate"]
