"""How many register-sized instructions one trip of a loop takes, judged from its index maps."""

import math

import numpy as np

from lowlite import ir
from lowlite.compiler.schedule.kernel import Kernel
from lowlite.compiler.schedule.lanes import SPARSEST_LOAD, in_each_lane, runs_of
from lowlite.compiler.schedule.memref import MemRef
from lowlite.ir import Dimension, Expression, Node, Value
from lowlite.ir.dimensions import Symbol, as_symbol, symbols_in, terms_of
from lowlite.ir.indexing import Position, broadcast_position, source_position, unflatten
from lowlite.machines.description import Machine

REDUCTION_REGISTERS = 4  # of independent totals, enough to hide the latency of an addition
# For each register. Anything else takes one.
INSTRUCTIONS = {"rescale": 6, "table_lookup": 12, "sin": 100, "cos": 100, "power": 100, "atan2": 30}
INSTRUCTIONS |= dict.fromkeys(["exp", "log", "tanh", "erf", "logistic", "gelu"], 20)
LONE_LANE = 5  # to extract its index, form an address, and move it


class Estimate:
    """Follows the same recursion as the code generator, and adds up `cost` instead of writing."""

    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self._kernel, self._machine = kernel, machine
        self._widths: dict[Symbol, int] = {}  # of every symbol: in how many lanes it differs
        self._lane_numbers: set[Symbol] = set()
        self._seen: dict[tuple[Value, Position], int] = {}
        self.cost = 2.0  # for the loop itself
        self.is_irregular = False  # whether some access takes more than one contiguous move

    def unknown(self, highest: Dimension, width: int = 1) -> Dimension:
        if highest == 0:
            return 0
        unknown = ir.symbol(f"x{len(self._widths)}", 0, int(highest))
        self._widths.update(dict.fromkeys(symbols_in(unknown), width))
        return unknown

    def lanes(self, count: int) -> Dimension:
        """An index that is 0, 1, 2... across this many lanes."""
        lane = self.unknown(count - 1, count)
        self._lane_numbers.update(symbols_in(lane))
        return lane

    def store(self, value: Value, buffer: MemRef, position: Position) -> None:
        self._compute(value, position)
        self._move(buffer, position, is_load=False)

    def _width(self, x: object) -> int:
        return max((self._widths[symbol] for symbol in symbols_in(x)), default=1)

    def _registers(self, lanes: int, itemsize: int) -> int:
        return ir.ceiling_divide(lanes * itemsize, self._machine.vector_bytes)

    def _compute(self, x: Value, position: Position) -> int:
        """Returns the number of lanes in which the value differs."""
        if (x, position) not in self._seen:
            if x in self._kernel.inputs:
                self._seen[x, position] = self._move(self._kernel.inputs[x], position, True)
            else:
                self._seen[x, position] = self._apply(x.node, position)
        return self._seen[x, position]

    def _index(self, x: Value, position: Position, highest: Dimension) -> Dimension:
        width = self._compute(x, position)
        self.cost += 2 * self._registers(width, 4)
        return self.unknown(highest, width)

    def _apply(self, node: Node, position: Position) -> int:
        if node.primitive == "reduce":
            return self._reduce(node, position)
        if node.definition.index_map:
            return self._compute(node.operands[0], source_position(node, position, self._index))
        operands = node.operands[:1] if node.primitive == "table_lookup" else node.operands
        if "clamp" in node.attributes.get("names", ()):
            operands = operands[:-1]
        widths = [self._compute(x, broadcast_position(position, x.shape)) for x in operands]
        width = max(widths) if widths else self._width(position[node["axis"]])  # of an iota
        itemsize = max(x.dtype.itemsize for x in (node.result, *operands))
        if node.primitive == "table_lookup" and (len(node.operands) == 2 or width < 8):
            self.cost += width * LONE_LANE
        else:
            self.cost += INSTRUCTIONS.get(node.primitive, 1) * self._registers(width, itemsize)
        return width

    def _reduce(self, node: Node, position: Position) -> int:
        """In the lanes that the position has. If it has none, lanes run along the last axes."""
        (x,), axes, width = node.operands, node["axes"], self._width(position)
        sizes, lanes, split = [x.shape[axis] for axis in axes], 1, len(axes) - 1
        while split and math.prod(sizes[split:]) < self._machine.loop_lanes(1):
            split -= 1
        length = math.prod(sizes[split:])
        if width == 1:
            lanes = min(
                self._machine.loop_lanes(REDUCTION_REGISTERS), 1 << length.bit_length() >> 1
            )
        else:
            split, length = len(axes), 1
        along = self.unknown(length // lanes - 1) * lanes + self.lanes(lanes)
        reduced = iter(
            [*(self.unknown(n - 1) for n in sizes[:split]), *unflatten(along, sizes[split:])]
        )
        kept, before = iter(position), self.cost
        self._compute(x, tuple(next(reduced if axis in axes else kept) for axis in range(x.rank)))
        term = self.cost - before + self._registers(max(width, lanes), x.dtype.itemsize)
        vectors = length // lanes + (length % lanes).bit_count()
        self.cost = (
            before + term * math.prod(sizes[:split]) * vectors + 3 * (lanes.bit_length() - 1)
        )
        return width

    def _move(self, buffer: MemRef, position: Position, is_load: bool) -> int:
        if buffer.allocation.array is not None:  # an immediate
            return 1
        terms = terms_of(buffer.index(position)).items()
        varying = {atoms: n for atoms, n in terms if self._width(Expression({atoms: 1})) > 1}
        self.cost += 1 + (len(terms) > len(varying))
        if not varying:
            return 1
        expression, itemsize = Expression(varying), buffer.dtype.itemsize
        (lane, *others), width = set(symbols_in(expression)), self._width(expression)
        self.is_irregular |= not as_symbol(expression) or lane not in self._lane_numbers
        if others or lane not in self._lane_numbers:
            self.cost += width * LONE_LANE + 4 * len(varying) * self._registers(width, 8)
            return width
        offsets = in_each_lane(expression, np.arange(width))
        span = int(offsets.max() - offsets.min()) + 1
        shuffle = 0 if as_symbol(expression) else self._registers(width, itemsize)
        if is_load and span <= SPARSEST_LOAD * width:
            self.cost += self._registers(span, itemsize) + shuffle - 1
            return width
        starts, length, _ = runs_of(offsets)
        each = self._registers(length, itemsize) + (0 if is_load else length.bit_count() - 1)
        self.cost += len(starts) * (each + (len(starts) > 1)) + shuffle - 1
        return width
