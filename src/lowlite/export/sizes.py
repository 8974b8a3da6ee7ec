"""Which of a program's open input sizes have to be equal."""

from collections.abc import Iterator

from lowlite import ir
from lowlite.ir.dimensions import as_symbol


def tied_shapes(program: ir.Program) -> list[ir.Shape]:
    """The input shapes, with one symbol for the sizes that some node lines up.

    The IR takes such sizes to be equal. Sharing a name says so to whoever runs the export.
    """
    sizes = [size for x in program.inputs for size in x.shape if as_symbol(size)]
    leaders = {size: size for size in sizes}
    for column in _columns(program):
        tied = {leaders[size] for size in column if size in leaders}
        first = min(tied, key=sizes.index, default=0)
        leaders = {size: first if leader in tied else leader for size, leader in leaders.items()}
    return [tuple(leaders.get(size, size) for size in x.shape) for x in program.inputs]


def _columns(program: ir.Program) -> Iterator[ir.Shape]:
    for node in program.nodes:
        shapes = [x.shape for x in node.operands]
        if node.primitive == "concatenate":
            shapes = [ir.with_entry(shape, node["axis"], 1) for shape in shapes]
        elif node.primitive == "contract":
            shapes = [(*shape[:-2], shape[-1]) for shape in shapes]
        elif not node.has(ir.Trait.ELEMENTWISE):
            yield from (column for region in node.regions for column in _columns(region))
            continue
        for axis in range(-max(map(len, shapes)), 0):
            yield tuple(shape[axis] for shape in shapes if len(shape) >= -axis)
