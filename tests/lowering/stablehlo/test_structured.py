"""LiteRT is the oracle where it has a kernel, and NumPy where it has none."""

import functools
import itertools

import numpy as np
import pytest
from one_node import OneNode, assert_computes, body, combining, counting, fed

import lowlite

X = counting(3, 4, 5)


def noise(rng, *shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return fed(rng.integers(-5, 6, shape), dtype)


def test_reshape_and_transpose():
    assert_computes("STABLEHLO_RESHAPE", X, want=X.array.reshape(10, 6))
    assert_computes(
        "STABLEHLO_TRANSPOSE", X, want=X.array.transpose(2, 0, 1), permutation=[2, 0, 1]
    )


def test_broadcast_in_dim_may_transpose():
    x = counting(3, 1, 4)
    want = np.broadcast_to(x.array.T[:, :, None, :], (4, 2, 5, 3))
    assert_computes("STABLEHLO_BROADCAST_IN_DIM", x, want=want, broadcast_dimensions=[3, 1, 0])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_iota(dtype):
    assert_computes("STABLEHLO_IOTA", want=np.indices((2, 3, 4))[1].astype(dtype), iota_dimension=1)


def test_concatenate():
    y = counting(3, 2, 5)
    want = np.concatenate([X.array, y.array], 1)
    assert_computes("STABLEHLO_CONCATENATE", X, y, want=want, dimension=1)


def test_slice():
    ranges = {"start_indices": [1, 0, 1], "limit_indices": [3, 4, 4], "strides": [1, 3, 2]}
    assert_computes("STABLEHLO_SLICE", X, want=X.array[1:3, 0:4:3, 1:4:2], **ranges)


def test_dynamic_slices_clamp():
    starts = fed(1), fed(-2), fed(9)
    want = X.array[1:2, :2, 2:]
    assert_computes("STABLEHLO_DYNAMIC_SLICE", X, *starts, want=want, slice_sizes=[1, 2, 3])
    updated = X.array.copy()
    updated[1:2, :2, 2:] = -want
    assert_computes("STABLEHLO_DYNAMIC_UPDATE_SLICE", X, fed(-want), *starts, want=updated)


def test_pad_crops_and_dilates():
    edges = {"edge_padding_low": [1, -2, 0], "edge_padding_high": [-1, 2, -3]}
    OneNode("STABLEHLO_PAD", X, fed(-1.0), **edges, interior_padding=[0, 2, 1]).matches_litert()


@pytest.mark.parametrize(
    "equation", ["mk,kn->mn", "kbm,nkb->bmn", "amkj,jnk->amn", "k,k->", "m,n->mn"]
)
@pytest.mark.parametrize(
    "types", [("float32", "float32"), ("int8", "int32"), ("int32", "int32"), ("float16", "float16")]
)
def test_dot_general(equation, types, rng):
    sizes = {"a": 2, "b": 3, "j": 2, "k": 5, "m": 4, "n": 19}
    left, right, result = equation.replace("->", ",").split(",")
    x, y = (noise(rng, *map(sizes.get, side), dtype=types[0]) for side in (left, right))
    shared = [letter for letter in left if letter in right]
    options = {
        f"{name}_{kind}_dimensions": [side.index(i) for i in shared if (i in result) == is_kept]
        for name, side in [("lhs", left), ("rhs", right)]
        for kind, is_kept in [("batching", True), ("contracting", False)]
    }
    want = np.einsum(equation, x.array.astype(float), y.array.astype(float)).astype(types[1])
    assert_computes("STABLEHLO_DOT_GENERAL", x, y, want=want, **options)


def convolve(x, kernel, strides, padding, spread, dilations, feature_groups, batch_groups):
    """The definition, one product at a time, for x[batch, feature, *space] and kernel alike."""
    outputs, depth, *window = kernel.shape
    batch, space = len(x) // batch_groups, np.array(x.shape[2:], int)
    before, after = np.reshape(np.array(padding, int), (-1, 2)).T
    reach = (space - 1) * spread + before + after - (np.array(window) - 1) * dilations
    result = np.zeros((batch, outputs, *(reach // strides + 1).astype(int)), x.dtype)
    for place, tap in itertools.product(np.ndindex(result.shape[2:]), np.ndindex(*window)):
        at, gap = divmod(np.multiply(place, strides) + np.multiply(tap, dilations) - before, spread)
        if not gap.any() and (at >= 0).all() and (at < space).all():
            for o in range(outputs):
                n, c = o * batch_groups // outputs * batch, o * feature_groups // outputs * depth
                pixel = x[n : n + batch, c : c + depth, *at]
                result[:, o, *place] += pixel @ kernel[o, :, *tap]
    return result


@pytest.mark.parametrize(
    ("window", "strides", "padding", "spread", "dilations", "groups", "flips"),
    [
        ((3, 2), [2, 1], [1, 1, 0, 2], [1, 1], [1, 2], (1, 1), [False, False]),
        ((2, 3), [1, 1], [1, 2, 2, 0], [2, 3], [1, 1], (2, 1), [True, False]),
        ((3,), [2], [-1, 2], [2], [1], (1, 2), [True]),
        ((2, 1, 2), [1, 2, 1], [0] * 6, [1] * 3, [1] * 3, (4, 1), [False] * 3),
        ((), [], [], [], [], (1, 1), []),
    ],
)
def test_convolution(window, strides, padding, spread, dilations, groups, flips, rng):
    space = list(range(2, 2 + len(window)))
    x, kernel = noise(rng, 2, 4, *[5] * len(window)), noise(rng, 8, 4 // groups[0], *window)
    flipped = np.flip(kernel.array, [axis for axis, flip in zip(space, flips, strict=True) if flip])
    want = convolve(x.array, flipped, strides, padding, spread, dilations, *groups)
    assert_computes(
        "STABLEHLO_CONVOLUTION",
        x,
        kernel,
        want=want.swapaxes(0, 1),
        window_strides=strides,
        padding=padding,
        lhs_dilation=spread,
        rhs_dilation=dilations,
        window_reversal=flips,
        input_feature_dimension=1,
        input_spatial_dimensions=space,
        kernel_input_feature_dimension=1,
        kernel_spatial_dimensions=space,
        output_batch_dimension=1,
        output_spatial_dimensions=space,
        feature_group_count=groups[0],
        batch_group_count=groups[1],
    )


# The indices' shape and vector axis, the axes they index, the window, its axes that are left out,
# where the others lie among the batch's, and the shape of all the windows together.
WINDOWS = [
    ((6, 1), 1, [0], [1, 4, 5], [0], [1, 2], (6, 4, 5)),
    ((6, 1), 1, [2], [3, 4, 1], [2], [0, 1], (3, 4, 6)),
    ((2, 2, 3), 1, [1, 0], [1, 2, 3], [0], [2, 3], (2, 3, 2, 3)),
    ((2, 3), 1, [0, 1, 2], [1, 1, 1], [0, 1, 2], [], (2,)),
    ((2,), 0, [2, 1], [3, 2, 5], [], [0, 1, 2], (3, 2, 5)),
]


@pytest.mark.parametrize("layout", WINDOWS)
def test_gather(layout, rng):
    shape, vector_axis, indexed, window, left_out, offsets, result = layout
    OneNode(
        "STABLEHLO_GATHER",
        X,
        fed(rng.integers(-1, 6, shape)),
        outputs=[np.zeros(result, "float32")],
        offset_dims=offsets,
        collapsed_slice_dims=left_out,
        start_index_map=indexed,
        index_vector_dim=vector_axis,
        slice_sizes=window,
    ).matches_litert()


def test_gather_with_no_axis_for_the_index_vectors():
    """LiteRT crashes on this form."""
    axes = {"offset_dims": [0, 2], "collapsed_slice_dims": [1], "start_index_map": [1]}
    options = axes | {"index_vector_dim": 1, "slice_sizes": [3, 1, 5]}
    assert_computes("STABLEHLO_GATHER", X, fed([3, 0]), want=X.array[:, [3, 0]], **options)


def scatter(layout, computation, seed):
    shape, vector_axis, indexed, _, left_out, offsets, updates = layout
    rng = np.random.default_rng(seed)
    return OneNode(
        "STABLEHLO_SCATTER",
        X,
        fed(rng.integers(-1, 4, shape), "int32"),
        fed(rng.integers(-50, 50, updates), "float32"),
        update_window_dims=offsets,
        inserted_window_dims=left_out,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=vector_axis,
        update_computation_subgraph_index=computation,
    )


@pytest.mark.parametrize("layout", WINDOWS)
@pytest.mark.parametrize("op", ["STABLEHLO_ADD", "STABLEHLO_MINIMUM", None])
def test_scatter(layout, op):
    computation = combining(op) if op else body(["float32"] * 2, lambda apply, old, new: new)
    scatter(layout, computation, seed=1).matches_litert()


@pytest.mark.parametrize("layout", WINDOWS[:3])
def test_scatter_with_a_body_of_its_own(layout):
    [added] = scatter(layout, combining("STABLEHLO_ADD"), seed=2).matches_litert()
    scatter(layout, combining("STABLEHLO_SUBTRACT"), seed=2).gives(2 * X.array - added)


@pytest.mark.parametrize(
    ("op", "function", "dtype"),
    [("ADD", np.add, "float32"), ("MAXIMUM", np.maximum, "int8"), ("OR", np.bitwise_or, "int32")],
)
@pytest.mark.parametrize("axes", [(), (1,), (2, 0)])
def test_reduce(op, function, dtype, axes, rng):
    x, initial = noise(rng, 3, 2, 5, dtype=dtype), np.array(2, dtype)
    options = {"dimensions": axes, "body_subgraph_index": combining(f"STABLEHLO_{op}", dtype)}
    want = function.reduce(x.array, axes, dtype, initial=initial)
    assert_computes("STABLEHLO_REDUCE", x, initial, want=want, **options)


def test_reduce_keeps_nan():
    x = fed([[1, np.nan, 3], [4, 6, 5]])
    options = {"dimensions": [1], "body_subgraph_index": combining("STABLEHLO_MAXIMUM")}
    assert_computes("STABLEHLO_REDUCE", x, -np.inf, want=np.float32([np.nan, 6]), **options)


def first_largest(apply, a, i, b, j):
    keeps = apply("GREATER_EQUAL", a, b, dtype="bool")
    return [apply("STABLEHLO_SELECT", keeps, a, b), apply("STABLEHLO_SELECT", keeps, i, j)]


ARG_MAX = body(["float32", "int32"] * 2, first_largest)


@pytest.mark.parametrize("size", [1, 8, 11])
def test_reduce_of_two_operands(size, rng):
    x, index = noise(rng, 4, size), fed(np.indices((4, size))[1], "int32")
    want = [x.array.max(1), x.array.argmax(1).astype("int32")]
    options = {"dimensions": [1], "body_subgraph_index": ARG_MAX}
    assert_computes("STABLEHLO_REDUCE", x, index, -np.inf, 0, want=want, **options)


def test_reduce_window_of_two_operands(rng):
    x, index = noise(rng, 2, 9), fed(np.indices((2, 9))[1], "int32")
    windows = np.lib.stride_tricks.sliding_window_view(x.array, 3, 1)[:, ::2]
    want = [windows.max(2), (windows.argmax(2) + np.arange(0, 8, 2)).astype("int32")]
    options = {
        "window_dimensions": [1, 3],
        "window_strides": [1, 2],
        "body_subgraph_index": ARG_MAX,
    }
    assert_computes("STABLEHLO_REDUCE_WINDOW", x, index, -np.inf, 0, want=want, **options)


@pytest.mark.parametrize("op", ["STABLEHLO_ADD", "STABLEHLO_MAXIMUM", "MUL"])
def test_reduce_window(op, rng):
    OneNode(
        "STABLEHLO_REDUCE_WINDOW",
        noise(rng, 5, 6, 3),
        fed(2.0),
        window_dimensions=[2, 3, 1],
        window_strides=[2, 1, 1],
        base_dilations=[1, 2, 1],
        window_dilations=[1, 3, 1],
        padding=[1, 2, -1, 1, 0, 0],
        body_subgraph_index=combining(op),
    ).matches_litert()


@pytest.mark.parametrize(
    ("function", "dtype", "initial"),
    [
        ("ADD", "int8", 1),
        ("MUL", "float32", 2),
        ("MINIMUM", "int64", 0),
        ("ALL", "bool", 1),
        ("ANY", "int32", 0),
    ],
)
def test_builtin_reduce_window(function, dtype, initial, rng):
    sliding = np.int64([[2, 2], [1, 2], [2, 1]])
    x = fed(rng.random((6, 7)) < 0.2, dtype) if function == "ANY" else noise(rng, 6, 7, dtype=dtype)
    operands = x, np.array(initial, dtype), *sliding
    OneNode("REDUCE_WINDOW", *operands, reduce_function=function).matches_litert()


@pytest.mark.parametrize(("op", "sign"), [("LESS", 1), ("GREATER", -1), ("LESS_EQUAL", 1)])
def test_sort_by_one_key_is_stable(op, sign, rng):
    x, keys = counting(13, 3), noise(rng, 13, 3, dtype="int32")
    types = ["float32"] * 2 + ["int32"] * 2
    comparator = body(types, lambda apply, _, __, a, b: apply(op, a, b, dtype="bool"))
    order = np.argsort(sign * keys.array, 0, kind="stable")
    want = [np.take_along_axis(operand.array, order, 0) for operand in (x, keys)]
    assert_computes("STABLEHLO_SORT", x, keys, want=want, comparator_subgraph_index=comparator)


@pytest.mark.parametrize("size", [0, 1, 2, 16, 45])
def test_sort_by_two_keys(size, rng):
    def precedes(apply, a, b, c, d):
        test = functools.partial(apply, dtype="bool")
        tie_break = test("LOGICAL_AND", test("EQUAL", a, b), test("GREATER", c, d))
        return test("LOGICAL_OR", test("LESS", a, b), tie_break)

    keys = noise(rng, 2, size), noise(rng, 2, size)
    order = np.lexsort([-keys[1].array, keys[0].array])
    want = [np.take_along_axis(x.array, order, 1) for x in keys]
    options = {"dimension": -1, "comparator_subgraph_index": body(["float32"] * 4, precedes)}
    assert_computes("STABLEHLO_SORT", *keys, want=want, **options)


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("TRANSPOSE", {"permutation": [0, 1, 3]}, "must be distinct axes below 3"),
        (
            "SLICE",
            {"start_indices": [0] * 3, "limit_indices": [1] * 3, "strides": [0] * 3},
            "range",
        ),
        ("DYNAMIC_SLICE", {"slice_sizes": [1]}, "must have 3 entries"),
        ("SORT", {"comparator_subgraph_index": combining("ADD")}, "its body must give bool"),
    ],
)
def test_refusals_name_the_node(op, options, message):
    with pytest.raises(lowlite.Error, match=rf"node 0 \(STABLEHLO_{op}\).*{message}"):
        OneNode(f"STABLEHLO_{op}", X, **options).run()
