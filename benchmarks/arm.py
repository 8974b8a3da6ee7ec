"""How many instructions one run of each model takes on 64-bit Arm CPUs, counted under QEMU.

    python benchmarks/arm.py MODEL... [--cpu cortex-a76 cortex-a72]

It needs Debian 12's clang-19, lld-19 and qemu-user. The input is all zeros. A count is not a time:
it leaves out every wait, and instructions differ in cost.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FREESTANDING = HERE.parent / "examples" / "freestanding"
LINK = ["clang-19", "--target=aarch64-linux-musl", "-O2", "-ffreestanding", f"-I{FREESTANDING}"]
LINK += ["-nostdlibinc", "-nostdlib", "-static", "-fuse-ld=lld", str(FREESTANDING / "runtime.c")]


def run(command: list[str], folder: str, content: bytes = b"") -> str:
    """What the command writes to its standard error."""
    done = subprocess.run(command, cwd=folder, input=content, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return done.stderr.decode()


def instructions(model: Path, cpu: str) -> int:
    """Those of the exported example with one input, less those that it takes with none."""
    with tempfile.TemporaryDirectory() as folder:
        run(["cc", "-shared", "-fPIC", "-O2", f"{HERE}/count_instructions.c", "-ocount.so"], folder)
        export = ["export", str(model.resolve()), "--to", "object", "--cpu", cpu, "-o", "."]
        run([sys.executable, "-m", "lowlite", *export], folder)
        run([*LINK, "model_example.c", "model.o"], folder)
        sizes = re.findall(
            r"define MODEL_INPUT_\w+_BYTES (\d+)", Path(folder, "model.h").read_text()
        )
        emulate = ["qemu-aarch64", "-plugin", "./count.so", "a.out"]
        return int(run(emulate, folder, bytes(sum(map(int, sizes))))) - int(run(emulate, folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cpu", nargs="+", default=["cortex-a76", "cortex-a72"])
    arguments = parser.parse_args()
    print(f"| Model | {' | '.join(arguments.cpu)} |\n|---|{'---:|' * len(arguments.cpu)}")
    for model in arguments.models:
        counts = (f"{instructions(model, cpu):,}" for cpu in arguments.cpu)
        print(f"| {model.stem} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
