"""Letting 64-bit Windows call an image that was built for any other system."""

from lowlite.codegen.build import image_of
from lowlite.codegen.llvm.emitter import module_text
from lowlite.machines.cpus import Cpu
from lowlite.runtime.artifact import ENTRY

_PREFIX_BYTES = 4096  # which keeps any alignment that the image has


def windows_prefix(cpu: Cpu) -> bytes:
    """Code to put before an image. It takes the table as Windows passes it, and calls the entry."""
    definition = f"""define dso_local win64cc i32 @{ENTRY}(ptr %table) #0 {{
      %entry = getelementptr i8, ptr @{ENTRY}, i64 {_PREFIX_BYTES}
      %status = call i32 %entry(ptr %table)
      ret i32 %status
    }}"""
    return image_of(module_text([definition], [], 16), cpu).ljust(_PREFIX_BYTES, b"\0")
