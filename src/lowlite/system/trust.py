"""Whether anyone but this user and the system's administrators can write to a file or a folder."""

import os
import stat
import sys

if sys.platform == "win32":
    import ctypes
    from ctypes import POINTER, byref, c_uint8, c_uint16, c_uint32, c_void_p, c_wchar_p
    from functools import cache

    _OWNER_AND_ACCESS_LIST, _TOKEN_USER, _QUERY = 5, 1, 8
    _ACCESS_DENIED_KINDS, _INHERIT_ONLY = (1, 6, 10, 12), 0x08
    # To write, append, delete, delete a child, or change the list or the owner; and the generic
    # rights that stand for those.
    _CHANGES = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
    _SYSTEM_ADMINISTRATORS_AND_OWNER = {"S-1-5-18", "S-1-5-32-544", "S-1-3-4"}

    _security, _kernel = ctypes.WinDLL("advapi32", use_last_error=True), ctypes.WinDLL("kernel32")

    class _Entry(ctypes.Structure):
        _fields_ = (("kind", c_uint8), ("flags", c_uint8), ("size", c_uint16), ("rights", c_uint32))

    def _call(name: str, *arguments: object) -> None:
        if not getattr(_security, name)(*arguments):
            raise ctypes.WinError(ctypes.get_last_error())

    def _name_of(account: int | None) -> str | None:
        _call("ConvertSidToStringSidW", c_void_p(account), byref(text := c_wchar_p()))
        name = text.value
        _kernel.LocalFree(text)
        return name

    @cache
    def _trusted() -> set[str | None]:
        token, user = c_void_p(), ctypes.create_string_buffer(256)
        _call("OpenProcessToken", c_void_p(-1), _QUERY, byref(token))
        _call("GetTokenInformation", token, _TOKEN_USER, user, len(user), byref(c_uint32()))
        _kernel.CloseHandle(token)
        return {_name_of(c_void_p.from_buffer(user).value), *_SYSTEM_ADMINISTRATORS_AND_OWNER}

    def is_private(path: str, status: os.stat_result) -> bool:
        found = ctypes.create_string_buffer(1 << 17)  # an access list has at most 64 KiB
        owner, entries, flag = c_void_p(), c_void_p(), c_uint32()
        _call("GetFileSecurityW", path, _OWNER_AND_ACCESS_LIST, found, len(found), byref(flag))
        _call("GetSecurityDescriptorOwner", found, byref(owner), byref(flag))
        _call("GetSecurityDescriptorDacl", found, byref(flag), byref(entries), byref(flag))
        if not owner or not entries:  # no list, as on FAT, means no restriction
            return False
        writers, entry, index = {_name_of(owner.value)}, POINTER(_Entry)(), 0
        while _security.GetAce(entries, index, byref(entry)):
            first, index = entry.contents, index + 1
            applies = first.kind not in _ACCESS_DENIED_KINDS and not first.flags & _INHERIT_ONLY
            if applies and first.rights & _CHANGES:
                writers.add(_name_of(ctypes.addressof(first) + ctypes.sizeof(first)))
        return writers <= _trusted()

else:

    def is_private(path: str, status: os.stat_result) -> bool:
        """`status` is the path's. That of an open file cannot be swapped for another's."""
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
