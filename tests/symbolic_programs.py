"""Random programs over open sizes, and a way to run what the padder makes of them."""

import math

import numpy as np

from lowlite import ir
from lowlite.ir.dimensions import as_symbol, substitute

LIMITS = (3, 21, 6)
GROWTH = 200  # room for any size that a run reveals
FLOAT = np.dtype(np.float32)


def run_padded(program, padded, inputs, run):
    """The outputs in their true shapes. `run` gets inputs whose padding is rubbish."""
    sizes, arrays = {}, []
    for x, slot, array in zip(program.inputs, padded.program.inputs, inputs, strict=False):
        sizes |= dict(zip(map(as_symbol, x.shape), np.shape(array), strict=True))
        arrays.append(np.full(slot.shape, np.nan if slot.dtype.kind == "f" else 99, slot.dtype))
        arrays[-1].reshape(-1)[: np.size(array)] = np.ravel(array)
    *outputs, report = run([*arrays, np.int32([sizes[symbol] for symbol in padded.given])])
    found = dict(zip(padded.reported, report.tolist(), strict=False))
    shapes = [[found.get(size, size) for size in y.shape] for y in program.outputs]
    pairs = zip(outputs, shapes, strict=True)
    return [y.reshape(-1)[: math.prod(shape)].reshape(shape) for y, shape in pairs]


class _Steps:
    """Each public method makes a value of rank 3 from one, and no axis of either is empty."""

    def __init__(self, rng):
        self._rng, self._names = rng, iter(range(1000))

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _axis(self):
        return int(self._rng.integers(3))

    def _noise(self, *shape):
        return ir.constant(np.float32(self._rng.normal(size=shape) / math.prod(shape[1:]) ** 0.5))

    def _symbol(self):
        return ir.symbol(f"s{next(self._names)}", 1)

    def _datum(self, x, low, high):
        """A number that depends on the data, but not on its rounding."""
        count = ir.reduce(ir.convert(abs(x) < 1e30, np.int32), "add") + int(self._rng.integers(9))
        return low + ir.remainder(count, high - low + 1)

    def _size(self, x, low, high):
        return ir.read_size(self._datum(x, low, high), f"s{next(self._names)}", low)

    def reduced(self, x):
        combiner, axes = self._pick(["add", "maximum"]), self._rng.permutation(3)[:2]
        return ir.tanh(x - ir.reduce(x, combiner, axes[: self._pick([1, 2])].tolist(), True) * 0.1)

    def transposed(self, x):
        return ir.transpose(x, self._rng.permutation(3).tolist())

    def reshaped(self, x):
        a, b, c = x.shape
        return ir.reshape(x, self._pick([(a * b, 1, c), (a, b * c, 1), (b, a, c), (c, a * b, 1)]))

    def sliced(self, x):
        size = x.shape[axis := self._axis()]
        half = (size + 1) // 2
        windows = [(0, half, 2), (size - 1, size, -1), (size - half, half, 1), (size - 1, 1, 1)]
        return ir.slice_axis(x, axis, *self._pick(windows))

    def counted(self, x):
        axis = self._axis()
        return ir.slice_axis(x, axis, 0, self._size(x, 1, x.shape[axis]))

    def padded(self, x):
        axis, amounts = self._axis(), [0, 2, self._size(x, 0, 2)]
        ends = ir.with_entry([(0, 0)] * 3, axis, (self._pick(amounts), self._pick(amounts)))
        apart = self._pick([1, 1, 2, ir.smaller(self._size(x, 1, 2), 2)])
        ends = [[ir.smaller(amount, 3) for amount in pair] for pair in ends]
        return ir.pad(x, ends, 0.5, ir.with_entry([1] * 3, axis, apart))

    def joined(self, x):
        axis = self._axis()
        parts = [x, -x, ir.reduce(x, "maximum", [axis], True)]
        return ir.concatenate([self._pick(parts) for _ in range(self._pick([2, 3]))], axis)

    def updated(self, x):
        sizes = [self._pick([size, 1, (size + 1) // 2]) for size in x.shape]
        starts = [[self._datum(x, -1, 9) for _ in sizes] for _ in range(2)]
        return ir.update_slice(x, -ir.dynamic_slice(x, starts[0], sizes), starts[1])

    def gathered(self, x):
        return ir.gather(x, ir.iota([x.shape[1]]) * 2 - 1, axis=self._axis())

    def scattered(self, x):
        index = ir.iota([x.shape[0]]) / 2
        return ir.scatter(x, -x, index, combiner=self._pick(["add", "replace"]))

    def scanned(self, x):
        return ir.tanh(ir.scan(x, combiner="add", axis=self._axis()))

    def sorted(self, x):
        keys = ir.convert(ir.remainder(ir.iota(x.shape, 2) * 7, 5), self._pick(["int8", FLOAT]))
        return ir.convert(ir.argsort(keys, descending=self._pick([False, True])), FLOAT) * 0.1 + x

    def attended(self, x):
        scores = ir.contract(x, x, dtype=FLOAT)
        return ir.tanh(ir.contract(ir.tanh(scores), ir.transpose(x, (0, 2, 1)), dtype=FLOAT) * 0.1)

    def _same(self, size, taps, stride):
        total = ir.larger((ir.ceiling_divide(size, stride) - 1) * stride + taps - size, 0)
        return total // 2, total - total // 2

    def pooled(self, x):
        taps, stride = self._pick([1, 2, 3]), self._pick([1, 2])
        window = {"window": (1, taps, 1), "strides": (1, stride, 1), "dilations": (1, 1, 1)}
        padding = ((0, 0), self._same(x.shape[1], taps, stride), (0, 0))
        return ir.reduce_window(x, combiner="maximum", padding=padding, **window)

    def convolved(self, x):
        taps, stride, channels = self._pick([1, 3]), self._pick([1, 2]), self._pick([3, 16])
        image = ir.expand_dims(x, 3) * self._noise(channels)
        groups = self._pick([1, channels])
        weights = self._noise(channels, taps, taps, channels // groups)
        padding = tuple(self._same(size, taps, stride) for size in x.shape[1:])
        geometry = {"strides": (stride,) * 2, "dilations": (1, 1), "padding": padding}
        y = ir.convolution(image, weights, dtype=FLOAT, groups=groups, **geometry)
        return ir.tanh(ir.reduce(y, "add", [3]))

    def branched(self, x):
        regions = [
            ir.trace(arm, [x.type]) for arm in (ir.tanh, lambda y: ir.concatenate([y, y], 1))
        ]
        result = ir.Type(FLOAT, ir.with_entry(x.shape, 1, self._symbol()))
        return ir.branch(self._datum(x, 0, 1), regions, [x], [result])[0]

    def grown(self, x):
        axis, counter = self._axis(), self._datum(x, 0, 3)

        def step(trips, rows):
            row = ir.tanh(ir.reduce(rows, "add", [axis], True) * 0.1)
            return trips - 1, ir.concatenate([rows, row], axis)

        def types():
            return [counter.type, ir.Type(FLOAT, ir.with_entry(x.shape, axis, self._symbol()))]

        inner = types()
        regions = ir.trace(lambda trips, _: trips > 0, inner), ir.trace(step, inner)
        return ir.loop(*regions, [counter, x], types())[1]


STEPS = [name for name in vars(_Steps) if not name.startswith("_")]


def random_program(seed, sizes, steps=None):
    """A program, and inputs for it that have these `sizes` on whichever axes are open."""
    rng = np.random.default_rng(seed)
    symbols = [ir.symbol(f"n{axis}", 1, limit) for axis, limit in enumerate(LIMITS)]
    values = dict(zip(map(as_symbol, symbols), sizes, strict=True))
    shape = tuple(symbol if rng.random() < 0.6 else int(rng.integers(1, 4)) for symbol in symbols)
    maker, results = _Steps(rng), [x := ir.parameter(FLOAT, shape)]
    for name in steps or rng.choice(STEPS, 2):
        results.append(getattr(maker, name)(results[-1]))
    array = np.float32(rng.normal(size=substitute(shape, values)))
    return ir.Program([x], results[-1:]), [array]
