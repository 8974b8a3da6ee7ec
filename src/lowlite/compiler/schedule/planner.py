"""Giving each stored value a buffer, and listing the steps that fill them.

A value that is padded, concatenated, reshaped or transposed is placed inside the result, so its
producer writes it there and the assembly itself copies nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from lowlite import ir
from lowlite.compiler.memory.scratch import lay_out_scratch
from lowlite.compiler.passes.simplify import is_folded
from lowlite.compiler.pipeline import optimize
from lowlite.compiler.schedule.banded import banded_call
from lowlite.compiler.schedule.chaining import chained, may_join_a_chain
from lowlite.compiler.schedule.fusion import (
    addressed,
    beneath_reshape,
    is_reinterpretation,
    stored_values,
    updates_in_place,
)
from lowlite.compiler.schedule.kernel import Kernel, Store
from lowlite.compiler.schedule.memref import MemRef
from lowlite.compiler.schedule.specs import Call, Spec, call_for
from lowlite.compiler.schedule.staging import in_stages
from lowlite.compiler.schedule.steps import Branch, Check, Schedule, Step, Undoable, While, may_fail
from lowlite.compiler.schedule.trips import with_extents
from lowlite.compiler.select.bands import BANDED
from lowlite.compiler.sizes.extents import Limited, limit_extents
from lowlite.ir import Node, Program, Shape, Trait, Value, with_entry
from lowlite.ir.evaluator import failure_message
from lowlite.ir.indexing import dense_strides
from lowlite.machines.description import Machine


def schedule_program(
    program: Program,
    machine: Machine,
    threads: int = 1,
    on_spec: Callable[[Spec], object] = lambda spec: None,
) -> Schedule:
    """It suits that many `threads` best. If they are several, any number may run it.

    `on_spec` hears of most specs as soon as they are made. The schedule may not use them all.
    """
    program = limit_extents(optimize(program, machine))
    inputs, outputs = _new_buffers(program.inputs), _new_buffers(program.outputs)
    states = _new_buffers([state.parameter for state in program.states])
    caller = _Caller(machine, threads, on_spec)
    region = _Region(program, caller)
    # A state that is replaced whole changes only once everything else has succeeded.
    in_place = [_origin(x.update, region.in_place) is x.parameter for x in program.states]
    results = [x if stays else _like(x) for x, stays in zip(states, in_place, strict=True)]
    steps = region.steps(inputs + states, outputs + results, states)
    steps = _without_needless_saves(steps) + caller.copies(results, states, ("state",))
    sizes = lay_out_scratch(steps, inputs + outputs + states)
    return Schedule(steps, inputs, outputs, states, *sizes)


def _origin(x: Value, updates: set[Node]) -> Value:
    """The array of which `x` is a series of these updates."""
    while x.node in updates:
        x = x.node.operands[0]
    return x


def _without_needless_saves(steps: list[Step]) -> list[Step]:
    """A write that nothing fallible follows is never undone."""
    last = max((i for i, step in enumerate(steps) if may_fail(step)), default=-1)
    return [step for i, step in enumerate(steps) if i < last or not isinstance(step, Undoable)]


def _like(x: Value | MemRef) -> MemRef:
    return MemRef.new(x.dtype, x.shape)


def _new_buffers(values: Sequence[Value]) -> list[MemRef]:
    return [_like(x) for x in values]


@dataclass(frozen=True)
class _Caller:
    """Turns kernels into calls."""

    machine: Machine
    threads: int
    on_spec: Callable[[Spec], object]

    def call(self, kernel: Kernel) -> Call:
        call = banded_call(kernel, self.machine) or call_for(kernel, self.machine, self.threads > 1)
        if not may_join_a_chain(call, self.machine, self.threads):  # which would change its spec
            self.on_spec(call.spec)
        return call

    def calls(self, steps: Sequence[Step | Kernel], kept: Sequence[MemRef]) -> list[Step]:
        merged = in_stages(steps, kept, self.machine, self.threads > 1)
        return [self.call(x) if isinstance(x, Kernel) else x for x in merged]

    def copies(
        self, sources: Sequence[MemRef], targets: Sequence[MemRef], label: tuple[str, ...]
    ) -> list[Step]:
        pairs = zip(sources, targets, strict=True)
        moves = [
            (source, target)
            for source, target in pairs
            if source != target and 0 not in source.shape
        ]
        inputs = {ir.parameter(source.dtype, source.shape): source for source, _ in moves}
        stores = [Store(x, target) for x, (_, target) in zip(inputs, moves, strict=True)]
        return [self.call(Kernel(stores, inputs, (), label))] if stores else []


class _Region:
    """Plans one optimized program."""

    def __init__(self, program: Limited, caller: _Caller) -> None:
        self.program, self.caller = program, caller
        self.stored, self.needed = stored_values(program), dict(program.needed)
        self.results = program.results[len(program.lengths) :]
        self.done = {x.node for x in program.parameters}
        self.in_place = updates_in_place(program, self.stored)
        self.must_be_dense = {x for node in program.nodes for x in _dense_operands(node)}
        self.buffers: dict[Value, MemRef] = {}
        self.states: Sequence[MemRef] = ()

    def place_all(self, inputs: list[MemRef], outputs: list[MemRef]) -> None:
        program = self.program
        self.buffers.update(zip(program.parameters, inputs, strict=True))
        for node in program.nodes:
            if node.primitive == "constant":
                self.buffers[node.result] = MemRef.holding(node["array"])
        for x, buffer in zip(self.results, outputs, strict=True):
            self.place(x, buffer)
        for node in reversed(program.nodes):
            if not node.has(Trait.CONTROL) and self.is_computed(node):
                if node.result not in self.buffers:
                    self.buffers[node.result] = _like(node.result)
                for x, part in self.parts(node):
                    self.place(x, part)

    def is_computed(self, node: Node) -> bool:
        return node.primitive != "constant" and not self.stored.isdisjoint(node.results)

    def place(self, x: Value, buffer: MemRef) -> None:
        """Have `x` written straight to `buffer`, if nothing stands in the way."""
        owns_memory = x.node.has(Trait.CONTROL) or is_reinterpretation(x.node)
        has_whole_rows = x not in self.must_be_dense and buffer.strides[-1:] == (1,)
        if not owns_memory and (buffer.is_dense or has_whole_rows):
            self.buffers.setdefault(x, buffer)

    def parts(self, node: Node) -> Iterator[tuple[Value, MemRef]]:
        """The operands that can live within a node's result, and where."""
        buffer, x = self.buffers[node.result], next(iter(node.operands), node.result)
        match node.primitive:
            case "concatenate":
                start = 0
                for x in node.operands:
                    yield x, buffer.part(with_entry([0] * x.rank, node["axis"], start), x.shape)
                    start += x.shape[node["axis"]]
            case "pad" if max(node["dilations"]) == 1:
                yield x, buffer.part([before for before, _ in node["padding"]], x.shape)
            case "transpose" if rows := self.transposed_rows(node, buffer):
                yield rows
            case "reshape" | "checked" if part := buffer.reshaped(x.shape):
                yield x, part
            case "update_slice" | "scatter" if node in self.in_place:
                yield x, buffer

    def transposed_rows(self, node: Node, buffer: MemRef) -> tuple[Value, MemRef] | None:
        """The stored value beneath a transpose that keeps its long rows whole, and its place."""
        (x,), order = node.operands, node["order"]
        source = x if x in self.stored else beneath_reshape(x)
        part = buffer.transposed([*map(order.index, range(x.rank))]).reshaped(source.shape)
        if source not in self.stored or not part or part.strides[-1:] != (1,):
            return None
        is_long = source.shape[-1] * x.dtype.itemsize >= self.caller.machine.cache_line
        return (source, part) if is_long else None

    def steps(
        self, inputs: list[MemRef], outputs: list[MemRef], states: Sequence[MemRef] = ()
    ) -> list[Step]:
        """With its parameters and its results in these buffers, of which some hold `states`."""
        self.states = states
        self.place_all(inputs, outputs)
        steps: list[Step | Kernel] = []
        for node in self.program.nodes:
            if node.primitive == "checked":
                steps.append(Check(self.buffers[node.operands[1]], failure_message(node)))
            if not self.is_computed(node):
                continue
            if node.primitive == "loop":
                steps += self.loop(node)
            elif node.primitive == "branch":
                steps.append(self.branch(node))
            elif is_reinterpretation(node):
                self.reinterpret(node)
            else:
                steps += self.kernels(node)
            self.done.add(node)
        results = [self.buffers[x] for x in self.results]
        lengths = [self.buffers[x] for x in self.program.lengths.values()]
        calls = self.caller.calls(steps, [*inputs, *lengths, *results, *outputs])
        calls = chained(calls, [*results, *outputs], self.caller.machine, self.caller.threads)
        return calls + self.copies(self.results, results, outputs, ("outputs",))

    def copies(
        self,
        values: Sequence[Value],
        sources: Sequence[MemRef],
        targets: Sequence[MemRef],
        label: tuple[str, ...],
    ) -> list[Step]:
        """Of what is needed of the values. Lengths move last, since the other copies read them."""
        steps: list[Step] = []
        whole_sources, whole_targets = [], []
        for x, source, target in zip(values, sources, targets, strict=True):
            if x in self.needed and source != target:
                self.needed[held := ir.parameter(x.dtype, x.shape)] = self.needed[x]
                kernel = Kernel([Store(held, target)], {held: source}, (), label)
                steps.append(self.caller.call(self.limited(kernel)))
            else:
                whole_sources.append(source)
                whole_targets.append(target)
        return steps + self.caller.copies(whole_sources, whole_targets, label)

    def limited(self, kernel: Kernel) -> Kernel:
        lengths = self.program.lengths.items()
        known = {name: self.buffers[x] for name, x in lengths if x.node in self.done}
        return with_extents(kernel, self.needed, self.program.inner, known) if lengths else kernel

    def filling(self, node: Node, starts: Sequence[int], shape: Shape) -> Store:
        """A pad's fill, written to a box of its result."""
        fill, buffer = ir.broadcast(node.operands[1], shape), self.buffers[node.result]
        if corner := self.needed.get(node.result):
            remaining = (size - start for size, start in zip(corner, starts, strict=True))
            self.needed[fill] = tuple(map(ir.smaller, remaining, shape))
        return Store(fill, buffer.part(starts, shape))  # type: ignore[arg-type]

    def reinterpret(self, node: Node) -> None:
        source, result = self.buffers[node.operands[0]], node.result
        self.buffers[result] = MemRef(
            source.allocation,
            result.dtype,
            result.shape,
            dense_strides(result.shape),
            source.start * source.dtype.itemsize // result.dtype.itemsize,
        )

    def kernels(self, node: Node) -> list[Step | Kernel]:
        result, buffer = node.result, self.buffers[node.result]
        parts = [Store(x, part) for x, part in self.parts(node)]
        match node.primitive:
            case "pad" if max(node["dilations"]) > 1:
                x = node.operands[0]
                inside = buffer.part([n for n, _ in node["padding"]], x.shape, node["dilations"])
                everywhere = self.kernel(node, [self.filling(node, [0] * x.rank, buffer.shape)])
                return everywhere + self.kernel(node, [Store(x, inside)])
            case "pad":
                border = [self.filling(node, *slab) for slab in _slabs(node)]
                return self.kernel(node, border) + self.kernel(node, parts)
            case "update_slice" | "scatter":
                start = self.kernel(node, [Store(node.operands[0], buffer)])
                undo = [self.undoable(node)] if buffer in self.states else []
                return [*start, *undo, *self.kernel(node, [Store(result, buffer)])]
        return self.kernel(node, parts or [Store(result, buffer)])

    def kernel(self, root: Node, stores: list[Store]) -> list[Step | Kernel]:
        """The kernel for those of `stores` that placement has not already seen to."""
        own = self.buffers.pop(root.result)
        stores = [s for s in stores if self.buffers.get(s.value) != s.buffer and s.value.size]
        kernels = [self.fused(root, stores)] if stores else []
        self.buffers[root.result] = own
        # A kernel with an anchor is never a stage, so its long compile can start now.
        return [self.caller.call(x) if x.anchor else x for x in kernels]

    def fused(self, root: Node, stores: list[Store]) -> Kernel:
        """With every node between the stores and the values that have buffers."""
        values = [store.value for store in stores]
        nodes = ir.schedule(values, self.buffers)
        read = [*values, *(x for node in nodes for x in node.operands)]
        inputs = {x: self.buffers[x] for x in read if x in self.buffers}
        sources = dict.fromkeys(source for node in [*nodes, root] for source in node.sources)
        return self.limited(Kernel(stores, inputs, nodes, tuple(sources)))

    def undoable(self, node: Node) -> Undoable:
        """Saves the elements that an update is about to overwrite."""
        x, update, *places = node.operands
        if node.primitive == "scatter":
            old, changes = Node("gather", [x, *places], axis=0).result, {"combiner": "replace"}
        else:
            old, changes = Node("dynamic_slice", [x, *places], sizes=update.shape).result, {}
        save = self.fused(node, [Store(old, saved := _like(old))])
        self.buffers[old] = saved
        restored = node.replace([x, old, *places], **changes).result
        restore = self.fused(node, [Store(restored, self.buffers[x])])
        return Undoable(*map(replace(self.caller, threads=1).call, (save, restore)))

    def region(self, region: Program, operands: Sequence[Value]) -> Limited:
        """Optimized, knowing which of its arguments are constants."""
        known = [*map(is_folded, operands)]
        arguments = [x if k else p for x, p, k in zip(operands, region.inputs, known, strict=True)]
        program = Program(region.inputs, ir.inline(region, arguments))
        return limit_extents(optimize(program, self.caller.machine))

    def branch(self, node: Node) -> Branch:
        index, *inputs = (self.buffers[x] for x in node.operands)
        outputs = _new_buffers(node.results)
        self.buffers.update(zip(node.results, outputs, strict=True))
        regions = (self.region(region, node.operands[1:]) for region in node.regions)
        return Branch(index, [_Region(r, self.caller).steps(inputs, outputs) for r in regions])

    def loop(self, node: Node) -> list[Step]:
        test, body = node.regions
        fixed = [x is y for x, y in zip(body.inputs, body.outputs, strict=True)]
        invariants = [
            x if f else p for x, p, f in zip(node.operands, body.inputs, fixed, strict=True)
        ]
        test, body = self.region(test, invariants), self.region(body, invariants)
        initial = [self.buffers[x] for x in node.operands]
        carried = [x if same else _like(x) for x, same in zip(initial, fixed, strict=True)]
        self.buffers.update(zip(node.results, carried, strict=True))

        # A new value waits in a buffer of its own until the whole body has read the old one.
        updates = updates_in_place(body, stored_values(body))
        outputs, following = list(body.outputs), []
        for i, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=True)):
            in_place = new.node in updates and new.node.operands[0] is old
            following.append(carried[i] if fixed[i] or in_place else _like(new))
            outputs[i] = old if fixed[i] else new
        trip = _Region(replace(body, outputs=outputs), self.caller)
        steps = trip.steps(carried, following) + trip.copies(
            outputs, following, carried, node.sources
        )

        condition = _like(test.outputs[0])
        testing = _Region(test, self.caller).steps(carried, [condition])
        return [
            *self.copies(node.operands, initial, carried, node.sources),
            While(testing, condition, steps),
        ]


def _dense_operands(node: Node) -> Iterator[Value]:
    """The values that a node reads as plain memory, and which strides would break."""
    if node.has(Trait.CONTROL) or is_reinterpretation(node):
        yield from node.operands
    if node.has(Trait.TILED):
        (x, *packed), layer = node.operands, node["tile"].layer
        yield from (*packed, *map(addressed, packed))
        spans_pixels = layer.runs < layer.window[1] or getattr(node["tile"], "fold", 1) > 1
        if spans_pixels or node.primitive in BANDED or addressed(x).shape[-1:] != x.shape[-1:]:
            yield from (x, addressed(x))


def _slabs(node: Node) -> Iterator[tuple[tuple[int, ...], Shape]]:
    """The corner and shape of each box around a pad's operand."""
    x = node.operands[0]
    corner = [before for before, _ in node["padding"]]
    for axis, (before, after) in enumerate(node["padding"]):
        for start, size in ((0, before), (before + x.shape[axis], after)):
            starts = (*corner[:axis], start, *[0] * (x.rank - axis - 1))
            if size:
                yield starts, (*x.shape[:axis], size, *node.result.shape[axis + 1 :])
