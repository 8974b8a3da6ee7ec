"""lowlite and its peer, each brought to its first result on the same inputs.

Run as a module, this is the fresh process whose start-up `lowlite bench` measures, so it imports
no more than a user's own script would.
"""

import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lowlite
from lowlite.errors import Error, ExecutionError, InputError
from lowlite.system.pages import peak_memory


def require_litert() -> None:
    if not find_spec("ai_edge_litert"):
        raise InputError(
            "Comparing needs LiteRT, which is lowlite's `litert` extra. Install it with "
            "`pip install ai-edge-litert`, or with `pip install '.[litert]'` in lowlite's folder."
        )


def start(engine: str, path: Path, exact: bool, threads: int) -> Any:
    """An interpreter that has run once. LiteRT always has its default kernels, with XNNPACK."""
    if engine == "lowlite":
        return _run_once(lowlite.Interpreter(str(path), num_threads=threads, exact=exact))
    from ai_edge_litert.interpreter import Interpreter

    try:
        return _run_once(Interpreter(str(path), num_threads=threads))
    except (ValueError, RuntimeError) as error:
        raise ExecutionError(f"LiteRT cannot run {path}: {' '.join(str(error).split())}") from None


def _run_once(interpreter: Any) -> Any:
    interpreter.allocate_tensors()
    for details, array in zip(
        interpreter.get_input_details(), sample_inputs(interpreter), strict=True
    ):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return interpreter


def sample_inputs(interpreter: Any) -> list[np.ndarray]:
    return noise((x["dtype"], x["shape"]) for x in interpreter.get_input_details())


def noise(types: Iterable[tuple[DTypeLike, Sequence[int]]]) -> list[np.ndarray]:
    """Seeded. Wide integers are mostly indices, sizes or divisors, for which 1 is safest."""
    random, arrays = np.random.default_rng(0), []
    for kind, shape in types:
        dtype: np.dtype = np.dtype(kind)
        if dtype.kind == "f":
            arrays.append(random.uniform(-1, 1, shape).astype(dtype))
        elif dtype.kind in "iu" and dtype.itemsize <= 2:
            limits = np.iinfo(dtype)
            arrays.append(random.integers(limits.min, limits.max + 1, shape).astype(dtype))
        else:
            arrays.append(np.ones(shape, np.bytes_ if dtype.kind == "O" else dtype))
    return arrays


if __name__ == "__main__":
    try:
        start(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "True", int(sys.argv[4]))
    except Error as error:
        print(error)
        sys.exit(2)
    print(peak_memory() or "")
