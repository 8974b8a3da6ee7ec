"""The instructions, RAM and flash that one run of each model takes on a Cortex-M, under QEMU.

    python benchmarks/micro.py MODEL... [--cpu cortex-m4 cortex-m55]

It needs Debian 12's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm. The input is
all zeros. A count is not a time: it leaves out every wait, and instructions differ in cost.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FREESTANDING = HERE.parent / "examples" / "freestanding"
AN547 = "mps3-an547", "-mcpu=cortex-m55 -Wl,--defsym=FLASH=0x1000000,--defsym=RAM=0x21000000"
# QEMU's board for each CPU, and what GCC needs for it. QEMU 7.2 has no Cortex-M0+ or Cortex-M85.
BOARDS = {
    "cortex-m0plus": ("mps2-an385", "-mcpu=cortex-m0plus"),
    "cortex-m4": ("mps2-an386", "-mcpu=cortex-m4"),
    "cortex-m7": ("mps2-an500", "-mcpu=cortex-m7"),
    "cortex-m33": (
        "mps2-an505",
        "-mcpu=cortex-m33 -Wl,--defsym=VECTORS=0x10000000,--defsym=RAM=0x38000000",
    ),
    "cortex-m55": AN547,
    "cortex-m85": AN547,
}


def commands(cpu: str, float_abi: str | None = None) -> tuple[list[str], list[str]]:
    """Those that link an export in the current folder, and that run it on input.bin."""
    board, flags = BOARDS[cpu]
    abi = float_abi or ("soft" if cpu == "cortex-m0plus" else "hard")
    link = f"arm-none-eabi-gcc {flags} -mthumb -mfloat-abi={abi} -O1 -ffreestanding".split()
    link += ["-nostartfiles", f"-I{FREESTANDING}", f"-T{FREESTANDING}/cortex_m.ld"]
    link += [f"{FREESTANDING}/cortex_m.c", f"{HERE}/measure_cortex_m.c", "-Wl,--wrap=model_run"]
    emulate = f"qemu-system-arm -M {board} -display none -serial none -monitor none -nic none"
    emulate += " -semihosting -icount shift=0 -kernel a.out"
    return [*link, "model_example.c", "model.o", "-lm"], emulate.split()


def run(command: list[str], folder: str) -> str:
    """What the command writes to its standard error."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stderr


def measure(model: Path, cpu: str) -> list[int]:
    """Instructions, RAM and flash."""
    link, emulate = commands(cpu)
    with tempfile.TemporaryDirectory() as folder:
        export = ["export", str(model.resolve()), "--to", "object", "--cpu", cpu, "-o", "."]
        run([sys.executable, "-m", "lowlite", *export], folder)
        run(link, folder)
        header = Path(folder, "model.h").read_text()
        sizes = re.findall(r"define MODEL_INPUT_\w+_BYTES (\d+)", header)
        Path(folder, "input.bin").write_bytes(bytes(sum(map(int, sizes))))
        counts = re.findall(r"instructions (\d+)", run(emulate, folder))
    if not counts:
        sys.exit(f"{model} runs for longer on {cpu} than SysTick can count.")
    return [*map(int, [counts[0], *re.findall(r"MODEL_(?:RAM|FLASH)_BYTES (\d+)", header)])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cpu", nargs="+", choices=BOARDS, default=["cortex-m4", "cortex-m55"])
    arguments = parser.parse_args()
    print("| Model | CPU | Instructions | RAM | Flash |\n|---|---|---:|---:|---:|")
    for model in arguments.models:
        for cpu in arguments.cpu:
            cells = " | ".join(f"{figure:,}" for figure in measure(model, cpu))
            print(f"| {model.stem} | {cpu} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
