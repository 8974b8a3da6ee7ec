"""A model's file, with nothing lost. Where lowlite cannot write that, it keeps the original."""

from lowlite.errors import UnsupportedError
from lowlite.model.format.reader import read
from lowlite.model.format.writer import write, write_runnable
from lowlite.model.graph import Model


def file_of(model: Model) -> bytes:
    if (sealed := model.extras.get("sealed")) is None:
        return write(model)
    content, reason = sealed
    if not _is_same(model, read(content.data)):
        raise UnsupportedError(f"The model cannot be saved once it is changed: {reason}.")
    return content.tobytes()


def _is_same(model: Model, original: Model) -> bool:
    return model.metadata == original.metadata and write_runnable(model) == write_runnable(original)
