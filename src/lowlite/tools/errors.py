"""Errors that only the tools raise."""

from lowlite.errors import InputError


class FlagError(InputError):
    """A flag does not fit the model, on this input or on any other, so it ends a folder's job."""
