"""LSTM, RNN and SVDF layers against LiteRT, over consecutive invokes."""

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import assert_follows_litert, assert_stream_gives, run_stream

import lowlite
from lowlite.errors import ModelError, UnsupportedError

BATCH, TIME, DEPTH = 2, 5, 7
HYBRID = 2e-2  # a tie in quantizing an activation may fall either way
FEATURES = ["cifg", "peephole", "projection", "norm", "clip"]
VARIANTS = ["", *FEATURES, " ".join(FEATURES)]


class Layers:
    """Random parameters for recurrent layers, in "float", "hybrid" or "int8" form."""

    def __init__(self, kind="float", seed=0):
        self.b, self.rng, self.kind = lowlite.Builder(), np.random.default_rng(seed), kind

    def scale(self, about):
        return about * self.rng.uniform(0.6, 1.6)

    def activations(self, about):
        if self.kind != "int8":
            return {}
        zero_point = self.rng.integers(-20, 20)
        return {"dtype": "int8", "scale": self.scale(about / 128), "zero_point": zero_point}

    def input(self, time_major=None, depth=DEPTH, batch=BATCH):
        lead = {None: [batch], True: [TIME, batch], False: [batch, TIME]}[time_major]
        return self.b.input([*lead, depth], **self.activations(2))

    def integers(self, shape, dtype, reach):
        largest = np.iinfo(dtype).max
        values = self.rng.integers(-largest, largest, shape)
        return self.b.constant(values, dtype, scale=self.scale(reach / largest))

    def floats(self, *shape):
        return self.b.constant(self.rng.uniform(-0.7, 0.7, shape), "float32")

    def weights(self, *shape):
        return self.floats(*shape) if self.kind == "float" else self.integers(shape, "int8", 0.7)

    def bias(self, size):
        if self.kind != "int8":
            return self.floats(size)
        return self.b.constant(self.rng.integers(-5000, 5000, size), "int32", scale=1e-4)

    def state(self, width, batch=BATCH, **details):
        return self.b.tensor([batch, width], is_variable=True, **details)

    def lstm_parameters(self, features, cells, width, depth=DEPTH):
        def gates(make, count=4):
            return [None if "cifg" in features else make(), *(make() for _ in range(count - 1))]

        def peephole():
            is_integer = self.kind == "int8"
            return self.integers([cells], "int16", 0.7) if is_integer else self.weights(cells)

        def recurrent():
            return self.floats(cells) if "diagonal" in features else self.weights(cells, width)

        projection = [self.weights(width, cells), self.bias(width)]
        return [
            *gates(lambda: self.weights(cells, depth)),
            *gates(recurrent),
            *(gates(peephole, 3) if "peephole" in features else [None] * 3),
            *gates(lambda: self.bias(cells)),
            *(projection if "projection" in features else [None] * 2),
        ]

    def lstm(self, features="", time_major=None, cells=9, cell_exponent=-11, **options):
        """One step if `time_major` is None, else a sequence."""
        is_integer = self.kind == "int8"
        # LiteRT's integer peepholes are wrong where a projection changes the width.
        is_narrowed = "projection" in features and not (is_integer and "peephole" in features)
        width = cells - 3 if is_narrowed else cells
        x, hidden = self.input(time_major), self.activations(1)
        cell = {"dtype": "int16", "scale": 2.0**cell_exponent} if is_integer else {}
        operands = [x, *self.lstm_parameters(features, cells, width)]
        operands += [self.state(width, **hidden), self.state(cells, **cell)]
        if "norm" in features:
            norms = [
                self.integers([cells], "int16", 1) if is_integer else self.floats(cells)
                for _ in range(4)
            ]
            operands += [None if "cifg" in features else norms[0], *norms[1:]]
        if is_integer:
            inner = self.activations(1) if "projection" in features else hidden
            gates = [self.b.tensor([0], "int16", scale=self.scale(2**-12)) for _ in range(4)]
            options["intermediates"] = [*gates, self.b.tensor([0], **inner)]
        if "clip" in features:
            options |= {"cell_clip": 0.6, "proj_clip": 0.5}
        if time_major is not None:
            options["time_major"] = time_major
        options.setdefault("fused_activation_function", "TANH")
        op = "LSTM" if time_major is None else "UNIDIRECTIONAL_SEQUENCE_LSTM"
        output = self.b.tensor([*x.shape[:-1], width], **hidden)
        return self.b.build(self.b.op(op, operands, output, **options))

    def rnn_parameters(self, units, depth=DEPTH):
        weights = [self.weights(units, depth), self.weights(units, units)]
        return [*weights, self.bias(units), self.state(units)]

    def bidirectional(self, op, operands, merge, **options):
        outputs = [self.b.tensor([1]) for _ in range(1 if merge else 2)]
        options |= {"merge_outputs": merge, "fused_activation_function": "TANH"}
        return self.b.build(self.b.op(op, operands, outputs, **options))

    def svdf(self, rank, memory, has_bias=True, **options):
        filters, is_integer = 6 * rank, self.kind == "int8"
        shape = (filters, memory)
        taps = self.integers(shape, "int16", 0.1) if is_integer else self.weights(*shape)
        if is_integer:
            taps.data = taps.data // 8
        state = {"dtype": "int16", "scale": self.scale(2**-11)} if is_integer else {}
        operands = [self.input(), self.weights(filters, DEPTH), taps]
        operands += [self.bias(6) if has_bias else None, self.state(filters * memory, **state)]
        output = self.b.tensor([BATCH, 6], **self.activations(0.1))
        return self.b.build(self.b.op("SVDF", operands, output, rank=rank, **options))


def tolerance(kind):
    return HYBRID if kind == "hybrid" else 1e-4


@pytest.mark.parametrize("features", VARIANTS)
@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
def test_lstm_over_a_sequence(kind, features):
    model = Layers(kind).lstm(features, time_major=len(features) % 2 == 0)
    assert_follows_litert(model, relative=tolerance(kind))


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
def test_lstm_of_one_step(kind):
    model = Layers(kind).lstm("peephole projection", cells=19, asymmetric_quantize_inputs=True)
    assert_follows_litert(model, relative=tolerance(kind))


@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
def test_lstm_activations(activation):
    assert_follows_litert(Layers().lstm("clip", True, fused_activation_function=activation))


@pytest.mark.parametrize("kind", ["float", "hybrid"])
def test_lstm_with_diagonal_recurrence(kind):
    assert_follows_litert(Layers(kind).lstm("diagonal", False), relative=tolerance(kind))


@settings(max_examples=6)
@given(
    features=st.sets(st.sampled_from(FEATURES)),
    cells=st.integers(5, 40),
    cell_exponent=st.integers(-15, -9),
    seed=st.integers(0, 2**16),
)
def test_integer_lstm_is_exact_for_any_scales(features, cells, cell_exponent, seed):
    model = Layers("int8", seed).lstm(features, False, cells, cell_exponent)
    assert_follows_litert(model, exact=True)


def test_lstm_with_weights_that_are_inputs():
    model = Layers().lstm("peephole projection norm", True)
    graph = model.graphs[0]
    parameters = [x for x in graph.operators[0].inputs if x and x.is_constant]
    values = [x.data for x in parameters]
    for tensor in parameters:
        tensor.buffer = None
    graph.inputs += parameters
    rng = np.random.default_rng(2)
    assert_follows_litert(model, [[support.random_inputs(model, rng)[0], *values] for _ in "ab"])


@pytest.mark.parametrize("is_integer", [False, True])
def test_basic_lstm(is_integer):
    layers, cells, batch = Layers(), 21, 40
    b, shape = layers.b, (4 * cells, DEPTH + cells)
    if is_integer:
        hidden = {"dtype": "uint8", "scale": 2**-7, "zero_point": 128}
        cell, totals = ({"dtype": "int16", "scale": 2.0**exponent} for exponent in (-11, -12))
        stored = layers.rng.integers(0, 256, shape)
        weights = b.constant(stored, "uint8", scale=0.011, zero_point=120)
        bias = b.constant(layers.rng.integers(-9000, 9000, shape[0]), "int32", scale=0.011 / 128)
    else:
        hidden = cell = totals = {}
        weights, bias = layers.floats(*shape), layers.floats(shape[0])
    operands = [b.input([batch, DEPTH], **hidden), layers.state(cells, batch, **hidden)]
    operands += [weights, bias, layers.state(cells, batch, **cell)]
    outputs = [b.tensor([1], **details) for details in (hidden, cell, hidden, totals)]
    options = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
    assert_follows_litert(b.build(b.op("LSTM", operands, outputs, version=2, **options)))


def bidirectional_lstm(kind, features, auxiliary, merge, time_major):
    layers = Layers(kind)
    sizes = [(6, 4 if "projection" in features else 6)] * 2
    operands = [layers.input(time_major)]
    for cells, width in sizes:
        operands += layers.lstm_parameters(features, cells, width)
    operands += [layers.state(size) for cells, width in sizes for size in (width, cells)]
    operands.append(layers.input(time_major) if auxiliary else None)
    for cells, _ in sizes:
        operands += [layers.weights(cells, DEPTH) if auxiliary == "both" else None for _ in "ifco"]
    op = "BIDIRECTIONAL_SEQUENCE_LSTM"
    return layers.bidirectional(op, operands, merge, time_major=time_major, cell_clip=0.8)


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize(
    ("features", "auxiliary", "merge", "time_major"),
    [
        ("cifg peephole", None, True, True),
        ("projection", "both", False, False),
        ("", "backward", False, True),
    ],
)
def test_bidirectional_lstm(kind, features, auxiliary, merge, time_major):
    model = bidirectional_lstm(kind, features, auxiliary, merge, time_major)
    assert_follows_litert(model, relative=tolerance(kind))


def test_merged_batch_major_outputs_are_the_separate_ones_joined():
    """LiteRT gets this combination wrong, so its separate outputs are the oracle."""
    apart, merged = (bidirectional_lstm("float", "", None, merge, False) for merge in (False, True))
    stream = [support.random_inputs(apart, np.random.default_rng(seed)) for seed in range(3)]
    runs = run_stream(support.litert_interpreter(apart), stream)
    assert_stream_gives(merged, stream, [[np.concatenate(outputs, 2)] for outputs in runs])


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize(
    ("time_major", "activation", "asymmetric"),
    [(None, "RELU", True), (True, "TANH", False), (False, "NONE", True), (True, "SIGN_BIT", False)],
)
def test_rnn(kind, time_major, activation, asymmetric):
    layers = Layers(kind)
    options = {"fused_activation_function": activation, "asymmetric_quantize_inputs": asymmetric}
    op = "RNN" if time_major is None else "UNIDIRECTIONAL_SEQUENCE_RNN"
    options |= {} if time_major is None else {"time_major": time_major}
    operands = [layers.input(time_major), *layers.rnn_parameters(6)]
    model = layers.b.build(layers.b.op(op, operands, layers.b.tensor([1]), **options))
    assert_follows_litert(model, relative=tolerance(kind))


@pytest.mark.parametrize(
    ("kind", "auxiliary", "merge", "time_major"),
    [
        ("float", None, True, False),
        ("float", "both", False, True),
        ("float", "backward", True, True),
        ("hybrid", None, True, False),
        ("hybrid", "both", False, False),
    ],
)
def test_bidirectional_rnn(kind, auxiliary, merge, time_major):
    """LiteRT's hybrid kernel is no oracle for time-major input: it runs the sequence many times."""
    layers = Layers(kind)
    operands = [layers.input(time_major), *layers.rnn_parameters(6), *layers.rnn_parameters(4)]
    operands.append(layers.input(time_major) if auxiliary else None)
    operands += [layers.weights(units, DEPTH) if auxiliary == "both" else None for units in (6, 4)]
    op = "BIDIRECTIONAL_SEQUENCE_RNN"
    model = layers.bidirectional(op, operands, merge, time_major=time_major)
    assert_follows_litert(model, relative=tolerance(kind))


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize(
    ("rank", "memory", "has_bias"), [(1, 1, True), (2, 3, False), (3, 9, True)]
)
def test_svdf(kind, rank, memory, has_bias):
    model = Layers(kind, rank).svdf(rank, memory, has_bias, fused_activation_function="RELU")
    assert_follows_litert(model, relative=tolerance(kind))


@pytest.mark.parametrize("zero_point", [0, -20])
def test_svdf_with_int8_state(zero_point, rng):
    """Only TFLite Micro runs it. With scales that are powers of two, each shift rounds twice."""
    features, taps = rng.integers(-9, 9, (12, DEPTH)), rng.integers(-9, 9, (12, 3))
    b, bias = lowlite.Builder(), rng.integers(-500, 500, 6)
    operands = [
        b.input((BATCH, DEPTH), "int8", scale=1, zero_point=5),
        *(b.constant(weights, "int8", scale=1) for weights in (features, taps)),
        b.constant(bias, "int32", scale=16),
        b.tensor((BATCH, 36), "int8", scale=16, zero_point=zero_point, is_variable=True),
    ]
    output = b.tensor((BATCH, 6), "int8", scale=256, zero_point=-3)
    model = b.build(b.op("SVDF", operands, output, rank=2))

    def sixteenth(x):
        half = (x + 1) >> 1
        return np.sign(half) * ((abs(half) + 4) >> 3)

    frames = rng.integers(-128, 128, (5, BATCH, DEPTH))
    memory, want = np.zeros((BATCH, 12, 3), int), []
    for frame in frames:
        stored = sixteenth((frame - 5) @ features.T).clip(-128, 127) + zero_point
        memory = np.dstack([memory[..., 1:], stored.astype(np.int8).astype(int) - zero_point])
        total = (memory * taps).reshape(BATCH, 6, -1).sum(2) + bias
        want.append([(sixteenth(total) - 3).clip(-128, 127).astype(np.int8)])
    support.assert_telling(want[-1])
    assert_stream_gives(model, [[frame.astype(np.int8)] for frame in frames], want)


def test_a_sequence_of_another_length():
    model = Layers().lstm("", False)
    x = np.random.default_rng(0).normal(size=(BATCH, 11, DEPTH)).astype(np.float32)
    support.assert_matches_litert(model, [x])
    assert support.evaluated(model, [x[:, :0]])[0].shape == (BATCH, 0, 9)


@pytest.mark.parametrize("position", range(1, 24))
def test_an_lstm_without_an_operand_that_it_needs_is_refused(position):
    model = Layers().lstm("peephole projection norm", True)
    operands = model.graphs[0].operators[0].inputs
    operands[position] = operands[0] if position == 17 else None
    with pytest.raises(ModelError, match="UNIDIRECTIONAL_SEQUENCE_LSTM"):
        lowlite.lower(model)


def test_a_state_of_another_batch_is_refused():
    with pytest.raises(ModelError, match=r"state .* is \[2, 9\], not \[3, 9\]"):
        support.evaluated(Layers().lstm("", False), [np.zeros((3, TIME, DEPTH), np.float32)])


def test_an_integer_cell_needs_a_power_of_two_scale():
    with pytest.raises(ModelError, match="power of two"):
        lowlite.lower(Layers("int8").lstm(cell_exponent=-11.5))


def test_eight_bit_gates_are_refused_by_name():
    model = Layers("int8").lstm()
    lstm = model.graphs[0].operators[0]
    lstm.intermediates = (lstm.intermediates * 3)[:12]
    with pytest.raises(UnsupportedError, match="8-bit gates"):
        lowlite.lower(model)


@pytest.mark.parametrize("rank", [0, -1, 5])
def test_an_svdf_rank_must_divide_the_filters(rank):
    model = Layers().svdf(2, 3)
    model.graphs[0].operators[0].options["rank"] = rank
    with pytest.raises(ModelError, match="does not divide 12 filters"):
        lowlite.lower(model)
