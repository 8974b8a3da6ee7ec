"""Compiling, loading and running on Windows under Wine, and on Arm Linux under qemu."""

from pathlib import Path

import numpy as np
from support import assert_close, litert, random_inputs

import lowlite

EXAMPLES = Path(__file__).parents[2] / "examples"

RUN = """
import sys
import numpy as np
from lowlite import Interpreter
mode, threads, *names = sys.argv[1:]
for name in names:
    for count in map(int, threads.split(",")):
        it = Interpreter(f"{name}.tflite", num_threads=count, exact=mode == "exact")
        it.allocate_tensors()
        it.set_tensor(it.get_input_details()[0]["index"], np.load(f"{name}.npy"))
        for _ in range(3):
            it.invoke()
        np.save(f"{name}{count}.npy", it.get_tensor(it.get_output_details()[0]["index"]))
assert np.float32(1e-40) * 2 > 0
print("compiled" if "llvmlite" in sys.modules else "loaded")
"""


def prepared(name, model, rng):
    """What LiteRT gives for the input that this saves."""
    lowlite.load(model).save(f"{name}.tflite")
    np.save(f"{name}.npy", (inputs := random_inputs(model, rng))[0])
    return litert(model, inputs)


def large_enough_to_share(rng):
    b = lowlite.Builder()
    weights = rng.normal(0, 0.1, (24, 3, 3, 8)).astype(np.float32)
    y = b.tensor((1, 30, 30, 24))
    y = b.op("CONV_2D", [b.input((1, 32, 32, 8)), weights, weights[:, 0, 0, 0]], y, padding="VALID")
    return b.build(b.op("SIN", [y], b.tensor(y.shape)))


def test_models_give_litert_s_results_cold_and_warm(python, rng):
    digits = prepared("digits", EXAMPLES / "digits.tflite", rng)
    waves = prepared("waves", large_enough_to_share(rng), rng)
    for start in "compiled", "loaded":
        assert python("-c", RUN, "exact", "1,2", "digits", "waves").strip() == start
        for threads in 1, 2:
            assert_close([np.load(f"digits{threads}.npy")], digits)
            assert_close([np.load(f"waves{threads}.npy")], waves)


def test_subnormals_are_flushed_in_every_thread(python):
    b = lowlite.Builder()
    x = b.input((512, 512))
    b.build(b.op("ADD", [x, x], b.tensor(x.shape))).save("sum.tflite")
    np.save("sum.npy", np.full(x.shape, 1e-40, np.float32))
    python("-c", RUN, "default", "2", "sum")
    assert not np.load("sum2.npy").any()


def test_windows_loads_no_cache_that_others_can_write(windows, rng):
    """Wine shows a file's mode as an access control list."""
    prepared("digits", EXAMPLES / "digits.tflite", rng)

    def start():
        return windows("-c", RUN, "exact", "1", "digits").strip()

    assert (start(), start()) == ("compiled", "loaded")
    for entry in (folder := Path("cache", "compiled")).iterdir():
        entry.chmod(0o666)
    assert start() == "compiled"
    folder.chmod(0o777)
    assert start() == "compiled"
