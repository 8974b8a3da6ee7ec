"""Who may use a file, carried over to the file that takes its place."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import ctypes

    _DACL_SECURITY_INFORMATION = 4
    _NO_SECURITY = (1, 50)  # ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED, as on FAT

    def copy_permissions(old: Path, new: Path, descriptor: int) -> None:
        """Give `new`, which is open as `descriptor`, the access control list of `old`."""
        library, size = ctypes.WinDLL("advapi32", use_last_error=True), ctypes.c_ulong()
        security = ctypes.create_string_buffer(1 << 17)  # A list has at most 64 KiB.
        part = _DACL_SECURITY_INFORMATION
        is_copied = library.GetFileSecurityW(
            str(old), part, security, len(security), ctypes.byref(size)
        ) and library.SetFileSecurityW(str(new), part, security)
        if not is_copied and (code := ctypes.get_last_error()) not in _NO_SECURITY:
            raise ctypes.WinError(code)

else:
    _ACL = "system.posix_acl_access"

    def copy_permissions(old: Path, new: Path, descriptor: int) -> None:
        """Give `new`, which is open as `descriptor`, the owner, group and permissions of `old`.

        Where the group cannot be kept, access is narrowed so that nobody gains any.
        """
        state, acl = old.stat(), _acl_of(old)
        mode = state.st_mode & 0o777
        with suppress(OSError):
            os.fchown(descriptor, -1, state.st_gid)
        if os.fstat(descriptor).st_gid != state.st_gid:
            # Users move between "group" and "others", so each gets only what both had.
            common = 0 if acl else mode >> 3 & mode & 0o7
            mode, acl = mode & 0o700 | common << 3 | common, None
        if sys.platform == "linux":
            if acl:
                os.setxattr(descriptor, _ACL, acl)
            elif _acl_of(new):  # inherited from the folder
                os.removexattr(descriptor, _ACL)
        # FAT and some network mounts have no modes or owners to set.
        with suppress(OSError):
            os.fchmod(descriptor, mode)
        with suppress(OSError):
            os.fchown(descriptor, state.st_uid, -1)

    def _acl_of(path: Path) -> bytes | None:
        if sys.platform == "linux":
            try:
                return os.getxattr(path, _ACL)
            except OSError as error:
                if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                    raise
        return None
