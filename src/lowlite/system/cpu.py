"""The processor: its caches, the cores that this process may use, and what kind it is."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile

from lowlite.system import IS_POSIX, c_library

CPU_INFORMATION = "/proc/cpuinfo"
CORES = "/sys/devices/system/cpu"
OWN_CGROUPS, CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"

# Cortex-A53, A35, A55, A65, A510 and A520, and Neoverse E1
_IN_ORDER_PARTS = {"0xd03", "0xd04", "0xd05", "0xd06", "0xd46", "0xd80", "0xd4a"}
_IDENTIFYING = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "CPU implementer",
    "CPU part",
    "Features",
)


def core_count() -> int:
    """The cores that this process may keep busy. A container limits them by affinity or quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return max(min([len(os.sched_getaffinity(0)), *_quotas()]), 1)


def _quotas() -> Iterator[int]:
    """In whole cores, of this process's control groups and of every group above them."""
    from pathlib import Path  # slow to load, and one thread needs no count

    with suppress(OSError):
        for line in Path(OWN_CGROUPS).read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 1 names its controllers. A container may see its own group as the root.
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            root, group = Path(CGROUP_ROOT, "cpu" if controllers else ""), Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):
                    text = " ".join((root / folder / file).read_text() for file in files)
                    quota, period = text.split()
                    if quota.isdecimal():  # no limit is "max" or -1
                        yield int(quota) // int(period)


def cache_sizes() -> tuple[int, int] | None:
    """A core's part of the first two levels of data cache, in bytes, where Linux lists them.

    Unlike cores are numbered in groups, so either the first or the last is a large one.
    """
    listed = []
    for core in {0, (os.cpu_count() or 1) - 1}:
        with suppress(OSError, ValueError, KeyError, ZeroDivisionError):
            sizes = dict(_data_caches(f"{CORES}/cpu{core}"))
            listed.append((sizes[1], sizes[2]))
    return max(filter(all, listed), default=None)


def _data_caches(core: str) -> Iterator[tuple[int, int]]:
    """Each one's level, and its size divided among the cores that share it."""
    from pathlib import Path

    def members(mask: Path) -> int:
        return int(mask.read_text().replace(",", ""), 16).bit_count()

    threads = members(Path(core, "topology", "thread_siblings"))
    for folder in Path(core, "cache").glob("index*"):
        kind, level, size = ((folder / x).read_text().strip() for x in ("type", "level", "size"))
        if kind != "Instruction" and int(level) <= 2:
            cores = max(members(folder / "shared_cpu_map") // threads, 1)
            yield int(level), int(size.removesuffix("K")) * 1024 // cores


def has_only_in_order_cores() -> bool:
    """Arm's little cores, as Linux lists them. A chip with large ones too works on those."""
    try:
        with open(CPU_INFORMATION) as file:
            parts = {line.split()[-1] for line in file if line.startswith("CPU part")}
    except OSError:
        return False
    return bool(parts) and parts <= _IN_ORDER_PARTS


def linux_description() -> dict[str, str]:
    """What Linux says of the first core. Elsewhere, nothing."""
    try:
        with open(CPU_INFORMATION) as file:
            fields = [line.partition(":") for line in takewhile(str.strip, file)]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in fields}


@cache
def cpu_identity() -> tuple[object, ...]:
    """Differs between machines that may not run each other's code. It takes no LLVM to find out.

    NumPy asks the CPU itself, and so sees what a hypervisor or an emulator turns off.
    """
    from numpy._core._multiarray_umath import __cpu_features__ as features

    if sys.platform == "darwin":
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        c_library().sysctlbyname(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, 0)
        model: object = name.value
    elif sys.platform == "win32":
        model = os.environ.get("PROCESSOR_IDENTIFIER")
    else:
        model = [*map(linux_description().get, _IDENTIFYING)]
    return sys.platform, model, sorted(name for name, is_there in features.items() if is_there)


def yield_function() -> "ctypes._NamedFuncPointer":
    """The C function that lets another thread have this core."""
    return c_library().sched_yield if IS_POSIX else ctypes.CDLL("kernel32").SwitchToThread
