"""Building the C layer and the compiled code into a shared library."""

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from lowlite.errors import InputError, UnsupportedError
from lowlite.export.c_text import quoted
from lowlite.machines.baselines import needed_features, rank, restricted
from lowlite.machines.cpus import ARM_TRIPLE, X86_TRIPLE, Cpu, is_arm
from lowlite.runtime.pool import ALIGNMENT
from lowlite.system import IS_POSIX

HOST_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
IMAGE_ALIGNMENT = 4096  # Arm code finds its constants by counting such pages

_SUFFIXES = {".so": "linux", ".dll": "windows", ".dylib": "macos"}
_ZIG_SYSTEMS = {"linux": "linux-gnu.2.17", "windows": "windows-gnu", "macos": "macos.11.0"}
_DATA_SECTIONS = {"linux": ".section .rodata", "windows": '.section .rdata,"dr"', "macos": ".const"}


class Toolchain:
    """Builds the library called `name`, for the system that its suffix stands for."""

    def __init__(self, name: str, cpus: Sequence[Cpu]) -> None:
        suffixes = reversed(Path(name.lower()).suffixes)
        self.system = next((_SUFFIXES[x] for x in suffixes if x in _SUFFIXES), HOST_SYSTEM)
        self._name, self._is_arm = name, is_arm(cpus[0].triple)
        # Best first. Of those that need the same features, only the first could ever be chosen.
        distinct = {needed_features(x): x for x in reversed([*map(self._checkable, cpus)])}
        self.cpus = sorted(distinct.values(), key=rank)
        self._compiler = self._find_compiler()

    def _checkable(self, cpu: Cpu) -> Cpu:
        """With no instructions that the library cannot ask the CPU about."""
        if not (is_arm(cpu.triple) or cpu.triple == X86_TRIPLE):
            raise InputError(
                f"A library is for x86-64 or 64-bit Arm. For {cpu.name}, use --to object."
            )
        if is_arm(cpu.triple) != self._is_arm:
            raise InputError(
                "A library is for one architecture. Export one for x86 and one for Arm."
            )
        convention = "win64cc" if self.system == "windows" and not self._is_arm else "ccc"
        triple = ARM_TRIPLE if self._is_arm else X86_TRIPLE  # images are the same on every system
        return replace(restricted(cpu), triple=triple, convention=convention)

    def _find_compiler(self) -> list[str]:
        """`CC` or `cc` for this machine, and Zig's C compiler for any other."""
        is_on_arm = platform.machine().lower() in ("aarch64", "arm64")
        is_native = (self.system, self._is_arm) == (HOST_SYSTEM, is_on_arm)
        named = shlex.split(os.environ.get("CC", ""), posix=IS_POSIX)
        program, *options = named or ["cc"]
        if is_native and (path := shutil.which(program)):
            return [os.path.abspath(path), *options]
        if is_native and named:
            raise UnsupportedError(
                f"CC names {program!r}, which is no program. Correct or unset it."
            )
        architecture = "aarch64" if self._is_arm else "x86_64"
        if importlib.util.find_spec("ziglang"):
            target = f"{architecture}-{_ZIG_SYSTEMS[self.system]}"
            return [sys.executable, "-m", "ziglang", "cc", "-target", target, "-mcpu=baseline"]
        problem = (
            "A library needs a C compiler, and there is no cc. Install one, or"
            if is_native
            else f"A library for {architecture} {self.system} needs a cross compiler:"
        )
        raise UnsupportedError(f"{problem} run `pip install '.[ziglang]'` in lowlite's folder.")

    def build(self, header: str, code: bytearray, data: bytearray) -> bytes:
        sources = {x.name: x.read_bytes() for x in (files(__package__) / "c").iterdir()}
        generated: dict[str, bytes | bytearray] = {
            "models.h": (header + self._embedding()).encode(),
            "code.bin": code,
            "data.bin": data,
            # TFLite's own library has this version, so programs that were linked to it ask for it.
            "symbols": b"VERS_1.0 { global: TfLite*; local: *; };",
        }
        with TemporaryDirectory(prefix="lowlite-") as folder:
            for name, content in (sources | generated).items():
                Path(folder, name).write_bytes(content)
            (output := Path(folder, "built", self._name)).parent.mkdir()
            done = subprocess.run(
                [*self._compiler, *self._flags(), "c_api.c", "-o", f"built/{self._name}"],
                cwd=folder,
                # A cache would keep a copy of the weights, and might not notice that they changed.
                env=os.environ | {"ZIG_LOCAL_CACHE_DIR": f"{folder}/zig", "CCACHE_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
            if done.returncode or not output.exists():
                raise UnsupportedError(
                    f"The C compiler, {shlex.join(self._compiler)}, did not build the library. "
                    f"{done.stderr.strip()[-1000:]}"
                )
            return output.read_bytes()

    def _flags(self) -> list[str]:
        flags = ["-std=gnu11", "-O2", "-g0", "-shared"]
        if self._is_arm:  # The generated code has no landing pads, so the library must claim none.
            flags += ["-mbranch-protection=none"]
        if self.system == "linux":
            flags += ["-fPIC", "-pthread", "-Xlinker", "-soname", "-Xlinker", self._name]
            # With another TFLite in the process, calls within this one must stay within it.
            flags += ["-Wl,-Bsymbolic", "-Wl,--version-script=symbols"]
        if self.system == "macos":
            flags += ["-install_name", f"@rpath/{self._name}"]
        return flags

    def _embedding(self) -> str:
        """The code is already linked and position-independent, so it goes in as plain bytes."""
        prefix = "_" if self.system == "macos" else ""
        assembly = f"""
            {_DATA_SECTIONS[self.system]}
            .balign {ALIGNMENT}
            {prefix}lowlite_data: .incbin "data.bin"
            .text
            .balign {IMAGE_ALIGNMENT}
            {prefix}lowlite_code: .incbin "code.bin"
            .balign 16
        """
        return f"__asm__({quoted(assembly)});\n"
