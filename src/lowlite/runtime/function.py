"""Where pickles of format version 1 look for `lowlite.Function`."""

from lowlite import Function

__all__ = ["Function"]
