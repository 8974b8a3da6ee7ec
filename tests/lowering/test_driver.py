import numpy as np
import programs
import pytest
from programs import like, subgraph
from support import assert_matches_litert, evaluated, litert

import lowlite
from lowlite import Builder, ir
from lowlite.errors import InputError, ModelError, UnsupportedError
from lowlite.lowering import lower_graph, symbolic_shapes


def test_one_error_lists_every_unsupported_operator():
    b = Builder()
    x = b.input((2,))
    y = b.custom("Mystery", [b.custom("Mystery", [x], like(b, x))], like(b, x))
    called = subgraph(b, [x], lambda b, x: b.custom("FlexSvd", [x], like(b, x)))
    subgraph(b, [x], lambda b, x: b.custom("NeverCalled", [x], like(b, x)))
    y = b.op("CONCAT_EMBEDDINGS", [b.composite("erf", [y], like(b, x), called)], like(b, x))
    with pytest.raises(UnsupportedError) as caught:
        lowlite.lower(b.build(y))
    assert str(caught.value).splitlines()[1:-1] == [
        "  custom operator 'Mystery': node 0, node 1",
        "  CONCAT_EMBEDDINGS: node 3",
        "  Flex operator 'FlexSvd': node 0 of subgraph 1",
    ]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ("x", ["float32"], "it has 1 inputs, and takes 2"),
        ("xxx", ["float32"], "it has 3 inputs, and takes 2"),
        ("x-", ["float32"], r"its input 1 \(\w+\) is missing"),
        ("xx", ["float32"] * 2, "it has 2 outputs, not 1"),
    ],
)
def test_arity(inputs, outputs, message):
    b = Builder()
    x = b.input((2,))
    operands = [x if letter == "x" else None for letter in inputs]
    model = b.build(b.op("ADD", operands, [b.tensor((2,), dtype) for dtype in outputs]))
    with pytest.raises(ModelError, match=rf"^node 0 \(ADD\): {message}$"):
        lowlite.lower(model)


def test_a_result_must_have_its_declared_type():
    b = Builder()
    model = b.build(b.op("RANK", [b.input((2,))], b.tensor((), "float32", name="rank")))
    with pytest.raises(ModelError, match="it gives int32, but tensor 'rank' is float32"):
        lowlite.lower(model)


def test_a_run_time_shape_past_the_limit_names_its_node():
    b = Builder()
    model = b.build(b.op("FILL", [b.input((2,), "int32"), 1.0], b.tensor((1, 1))))
    with pytest.raises(UnsupportedError, match=r"node 0 \(FILL\): .* over the limit"):
        evaluated(model, [np.int32([2**20, 2**20])])


def test_options_without_a_table_are_zeros():
    """The schema's default for pot_scale_int16 would pick a kernel that rounds differently."""
    b = Builder()
    x, y = b.input((64,), "int16", scale=2**-9), b.input((64,), "int16", scale=2**-12)
    model = b.build(b.op("SUB", [x, y], b.tensor((64,), "int16", scale=2**-9)))
    model.graphs[0].operators[0].has_options = False
    assert_matches_litert(model, exact=True)


def test_a_batch_stays_one_symbol_through_shape_arithmetic(rng):
    b = Builder()
    x = b.input((1, 6, 4), shape_signature=(-1, 6, 4))

    def integers(op, inputs, *shape, **options):
        return b.op(op, inputs, b.tensor(shape, "int32"), **options)

    wide = b.op("SHAPE", [x], b.tensor((3,), "int64"))
    shape = integers("CAST", [wide], 3)
    batch = integers("STRIDED_SLICE", [shape, [0], [1], [1]], shrink_axis_mask=1)
    rows = integers("REDUCE_PROD", [integers("GATHER", [shape, [0, 1]], 2), [0]])
    flat = b.op("RESHAPE", [x, integers("PACK", [rows, 4], 2)], b.tensor((6, 4)))
    pairs = integers("PACK", [integers("MUL", [batch, 2]), -1], 2)
    model = b.build(flat, b.op("RESHAPE", [flat, pairs], b.tensor((2, 12))))

    program = lower_graph(model, symbolic_shapes(model.graphs[0]))
    assert [str(x.type) for x in program.outputs] == ["float32[6*batch, 4]", "float32[2*batch, 12]"]
    inputs = [rng.normal(size=(5, 6, 4)).astype(np.float32)]
    for got, want in zip(ir.evaluate(program, inputs), litert(model, inputs), strict=True):
        np.testing.assert_array_equal(got, want)


def test_lower_shows_declared_shapes_and_symbols_for_the_rest():
    assert lowlite.lower(programs.dense()).outputs[0].shape == (1, 3)
    assert str(lowlite.lower(programs.positives()).outputs[0].type) == "int64[s0, 1]"


def test_lower_takes_a_signature():
    assert lowlite.lower(programs.accumulator(), signature="scale").inputs[0].shape == (1,)
    with pytest.raises(InputError, match="The model has 'add', 'scale'"):
        lowlite.lower(programs.accumulator(), signature="subtract")
