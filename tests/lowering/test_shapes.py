import numpy as np
import pytest
from one_node import OneNode, counting, fed

import lowlite
from lowlite import ir
from lowlite.lowering import lower_graph

TYPES = ["float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"]
ACTIVATIONS = {"scale": 0.1, "zero_point": 3}

CASES = {
    "reshape": lambda: OneNode("RESHAPE", counting(2, 3, 4), [4, -1]),
    "reshape by option": lambda: OneNode("RESHAPE", counting(2, 6), new_shape=[3, -1, 2]),
    "reshape to a legacy scalar": lambda: OneNode("RESHAPE", counting(1, 1), new_shape=[0]),
    "reshape at run time": lambda: OneNode("RESHAPE", counting(2, 6), fed([-1, 4])),
    "squeeze all": lambda: OneNode("SQUEEZE", counting(1, 3, 1, 2)),
    "squeeze some": lambda: OneNode("SQUEEZE", counting(1, 3, 1), squeeze_dims=[-1, 2]),
    "expand": lambda: OneNode("EXPAND_DIMS", counting(2, 3), [-2]),
    "shape": lambda: OneNode("SHAPE", counting(2, 3, 5), outputs=["int64"]),
    "rank": lambda: OneNode("RANK", counting(2, 3, 5), outputs=["int32"]),
    "broadcast args": lambda: OneNode("BROADCAST_ARGS", fed([3, 1, 5]), fed([2, 1, 4, 1])),
    "broadcast": lambda: OneNode("BROADCAST_TO", counting(3, 1), [2, 3, 19]),
    "fill": lambda: OneNode("FILL", [2, 17], fed(1.5)),
    "fill at run time": lambda: OneNode("FILL", fed([3, 2]), True, outputs=["bool"]),
    "tile": lambda: OneNode("TILE", counting(2, 3, 5), np.array([2, 1, 3])),
    "transpose": lambda: OneNode("TRANSPOSE", counting(2, 3, 4, 5, 2, 3), [5, 0, -2, 2, 1, 3]),
    "transpose at run time": lambda: OneNode("TRANSPOSE", counting(18, 19), fed([1, 0])),
    "pack": lambda: OneNode("PACK", counting(2, 3), np.ones((2, 3), "f"), axis=-2),
    "unpack": lambda: OneNode("UNPACK", counting(2, 3, 4), outputs=["float32"] * 3, axis=-2),
    "split": lambda: OneNode("SPLIT", -1, counting(2, 6), outputs=["float32"] * 3),
    "split v": lambda: OneNode("SPLIT_V", counting(7, 2), [2, -1, 1], 0, outputs=["float32"] * 3),
    "space to depth": lambda: OneNode("SPACE_TO_DEPTH", counting(2, 6, 9, 2), block_size=3),
    "depth to space": lambda: OneNode("DEPTH_TO_SPACE", counting(2, 3, 2, 12), block_size=2),
    "space to batch": lambda: OneNode(
        "SPACE_TO_BATCH_ND",
        counting(2, 3, 4, 2, dtype="int8", **ACTIVATIONS),
        [2, 3],
        [[1, 0], [0, 2]],
    ),
    "time to batch": lambda: OneNode("SPACE_TO_BATCH_ND", counting(2, 5, 3), [4], [[1, 2]]),
    "batch to space": lambda: OneNode(
        "BATCH_TO_SPACE_ND", counting(12, 2, 3, 2), [2, 3], [[1, 0], [2, 1]]
    ),
    "batch to time": lambda: OneNode("BATCH_TO_SPACE_ND", counting(6, 2, 3), [3], fed([[0, 1]])),
    "diagonal": lambda: OneNode("MATRIX_DIAG", counting(2, 3, dtype="int8", **ACTIVATIONS)),
    "wide diagonal": lambda: OneNode("MATRIX_SET_DIAG", counting(2, 2, 5), counting(2, 2)),
    "tall diagonal": lambda: OneNode("MATRIX_SET_DIAG", counting(5, 3), counting(3)),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_litert(case):
    CASES[case]().matches_litert(allow_constant=case.startswith("fill"))


@pytest.mark.parametrize("dtype", TYPES)
def test_concatenation_of_every_type(dtype):
    parts = [counting(2, size, 3, dtype=dtype) for size in (7, 0, 1)]
    OneNode("CONCATENATION", *parts, axis=-2).matches_litert()


def test_concatenation_of_constant_scalars():
    OneNode("CONCATENATION", 3, 4, outputs=["int32"]).matches_litert()


@pytest.mark.parametrize("exact", [False, True])
def test_concatenation_rescales(exact, rng):
    def quantization():
        return {
            "scale": 2.0 ** rng.integers(-8, -2) / rng.choice([1, 3]),
            "zero_point": rng.integers(256),
        }

    parts = [counting(256, dtype="uint8", **quantization()) for _ in range(12)]
    output = {"scale": 1 / 32, "zero_point": 120}
    OneNode("CONCATENATION", *parts, quantization=output).matches_litert(exact=exact)


@pytest.mark.parametrize(
    "limits", [(2, 11, 3), (5, -4, -2), (0, 19, 1), (0.5, 2.1, 0.25), (1.0, -1.0, -0.5)]
)
@pytest.mark.parametrize("step", [fed, lambda delta: delta], ids=["fed", "constant"])
def test_range(limits, step):
    start, limit, delta = limits
    OneNode("RANGE", fed(start), fed(limit), step(delta)).matches_litert()


def test_strings_and_complex_numbers_move():
    words = counting(2, 3, dtype="string")
    OneNode("TILE", words, [2, 2]).gives(np.tile(words.array, (2, 2)))
    numbers = fed(np.arange(6).reshape(2, 3) * (1 + 2j), "complex64")
    OneNode("TRANSPOSE", numbers, [1, 0]).gives(numbers.array.T)


def test_empty_tensors():
    OneNode("RESHAPE", counting(4, 0, 3), [0, -1, 2]).gives(np.zeros((0, 6, 2), "f"))
    OneNode("TILE", counting(2, 3), [0, 2]).gives(np.zeros((0, 6), "f"))
    OneNode("RANGE", fed(3), fed(3), 1).gives(np.zeros(0, "int32"))


def test_a_symbolic_batch_survives():
    batch = ir.symbol("batch", 1)
    node = CASES["space to batch"]()
    program = lower_graph(node.model, [(batch, 3, 4, 2)])
    assert program.outputs[0].shape == (6 * batch, 2, 2, 2)
    np.testing.assert_array_equal(ir.evaluate(program, node.inputs), node.matches_litert())


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"),
    [
        ("RESHAPE", [counting(2, 3), [4, -1]], {}, "cannot reshape"),
        ("SQUEEZE", [counting(2, 3)], {"squeeze_dims": [0]}, "must have size 1"),
        ("TRANSPOSE", [counting(2, 3), [1, 1]], {}, "does not permute"),
        ("TILE", [counting(2, 3), [-1, 1]], {}, "negative"),
        ("BROADCAST_ARGS", [fed([2, 3]), fed([4])], {}, "do not broadcast"),
        ("RANGE", [fed(0), fed(5), fed(0)], {}, "must lead from start to limit"),
        ("RANGE", [fed(0), fed(5), -1], {}, "must lead from start to limit"),
        ("SPLIT", [0, counting(5)], {"outputs": ["float32"] * 2}, "do not make up axis 0"),
        ("SPACE_TO_DEPTH", [counting(1, 3, 4, 1)], {"block_size": 2}, "multiple of 2"),
        ("BATCH_TO_SPACE_ND", [counting(2, 3, 1), [0], [[0, 0]]], {}, "does not fit"),
    ],
)
def test_refusals_name_the_node(op, operands, options, message):
    with pytest.raises(lowlite.Error, match=rf"node 0 \({op}\).*{message}"):
        OneNode(op, *operands, **options).run()
