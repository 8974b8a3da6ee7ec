"""Products and depthwise layers for microcontrollers, a row of results at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lowlite.codegen.expressions import Expressions
from lowlite.codegen.frame import Frame
from lowlite.codegen.isa.micro import Dsp, Registers, Scalar
from lowlite.codegen.llvm.emitter import Pointer, Variable
from lowlite.codegen.llvm.narrow import NarrowEmitter, Stream, streaming_loop
from lowlite.codegen.llvm.vector import Vector
from lowlite.compiler.select.bands import BandTile
from lowlite.ir import Dimension, Node, ceiling_divide
from lowlite.ir.indexing import Position, reshaped_position

MOST_UNROLLED_DOTS = 96  # in a loop's body, which then takes about a kilobyte of flash
UNROLLED_COPIES = 8
WIDENED_STEP_BYTES = 8


def _pieces(
    b: NarrowEmitter, count: int, size: int, streams: Sequence[Stream] = ()
) -> Iterator[tuple[Dimension, int]]:
    """The start and size of a loop's whole pieces of a range, and then of what is left."""
    whole, rest = divmod(count, size)
    if whole:
        with streaming_loop(b, whole, streams) as i:
            yield i * size, size
    if rest:
        yield whole * size, rest


def _repeated(b: NarrowEmitter, count: int, unrolled: int, *streams: Stream) -> Iterator[None]:
    """The caller's body runs `count` times, of which up to `unrolled` make one trip of a loop."""
    if count:
        trips = ceiling_divide(count, unrolled)
        for _, size in _pieces(b, count, ceiling_divide(count, trips), streams):
            yield from [None] * size


class _Layer:
    """What both kernels share: the band, the bias and the epilogue."""

    def __init__(self, frame: Frame, node: Node) -> None:
        assert isinstance(frame.builder, NarrowEmitter) and isinstance(frame.isa, Scalar)
        self.frame, self.node, self.b, self.isa = frame, node, frame.builder, frame.isa
        self.tile: BandTile = node["tile"]
        self.workspace = self.b.parameter(is_read_only=False)

    def stream(self, start: Pointer, offset: Dimension = 0) -> Stream:
        return Stream(self.b, self.b.offset(start, offset), self.isa.reach)

    def weights(self) -> Stream:
        return self.stream(Expressions(self.frame).address(self.node.operands[1], (0,)))

    def bias(self, channel: Dimension, lanes: int) -> Vector:
        if len(self.node.operands) < 3:
            return self.b.constant(0, self.tile.dot.total, lanes)
        position = (channel + self.frame.lanes(lanes),)
        return Expressions(self.frame).at(self.node.operands[2], position)

    def finish(self, position: Position, total: Vector) -> None:
        """Take the sums of the channels from `position` on through the rest of the kernel."""
        (store,), result = self.frame.kernel.stores, self.node.result
        position = (*position[:3], position[3] + self.frame.lanes(total.lanes))
        position = reshaped_position(position, result.shape, store.value.shape)
        value = Expressions(self.frame, {result: total}).at(store.value, position)
        self.frame.store(store.buffer, position, value)

    @contextmanager
    def rows(self) -> Iterator[tuple[Position, Pointer]]:
        """Each image and row of results, and the corner of that row's first window."""
        b, tile = self.b, self.tile
        (images, rows, _, _), stride, span = tile.layer.shape, tile.layer.strides[0], tile.span(0)
        with b.loop(images) as image:
            source = Expressions(self.frame).address(self.node.operands[0], (image, 0, 0, 0))
            if not tile.has_band:
                with b.loop(rows) as row:
                    yield (image, row), b.offset(source, row * stride * tile.row_bytes)
                return
            # Each trip moves the band `stride` rows down the image. The first few only fill it.
            kept = max(span - stride, 0) * (rows > 1)
            early = ceiling_divide(kept, stride)
            if tile.is_padded(1):
                self._copy(self.workspace, None, span * tile.row_bytes)
            with b.loop(early + rows) as trip:
                moved = b.offset(self.workspace, stride * tile.row_bytes)
                self._copy(self.workspace, moved, kept * tile.row_bytes)
                with b.loop(span - kept) as i:
                    top = (trip - early) * stride - tile.corner[0]
                    self._fetch_row(source, top + kept + i, kept + i)
                with b.when(b.index(trip) >= early):
                    yield (image, b.symbol(b.index(trip - early), 0, rows - 1)), self.workspace

    def _fetch_row(self, image: Pointer, row: Dimension, place: Dimension) -> None:
        """The columns of padding stay as they are."""
        b, tile = self.b, self.tile
        (height, width, _), left = tile.image, tile.corner[1]
        target = b.offset(self.workspace, place * tile.row_bytes + left * tile.pixel_bytes)
        size = max(min(width, tile.reach(1) - left), 0) * tile.pixel_bytes
        is_inside = b.index(row).convert(np.uint32) < height
        with b.when(is_inside):
            self._copy(target, b.offset(image, row * width * tile.pixel_bytes), size)
        with b.when(~is_inside):
            self._copy(target, None, size)

    def _copy(self, target: Pointer, source: Pointer | None, size: int) -> None:
        """`size` bytes, in order. Without a source, they are padding."""
        b, dtype = self.b, self.tile.dot.inputs
        to, origin = self.stream(target), self.stream(source or target)
        streams = [to, origin] if source else [to]
        width = max(self.isa.copy_bytes, dtype.itemsize)
        while size:
            count, size = divmod(size, width)
            unit = np.dtype(f"i{width}") if width <= 4 else np.dtype(np.int8)
            fill = np.full(width // dtype.itemsize, self.tile.zero, dtype).view(unit)
            for _ in _repeated(b, count, UNROLLED_COPIES, *streams):
                if source:
                    piece = b.load_in_order(origin.take(width), unit, fill.size, dtype.itemsize)
                else:
                    piece = b.constant(fill, unit)
                b.store(to.take(width), piece, dtype.itemsize)
            width = min(width // 2, 4)


@dataclass(frozen=True)
class _Windows:
    """Where a tile's inputs lie. Distances are in bytes."""

    start: Pointer
    loops: tuple[tuple[int, int], ...]  # around a run: the trips, and the distance between them
    length: int  # of a run, in elements
    pixel: int
    step: int


class _Product(_Layer):
    def emit(self) -> None:
        b, tile = self.b, self.tile
        _, _, width, outputs = tile.layer.shape
        with self.rows() as (row, corner):
            for column, pixels in _pieces(b, width, tile.pixels):
                windows = self._windows(corner, column)
                if tile.gathers:
                    windows = self._gathered(windows, pixels)
                weights = self.weights()
                for channel, block in _pieces(b, outputs, tile.block, [weights]):
                    self._tile((*row, column, channel), pixels, block, windows, weights)

    def _windows(self, corner: Pointer, column: Dimension) -> _Windows:
        tile, (down, across) = self.tile, self.tile.layer.dilations
        (rows, columns, length), pixel = tile.runs, tile.layer.strides[1] * tile.pixel_bytes
        loops = (rows, down * tile.row_bytes), (columns, across * tile.pixel_bytes)
        step = tile.dot.depth * tile.dot.inputs.itemsize
        return _Windows(self.b.offset(corner, column * pixel), loops, length, pixel, step)

    def _steps(
        self, windows: _Windows, x: Stream, other: Stream, unrolled: int, depth: int = 0
    ) -> Iterator[int]:
        """How many elements each step has. It moves `x` on, and leaves it at the end of a run."""
        b, size = self.b, self.tile.dot.depth
        whole, rest = divmod(windows.length, size)
        if depth == len(windows.loops):
            for _ in _repeated(b, whole, unrolled, x, other):
                yield size
                x.skip(windows.step)
            if rest:
                yield rest
            x.skip(-whole * windows.step)
            return
        (count, distance), *inner = windows.loops[depth:]
        steps = (whole + bool(rest)) * math.prod(trips for trips, _ in inner)
        for _ in _repeated(b, count, max(unrolled // steps, 1), x, other):
            yield from self._steps(windows, x, other, unrolled, depth + 1)
            x.skip(distance)
        x.skip(-count * distance)

    def _gathered(self, windows: _Windows, pixels: int) -> _Windows:
        """Each window as one run. Widened ones take turns, a step at a time."""
        b, tile, dot = self.b, self.tile, self.tile.dot
        start = b.offset(self.workspace, tile.band_bytes)
        pixel = WIDENED_STEP_BYTES if tile.widens else tile.gathered_pixel_bytes
        x, to = self.stream(windows.start), self.stream(start)
        for count in self._steps(windows, x, to, max(2 * UNROLLED_COPIES // pixels, 1)):
            for p in range(pixels):
                parts = self.isa.operand(b, x.at(p * windows.pixel), dot.inputs, dot, dot.depth)
                for i, part in enumerate(parts):
                    b.store(to.at(p * pixel + 4 * i), part)
            to.skip(pixels * pixel if tile.widens else count * dot.inputs.itemsize)
        step = pixels * pixel if tile.widens else windows.step
        return _Windows(start, (), tile.gathered_depth, pixel, step)

    def _tile(
        self, position: Position, pixels: int, block: int, windows: _Windows, weights: Stream
    ) -> None:
        b, isa, dot, (*row, column, channel) = self.b, self.isa, self.tile.dot, position
        lanes = block if block == isa.machine.lanes else 1
        # A lone sum starts from its bias. Lanes take theirs in one addition at the end.
        is_biased = lanes == isa.sum_lanes(dot) == 1
        zero = b.constant(0, dot.total, isa.sum_lanes(dot))
        starts = [self.bias(channel + c, 1) if is_biased else zero for c in range(block)]
        sums = [[b.variable(start) for start in starts] for _ in range(pixels)]
        x = self.stream(windows.start)
        for count in self._steps(windows, x, weights, MOST_UNROLLED_DOTS // (pixels * block)):
            self._step(sums, x, windows.pixel, weights, dot.depth if self.tile.pads_runs else count)
        for c in range(0, block, lanes):
            for p in range(pixels):
                total = isa.totals([x.value for x in sums[p][c : c + lanes]])
                total = total if is_biased else total + self.bias(channel + c, lanes)
                self.finish((*row, column + p, channel + c), total)

    def _step(
        self, sums: list[list[Variable]], x: Stream, distance: int, weights: Stream, count: int
    ) -> None:
        """The shorter side of the tile stays in registers while the longer side goes by."""
        b, isa, dot = self.b, self.isa, self.tile.dot
        inputs: dict[int, Registers] = {}
        filters: dict[int, Registers] = {}
        # Zero inputs cancel whatever integers follow the last weights.
        weight_count = count if dot.total.kind == "f" else dot.depth
        cells = [(p, c) for p in range(len(sums)) for c in range(len(sums[0]))]
        for p, c in sorted(cells, key=lambda cell: cell[len(sums) < len(sums[0])]):
            if c not in filters:
                at = weights.take(count * dot.weights.itemsize)
                filters[c] = isa.operand(b, at, dot.weights, dot, weight_count)
            if p not in inputs and self.tile.widens and isinstance(isa, Dsp):
                inputs[p] = isa.widened(b, x.at(p * distance))
            elif p not in inputs:
                inputs[p] = isa.operand(b, x.at(p * distance), dot.inputs, dot, count)
            sums[p][c].value = total = isa.accumulate(dot, sums[p][c].value, inputs[p], filters[c])
            isa.fence([total])


class _Depthwise(_Layer):
    def emit(self) -> None:
        b, tile = self.b, self.tile
        _, _, width, outputs = tile.layer.shape
        with self.rows() as (row, corner):
            for column, pixels in _pieces(b, width, tile.pixels):
                weights = self.weights()
                for channel, lanes in _pieces(b, outputs, tile.block, [weights]):
                    start = column * tile.layer.strides[1] * tile.pixel_bytes
                    x = self.stream(corner, start + channel * tile.dot.inputs.itemsize)
                    totals = self._sums(x, weights, pixels, self.bias(channel, lanes))
                    for p, total in enumerate(totals):
                        self.finish((*row, column + p, channel), total)

    def _sums(self, x: Stream, weights: Stream, pixels: int, bias: Vector) -> list[Vector]:
        """Each input is loaded once, for all the windows that hold it."""
        b, tile, dot, lanes = self.b, self.tile, self.tile.dot, bias.lanes
        (height, width), (down, across) = tile.layer.window, tile.layer.dilations
        readers: dict[int, list[tuple[int, int]]] = {}
        for p, k in np.ndindex(pixels, width):
            readers.setdefault(p * tile.layer.strides[1] + k * across, []).append((p, k))
        sums = [b.variable(bias) for _ in range(pixels)]
        for _ in _repeated(b, height, max(MOST_UNROLLED_DOTS // (pixels * width), 1), x, weights):
            taps: list[Vector] = []
            for column in sorted(readers):
                value = b.load_in_order(x.at(column * tile.pixel_bytes), dot.inputs, lanes)
                for p, k in readers[column]:
                    if k == len(taps):
                        at = weights.take(lanes * dot.weights.itemsize)
                        taps.append(b.load_in_order(at, dot.weights, lanes).convert(dot.total))
                    sums[p].value = value.convert(dot.total).multiply_add(taps[k], sums[p].value)
                self.isa.fence([sums[p].value for p, _ in readers[column]])
            x.skip(down * tile.row_bytes)
        return [total.value for total in sums]


def emit_banded_product(frame: Frame, node: Node) -> None:
    _Product(frame, node).emit()


def emit_banded_depthwise(frame: Frame, node: Node) -> None:
    _Depthwise(frame, node).emit()
