"""What differs between Linux, macOS and Windows."""

import ctypes
import os
from functools import cache

IS_POSIX = os.name == "posix"


@cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None if IS_POSIX else "ucrtbase", use_errno=True)
