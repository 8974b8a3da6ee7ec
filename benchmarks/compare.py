"""Race lowlite against LiteRT on a folder of models, and print a Markdown table.

Each model is timed as by `lowlite bench --vs litert`, the engines taking turns.
The exit status is 1 if a model could not be compared.
"""

import argparse
import platform
import statistics
import sys
from importlib.metadata import version
from pathlib import Path

from chart import speed_chart

import lowlite
from lowlite.cli.terminal import duration, tell
from lowlite.files import write_atomically
from lowlite.tools.bench.measuring import engines_with, race
from lowlite.tools.reporting import counted, printable


def row(*cells: str) -> None:
    print("|", " | ".join(printable(cell).replace("|", r"\|") for cell in cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="+", type=Path, help="folders of .tflite files, or files")
    parser.add_argument("--exact", action="store_true", help="time lowlite's bit-exact mode")
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="for each engine")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the speed-ups")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    paths = [
        path
        for place in arguments.places
        for path in (sorted(place.glob("*.tflite")) if place.is_dir() else [place])
    ]
    if not paths:
        parser.error("there are no .tflite files there")
    try:
        engines = engines_with("litert")
    except lowlite.Error as error:
        parser.error(str(error))

    row("Model", "lowlite", "LiteRT", "Speed-up")
    row("---", "---:", "---:", "---:")
    ratios = {}
    for path in paths:
        try:
            latencies = race(path, engines, arguments.exact, arguments.threads)
        except lowlite.Error as error:
            tell("error", str(error))
            row(path.stem, "", "", "not compared")
            continue
        ours, theirs = (latencies[engine]["median"] for engine in engines)
        ratios[path.stem] = theirs / ours
        row(path.stem, duration(ours), duration(theirs), f"{theirs / ours:.2f}x")
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        row(f"**Geometric mean** of {len(ratios)}", "", "", f"**{mean:.2f}x**")
        if arguments.chart:
            title = f"Speed-up over LiteRT with XNNPACK on {counted(arguments.threads, 'thread')}"
            write_atomically(arguments.chart, speed_chart(ratios, title).encode())
    print(
        f"\nlowlite {lowlite.__version__}{' in exact mode' * arguments.exact} against LiteRT "
        f"{version('ai-edge-litert')} with its default kernels, on "
        f"{counted(arguments.threads, platform.machine() + ' thread')}."
    )
    return 0 if len(ratios) == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main())
