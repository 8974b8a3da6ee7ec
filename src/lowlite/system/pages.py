"""Memory by the page: for code, for files, and as guards."""

import ctypes
import mmap
import os
import re
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_int, c_size_t, c_uint32, c_void_p
from typing import BinaryIO

import numpy as np

from lowlite.system import c_library


class _Pages:
    """Owns some memory, and calls `release` when the last view of it has gone."""

    def __init__(self, address: int, size: int, release: Callable[..., object], *arguments: int):
        self.address, self.size = address, size
        data = address, True  # read-only
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": data}
        # Not at exit, when other threads may still be running in it.
        weakref.finalize(self, release, address, *arguments).atexit = False

    def view(self) -> memoryview:
        return np.asarray(self).data


class _FilePages(_Pages):
    """Evicting these loses nothing, since the system reads them again."""


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _READ_EXECUTE = 0x3000, 0x8000, 0x04, 0x20
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.VirtualAlloc.argtypes = c_void_p, c_size_t, c_uint32, c_uint32
    _kernel.VirtualAlloc.restype = c_void_p
    _kernel.VirtualProtect.argtypes = c_void_p, c_size_t, c_uint32, c_void_p
    _kernel.VirtualFree.argtypes = c_void_p, c_size_t, c_uint32
    _kernel.FlushInstructionCache.argtypes = c_void_p, c_void_p, c_size_t
    _THIS_PROCESS = -1

    def map_code(code: bytes) -> memoryview:
        """A copy that can be run and not changed."""
        if not (address := _kernel.VirtualAlloc(None, len(code), _COMMIT_AND_RESERVE, _READ_WRITE)):
            raise ctypes.WinError(ctypes.get_last_error())
        memory = _Pages(address, len(code), _kernel.VirtualFree, 0, _RELEASE).view()
        ctypes.memmove(address, code, len(code))
        if not _kernel.VirtualProtect(address, len(code), _READ_EXECUTE, ctypes.byref(c_uint32())):
            raise ctypes.WinError(ctypes.get_last_error())
        _kernel.FlushInstructionCache(_THIS_PROCESS, address, len(code))
        return memory

    def map_file(file: BinaryIO) -> memoryview:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    def protect_pages(address: int, size: int) -> bool:
        return False

    def evict_pages(address: int, size: int) -> None:
        pass

else:
    _library = c_library()
    _mmap = ctypes.CFUNCTYPE(
        c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_int64, use_errno=True
    )(("mmap", _library))
    _munmap = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t)(("munmap", _library))
    _mprotect = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, c_int, use_errno=True)(
        ("mprotect", _library)
    )

    def _last_error() -> OSError:
        return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _map(size: int, protection: int, flags: int, descriptor: int = -1) -> int:
        if (address := _mmap(None, size, protection, flags, descriptor, 0)) == c_void_p(-1).value:
            raise _last_error()
        return address

    def map_code(code: bytes) -> memoryview:
        """A copy that can be run and not changed."""
        size = len(code)
        address = _map(size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON)
        memory = _Pages(address, size, _munmap, size).view()
        ctypes.memmove(address, code, size)
        if _mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise _last_error()
        # Linux flushes the instruction cache itself, when a page first becomes executable.
        if sys.platform == "darwin":
            _library.sys_icache_invalidate(c_void_p(address), c_size_t(size))
        return memory

    def map_file(file: BinaryIO) -> memoryview:
        """Unlike Python's own mappings, this does not keep the file open."""
        size = os.fstat(file.fileno()).st_size
        address = _map(size, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno())
        return _FilePages(address, size, _munmap, size).view()

    def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
        """The file's position is left alone, since forked processes share it."""
        return os.pread(file.fileno(), size, offset)

    def protect_pages(address: int, size: int) -> bool:
        """Make any access end the process. False if the system refuses."""
        return not _mprotect(address, size, 0)

    def evict_pages(address: int, size: int) -> None:
        """Of a mapped file only. They stop counting as this process's until it reads them again."""
        _library.madvise(c_void_p(address), c_size_t(size), mmap.MADV_DONTNEED)


def page_out(view: object) -> None:
    """If it is an array or a memoryview within what `map_file` gave, evict all of that file."""
    while (owner := getattr(view, "base", getattr(view, "obj", None))) is not None:
        view = owner
    if isinstance(view, _FilePages):
        evict_pages(view.address, view.size)


def page_out_library(name: str) -> None:
    """Evict a shared library's code and tables, which Linux then reads again as they are used."""
    with suppress(OSError), open("/proc/self/smaps", "rb") as file:
        # A read-only mapping of the library, and the lines that describe it.
        pattern = rb"^(\w+)-(\w+) r-.p .*/%b.*\n((?:[A-Z].*\n)*)" % name.encode()
        for start, end, details in re.findall(pattern, file.read(), re.MULTILINE):
            sizes = dict(re.findall(rb"(\w+): +(\d+) kB", details))
            # Relocations and breakpoints make pages anonymous, and eviction would undo them.
            if sizes.get(b"Anonymous") == sizes.get(b"Swap") == b"0":
                evict_pages(int(start, 16), int(end, 16) - int(start, 16))


def blank_pages(size: int) -> mmap.mmap:
    """Zeros that take no memory until they are written, and that a fork does not share."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)


def trim_heap() -> None:
    """glibc keeps the memory of freed arrays, unless it is told to hand that back."""
    if trim := getattr(c_library(), "malloc_trim", None):
        trim(0)


def peak_memory() -> int | None:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # where getrusage would report the parent's peak, if higher
        with open("/proc/self/status") as status:
            return 1024 * int(status.read().partition("VmHWM:")[2].split()[0])
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
