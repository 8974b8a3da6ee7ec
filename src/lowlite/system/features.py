"""The instructions that this process may use, by LLVM's names, but found without LLVM."""

import ctypes
import sys
from functools import cache

import numpy as np

from lowlite.system import c_library
from lowlite.system.pages import map_code

X86_64, AARCH64 = "x86-64", "aarch64"  # an architecture counts as a feature

# NumPy asks the CPU itself, and checks that the system saves the wide registers.
_NUMPY_NAMES = {
    "sse4.2": "SSE42",
    "f16c": "F16C",
    "fma": "FMA3",
    "avx2": "AVX2",
    **{f"avx512{x}": f"AVX512{x.upper()}" for x in ("f", "cd", "bw", "dq", "vl", "vnni")},
}
# It does not know AVX-VNNI, which is bit 4 of this function's result:
# push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret
_CPUID_7_1 = bytes.fromhex("53 b807000000 b901000000 0fa2 5b c3")


@cache
def cpu_features() -> frozenset[str]:
    """Only those that lowlite's code can need."""
    from numpy._core._multiarray_umath import __cpu_features__ as known

    if sys.maxsize < 2**32:
        return frozenset()
    if known.get("ASIMD"):
        found = {AARCH64: True, **_arm_features()}
    else:
        found = {name: known.get(theirs) for name, theirs in _NUMPY_NAMES.items()}
        found |= {X86_64: known.get("SSE2"), "avxvnni": found["avx2"] and _has_avx_vnni()}
    return frozenset(name for name, is_there in found.items() if is_there)


def _has_avx_vnni() -> bool:
    """Every CPU with AVX2 has leaf 7, and gives zeros for a subleaf that it lacks."""
    code = np.asarray(map_code(_CPUID_7_1))
    return bool(ctypes.CFUNCTYPE(ctypes.c_uint32)(code.ctypes.data)() >> 4 & 1)


def _arm_features() -> dict[str, int]:
    if sys.platform == "darwin":
        return {"dotprod": _sysctl(b"FEAT_DotProd"), "i8mm": _sysctl(b"FEAT_I8MM")}
    if sys.platform == "win32":
        dot_product = 43  # PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
        return {"dotprod": ctypes.WinDLL("kernel32").IsProcessorFeaturePresent(dot_product)}
    first, second = (c_library().getauxval(ctypes.c_ulong(x)) for x in (16, 26))  # AT_HWCAP, 2
    return {"dotprod": first >> 20 & 1, "i8mm": second >> 13 & 1}


def _sysctl(name: bytes) -> int:
    value, size = ctypes.c_int(), ctypes.c_size_t(4)
    arguments = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    c_library().sysctlbyname(b"hw.optional.arm." + name, *arguments)
    return value.value
