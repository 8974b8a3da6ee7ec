"""Generated code in this process. Loading an image is mapping it, with nothing to link."""

import numpy as np

from lowlite.errors import UnsupportedError
from lowlite.system.pages import map_code


class Image:
    """`entry` is the address to call, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        try:
            self._memory = map_code(code)
        except OSError as error:
            raise UnsupportedError(
                f"The system will not run generated code in this process: {error.strerror}. "
                "Check its memory limits, and any policy against executable memory."
            ) from None
        self.entry: int = np.frombuffer(self._memory, np.uint8).ctypes.data
