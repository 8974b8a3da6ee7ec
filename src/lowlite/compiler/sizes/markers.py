"""What the padder leaves in a program so that the schedule can skip the padding."""

from lowlite.ir import Trait, Type, Value, evaluator, regions
from lowlite.ir.primitives import primitive


@primitive(Trait.NEVER_FOLDED, regions=regions.same)
def live_prefix(x: Value, length: Value, *, axis: int) -> Type:
    """`x` up to `length` along an axis. What follows is arbitrary."""
    return x.type


@primitive(Trait.NEVER_FOLDED, regions=regions.same)
def neutral_tail(x: Value, length: Value, *, axis: int) -> Type:
    """`x`, whose elements from `length` on add nothing to the node that reads it."""
    return x.type


MARKERS = ("live_prefix", "neutral_tail")
evaluator.RULES.update(dict.fromkeys(MARKERS, lambda x, length, axis: x))
