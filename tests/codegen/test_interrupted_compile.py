"""Ctrl-C while LLVM is at work leaves a process that can go on."""

import subprocess
import sys

SCRIPT = """
from llvmlite import binding as llvm
from lowlite.codegen.llvm.host import host_target, target_machine
from lowlite.codegen.llvm.objects import object_file

def interrupt(module):
    raise KeyboardInterrupt

text, machine = "define i32 @f() { ret i32 1 }", target_machine(host_target())
want, verify = object_file(text, machine), llvm.ModuleRef.verify
llvm.ModuleRef.verify = interrupt
for _ in range(10):
    try:
        object_file(text, machine)
    except KeyboardInterrupt:
        pass
llvm.ModuleRef.verify = verify
print(object_file(text, machine) == want)
"""


def test_an_interrupt_frees_no_module_twice():
    child = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=60)
    assert (child.returncode, child.stdout.strip()) == (0, b"True")
