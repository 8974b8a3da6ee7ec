"""Fuzz the reader or the compiler with atheris. It needs `pip install -e '.[dev,fuzz]'`.

    python scripts/fuzz.py compiler CORPUS -max_total_time=1200

CORPUS is a folder of .tflite files to start from, and gains each file that reaches new code. An
empty one is given random graphs. Further arguments are libFuzzer's. The run stops at the first
fault and saves the model that caused it; give that file in place of CORPUS to see it again.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

with atheris.instrument_imports(include=["lowlite"]):
    from fuzzing import TARGETS
    from random_graphs import random_graph

    # These are imported on first use, which would be too late to follow their branches.

DEFAULTS = ["-timeout=120", "-rss_limit_mb=12000", "-max_len=1000000", "-print_final_stats=1"]


_reported: set[tuple[str, int | None]] = set()


@contextmanager
def _reporting(content: bytes) -> Iterator[None]:
    """Print the first exception from each line of code, and save its model."""
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if (place := (frame.filename, frame.lineno)) not in _reported:
            _reported.add(place)
            Path(name := f"fault-{len(_reported)}.tflite").write_bytes(content)
            print(f"Saved {name}:\n{traceback.format_exc()}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--keep-going", action="store_true", help="past Python exceptions")
    arguments, others = parser.parse_known_args()
    corpus, (exercise, damage) = arguments.corpus, TARGETS[arguments.target]
    if not corpus.is_file() and not any(corpus.glob("*")):
        corpus.mkdir(parents=True, exist_ok=True)
        for seed, dtype in enumerate(["float32", "int8"] * 50):
            random_graph(np.random.default_rng(seed), dtype, 3).save(corpus / f"{seed}.tflite")

    watching = _reporting if arguments.keep_going else nullcontext

    def test(content: bytes) -> None:
        with watching(content):
            exercise(content)

    def mutate(content: bytes, largest: int, seed: int) -> bytes:
        if arguments.target == "reader" and seed % 2:
            return atheris.Mutate(content, largest)
        with watching(content):
            content = damage(np.random.default_rng(seed), content)
        return content[:largest]

    os.environ.setdefault("LOWLITE_GUARD", "end")
    os.environ["LOWLITE_CACHE"] = os.devnull  # no folder can be made there, so all is compiled
    atheris.Setup([sys.argv[0], *DEFAULTS, *others, str(corpus)], test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
