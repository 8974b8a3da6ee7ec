"""lowlite and its peer, each brought to its first result on the same inputs.

Run as a module, this is the fresh process whose start-up `lowlite bench` measures, so it imports
no more than a user's own script would.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import lowlite
from lowlite.errors import Error, ExecutionError
from lowlite.model.noise import draw
from lowlite.system.pages import peak_memory


def start(engine: str, path: Path, exact: bool, threads: int) -> Any:
    """An interpreter that has run once, or a language model's first token.

    LiteRT always has its default kernels, with XNNPACK.
    """
    if engine == "language":
        return next(lowlite.LanguageModel(path, threads).generate_tokens([1], stop=[]))
    if engine == "lowlite":
        return _run_once(lowlite.Interpreter(str(path), num_threads=threads, exact=exact))
    from lowlite.tools.peers import real_litert

    litert = real_litert()
    try:
        return _run_once(litert.Interpreter(str(path), num_threads=threads))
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
    """From the input details, which both engines have. Only wide integers are taken for indices."""
    random, arrays = np.random.default_rng(0), []
    for details in interpreter.get_input_details():
        dtype = np.dtype(details["dtype"])
        is_data = dtype.kind in "iu" and dtype.itemsize <= 2
        arrays.append(draw(random, dtype, details["shape"], None if is_data else (1, 1)))
    return arrays


if __name__ == "__main__":
    try:
        start(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "True", int(sys.argv[4]))
    except Error as error:
        print(error)
        sys.exit(2)
    print(peak_memory() or "")
