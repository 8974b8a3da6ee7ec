"""A delegate that claims nothing, and asks LiteRT itself how it would partition a model."""

from ctypes import POINTER, addressof, byref, c_int32

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from lowlite.litert import abi
from lowlite.model import content_of


def probe(model, visit, flags=abi.ALLOW_DYNAMIC_TENSORS):
    """`visit(context)` for each subgraph that LiteRT offers the delegate, in order."""
    results = []

    @abi.Prepare
    def prepare(context, _):
        results.append(visit(context.contents))
        return abi.OK

    delegate = abi.Delegate(prepare=prepare, flags=flags)
    interpreter = Interpreter(
        model_content=bytes(content_of(model)),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    try:
        interpreter._interpreter.ModifyGraphWithDelegate(addressof(delegate))
    finally:
        del interpreter
    return results


def preview(context, claimed):
    """The nodes, input tensors and output tensors of each partition."""
    found, count = POINTER(abi.DelegateParams)(), c_int32()
    nodes = abi.int_array(sorted(claimed))
    status = context.preview_partitioning(addressof(context), nodes, byref(found), byref(count))
    assert status == abi.OK
    return [
        tuple(map(abi.integers, (each.nodes, each.inputs, each.outputs)))
        for each in found[: count.value]
    ]


def is_offered_when_static_only(model):
    """Whether a delegate for static shapes gets to see the main graph."""
    try:
        return bool(probe(model, id, flags=0))
    except RuntimeError as error:
        # A node that fails to prepare gives a message. This refusal is only logged.
        if str(error):
            raise
        return False
